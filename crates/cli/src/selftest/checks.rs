//! The checks: each opcode on each kind of QP, at the sizes where an encoding changes.

use std::slice;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::loopback::{DEPTH, LARGEST_MESSAGE, Loopback, Pair, Room, Service, TARGETS};
use super::transfer::{Transfer, clear, compare, fill, split};
use crate::verbs::{Operands, Request, abi};

pub const NARROW: Room = Room { sges: 1, inline_bytes: 0 };
/// Past the largest BlueFlame copy, and within the largest InfiniHost descriptor.
pub const WIDE: Room = Room { sges: 20, inline_bytes: 300 };

const SERVICES: [(Service, &str, &[u32]); 4] = [
    (Service::Rc, "RC", &[SEND, SEND_IMM, WRITE, WRITE_IMM, abi::WR_RDMA_READ]),
    (Service::RcWithSrq, "RC with an SRQ:", &[SEND]),
    (Service::Uc, "UC", &[SEND, SEND_IMM, WRITE, WRITE_IMM]),
    (Service::Ud, "UD", &[SEND, SEND_IMM]),
];
const SEND: u32 = abi::WR_SEND;
const SEND_IMM: u32 = abi::WR_SEND_WITH_IMM;
const WRITE: u32 = abi::WR_RDMA_WRITE;
const WRITE_IMM: u32 = abi::WR_RDMA_WRITE_WITH_IMM;

/// Enough long lists to take every ring twice round.
const LISTS: u32 = 4;
const WORD: u32 = 8;

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// With the number of requests.
    Passed(u32),
    Measured(String),
    Unsupported,
    Failed(String),
}

impl Outcome {
    pub fn of<T>(result: Result<T>, success: impl FnOnce(T) -> Self) -> Self {
        result.map_or_else(|error| Self::Failed(format!("{error:#}")), success)
    }
}

fn opcode_name(opcode: u32) -> &'static str {
    match opcode {
        SEND => "send",
        SEND_IMM => "send with immediate",
        WRITE => "write",
        WRITE_IMM => "write with immediate",
        _ => "read",
    }
}

pub fn run(loopback: &Loopback, record: &mut impl FnMut(String, Outcome)) {
    let check = |service, test: fn(&Pair) -> Result<u32>| {
        Outcome::of(loopback.with_pair(service, NARROW, test), Outcome::Passed)
    };
    let if_able = |able, test| if able { check(Service::Rc, test) } else { Outcome::Unsupported };

    for (service, name, opcodes) in SERVICES {
        for &opcode in opcodes {
            let outcome = Outcome::of(all_sizes(loopback, service, opcode), Outcome::Passed);
            record(format!("{name} {}", opcode_name(opcode)), outcome);
        }
        record(format!("{name} lists of {DEPTH}"), check(service, long_lists));
    }
    record("RC atomics".to_owned(), if_able(loopback.device.has_atomics(), atomics));
    record("RC bind and invalidate".to_owned(), if_able(loopback.device.has_windows(), windows));
}

fn transfers(pair: &Pair, opcode: u32, largest: u32) -> Vec<Transfer> {
    let cap = pair.sender.shape.cap;
    let gathered = |length, pieces| Transfer { opcode, length, pieces, inline: false };
    let around_powers = (0..=largest.ilog2()).flat_map(|log| (1 << log) - 1..=(1 << log) + 1);
    let mut all: Vec<_> = around_powers
        .filter(|&length| length <= largest)
        .map(|length| gathered(length, 1 + length % cap.max_send_sge.min(WIDE.sges)))
        .collect();
    all.extend((1..=cap.max_send_sge.min(WIDE.sges)).map(|pieces| gathered(200, pieces)));
    if opcode != abi::WR_RDMA_READ {
        let lengths = 0..=cap.max_inline_data.min(WIDE.inline_bytes).min(largest);
        let inline = |length| gathered(length, 1 + length % cap.max_send_sge.min(3));
        all.extend(lengths.map(|length| Transfer { inline: true, ..inline(length) }));
    }
    all
}

fn all_sizes(loopback: &Loopback, service: Service, opcode: u32) -> Result<u32> {
    let largest = if service == Service::Ud { loopback.port.mtu_bytes() } else { LARGEST_MESSAGE };
    let mut done = 0;
    for room in [NARROW, WIDE] {
        loopback.with_pair(service, room, |pair| {
            transfers(pair, opcode, largest).into_iter().try_for_each(|transfer| {
                done += 1;
                transfer.carry_out(pair, done).with_context(|| transfer.to_string())
            })
        })?;
    }
    Ok(done)
}

/// Only the last send of each list is signalled.
fn long_lists(pair: &Pair) -> Result<u32> {
    const SLOT: u32 = 64;
    let depth = u32::from(DEPTH);
    let sources = split(&(0..depth * WORD), depth);
    let slots = split(&(TARGETS..TARGETS + depth * SLOT), depth);
    let scatter_lists: Vec<_> = slots.iter().map(|slot| vec![slot.clone()]).collect();
    let send = |(id, source)| Request {
        id,
        opcode: SEND,
        flags: if id + 1 == u64::from(depth) { abi::SEND_SIGNALED } else { 0 },
        gather: slice::from_ref(source),
        operands: pair.destination(),
        ..Request::default()
    };
    let requests: Vec<_> = (0..).zip(&sources).map(send).collect();

    for list in 0..LISTS {
        (list..).zip(&sources).for_each(|(serial, source)| fill(pair.domain, source, serial));
        pair.receiver.post_receives(&scatter_lists)?;
        pair.sender.prepare(&requests).post()?;
        pair.sent((depth - 1).into())?;
        for (index, slot) in (0..).zip(&slots) {
            let length = pair.received(index.into())?.byte_len;
            ensure!((WORD..=SLOT).contains(&length), "message {index} has byte_len {length}");
            let end = slot.start + length;
            compare(pair.domain, &(end - WORD..end), list + index)
                .with_context(|| format!("message {index}"))?;
        }
    }
    Ok(LISTS * depth)
}

fn execute(pair: &Pair, request: Request) -> Result<()> {
    pair.sender.prepare(&[Request { flags: abi::SEND_SIGNALED, ..request }]).post()?;
    pair.sent(request.id).map(drop)
}

/// Cards differ in the byte order of the word, so each operand here reads the same both ways.
fn atomics(pair: &Pair) -> Result<u32> {
    const ADD: u32 = abi::WR_ATOMIC_FETCH_AND_ADD;
    const SWAP: u32 = abi::WR_ATOMIC_CMP_AND_SWP;
    // The opcode and its two operands, then the word before and after, each as its repeated byte.
    let steps = [(ADD, 1, 0, 0, 1), (ADD, 2, 0, 1, 3), (SWAP, 9, 7, 3, 3), (SWAP, 3, 7, 3, 7)];
    let (result, word) = (0..WORD, TARGETS..TARGETS + WORD);
    let repeated = |byte| u64::from_ne_bytes([byte; 8]);
    let holds = |range, byte| pair.domain.read(range) == [byte; WORD as usize];

    clear(pair.domain, &word);
    let mut done = 0;
    for (opcode, compare_add, swap, before, after) in steps {
        let (compare_add, swap) = (repeated(compare_add), repeated(swap));
        let operands = Operands::Atomic { offset: word.start, compare_add, swap };
        let gather = slice::from_ref(&result);
        fill(pair.domain, &result, done);
        execute(pair, Request { opcode, gather, operands, ..Request::default() })?;
        ensure!(holds(&result, before), "step {done} returned the wrong value");
        ensure!(holds(&word, after), "step {done} left the wrong value");
        done += 1;
    }
    Ok(done)
}

/// A bound window cannot be bound again, so each bind shows that the last was invalidated.
fn windows(pair: &Pair) -> Result<u32> {
    const ROUNDS: u32 = 3;
    const REQUESTS_PER_ROUND: u32 = 3;
    let window = pair.domain.create_window()?;
    let (source, bytes) = (0..WORD, TARGETS..TARGETS + WORD);
    let on_receiver = |request: Request| {
        pair.receiver.prepare(&[Request { flags: abi::SEND_SIGNALED, ..request }]).post()?;
        pair.received(request.id)
    };

    for round in 1..=ROUNDS {
        let rkey = window.rkey() ^ round;
        let operands = Operands::Bind { window: &window, rkey, bytes: &bytes };
        on_receiver(Request { opcode: abi::WR_BIND_MW, operands, ..Request::default() })
            .context("binding")?;

        fill(pair.domain, &source, round);
        let operands = Operands::Remote { offset: bytes.start, rkey };
        let gather = slice::from_ref(&source);
        execute(pair, Request { opcode: WRITE, gather, operands, ..Request::default() })?;
        compare(pair.domain, &bytes, round)?;

        let invalidation = |opcode| Request { opcode, word: rkey, ..Request::default() };
        if round % 2 == 1 {
            on_receiver(invalidation(abi::WR_LOCAL_INV)).context("invalidating")?;
        } else {
            pair.receiver.post_receives(&[vec![bytes.clone()]])?;
            execute(pair, invalidation(abi::WR_SEND_WITH_INV))?;
            let wc = pair.received(0)?;
            let named =
                wc.wc_flags & abi::WC_WITH_INV != 0 && wc.imm_data_or_invalidated_rkey == rkey;
            ensure!(named, "the receiver's completion does not name the invalidated key");
        }
    }
    Ok(ROUNDS * REQUESTS_PER_ROUND)
}
