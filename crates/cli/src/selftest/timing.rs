//! A few timings with the card in the path, as medians.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checks::{NARROW, Outcome};
use super::loopback::{DEPTH, LARGEST_MESSAGE, Loopback, Pair, Room, Service, TARGETS};
use crate::verbs::{Operands, Request, abi};

const SAMPLES: usize = 31;
const SMALL: u32 = 8;

type Timing = fn(&Pair) -> Result<String>;

pub fn run(loopback: &Loopback, record: &mut impl FnMut(String, Outcome)) {
    let timings: [(_, Timing); 3] = [
        ("time to post an 8-byte write", posting),
        ("inline write, from post to completion", latency),
        ("1 MiB writes", bandwidth),
    ];
    for (title, timing) in timings {
        let figure =
            loopback.with_pair(Service::Rc, Room { inline_bytes: SMALL, ..NARROW }, timing);
        record(title.to_owned(), Outcome::of(figure, Outcome::Measured));
    }
}

/// Posts `count` writes one by one. Returns the median times to the end of the last post, and to
/// its completion.
fn time_writes(pair: &Pair, length: u32, flags: u32, count: u16) -> Result<[Duration; 2]> {
    let source = 0..length;
    let write = Request {
        opcode: abi::WR_RDMA_WRITE,
        flags,
        gather: slice::from_ref(&source),
        operands: Operands::Remote { offset: TARGETS, rkey: pair.domain.rkey() },
        ..Request::default()
    };
    let mut unsignalled = pair.sender.prepare(&[write]);
    let mut last = pair.sender.prepare(&[Request { flags: flags | abi::SEND_SIGNALED, ..write }]);
    let (mut posted, mut completed) = (Vec::with_capacity(SAMPLES), Vec::with_capacity(SAMPLES));
    for _ in 0..SAMPLES {
        let start = Instant::now();
        (1..count).try_for_each(|_| unsignalled.post())?;
        last.post()?;
        posted.push(start.elapsed());
        pair.sent(write.id)?;
        completed.push(start.elapsed());
    }
    Ok([posted, completed].map(|mut times| *times.select_nth_unstable(SAMPLES / 2).1))
}

fn posting(pair: &Pair) -> Result<String> {
    let [posted, _] = time_writes(pair, SMALL, 0, DEPTH)?;
    Ok(format!("{:.1?}", posted / DEPTH.into()))
}

fn latency(pair: &Pair) -> Result<String> {
    let [_, completed] = time_writes(pair, SMALL, abi::SEND_INLINE, 1)?;
    Ok(format!("{completed:.1?}"))
}

fn bandwidth(pair: &Pair) -> Result<String> {
    const WRITES: u16 = 4;
    let [_, completed] = time_writes(pair, LARGEST_MESSAGE, 0, WRITES)?;
    let bytes = f64::from(LARGEST_MESSAGE) * f64::from(WRITES);
    Ok(format!("{:.2} GB/s", bytes / completed.as_secs_f64() / 1e9))
}
