//! The checks: each opcode on each kind of QP, at the sizes where an encoding changes.

use std::slice;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::end::{DEPTH, Extra, PairAttr, Service, Side, Step};
use super::pair::{Pair, Rig};
use super::transfer::{Transfer, split};
use crate::request::{Opcode, SendFlags};
use crate::verbs::abi::SEND_INLINE;
use crate::verbs::{Operands, Request};

pub const LARGEST_MESSAGE: u32 = 1 << 20;
/// Past the largest BlueFlame copy, and within the largest InfiniHost descriptor.
const MOST_SGES: u32 = 20;
const MOST_INLINE: u32 = 300;
/// Each request costs two exchanges with a peer, and the wire does not show what was inline.
const INLINE_STEP_WITH_PEER: usize = 11;

const SEND: (Opcode, &str) = (Opcode::Send, "send");
const SEND_IMM: (Opcode, &str) = (Opcode::SendImmediate, "send with immediate");
const WRITE: (Opcode, &str) = (Opcode::Write, "write");
const WRITE_IMM: (Opcode, &str) = (Opcode::WriteImmediate, "write with immediate");
const READ: (Opcode, &str) = (Opcode::Read, "read");

type Opcodes = &'static [(Opcode, &'static str)];
const SERVICES: [(Service, &str, Opcodes); 6] = [
    (Service::Rc, "RC", &[SEND, SEND_IMM, WRITE, WRITE_IMM, READ]),
    (Service::RcWithSrq, "RC with an SRQ:", &[SEND]),
    (Service::Uc, "UC", &[SEND, SEND_IMM, WRITE, WRITE_IMM]),
    (Service::Ud, "UD", &[SEND, SEND_IMM]),
    (Service::Multicast, "UD multicast", &[SEND]),
    (Service::Xrc, "XRC", &[SEND, WRITE_IMM, READ]),
];

/// Enough rounds of `DEPTH` requests to take every ring twice round.
const ROUNDS: u32 = 4;
const WORD: u32 = 8;

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// With the number of requests.
    Passed(u64),
    Measured(String),
    /// With the reason, in a few words.
    Skipped(String),
    Failed(String),
}

impl Outcome {
    pub fn of<T>(result: Result<T>, success: impl FnOnce(T) -> Self) -> Self {
        result.map_or_else(|error| Self::Failed(format!("{error:#}")), success)
    }
}

#[derive(Clone, Copy)]
enum Test {
    AllSizes { opcode: Opcode },
    LongLists,
    BusyQueue,
    Atomics,
    Windows,
}

pub struct Check {
    pub title: String,
    service: Service,
    test: Test,
}

pub fn all() -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |title, service, test| checks.push(Check { title, service, test });
    for (service, name, opcodes) in SERVICES {
        for &(opcode, opcode_name) in opcodes {
            add(format!("{name} {opcode_name}"), service, Test::AllSizes { opcode });
        }
        add(format!("{name} lists of {DEPTH}"), service, Test::LongLists);
    }
    add("RC posts and a CQ resize while busy".into(), Service::Rc, Test::BusyQueue);
    add("RC atomics".into(), Service::Rc, Test::Atomics);
    add("RC bind and invalidate".into(), Service::RcWithWindow, Test::Windows);
    checks
}

impl Check {
    /// Why these hosts cannot run it.
    pub fn obstacle(&self, rig: &Rig) -> Option<&'static str> {
        let able = match (self.service, self.test) {
            (Service::Xrc, _) => rig.both(|host| host.has_xrc),
            (Service::Multicast, _) => rig.both(|host| host.has_multicast),
            (_, Test::Atomics) => rig.both(|host| host.has_atomics),
            (_, Test::Windows) => rig.both(|host| host.has_windows),
            _ => true,
        };
        if !able {
            return Some("card lacks it");
        }
        (self.service == Service::Multicast && !rig.routes_multicast()).then_some("not routed")
    }

    /// Returns the number of requests.
    pub fn run(&self, rig: &Rig, largest_message: u32) -> Result<u32> {
        let narrow = rig.attr(self.service, largest_message);
        let wide = PairAttr { max_sge: MOST_SGES, max_inline_data: MOST_INLINE, ..narrow };
        match self.test {
            Test::AllSizes { opcode } => {
                let is_datagram = self.service.is_datagram();
                let largest = if is_datagram { rig.mtu_bytes() } else { largest_message };
                let step = if rig.peer.is_some() { INLINE_STEP_WITH_PEER } else { 1 };
                let test =
                    |attr| rig.with_pair(attr, |pair| all_sizes(pair, opcode, largest, step));
                Ok(test(narrow)? + test(wide)?)
            }
            Test::LongLists => rig.with_pair(narrow, long_lists),
            Test::BusyQueue => rig.with_pair(wide, busy_queue),
            Test::Atomics => rig.with_pair(narrow, atomics),
            Test::Windows => rig.with_pair(narrow, windows),
        }
    }
}

fn all_sizes(pair: &Pair, opcode: Opcode, largest: u32, inline_step: usize) -> Result<u32> {
    let cap = pair.near.qp.init.cap;
    let most_sges = cap.max_send_sge.min(MOST_SGES);
    let gathered = |length, pieces| Transfer { opcode, length, pieces, inline: false };
    let around_powers = (0..=largest.ilog2()).flat_map(|log| (1 << log) - 1..=(1 << log) + 1);
    let mut all: Vec<_> = around_powers
        .filter(|&length| length <= largest)
        .map(|length| gathered(length, 1 + length % most_sges))
        .collect();
    all.extend((1..=most_sges).map(|pieces| gathered(200, pieces)));
    if opcode != Opcode::Read {
        let lengths = (0..=cap.max_inline_data.min(MOST_INLINE).min(largest)).step_by(inline_step);
        let inline = |length| gathered(length, 1 + length % most_sges.min(3));
        all.extend(lengths.map(|length| Transfer { inline: true, ..inline(length) }));
    }
    all.into_iter().try_fold(0, |done, transfer| {
        transfer.carry_out(pair, done + 1).with_context(|| transfer.to_string())?;
        Ok(done + 1)
    })
}

/// Only the last send of each list is signalled.
fn long_lists(pair: &Pair) -> Result<u32> {
    let (depth, byte_len) = (u32::from(DEPTH), pair.header() + WORD);
    let sources = split(&(0..depth * WORD), depth);
    let slots = split(&(0..depth * byte_len), depth);
    let send = |(wr_id, source)| Request {
        wr_id,
        flags: if wr_id + 1 == u64::from(depth) {
            SendFlags::SIGNALED
        } else {
            SendFlags::default()
        },
        gather: slice::from_ref(source),
        ..pair.request(Opcode::Send)
    };
    let requests: Vec<_> = (0..).zip(&sources).map(send).collect();

    for round in 0..ROUNDS {
        let fill = |(serial, source): (_, &_)| Step::Fill(Clone::clone(source), serial);
        pair.near.run(&Vec::from_iter((round..).zip(&sources).map(fill)))?;
        pair.far
            .run(&[Step::PostReceives(slots.iter().map(|slot| vec![slot.clone()]).collect())])?;
        pair.near.qp.prepare(&requests).post()?;
        pair.near.sent((depth - 1).into())?;
        let arrivals = (0..).zip(&slots).flat_map(|(index, slot): (u32, _)| {
            [
                Step::ExpectReceive { wr_id: index.into(), byte_len, extra: Extra::Nothing },
                Step::ExpectPattern(slot.end - WORD..slot.end, round + index),
            ]
        });
        pair.far.run(&Vec::from_iter(arrivals))?;
    }
    Ok(ROUNDS * depth)
}

/// Posts one by one without waiting, so that a real card reads the ring and writes CQEs meanwhile.
fn busy_queue(pair: &Pair) -> Result<u32> {
    const LONGEST: u32 = 200;
    let (qp, depth) = (pair.near.qp, u32::from(DEPTH));
    for round in 0..ROUNDS {
        let mut end = 0;
        let parts = Vec::from_iter((0..depth).map(|index| {
            let start = end;
            end += 1 + (index * 37 + round) % LONGEST;
            start..end
        }));
        pair.near.run(&[Step::Fill(0..end, round)])?;
        for (index, part) in (0..).zip(&parts) {
            let write = Request {
                wr_id: index.into(),
                flags: SendFlags::SIGNALED
                    | if index % 3 == 0 { SEND_INLINE } else { SendFlags::default() },
                gather: &split(part, 1 + index % 4),
                ..pair.rdma(Opcode::Write, part.start)
            };
            qp.prepare(&[write]).post()?;
            if index == depth / 2 {
                qp.init.cq.resize(if round % 2 == 0 { 2 * DEPTH } else { DEPTH })?;
            }
        }
        (0..depth).try_for_each(|wr_id| pair.near.sent(wr_id.into()))?;
        pair.far.run(&[Step::ExpectPattern(0..end, round)])?;
    }
    Ok(ROUNDS * depth)
}

/// Cards differ in the byte order of the word, so each operand here reads the same both ways.
fn atomics(pair: &Pair) -> Result<u32> {
    const ADD: Opcode = Opcode::FetchAdd;
    const SWAP: Opcode = Opcode::CompareSwap;
    // The opcode and its two operands, then the word before and after, each as its repeated byte.
    let steps = [(ADD, 1, 0, 0, 1), (ADD, 2, 0, 1, 3), (SWAP, 9, 7, 3, 3), (SWAP, 3, 7, 3, 7)];
    let repeated = |byte| u64::from_ne_bytes([byte; 8]);
    let (addr, rkey, word) = (pair.remote.addr, pair.remote.rkey, 0..WORD);

    let mut done = 0;
    for (opcode, compare_add, swap, before, after) in steps {
        let (compare_add, swap) = (repeated(compare_add), repeated(swap));
        let operands = Operands::Atomic { addr, rkey, compare_add, swap };
        pair.near.run(&[Step::Fill(word.clone(), done)])?;
        pair.near.execute(Request {
            gather: slice::from_ref(&word),
            operands,
            ..pair.request(opcode)
        })?;
        let holds = |side: &dyn Side, byte| side.run(&[Step::ExpectEachByte(word.clone(), byte)]);
        holds(pair.near, before)
            .with_context(|| format!("step {done} returned the wrong value"))?;
        holds(pair.far, after).with_context(|| format!("step {done} left the wrong value"))?;
        done += 1;
    }
    Ok(done)
}

/// A bound window cannot be bound again, so each bind shows that the last was invalidated.
fn windows(pair: &Pair) -> Result<u32> {
    const REQUESTS_PER_ROUND: u32 = 3;
    let word = 0..WORD;
    for round in 1..=ROUNDS {
        let rkey = pair.remote.mw_rkey ^ round;
        pair.far.run(&[Step::Bind { rkey, bytes: word.clone() }])?;
        pair.near.run(&[Step::Fill(word.clone(), round)])?;
        let operands = Operands::Rdma { addr: pair.remote.addr, rkey };
        let gather = slice::from_ref(&word);
        pair.near.execute(Request { gather, operands, ..pair.request(Opcode::Write) })?;
        pair.far.run(&[Step::ExpectPattern(word.clone(), round)])?;

        if round % 2 == 1 {
            pair.far.run(&[Step::Invalidate { rkey }])?;
        } else {
            pair.far.run(&[Step::PostReceives(vec![vec![word.clone()]])])?;
            pair.near.execute(Request { word: rkey, ..pair.request(Opcode::SendInvalidate) })?;
            let extra = Extra::InvalidatedKey(rkey);
            pair.far.run(&[Step::ExpectReceive { wr_id: 0, byte_len: 0, extra }])?;
        }
    }
    Ok(ROUNDS * REQUESTS_PER_ROUND)
}
