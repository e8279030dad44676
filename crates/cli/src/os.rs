//! Signals and process set-up, for which the standard library has no safe interface.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::{env, fs, io, mem};

use rustix::fs::Mode;
use rustix::process::{self, Pid, Signal};

/// The signals that people and supervisors send to end or prod a program.
const PASSED_ON: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
];

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set.
    let mut set = unsafe { mem::zeroed() };
    for signal in signals {
        // SAFETY: the set is initialised.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Returns the mask as it was.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

fn restore_default(signal: c_int) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// A child that this process stands in for: it gets our signals, and dies if we are killed.
pub struct Ward {
    child: Child,
    awaited: libc::sigset_t,
    mask_before: libc::sigset_t,
}

impl Ward {
    /// Call this before starting any thread, so that all of them leave the signals to `wait`.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        restore_default(libc::SIGCHLD);
        let awaited = set_of(PASSED_ON.into_iter().chain([libc::SIGCHLD]));
        let mask_before = change_mask(libc::SIG_BLOCK, &awaited);
        let parent = process::getpid();
        let prepare = move || {
            change_mask(libc::SIG_SETMASK, &mask_before);
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() == Some(parent) {
                Ok(())
            } else {
                Err(io::ErrorKind::Interrupted.into())
            }
        };
        // SAFETY: `prepare` makes system calls and nothing else.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Self { child, awaited, mask_before })
    }

    /// Passes signals on until the child ends. `on_stop` is called for those that ask it to.
    pub fn wait(mut self, on_stop: impl Fn()) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                change_mask(libc::SIG_SETMASK, &self.mask_before);
                return Ok(status);
            }
            // SAFETY: all zeros is a valid `siginfo_t`, which the call fills.
            let (number, info) = unsafe {
                let mut info = mem::zeroed();
                (libc::sigwaitinfo(&self.awaited, &mut info), info)
            };
            if !matches!(number, libc::SIGCHLD | libc::SIGUSR1 | libc::SIGUSR2 | -1) {
                on_stop();
            }
            // The terminal sends its keys' signals to the whole group, the child included.
            let from_keyboard =
                info.si_code == libc::SI_KERNEL && matches!(number, libc::SIGINT | libc::SIGQUIT);
            if let Some(signal) = Signal::from_named_raw(number)
                && signal != Signal::CHILD
                && !from_keyboard
            {
                process::kill_process(Pid::from_child(&self.child), signal)?;
            }
        }
    }
}

/// Calls `on_stop` from a new thread at the first signal that asks this process to end. A second
/// one ends it. Call this before starting any other thread.
pub fn on_stop_signal(on_stop: impl FnOnce() + Send + 'static) {
    let awaited = set_of([libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
    change_mask(libc::SIG_BLOCK, &awaited);
    std::thread::spawn(move || {
        let next_signal = || {
            let mut signal = 0;
            // SAFETY: the set is initialised.
            unsafe { libc::sigwait(&awaited, &mut signal) };
            signal
        };
        next_signal();
        on_stop();
        die_by(next_signal());
    });
}

/// Ends this process as `signal` ended the child, but leaves the child's core dump the only one.
pub fn die_by(signal: c_int) {
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    restore_default(signal);
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    // SAFETY: the signal has no handler.
    unsafe { libc::raise(signal) };
}

/// Lets go of the terminal, folder, descriptors, limits and cores of the run that happened to start us.
/// Call it before opening anything.
pub fn become_daemon() -> io::Result<()> {
    process::setsid()?;
    env::set_current_dir("/")?;
    process::umask(Mode::RWXG | Mode::RWXO);
    ferrule_server::limits::lift();

    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?.flatten().filter_map(number).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
