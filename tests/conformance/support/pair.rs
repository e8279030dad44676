//! Servers and clients that meet on a loopback port, one pair at a time.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use super::{Job, Output};

/// Below the ports that the kernel hands out by itself, so that a free one stays free.
const PORTS: Range<u16> = 18600..19600;

/// The right to busy-poll, which one test on the machine holds at a time: two pollers and the card
/// already fill two cores. It also keeps other tests from taking the holder's port.
pub struct PollingLock {
    _file: File,
}

impl PollingLock {
    pub fn take() -> Self {
        let path = std::env::temp_dir().join("ferrule-tests-polling.lock");
        // Another user's file can be locked, but not opened for writing.
        let file = File::create_new(&path).or_else(|_| File::open(&path)).unwrap();
        file.lock().unwrap();
        Self { _file: file }
    }

    pub fn free_port(&self) -> u16 {
        let in_use: Vec<_> = tcp_sockets().into_iter().map(|(port, _)| port).collect();
        PORTS
            .filter(|port| !in_use.contains(port))
            .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
            .expect("a free port")
    }
}

/// The local port of each TCP socket, and whether it listens.
fn tcp_sockets() -> Vec<(u16, bool)> {
    const LISTEN: &str = "0A";
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (_, port) = fields.get(1)?.split_once(':')?;
        Some((u16::from_str_radix(port, 16).ok()?, *fields.get(3)? == LISTEN))
    };
    // The second table is missing where IPv6 is off.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse).collect()
}

/// Looks without connecting, because these servers accept only once.
pub fn listens_on(port: u16) -> bool {
    tcp_sockets().contains(&(port, true))
}

impl Job<'_> {
    /// Runs `JOB -p PORT` as a server and `JOB -p PORT 127.0.0.1` as its client, as the ping-pong
    /// and perftest programs expect. Both must pass. The server's output comes first.
    #[track_caller]
    pub fn pair_passes(self) -> [Output; 2] {
        let lock = PollingLock::take();
        let port = lock.free_port();
        let job = self.args(["-p", &port.to_string()]);
        let server = job.clone().spawn();
        server.wait_until("the server to listen", || listens_on(port));
        let client = job.args(["127.0.0.1"]).passes();
        [server.wait().passed(), client]
    }
}
