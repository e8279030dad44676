//! The process's one connection to the card, made on first use and never shared with a child.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_protocol::{DEVICE_SOCKET, Operation, Reply, Request, packet};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, dumpable_behavior, set_dumpable_behavior};
use rustix::thread::gettid;
use zerocopy::IntoBytes;

use crate::fork::NewChild;
use crate::lock::Lock;
use crate::mask::with_signals_blocked;
use crate::pins;
use crate::settings::{self, PATH_SPACE, Settings};

/// Held from a request to its reply.
static CONNECTION: Lock<Option<Connection>> = Lock::new(None);
static EVER_MADE: AtomicBool = AtomicBool::new(false);

struct Connection {
    socket: OwnedFd,
    /// Tells whether the descriptor is still that socket.
    inode: u64,
    /// The card's number for this process.
    process: u64,
    /// The thread whose `/proc` folder the card has.
    caller: Pid,
}

/// A successful reply, and the descriptor that came with it.
pub struct Answer {
    pub reply: Reply,
    pub descriptor: Option<OwnedFd>,
}

/// Whether this process, or one that it was forked from, has used the card.
pub fn ever_made() -> bool {
    EVER_MADE.load(Ordering::Relaxed)
}

pub fn leave_to_parent(child: &NewChild) {
    CONNECTION.take_over(child, |slot| {
        drop(slot.take_if(|connection| connection.is_open()));
        std::mem::forget(slot.take());
    });
}

/// Sends a request and waits for its reply. As in a real system call, no signal handler runs
/// meanwhile: one that used the device would wait for its own thread.
pub fn call(request: &Request, data: &[u8]) -> Result<Answer, Errno> {
    with_signals_blocked(|| {
        CONNECTION.with(|connection| {
            while_dumpable(|| {
                let connection = usable(connection)?;
                let folder = (connection.caller != gettid()).then(own_folder).and_then(Result::ok);
                if folder.is_some() {
                    connection.caller = gettid();
                }
                connection.exchange(request, data, folder.as_ref().map(AsFd::as_fd).as_slice())
            })
        })
    })
}

/// Like [`call`], for news that means nothing to a card that has not met this process.
/// Gives the reply's value.
pub fn call_if_connected(request: &Request) -> Option<u64> {
    let is_connected =
        ever_made() && with_signals_blocked(|| CONNECTION.with(|connection| connection.is_some()));
    Some(is_connected.then(|| call(request, &[]))?.ok()?.reply.value)
}

/// Like [`call`], for the fault handler, whose signals are blocked already.
pub fn call_from_handler(request: &Request, data: &[u8]) -> Result<Answer, Errno> {
    CONNECTION.with(|connection| usable(connection)?.exchange(request, data, &[]))
}

/// A program that closes descriptors that it does not know, as a daemon does, closes ours too.
/// The card keeps its contexts meanwhile, and a new connection resumes them.
fn usable(slot: &mut Option<Connection>) -> Result<&mut Connection, Errno> {
    if !slot.as_ref().is_some_and(Connection::is_open) {
        let resumed = slot.as_ref().map_or(0, |lost| lost.process);
        let fresh = while_dumpable(|| Connection::open(resumed))?;
        // The old descriptor's number may be the program's by now.
        std::mem::forget(slot.replace(fresh));
        EVER_MADE.store(true, Ordering::Relaxed);
    }
    slot.as_mut().ok_or(Errno::NODEV)
}

/// Linux closes a process's `/proc` folder to its own user while it is not dumpable.
fn while_dumpable<T>(work: impl FnOnce() -> T) -> T {
    let closed = dumpable_behavior().is_ok_and(|now| now != DumpableBehavior::Dumpable);
    let opened = closed && set_dumpable_behavior(DumpableBehavior::Dumpable).is_ok();
    let result = work();
    if opened {
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    }
    result
}

/// Not `/proc/self`, which is empty once the main thread has ended.
fn own_folder() -> Result<OwnedFd, Errno> {
    rustix::fs::open(c"/proc/thread-self", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn connect(settings: &Settings) -> Result<OwnedFd, Errno> {
    let mut space = [0; PATH_SPACE];
    let path = settings.path(DEVICE_SOCKET, b"", &mut space).ok_or(Errno::NAMETOOLONG)?;
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?).map_err(|_| Errno::NODEV)?;
    ferrule_protocol::peer_of_same_user(&socket).ok_or(Errno::ACCESS)?;
    Ok(socket)
}

/// Returns once the node's counters are current. It leaves no connection, since `cat` or a shell may be the caller.
pub fn watch_counters(settings: &Settings) -> Result<(), Errno> {
    let socket = connect(settings)?;
    let request = Request { operation: Operation::WatchCounters, file: 0, arguments: [0; _] };
    packet::send(&socket, request.as_bytes(), settings.node.as_bytes(), &[])?;
    packet::receive(&socket, Reply::default().as_mut_bytes()).map(drop)
}

impl Connection {
    fn open(resumed: u64) -> Result<Self, Errno> {
        let settings = settings::get().ok_or(Errno::NODEV)?;
        settings.note_use();
        let socket = ferrule_protocol::move_aside(connect(settings)?);

        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let memory = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty())?;
        let folder = own_folder()?;
        let arguments = [settings.run, resumed, crate::waits::table_address()];
        let hello = Request { operation: Operation::Hello, file: 0, arguments };
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let connection = Self { socket, inode, process: 0, caller: gettid() };
        let answer = connection.exchange(
            &hello,
            settings.node.as_bytes(),
            &[memory.as_fd(), folder.as_fd()],
        )?;
        Ok(Self { process: answer.reply.value, ..connection })
    }

    fn is_open(&self) -> bool {
        rustix::fs::fstat(&self.socket).is_ok_and(|status| status.st_ino == self.inode)
    }

    /// Gives `EIO` once the card has gone, as the kernel does after a device's removal.
    fn exchange(
        &self,
        request: &Request,
        data: &[u8],
        descriptors: &[BorrowedFd],
    ) -> Result<Answer, Errno> {
        let mut reply = Reply::default();
        let received = packet::send(&self.socket, request.as_bytes(), data, descriptors)
            .and_then(|()| packet::receive(&self.socket, reply.as_mut_bytes()))
            .map_err(|_| Errno::IO)?;
        if reply.pin.number != 0 {
            pins::add(&reply.pin);
        }
        let [descriptor, _] = received.descriptors;
        reply.result().map(|_| Answer { reply, descriptor })
    }
}
