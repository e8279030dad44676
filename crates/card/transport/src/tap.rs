//! What crosses the wire, for a packet capture.

use std::ops::Range;
use std::time::Duration;

use ferrule_rings::{AddressVector, SendRequest, Service, Syndrome};

use crate::{PortId, ProcessId, QpAttributes, QpId};

/// One transmission of a request, or of a slice of a long one, and the answer to it. A retry is
/// another exchange with the same PSN. A request that fails before it leaves the card makes none.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Since the fabric started.
    pub time: Duration,
    pub requester: QpId,
    /// Its number on the wire, which differs for QP0 and QP1.
    pub source_qpn: u32,
    pub process: ProcessId,
    pub service: Service,
    /// The requester's port, P_Key index, address, path MTU and destination QP number. `sq_psn` is
    /// the PSN of the first packet.
    pub attributes: QpAttributes,
    pub request: SendRequest,
    /// On UD, the address and the Q_Key that were sent.
    pub datagram: Option<(AddressVector, u32)>,
    /// The port that has the destination address, if one has.
    pub responder_port: Option<PortId>,
    /// The owners of the QPs that it was for: several, for a multicast or a frame.
    pub receivers: Vec<ProcessId>,
    /// The part of the message that went. It starts at a multiple of the path MTU.
    pub range: Range<u64>,
    /// Those bytes: of the request, or of the response to a read or an atomic. An atomic's are in
    /// the requester's byte order. A raw-packet QP's are the whole frame.
    pub payload: Vec<u8>,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The service is unreliable, or the request or its answer was lost.
    None,
    /// An acknowledgement, or the response to a read or an atomic.
    Ack,
    /// With the responder's `min_rnr_timer`.
    RnrNak(u8),
    /// A later packet showed the responder that this one was lost.
    SequenceNak,
    /// An invalid request, a remote access error or a remote operation error.
    Nak(Syndrome),
}
