//! Connection requests that got to their port before its listener did.
//!
//! On a real fabric a client waits for its path record while the server goes on to listen, and programs rely on
//! that head start: perftest's `-R` crashes without it. Here a path takes no time and both ends may share a CPU. So
//! such a request counts as still on its way, as it may be on any network.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::abi::cm::ConnectionParameters;

/// Long enough for a server on a busy machine to get its turn.
const LONGEST_JOURNEY: Duration = Duration::from_millis(500);

pub struct ConnectRequest {
    pub(super) active: u32,
    pub(super) destination: SocketAddr,
    pub(super) received: ConnectionParameters,
    deadline: Instant,
}

impl ConnectRequest {
    pub(super) fn new(
        active: u32,
        destination: SocketAddr,
        received: ConnectionParameters,
    ) -> Self {
        Self { active, destination, received, deadline: Instant::now() + LONGEST_JOURNEY }
    }

    pub(super) fn can_wait(&self) -> bool {
        Instant::now() < self.deadline
    }
}

#[derive(Default)]
pub struct EarlyRequests {
    waiting: BTreeMap<(Instant, u32), ConnectRequest>,
    /// Those to deliver again, oldest first.
    pub due: Vec<ConnectRequest>,
}

impl EarlyRequests {
    pub fn hold(&mut self, request: ConnectRequest) {
        self.waiting.insert((request.deadline, request.active), request);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.keys().next().map(|&(deadline, _)| deadline)
    }

    pub fn advance(&mut self, now: Instant) {
        let overdue = self.waiting.extract_if(..=(now, u32::MAX), |_, _| true);
        self.due.extend(overdue.map(|(_, request)| request));
    }

    pub fn listener_has_come(&mut self, port: u16) {
        let for_port = self.waiting.extract_if(.., |_, request| request.destination.port() == port);
        self.due.extend(for_port.map(|(_, request)| request));
    }
}
