//! A few timings with the card in the path, as medians.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checks::{LARGEST_MESSAGE, Outcome};
use super::end::{DEPTH, PairAttr, Service};
use super::pair::{Pair, Rig};
use crate::request::{Opcode, SendFlags};
use crate::verbs::Request;
use crate::verbs::abi::SEND_INLINE;

const SAMPLES: usize = 31;
const SMALL: u32 = 8;

type Timing = fn(&Pair) -> Result<String>;

pub fn all(rig: &Rig) -> impl Iterator<Item = (&'static str, Outcome)> {
    let timings: [(_, Timing); 3] = [
        ("time to post an 8-byte write", posting),
        ("inline write, from post to completion", latency),
        ("1 MiB writes", bandwidth),
    ];
    let attr = PairAttr { max_inline_data: SMALL, ..rig.attr(Service::Rc, LARGEST_MESSAGE) };
    let measure = move |timing| Outcome::of(rig.with_pair(attr, timing), Outcome::Measured);
    timings.into_iter().map(move |(title, timing)| (title, measure(timing)))
}

/// Posts `count` writes one by one. Returns the median times to the end of the last post, and to
/// its completion.
fn time_writes(pair: &Pair, length: u32, flags: SendFlags, count: u16) -> Result<[Duration; 2]> {
    let source = 0..length;
    let write = Request { flags, gather: slice::from_ref(&source), ..pair.rdma(Opcode::Write, 0) };
    let mut unsignalled = pair.near.qp.prepare(&[write]);
    let mut last = pair.near.qp.prepare(&[Request { flags: flags | SendFlags::SIGNALED, ..write }]);
    let (mut posted, mut completed) = (Vec::with_capacity(SAMPLES), Vec::with_capacity(SAMPLES));
    for _ in 0..SAMPLES {
        let start = Instant::now();
        (1..count).try_for_each(|_| unsignalled.post())?;
        last.post()?;
        posted.push(start.elapsed());
        pair.near.sent(write.wr_id)?;
        completed.push(start.elapsed());
    }
    Ok([posted, completed].map(|mut times| *times.select_nth_unstable(SAMPLES / 2).1))
}

fn posting(pair: &Pair) -> Result<String> {
    let [posted, _] = time_writes(pair, SMALL, SendFlags::default(), DEPTH)?;
    Ok(format!("{:.1?}", posted / DEPTH.into()))
}

fn latency(pair: &Pair) -> Result<String> {
    let [_, completed] = time_writes(pair, SMALL, SEND_INLINE, 1)?;
    Ok(format!("{completed:.1?}"))
}

fn bandwidth(pair: &Pair) -> Result<String> {
    const WRITES: u16 = 4;
    let [_, completed] = time_writes(pair, LARGEST_MESSAGE, SendFlags::default(), WRITES)?;
    let bytes = f64::from(LARGEST_MESSAGE) * f64::from(WRITES);
    Ok(format!("{:.2} GB/s", bytes / completed.as_secs_f64() / 1e9))
}
