//! System calls on the card's files.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};

use ferrule_protocol::{FileKind, Operation, PageKind, Reply, Request};
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::connection::{self, Answer};

/// `struct ib_uverbs_async_event_desc` with no element and `IB_EVENT_DEVICE_FATAL`.
const DEVICE_FATAL_EVENT: [u64; 2] = [0, 8];

/// A descriptor of the program that turned out to be one of the card's files.
#[derive(Clone, Copy)]
pub struct File<'a> {
    descriptor: BorrowedFd<'a>,
    inode: u64,
    pub kind: FileKind,
}

/// Opens a device node.
pub fn open(kind: FileKind, flags: OFlags) -> Result<c_int, Errno> {
    let request = Request { operation: Operation::Open, file: 0, arguments: [kind as u64, 0, 0] };
    let descriptor = connection::call(&request, &[])?.descriptor.ok_or(Errno::MFILE)?;
    if kind == FileKind::Verbs {
        crate::interpose::on_device_open();
    }
    rustix::fs::fcntl_setfl(&descriptor, flags & OFlags::NONBLOCK)?;
    if !flags.contains(OFlags::CLOEXEC) {
        rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?;
    }
    Ok(descriptor.into_raw_fd())
}

impl File<'_> {
    pub fn recognise(number: c_int) -> Option<Self> {
        // SAFETY: the program lent the descriptor for this call; a closed one gives EBADF.
        let descriptor = (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })?;
        let status = rustix::fs::fstat(descriptor).ok()?;
        Some(Self { descriptor, inode: status.st_ino, kind: FileKind::of_mode(status.st_mode)? })
    }

    fn call(self, operation: Operation, arguments: [u64; 3]) -> Result<Answer, Errno> {
        connection::call(&Request { operation, file: self.inode, arguments }, &[])
    }

    /// Forwards a `write`, `read` or `ioctl`.
    ///
    /// # Safety
    /// The arguments must be valid for that system call.
    pub unsafe fn forward(
        self,
        operation: Operation,
        first: u64,
        second: u64,
    ) -> Result<u64, Errno> {
        let Answer { reply, descriptor } = self.call(operation, [first, second, 0])?;
        if reply.pin.number != 0 {
            crate::pins::fault_in(&reply.pin);
        }
        if reply.number_width != 0 {
            // SAFETY: the card found the place in the response buffer that the caller vouches for.
            unsafe { install(descriptor.ok_or(Errno::MFILE)?, &reply) };
        }
        Ok(reply.value)
    }

    /// Asks what a mapping would be.
    pub fn map(self, offset: u64, length: u64, protection: u64) -> Result<PageKind, Errno> {
        let answer = self.call(Operation::Map, [offset, length, protection])?;
        PageKind::try_read_from_bytes(answer.reply.value.as_bytes()).map_err(|_| Errno::IO)
    }

    /// Answers a `read` after the card has gone: one fatal event, and then errors.
    ///
    /// # Safety
    /// `buffer` must be writable for `length` bytes.
    pub unsafe fn read_last_event(self, buffer: *mut u8, length: usize) -> Result<u64, Errno> {
        let event = DEVICE_FATAL_EVENT.as_bytes();
        if self.kind != FileKind::AsyncEvents || length < event.len() {
            return Err(Errno::IO);
        }
        rustix::fs::fchmod(self.descriptor, FileKind::Spent.mode())?;
        // SAFETY: the event fits, as checked above.
        unsafe { buffer.copy_from_nonoverlapping(event.as_ptr(), event.len()) };
        Ok(event.len() as u64)
    }
}

/// Completes a response with the number that a new descriptor got in this process.
unsafe fn install(descriptor: OwnedFd, reply: &Reply) {
    let number = i64::from(descriptor.into_raw_fd()).to_le_bytes();
    let width = number.len().min(reply.number_width as usize);
    // SAFETY: the caller vouches for `number_width` bytes at `number_at`.
    unsafe { (reply.number_at as *mut u8).copy_from_nonoverlapping(number.as_ptr(), width) };
}
