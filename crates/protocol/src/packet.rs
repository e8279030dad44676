//! Packets with descriptors attached. Nothing here allocates, so a signal handler may call it.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const MAX_DESCRIPTORS: usize = 2;
const ANCILLARY_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// A packet that has arrived.
pub struct Received {
    pub length: usize,
    /// A descriptor is missing if the receiver had no room for it.
    pub descriptors: [Option<OwnedFd>; MAX_DESCRIPTORS],
}

/// Sends `head` and `tail` as one packet.
pub fn send(
    socket: impl AsFd,
    head: &[u8],
    tail: &[u8],
    descriptors: &[BorrowedFd],
) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::TOOMANYREFS);
    }
    let parts = [IoSlice::new(head), IoSlice::new(tail)];
    retry_on_intr(|| sendmsg(&socket, &parts, &mut ancillary, SendFlags::NOSIGNAL)).map(drop)
}

/// Receives one packet. A closed connection is `ECONNRESET`, an oversized packet `EMSGSIZE`.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> Result<Received, Errno> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(buffer)];
    let message =
        retry_on_intr(|| recvmsg(&socket, &mut parts, &mut ancillary, RecvFlags::CMSG_CLOEXEC))?;
    let mut descriptors = [None, None];
    if let Some(RecvAncillaryMessage::ScmRights(mut rights)) = ancillary.drain().next() {
        descriptors.fill_with(|| rights.next());
    }
    match message.bytes {
        0 => Err(Errno::CONNRESET),
        _ if message.flags.contains(ReturnFlags::TRUNC) => Err(Errno::MSGSIZE),
        length => Ok(Received { length, descriptors }),
    }
}
