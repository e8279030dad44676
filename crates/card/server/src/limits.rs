//! The limits and the scheduling that a card inherits from the run that happens to start it.

#![allow(unsafe_code)]

use rustix::process::{self, Resource, Rlimit};
use rustix::thread::CpuSet;

/// The limits that a card can reach, each with its option of `ulimit` and that option's unit.
const LIMITS: [(Resource, &str, u64); 5] = [
    (Resource::As, "-v", 1024),
    (Resource::Data, "-d", 1024),
    (Resource::Cpu, "-t", 1),
    (Resource::Fsize, "-f", 1024),
    (Resource::Stack, "-s", 1024),
];

/// Lifts all that Linux lets this process lift.
pub fn lift() {
    let resources = LIMITS.map(|(resource, ..)| resource);
    for resource in resources.into_iter().chain([Resource::Nofile, Resource::Nice]) {
        let up_to = |maximum| process::setrlimit(resource, Rlimit { current: maximum, maximum });
        let _ = up_to(None).or_else(|_| up_to(process::getrlimit(resource).maximum));
    }
    // SAFETY: the call only reads the parameters.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_OTHER, &std::mem::zeroed()) };
    if process::getpriority_process(None).is_ok_and(|nice| nice > 0) {
        let _ = process::setpriority_process(None, 0);
    }
    // A card that is pinned to the core of a polling program answers in milliseconds.
    let mut anywhere = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| anywhere.set(cpu));
    let _ = rustix::thread::sched_setaffinity(None, &anywhere);
}

/// What binds this process and takes a privilege to lift, in the words that set it.
pub fn binding() -> Vec<String> {
    let limits = LIMITS.into_iter().filter_map(|(resource, option, unit)| {
        Some(format!("ulimit {option} {}", process::getrlimit(resource).maximum? / unit))
    });
    // SAFETY: the call takes no pointer.
    let is_idle = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_IDLE;
    let nice = process::getpriority_process(None).ok().filter(|&nice| nice > 0);
    let nice = nice.map(|nice| format!("nice {nice}"));
    limits.chain(is_idle.then(|| "SCHED_IDLE".to_owned())).chain(nice).collect()
}

#[cfg(test)]
mod tests {
    /// A whole card at idle priority could take minutes on a busy machine, so this is one thread.
    #[test]
    fn idle_scheduling_is_named() {
        let on_idle_thread = || {
            // SAFETY: the call only reads the parameters.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
            super::binding()
        };
        assert!(std::thread::spawn(on_idle_thread).join().unwrap().contains(&"SCHED_IDLE".into()));
    }
}
