//! Raw-packet sends. A frame reaches every other Ethernet port, and the sender's own if its WQE
//! repeats the destination MAC. The steering rules of each port say which QPs receive it.

mod frame;
mod rss;
mod steering;

use ferrule_rings::{Arrival, SendRequest};

pub use frame::Field;
pub(crate) use frame::Framing;
pub use rss::{HashFields, Rss};
pub(crate) use steering::Flows;
pub use steering::{FieldMatch, FlowKind, FlowSpec};

use self::frame::Headers;
use crate::cause::{LocalFault, LossReason, Setback};
use crate::dma::Source;
use crate::failure::Attempt;
use crate::qp::{Endpoint, Intake};
use crate::{Fabric, LinkLayer, PortId, QpId};

/// From a bare header to a tagged jumbo frame with an MTU of 9900.
const SHORTEST_FRAME: u64 = 14;
const LONGEST_FRAME: u64 = 9918;

impl Fabric {
    pub(crate) fn send_frame(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
    ) -> Result<(), Setback> {
        let from = attempt.from;
        let length = request.payload.length();
        if !(SHORTEST_FRAME..=LONGEST_FRAME).contains(&length) {
            return Err(LocalFault::FrameLength {
                length,
                shortest: SHORTEST_FRAME,
                longest: LONGEST_FRAME,
            }
            .into());
        }
        let mut frame =
            self.source(from, &request.payload)?.into_packet().map_err(LocalFault::Unmapped)?;
        Framing::Ethernet.fill_checksums(&mut frame, request);
        if let Some(tag) = request.insert_vlan {
            frame::insert_vlan(&mut frame, tag);
        }
        self.exit_port(from)?;

        let headers = Headers::parse(&frame);
        let loops_back = request.loopback_mac == Some(headers.destination_mac);
        let receivers = self.receivers(&headers, (!loops_back).then(|| from.port()));
        if receivers.is_empty() {
            return Err(Setback::Lost(LossReason::NoFlow { mac: headers.destination_mac }.into()));
        }
        for id in receivers {
            if let Some(to) =
                self.endpoint(id).filter(|to| self.hears(from, to, LinkLayer::Ethernet))
                && let Err(setback) = self.deliver_frame(from, to, &frame, &headers)
            {
                self.drop_copy(attempt, setback);
            }
        }
        Ok(())
    }

    /// The QPs that steering rules give a frame to, each once.
    fn receivers(&self, headers: &Headers, skipped: Option<PortId>) -> Vec<QpId> {
        let ports = self.ports().map(|(port, _)| port).filter(|&port| Some(port) != skipped);
        let mut receivers: Vec<QpId> =
            ports.flat_map(|port| self.flows.steer(port, headers)).collect();
        receivers.sort_unstable();
        receivers.dedup();
        receivers
    }

    fn deliver_frame(
        &mut self,
        from: &Endpoint,
        mut to: Endpoint,
        frame: &[u8],
        headers: &Headers,
    ) -> Result<(), Setback> {
        self.admit(from, &to)?;
        if let Intake::Spread(rss) = &to.intake
            && let Some(work_queue) = rss.choose(headers).and_then(|id| self.endpoint(id))
        {
            to = work_queue;
            self.admit(from, &to)?;
        }
        let mut bytes = frame.to_vec();
        if to.scatter_fcs {
            bytes.extend(crc32fast::hash(frame).to_le_bytes());
        }
        let to = self.responder(to, None)?;
        let receive = self.consume(&to)?;
        let receive = self.scatter(&to, receive, None, Source::Inline(&bytes))?;
        let arrival = Arrival {
            length: u32::try_from(bytes.len()).unwrap_or(u32::MAX),
            checksums: Framing::Ethernet.verify_checksums(frame),
            ..Arrival::default()
        };
        self.complete_receive(receive, arrival);
        self.count_received(to.end.id, bytes.len() as u64);
        Ok(())
    }
}
