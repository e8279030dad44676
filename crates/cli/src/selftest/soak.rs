//! Repeats the checks in several threads at once, which share one context.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::checks::{Check, Outcome};
use super::pair::Rig;

pub const THREADS: usize = 4;
/// All the threads' buffers together fit the usual memlock limit of 8 MiB.
const LARGEST_MESSAGE: u32 = 64 << 10;
const PROGRESS_LINES: u32 = 20;
const LONGEST_SILENCE: u32 = 60;

/// Stops at the first failure. `name` starts each line of progress.
pub fn run(rig: &Rig, checks: &[Check], seconds: u32, name: &str) -> Outcome {
    let (requests, failure, start) = (AtomicU64::new(0), OnceLock::new(), Instant::now());
    let goes_on = || failure.get().is_none() && start.elapsed().as_secs() < seconds.into();
    let repeat = |first| {
        for check in checks.iter().cycle().skip(first).take_while(|_| goes_on()) {
            match check.run(rig, LARGEST_MESSAGE) {
                Ok(done) => drop(requests.fetch_add(done.into(), Ordering::Relaxed)),
                Err(error) => drop(failure.set(format!("{}: {error:#}", check.title))),
            }
        }
    };
    let interval = Duration::from_secs((seconds / PROGRESS_LINES).clamp(1, LONGEST_SILENCE).into());
    thread::scope(|scope| {
        // Nothing is sent: the channel closes when the last thread ends.
        let (alive, all_ended) = mpsc::channel::<()>();
        for (index, alive) in vec![alive; THREADS].into_iter().enumerate() {
            scope.spawn(move || (repeat(index * checks.len() / THREADS), drop(alive)));
        }
        while all_ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            let elapsed = start.elapsed().as_secs().min(seconds.into());
            let done = requests.load(Ordering::Relaxed);
            eprintln!("{name}: soaked for {elapsed} of {seconds} s, {done} requests checked");
        }
    });
    failure.into_inner().map_or(Outcome::Passed(requests.into_inner()), Outcome::Failed)
}
