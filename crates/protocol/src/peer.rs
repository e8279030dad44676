//! Who is at the other end of a socket. Each side checks: a connection carries a program's memory.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// The id of the peer's process, if it belongs to our own user. It is 0 for a process outside our
/// PID namespace, which rustix's type for these credentials cannot hold.
pub fn peer_of_same_user(socket: impl AsFd) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = libc::socklen_t::try_from(size_of_val(&peer)).ok()?;
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: `peer` has room for `length` bytes.
    let result = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    (result == 0 && peer.uid == rustix::process::geteuid().as_raw())
        .then_some(peer.pid.cast_unsigned())
}
