//! Raw-packet sends. A frame reaches every other Ethernet port, and the sender's own if its WQE
//! repeats the destination MAC. The steering rules of each port say which QPs receive it.

use ferrule_rings::{Malformed, ReceiveInfo, SendRequest};

use super::datagram::ONE_PACKET;
use super::{Requester, Undelivered};
use crate::cause::{Discard, DiscardReason, Failure, LocalFault};
use crate::ethernet::{Framing, Headers, insert_vlan, segments};
use crate::queues::{QpContext, RecvSide};
use crate::{Answer, LinkLayer};

/// From a bare header to a tagged jumbo frame with an MTU of 9900.
const SHORTEST_FRAME: u64 = 14;
const LONGEST_FRAME: u64 = 9918;
/// Linux's limit, with BIG TCP.
const LONGEST_LSO: u64 = 512 << 10;

fn check_length(length: u64, shortest: u64, longest: u64) -> Result<(), LocalFault> {
    let fits = (shortest..=longest).contains(&length);
    if fits { Ok(()) } else { Err(LocalFault::FrameLength { length, shortest, longest }) }
}

impl Requester<'_> {
    pub(super) fn send_frame(&mut self, from: &QpContext, request: &SendRequest) -> Undelivered {
        let length = request.payload.length();
        let Some(lso) = &request.lso else {
            check_length(length, SHORTEST_FRAME, LONGEST_FRAME)?;
            let mut frame = self.packet_payload(from, request)?;
            Framing::Ethernet.fill_checksums(&mut frame, request);
            return Ok(self.transmit_frame(from, request, frame));
        };
        check_length(length, 1, LONGEST_LSO)?;
        check_length(lso.headers.len() as u64 + u64::from(lso.mss), SHORTEST_FRAME, LONGEST_FRAME)?;
        let frames = segments(lso, &self.packet_payload(from, request)?);
        let frames = frames.ok_or(LocalFault::Malformed(Malformed::NotTcp))?;
        Ok(frames.into_iter().flat_map(|frame| self.transmit_frame(from, request, frame)).collect())
    }

    fn transmit_frame(
        &mut self,
        from: &QpContext,
        request: &SendRequest,
        mut frame: Vec<u8>,
    ) -> Vec<Failure> {
        let length = frame.len() as u64;
        if let Some(tag) = request.insert_vlan {
            insert_vlan(&mut frame, tag);
        }
        self.spend(length);
        self.count_sent(from.port(), frame.len() as u64, ONE_PACKET);
        self.tap(from, request, None, 0..length, Answer::None, |_| frame.clone());

        let headers = Headers::parse(&frame);
        match self.receivers(from, request, &headers) {
            Ok(receivers) => self.deliver_copies(from, receivers, |requester, to| {
                requester.deliver_frame(from, to, &frame, &headers)
            }),
            Err(discard) => vec![discard.into()],
        }
    }

    /// The QPs that steering rules give a frame to, each once.
    fn receivers(
        &self,
        from: &QpContext,
        request: &SendRequest,
        headers: &Headers,
    ) -> Result<Vec<QpContext>, Discard> {
        self.network.exit_port(from)?;
        let loops_back = request.loopback_mac == Some(headers.destination_mac);
        let receivers = self.network.flows.steer(headers, (!loops_back).then(|| from.port()));
        if receivers.is_empty() {
            return Err(DiscardReason::NoFlow { mac: headers.destination_mac }.into());
        }
        let receivers = receivers.into_iter().filter_map(|id| self.queues.qps.context(id));
        Ok(receivers
            .filter(|to| self.network.is_reached_by_broadcast(from, to, LinkLayer::Ethernet))
            .cloned()
            .collect())
    }

    fn deliver_frame(
        &mut self,
        from: &QpContext,
        mut to: QpContext,
        frame: &[u8],
        headers: &Headers,
    ) -> Result<(), Failure> {
        self.traverse_link(from, to.id)?;
        if !self.network.takes_frame(to.port(), frame.len()) {
            self.network.count(from.port(), |counters| counters.dropped += 1);
            return Ok(());
        }
        self.count_received(to.port(), frame.len() as u64, ONE_PACKET);
        let mut rss_hash = None;
        if let RecvSide::Rss(rss) = &to.recv
            && let Some((hash, chosen)) = rss.choose(headers)
            && let Some(work_queue) = self.queues.qps.context(chosen)
        {
            (to, rss_hash) = (work_queue.clone(), Some(hash));
            self.network.check_receiver(&self.queues.qps, from, &to)?;
        }
        let mut bytes = frame.to_vec();
        if to.scatter_fcs {
            bytes.extend(crc32fast::hash(frame).to_le_bytes());
        }
        let arrival = ReceiveInfo {
            length: u32::try_from(bytes.len()).unwrap_or(u32::MAX),
            checksums: Framing::Ethernet.verify_checksums(frame),
            rss_hash,
            ..ReceiveInfo::default()
        };
        self.responder(to, None).deliver(from.id, None, &bytes, arrival)
    }
}
