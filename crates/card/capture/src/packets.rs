//! The transport layer: a message's packets, and those that answer them.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use ferrule_rings::{Operation, RemoteAddress, Service, Syndrome};
use ferrule_transport::{Answer, Exchange, Fabric, QpId};

use crate::Packet;
use crate::link::Link;

/// The low five bits of a BTH's opcode. The services share them.
mod opcode {
    pub const SEND_FIRST: u8 = 0x00;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const READ_REQUEST: u8 = 0x0c;
    pub const READ_RESPONSE_FIRST: u8 = 0x0d;
    pub const READ_RESPONSE_MIDDLE: u8 = 0x0e;
    pub const READ_RESPONSE_LAST: u8 = 0x0f;
    pub const READ_RESPONSE_ONLY: u8 = 0x10;
    pub const ACKNOWLEDGE: u8 = 0x11;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const SEND_LAST_WITH_INVALIDATE: u8 = 0x16;
    pub const SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;

    /// Added to `SEND_FIRST` or `WRITE_FIRST`. With immediate data, the last two are one higher.
    pub const MIDDLE: u8 = 1;
    pub const LAST: u8 = 2;
    pub const ONLY: u8 = 4;
}

/// The first byte of an AETH.
mod syndrome {
    /// With the credit count that says that there is no end-to-end flow control.
    pub const ACK: u8 = 0x1f;
    /// The low five bits hold the time to wait.
    pub const RNR_NAK: u8 = 0x20;
    pub const SEQUENCE_ERROR: u8 = 0x60;
    pub const INVALID_REQUEST: u8 = 0x61;
    pub const REMOTE_ACCESS_ERROR: u8 = 0x62;
    pub const REMOTE_OPERATION_ERROR: u8 = 0x63;
}

/// PSNs, MSNs and QP numbers have 24 bits.
const NUMBER_MASK: u32 = (1 << 24) - 1;

/// Turns the exchanges of one fabric into packets. It must see them in order.
#[derive(Default)]
pub struct Encoder {
    /// When the fabric started, since the Unix epoch.
    start: Option<Duration>,
    connections: HashMap<QpId, Connection>,
}

/// What a reliable QP's earlier exchanges mean for its next.
#[derive(Clone, Copy, Default)]
struct Connection {
    first_unacknowledged_psn: u32,
    /// The number of messages that the responder has completed.
    msn: u32,
    /// The response to a read has begun, and goes on without a new request.
    is_reading: bool,
}

/// A packet from the BTH on, without its padding and CRCs.
#[derive(Default)]
struct Transport<'a> {
    opcode: u8,
    psn: u32,
    solicited: bool,
    wants_ack: bool,
    /// The extended transport headers.
    headers: Vec<u8>,
    payload: &'a [u8],
}

impl Transport<'_> {
    fn to_bytes(&self, service: Service, pkey: u16, destination_qpn: u32) -> Vec<u8> {
        /// MigReq, which a QP sets unless it is armed to migrate.
        const MIGRATED: u8 = 0x40;
        let service_bits = match service {
            Service::Rc | Service::RawPacket => 0x00,
            Service::Uc => 0x20,
            Service::Ud => 0x60,
            Service::Xrc => 0xa0,
        };
        let padding = self.payload.len().wrapping_neg().to_le_bytes()[0] % 4;
        let flags = u8::from(self.solicited) << 7 | MIGRATED | padding << 4;
        [
            &[service_bits | self.opcode, flags][..],
            &pkey.to_be_bytes(),
            &(destination_qpn & NUMBER_MASK).to_be_bytes(),
            &(u32::from(self.wants_ack) << 31 | self.psn & NUMBER_MASK).to_be_bytes(),
            &self.headers,
            self.payload,
            &[0; 3][..padding.into()],
        ]
        .concat()
    }
}

impl Encoder {
    pub fn packets(&mut self, fabric: &Fabric, exchange: &Exchange) -> Vec<Packet> {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start = *self.start.get_or_insert_with(|| now().saturating_sub(exchange.time));
        let time = start + exchange.time;
        if exchange.service == Service::RawPacket {
            return vec![Packet { time, is_ethernet: true, bytes: exchange.payload.clone() }];
        }
        let Some(forth) = Link::of(fabric, exchange) else { return Vec::new() };
        let (back, (is_reading, msn)) = (forth.reversed(), self.follow(exchange));
        let datagram_qpn = exchange.request.datagram.map(|datagram| datagram.qpn);
        let responder_qpn = datagram_qpn.unwrap_or(exchange.attributes.dest_qpn);

        let requests = requests(exchange, is_reading).into_iter();
        let requests = requests.map(|packet| (packet, &forth, responder_qpn));
        let responses = responses(exchange, is_reading, msn).into_iter();
        let responses = responses.map(|packet| (packet, &back, exchange.source_qpn));
        let wrap = |(packet, link, qpn): (Transport, &Link, u32)| Packet {
            time,
            is_ethernet: link.is_ethernet(),
            bytes: link.wrap(&packet.to_bytes(exchange.service, link.pkey, qpn)),
        };
        requests.chain(responses).map(wrap).collect()
    }

    /// Returns whether the exchange goes on with a read, and the MSN for its answer.
    fn follow(&mut self, exchange: &Exchange) -> (bool, u32) {
        if !is_reliable(exchange) {
            return (false, 0);
        }
        let psn = exchange.attributes.sq_psn;
        let connection = self.connections.entry(exchange.requester).or_default();
        if psn != connection.first_unacknowledged_psn {
            // The QP is new, or has been reset.
            *connection = Connection { first_unacknowledged_psn: psn, ..Connection::default() };
        }
        let was_reading = std::mem::take(&mut connection.is_reading);
        if exchange.answer == Answer::Ack {
            connection.first_unacknowledged_psn = (last_psn(exchange) + 1) & NUMBER_MASK;
            // A read counts as soon as it has been accepted.
            let has_response = exchange.request.operation.opcode().has_response();
            let counts =
                if has_response { exchange.range.start == 0 } else { ends_message(exchange) };
            connection.msn = (connection.msn + u32::from(counts)) & NUMBER_MASK;
            connection.is_reading = has_response && !ends_message(exchange);
        }
        (was_reading, connection.msn)
    }
}

fn is_reliable(exchange: &Exchange) -> bool {
    matches!(exchange.service, Service::Rc | Service::Xrc)
}

fn ends_message(exchange: &Exchange) -> bool {
    exchange.range.end == exchange.request.payload.length()
}

/// A packet's share of the payload, with its PSN.
struct Piece<'a> {
    psn: u32,
    bytes: &'a [u8],
    begins_exchange: bool,
    ends_exchange: bool,
}

/// An empty message has one piece too, and so has a datagram of any length.
fn pieces(exchange: &Exchange) -> impl Iterator<Item = Piece<'_>> {
    let mtu = match exchange.service {
        Service::Ud => usize::MAX,
        _ => exchange.attributes.path_mtu.max(1) as usize,
    };
    let count = exchange.payload.len().div_ceil(mtu).max(1);
    let chunks = exchange.payload.chunks(mtu).chain([&[][..]]).take(count);
    (exchange.attributes.sq_psn..).zip(chunks.enumerate()).map(move |(psn, (index, bytes))| Piece {
        psn,
        bytes,
        begins_exchange: index == 0,
        ends_exchange: index + 1 == count,
    })
}

fn last_psn(exchange: &Exchange) -> u32 {
    pieces(exchange).last().map_or(exchange.attributes.sq_psn, |piece| piece.psn)
}

/// An RETH for the part of the message from `offset` on.
fn reth(exchange: &Exchange, remote: RemoteAddress, offset: u64) -> Vec<u8> {
    let length = u32::try_from(exchange.request.payload.length() - offset).unwrap_or(u32::MAX);
    let address = remote.address.wrapping_add(offset);
    [&address.to_be_bytes()[..], &remote.rkey.to_be_bytes(), &length.to_be_bytes()].concat()
}

fn atomic_eth(remote: RemoteAddress, swap_or_add: u64, compare: u64) -> Vec<u8> {
    let target = [&remote.address.to_be_bytes()[..], &remote.rkey.to_be_bytes()].concat();
    [&target[..], &swap_or_add.to_be_bytes(), &compare.to_be_bytes()].concat()
}

fn requests(exchange: &Exchange, is_reading: bool) -> Vec<Transport<'_>> {
    let alone = |opcode, headers| {
        let psn = exchange.attributes.sq_psn;
        vec![Transport { opcode, psn, wants_ack: true, headers, ..Transport::default() }]
    };
    let mut packets = match exchange.request.operation {
        Operation::Read { .. } if is_reading => Vec::new(),
        Operation::Read { remote } => {
            alone(opcode::READ_REQUEST, reth(exchange, remote, exchange.range.start))
        }
        Operation::CompareAndSwap { remote, compare, swap } => {
            alone(opcode::COMPARE_SWAP, atomic_eth(remote, swap, compare))
        }
        Operation::FetchAndAdd { remote, add } => {
            alone(opcode::FETCH_ADD, atomic_eth(remote, add, 0))
        }
        _ => pieces(exchange).map(|piece| send_or_write(exchange, &piece)).collect(),
    };
    // An XRCETH or a DETH comes first in every request of its service.
    let deth = exchange.datagram.map(|(_, qkey)| [qkey, exchange.source_qpn]);
    let words = exchange.request.remote_srq.into_iter().chain(deth.into_iter().flatten());
    let service_header: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
    for packet in &mut packets {
        packet.headers.splice(..0, service_header.iter().copied());
    }
    packets
}

fn send_or_write<'a>(exchange: &Exchange, piece: &Piece<'a>) -> Transport<'a> {
    let is_first = piece.begins_exchange && exchange.range.start == 0;
    let is_last = piece.ends_exchange && ends_message(exchange);
    let operation = exchange.request.operation;
    let (remote, last_word) = match operation {
        Operation::Write { remote } => (Some(remote), None),
        Operation::WriteWithImmediate { remote, immediate } => (Some(remote), Some(immediate)),
        Operation::SendWithImmediate { immediate } => (None, Some(immediate)),
        Operation::SendWithInvalidate { rkey } => (None, Some(rkey)),
        _ => (None, None),
    };
    let first = if remote.is_some() { opcode::WRITE_FIRST } else { opcode::SEND_FIRST };
    let opcode = match (is_first, is_last, operation) {
        (true, false, _) => first,
        (false, false, _) => first + opcode::MIDDLE,
        (false, true, Operation::SendWithInvalidate { .. }) => opcode::SEND_LAST_WITH_INVALIDATE,
        (true, true, Operation::SendWithInvalidate { .. }) => opcode::SEND_ONLY_WITH_INVALIDATE,
        (false, true, _) => first + opcode::LAST + u8::from(last_word.is_some()),
        (true, true, _) => first + opcode::ONLY + u8::from(last_word.is_some()),
    };
    let reth = remote.filter(|_| is_first).map(|remote| reth(exchange, remote, 0));
    let mut headers = reth.unwrap_or_default();
    headers.extend(last_word.filter(|_| is_last).into_iter().flat_map(u32::to_be_bytes));
    let takes_a_receive = !matches!(operation, Operation::Write { .. });
    Transport {
        opcode,
        psn: piece.psn,
        solicited: exchange.request.solicited && is_last && takes_a_receive,
        wants_ack: piece.ends_exchange && is_reliable(exchange),
        headers,
        payload: piece.bytes,
    }
}

fn responses(exchange: &Exchange, is_reading: bool, msn: u32) -> Vec<Transport<'_>> {
    let aeth = |syndrome: u8| (u32::from(syndrome) << 24 | msn).to_be_bytes().to_vec();
    let alone =
        |opcode, psn, headers| vec![Transport { opcode, psn, headers, ..Transport::default() }];
    let nak = |syndrome| alone(opcode::ACKNOWLEDGE, exchange.attributes.sq_psn, aeth(syndrome));
    match (exchange.answer, exchange.request.operation) {
        (Answer::None, _) => Vec::new(),
        (Answer::RnrNak(timer), _) => nak(syndrome::RNR_NAK | (timer % 32)),
        (Answer::SequenceNak, _) => nak(syndrome::SEQUENCE_ERROR),
        (Answer::Nak(Syndrome::RemoteInvalidRequest), _) => nak(syndrome::INVALID_REQUEST),
        (Answer::Nak(Syndrome::RemoteAccess), _) => nak(syndrome::REMOTE_ACCESS_ERROR),
        (Answer::Nak(_), _) => nak(syndrome::REMOTE_OPERATION_ERROR),
        (Answer::Ack, Operation::Read { .. }) => {
            let respond = |piece| read_response(exchange, &piece, is_reading, aeth(syndrome::ACK));
            pieces(exchange).map(respond).collect()
        }
        (Answer::Ack, Operation::CompareAndSwap { .. } | Operation::FetchAndAdd { .. }) => {
            let old =
                u64::from_ne_bytes(exchange.payload.as_slice().try_into().unwrap_or_default());
            let headers = [&aeth(syndrome::ACK)[..], &old.to_be_bytes()].concat();
            alone(opcode::ATOMIC_ACKNOWLEDGE, exchange.attributes.sq_psn, headers)
        }
        (Answer::Ack, _) => alone(opcode::ACKNOWLEDGE, last_psn(exchange), aeth(syndrome::ACK)),
    }
}

fn read_response<'a>(
    exchange: &Exchange,
    piece: &Piece<'a>,
    is_reading: bool,
    aeth: Vec<u8>,
) -> Transport<'a> {
    let is_first = piece.begins_exchange && !is_reading;
    let (opcode, headers) = match (is_first, piece.ends_exchange && ends_message(exchange)) {
        (true, true) => (opcode::READ_RESPONSE_ONLY, aeth),
        (true, false) => (opcode::READ_RESPONSE_FIRST, aeth),
        (false, false) => (opcode::READ_RESPONSE_MIDDLE, Vec::new()),
        (false, true) => (opcode::READ_RESPONSE_LAST, aeth),
    };
    Transport { opcode, psn: piece.psn, headers, payload: piece.bytes, ..Transport::default() }
}
