//! The process's one connection to the card, made on first use and never shared with a child.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};

use ferrule_protocol::{DEVICE_SOCKET, Operation, Reply, Request, packet};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use zerocopy::IntoBytes;

use crate::interpose::signals::with_signals_blocked;
use crate::settings::{self, PATH_SPACE};

/// Null, or a leaked `Connection`.
static CURRENT: AtomicPtr<Connection> = AtomicPtr::new(null_mut());

pub struct Connection {
    socket: OwnedFd,
    /// Tells whether the descriptor is still that socket.
    inode: u64,
    /// Held from a request to its reply.
    turn: Mutex<()>,
}

/// A successful reply, and the descriptor that came with it.
pub struct Answer {
    pub reply: Reply,
    pub descriptor: Option<OwnedFd>,
}

/// This process's connection, if it has opened a device.
pub fn current() -> Option<&'static Connection> {
    // SAFETY: the pointer is null or was leaked by `establish`.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
}

/// This process's connection, made now if need be.
pub fn establish() -> Result<&'static Connection, Errno> {
    let old = current();
    if !old.is_some_and(Connection::is_open) {
        let old = old.map_or(null_mut(), |old| ptr::from_ref(old).cast_mut());
        let fresh = Box::into_raw(Box::new(Connection::open()?));
        let won = CURRENT.compare_exchange(old, fresh, Ordering::AcqRel, Ordering::Acquire);
        if won.is_err() {
            // SAFETY: another thread was first, so nobody else has seen this box.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
    current().ok_or(Errno::NODEV)
}

/// Runs in a forked child: its copy of the socket would hide the parent's death from the card.
pub extern "C" fn leave_to_parent() {
    let inherited = CURRENT.swap(null_mut(), Ordering::AcqRel);
    // SAFETY: the child has one thread, and nothing leads to this connection any more.
    unsafe {
        if inherited.as_ref().is_some_and(Connection::is_open) {
            (&raw mut (*inherited).socket).drop_in_place();
        }
    }
}

impl Connection {
    fn open() -> Result<Self, Errno> {
        let settings = settings::get().ok_or(Errno::NODEV)?;
        let mut space = [0; PATH_SPACE];
        let path = settings.path(DEVICE_SOCKET, b"", &mut space).ok_or(Errno::NAMETOOLONG)?;
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let socket = ferrule_protocol::move_aside(socket);
        let address = SocketAddrUnix::new(path)?;
        with_signals_blocked(|| rustix::net::connect(&socket, &address))
            .map_err(|_| Errno::NODEV)?;
        ferrule_protocol::peer_of_same_user(&socket).ok_or(Errno::ACCESS)?;

        let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        let memory = open(c"/proc/self/mem", OFlags::RDWR)?;
        let process = open(c"/proc/self", OFlags::DIRECTORY)?;
        let hello =
            Request { operation: Operation::Hello, file: 0, arguments: [settings.run, 0, 0] };
        let connection =
            Self { inode: rustix::fs::fstat(&socket)?.st_ino, socket, turn: Mutex::new(()) };
        connection.exchange(&hello, &[], &[memory.as_fd(), process.as_fd()])?;
        Ok(connection)
    }

    /// A program that closes all its descriptors, as a daemon does, closes this one too.
    fn is_open(&self) -> bool {
        rustix::fs::fstat(&self.socket).is_ok_and(|status| status.st_ino == self.inode)
    }

    /// Sends a request and waits for its reply. As in a real system call, no signal handler runs
    /// meanwhile: one that used the device would wait for its own thread.
    pub fn call(&self, request: &Request) -> Result<Answer, Errno> {
        with_signals_blocked(|| self.exchange(request, &[], &[]))
    }

    /// Like [`call`](Self::call), for a thread whose signals are blocked already.
    /// Gives `EIO` once the card has gone, as the kernel does after a device's removal.
    pub fn exchange(
        &self,
        request: &Request,
        data: &[u8],
        descriptors: &[BorrowedFd],
    ) -> Result<Answer, Errno> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reply = Reply::default();
        let received = packet::send(&self.socket, request.as_bytes(), data, descriptors)
            .and_then(|()| packet::receive(&self.socket, reply.as_mut_bytes()))
            .map_err(|_| Errno::IO)?;
        let [descriptor, _] = received.descriptors;
        reply.result().map(|_| Answer { reply, descriptor })
    }
}
