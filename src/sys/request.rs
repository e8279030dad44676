//! `struct ibv_send_wr` and `struct ibv_recv_wr`. The posting paths read the program's own
//! structures, field by field, as each is needed.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::{mem, slice};

use super::objects::{Ah, Mr, Mw};
use crate::endian::Be32;
use crate::error::refuse;
use crate::request::{Binding, Opcode, Remote, SendFlags, Sge};
use crate::wqe::Address;
use crate::{Error, Result};

/// A request to send. Its layout is that of `struct ibv_send_wr`.
///
/// Start with the constructor for the operation, and add to it:
/// `SendRequest::send().flags(SendFlags::SIGNALED).gather(&entries)`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SendRequest<'a> {
    pub(super) wr_id: u64,
    pub(super) next: *const SendRequest<'a>,
    pub(super) sg_list: *const Sge,
    pub(super) num_sge: i32,
    pub(super) opcode: u32,
    pub(super) send_flags: SendFlags,
    /// Immediate data in network order, or the key to invalidate in host order.
    pub(super) imm_data: u32,
    pub(super) wr: Target,
    pub(super) qp_type: u32,
    pub(super) bind_mw: Bind,
    borrows: PhantomData<&'a [Sge]>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union Target {
    pub rdma: Remote,
    pub atomic: Atomic,
    pub ud: Datagram,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Datagram {
    /// Null, or just before an [`Address`]: ours follows the `ibv_ah`.
    pub ah: *const Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bind {
    pub mw: *const Mw,
    pub rkey: u32,
    pub bind_info: BindInfo,
}

/// `struct ibv_mw_bind_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BindInfo {
    pub(super) mr: *const Mr,
    pub(super) addr: u64,
    pub(super) length: u64,
    pub(super) mw_access_flags: u32,
}

/// `struct ibv_mw_bind`.
#[repr(C)]
pub struct TypeOneBind {
    pub wr_id: u64,
    pub send_flags: SendFlags,
    pub bind_info: BindInfo,
}

/// Bytes to copy into a WQE.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct InlineData<'a>(Sge, PhantomData<&'a [u8]>);

impl<'a> InlineData<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        // No card takes 4 GiB inline, so the request is refused all the same.
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let address = bytes.as_ptr().expose_provenance() as u64;
        Self(Sge { address, length, lkey: 0 }, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.0.length
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &'a [u8] {
        match self.0.length {
            0 => &[],
            // SAFETY: it was a slice, or the program's entry in a request that it marked inline.
            length => unsafe { slice::from_raw_parts(pointer(self.0.address), length as usize) },
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "only 64-bit targets compile")]
fn pointer(address: u64) -> *const u8 {
    ptr::with_exposed_provenance(address as usize)
}

/// Stands in for an `ibv_mw` in a request that is built without a device.
pub struct Window(Mw);

impl Window {
    /// A window of type 1 or 2.
    pub fn of_type(r#type: u32) -> Self {
        // SAFETY: all zeroes is a valid window.
        Self(Mw { r#type, ..unsafe { mem::zeroed() } })
    }
}

/// Stands in for an `ibv_mr` in a request that is built without a device.
pub struct Region(Mr);

impl Region {
    pub fn with_lkey(lkey: u32) -> Self {
        // SAFETY: all zeroes is a valid region.
        Self(Mr { lkey, ..unsafe { mem::zeroed() } })
    }
}

impl<'a> SendRequest<'a> {
    #[inline(always)]
    pub(crate) fn new(opcode: Opcode) -> Self {
        // SAFETY: all zeroes is a valid request.
        Self { opcode: opcode as u32, ..unsafe { mem::zeroed() } }
    }

    #[inline(always)]
    fn rdma(opcode: Opcode, remote: Remote) -> Self {
        let mut request = Self::new(opcode);
        request.wr.rdma = remote;
        request
    }

    #[inline(always)]
    fn atomic(opcode: Opcode, remote: Remote, compare_add: u64, swap: u64) -> Self {
        let atomic = Atomic { remote_addr: remote.address, compare_add, swap, rkey: remote.rkey };
        Self { wr: Target { atomic }, ..Self::new(opcode) }
    }

    pub fn send() -> Self {
        Self::new(Opcode::Send)
    }

    pub fn send_with_immediate(immediate: Be32) -> Self {
        Self { imm_data: immediate.raw(), ..Self::new(Opcode::SendImmediate) }
    }

    pub fn send_with_invalidate(rkey: u32) -> Self {
        Self { imm_data: rkey, ..Self::new(Opcode::SendInvalidate) }
    }

    pub fn write(remote: Remote) -> Self {
        Self::rdma(Opcode::Write, remote)
    }

    pub fn write_with_immediate(remote: Remote, immediate: Be32) -> Self {
        Self { imm_data: immediate.raw(), ..Self::rdma(Opcode::WriteImmediate, remote) }
    }

    pub fn read(remote: Remote) -> Self {
        Self::rdma(Opcode::Read, remote)
    }

    pub fn compare_swap(remote: Remote, compare: u64, swap: u64) -> Self {
        Self::atomic(Opcode::CompareSwap, remote, compare, swap)
    }

    pub fn fetch_add(remote: Remote, addend: u64) -> Self {
        Self::atomic(Opcode::FetchAdd, remote, addend, 0)
    }

    pub fn local_invalidate(rkey: u32) -> Self {
        Self { imm_data: rkey, ..Self::new(Opcode::LocalInvalidate) }
    }

    /// Binds `window` to `length` bytes of `region` at `to.address`, under the key `to.rkey`.
    pub fn bind(
        window: &'a Window,
        region: &'a Region,
        to: Remote,
        length: u64,
        access: u32,
    ) -> Self {
        let info = BindInfo { mr: &region.0, addr: to.address, length, mw_access_flags: access };
        // SAFETY: both stand-ins are borrowed for as long as the request.
        unsafe { Self::bind_raw(&window.0, to.rkey, info) }
    }

    /// # Safety
    /// The window and the region are null, or outlive the request.
    pub(crate) unsafe fn bind_raw(mw: *const Mw, rkey: u32, bind_info: BindInfo) -> Self {
        Self { bind_mw: Bind { mw, rkey, bind_info }, ..Self::new(Opcode::BindWindow) }
    }

    /// Sets `wr_id`.
    #[must_use]
    pub fn id(self, wr_id: u64) -> Self {
        Self { wr_id, ..self }
    }

    /// Adds flags.
    #[must_use]
    pub fn flags(self, flags: SendFlags) -> Self {
        Self { send_flags: self.send_flags | SendFlags(flags.0 & !SendFlags::INLINE.0), ..self }
    }

    /// The data is in registered memory.
    #[must_use]
    pub fn gather(mut self, entries: &'a [Sge]) -> Self {
        self.set_entries(entries.as_ptr(), entries.len(), false);
        self
    }

    /// The data goes into the WQE itself.
    #[must_use]
    pub fn inline(mut self, pieces: &'a [InlineData<'a>]) -> Self {
        self.set_entries(pieces.as_ptr().cast(), pieces.len(), true);
        self
    }

    /// The destination of a datagram. It takes the place of a remote address, as in C.
    #[must_use]
    pub fn to(mut self, address: &'a Address, qpn: u32, qkey: u32) -> Self {
        self.set_destination(
            ptr::from_ref(address).wrapping_byte_sub(size_of::<Ah>()).cast(),
            qpn,
            qkey,
        );
        self
    }

    /// The remote SRQ of an XRC request.
    #[must_use]
    pub fn to_srq(self, number: u32) -> Self {
        Self { qp_type: number, ..self }
    }

    #[inline(always)]
    pub(super) fn set_entries(&mut self, first: *const Sge, count: usize, is_inline: bool) {
        let flag = SendFlags::INLINE.0;
        self.send_flags.0 = self.send_flags.0 & !flag | if is_inline { flag } else { 0 };
        (self.sg_list, self.num_sge) = (first, i32::try_from(count).unwrap_or(i32::MAX));
    }

    #[inline(always)]
    pub(super) fn set_destination(&mut self, ah: *const Ah, remote_qpn: u32, remote_qkey: u32) {
        // Only a send's target is ever read as a pointer.
        if self.is_send() {
            self.wr.ud = Datagram { ah, remote_qpn, remote_qkey };
        }
    }

    #[inline(always)]
    fn is_send(&self) -> bool {
        self.opcode == Opcode::Send as u32 || self.opcode == Opcode::SendImmediate as u32
    }
}

/// What a request carries.
pub(crate) enum Payload<'a> {
    Gather(&'a [Sge]),
    Inline(&'a [InlineData<'a>]),
}

impl<'a> SendRequest<'a> {
    #[inline(always)]
    pub(crate) fn raw_opcode(&self) -> u32 {
        self.opcode
    }

    #[inline(always)]
    pub(crate) fn send_flags(&self) -> SendFlags {
        self.send_flags
    }

    #[inline(always)]
    pub(crate) fn immediate(&self) -> Be32 {
        Be32::from_raw(self.imm_data)
    }

    #[inline(always)]
    pub(crate) fn key_to_invalidate(&self) -> u32 {
        self.imm_data
    }

    #[inline(always)]
    pub(crate) fn remote_srq(&self) -> u32 {
        self.qp_type
    }

    #[inline(always)]
    pub(crate) fn remote(&self) -> Remote {
        // SAFETY: integers, whichever member was written.
        unsafe { self.wr.rdma }
    }

    /// The target, `compare_add` and `swap` of an atomic operation.
    #[inline(always)]
    pub(crate) fn operands(&self) -> (Remote, u64, u64) {
        // SAFETY: integers, whichever member was written.
        let Atomic { remote_addr, compare_add, swap, rkey } = unsafe { self.wr.atomic };
        (Remote { address: remote_addr, rkey }, compare_add, swap)
    }

    /// The address, QP number and Q_Key of a datagram.
    #[inline(always)]
    pub(crate) fn destination(&self) -> Result<(&'a Address, u32, u32)> {
        // SAFETY: integers and a raw pointer, whichever member was written.
        let Datagram { ah, remote_qpn, remote_qkey } = unsafe { self.wr.ud };
        if ah.is_null() || !self.is_send() {
            return refuse(Error::Missing { field: "wr.ud.ah" });
        }
        // SAFETY: the target of a send is an address handle.
        Ok((unsafe { &*ah.wrapping_add(1).cast() }, remote_qpn, remote_qkey))
    }

    pub(crate) fn binding(&self) -> Result<Binding> {
        let Bind { mw, rkey, bind_info: info } = self.bind_mw;
        // SAFETY: in a bind request, both are null or alive.
        let (window, region) = unsafe { (mw.as_ref(), info.mr.as_ref()) };
        let window = window.ok_or(Error::Missing { field: "bind_mw.mw" })?;
        let lkey = match region {
            Some(region) => region.lkey,
            // Binding to nothing is how a window is unbound.
            None if info.length == 0 => 0,
            None => return Err(Error::Missing { field: "bind_info.mr" }),
        };
        Ok(Binding {
            is_type_2: window.r#type == 2,
            new_rkey: rkey,
            lkey,
            address: info.addr,
            length: info.length,
            access: info.mw_access_flags,
        })
    }

    /// The entry, if the request has exactly one and it is not inline.
    #[inline(always)]
    pub(crate) fn only_entry(&self) -> Option<&'a Sge> {
        let is_plain = self.num_sge == 1 && !self.send_flags.has(SendFlags::INLINE);
        // SAFETY: the list is null, or as long as the request says.
        if is_plain { unsafe { self.sg_list.as_ref() } } else { None }
    }

    #[inline(always)]
    pub(crate) fn payload(&self, limit: EntryLimit) -> Result<Payload<'a>> {
        // SAFETY: the list is null, or as long as the request says. In an inline request its
        // entries are pointers.
        unsafe {
            let entries = entries(self.sg_list, self.num_sge, limit)?;
            Ok(match self.send_flags.has(SendFlags::INLINE) {
                false => Payload::Gather(entries),
                true => {
                    Payload::Inline(slice::from_raw_parts(entries.as_ptr().cast(), entries.len()))
                }
            })
        }
    }
}

/// A request that a program posted, as opposed to one that was only built. Its entries are known
/// to be addresses in this process.
#[repr(transparent)]
pub struct PostedSend(pub(super) SendRequest<'static>);

impl PostedSend {
    /// # Safety
    /// All that the request points at comes from the program, and outlives the result.
    pub unsafe fn new(request: SendRequest<'static>) -> Self {
        Self(request)
    }

    #[inline(always)]
    pub fn request(&self) -> &SendRequest<'_> {
        &self.0
    }

    /// The destination address that starts an Ethernet frame, however the frame is split up.
    #[inline(always)]
    pub fn destination_mac(&self, limit: EntryLimit) -> Result<[u8; 6]> {
        // SAFETY: the list is null, or as long as the request says.
        let entries = unsafe { entries(self.0.sg_list, self.0.num_sge, limit) }?;
        // A raw packet's memory is registered at its own address, so it can be read like inline data.
        let mut pieces = entries.iter().map(|&entry| InlineData(entry, PhantomData).bytes());
        if let Some(&mac) = pieces.clone().next().and_then(|piece| piece.first_chunk()) {
            return Ok(mac);
        }
        let mut mac = [0; 6];
        match mac.iter_mut().zip(pieces.by_ref().flatten()).map(|(to, from)| *to = *from).count() {
            6 => Ok(mac),
            length => {
                let rule = "an Ethernet frame starts with a 6-byte address";
                refuse(Error::invalid("the length", i64::try_from(length).unwrap_or(0), rule))
            }
        }
    }
}

/// `struct ibv_recv_wr`.
#[repr(C)]
pub struct PostedReceive {
    pub(super) wr_id: u64,
    pub(super) next: *const PostedReceive,
    pub(super) sg_list: *const Sge,
    pub(super) num_sge: i32,
}

impl PostedReceive {
    /// The entry, if the request has exactly one.
    #[inline(always)]
    pub fn only_entry(&self) -> Option<&Sge> {
        // SAFETY: the list is null, or as long as the request says.
        if self.num_sge == 1 { unsafe { self.sg_list.as_ref() } } else { None }
    }

    #[inline(always)]
    pub fn entries(&self, limit: EntryLimit) -> Result<&[Sge]> {
        // SAFETY: as above.
        unsafe { entries(self.sg_list, self.num_sge, limit) }
    }
}

/// A request in a list.
pub trait Posted {
    fn wr_id(&self) -> u64;
    fn next(&self) -> Option<&Self>;
}

impl Posted for PostedSend {
    #[inline(always)]
    fn wr_id(&self) -> u64 {
        self.0.wr_id
    }

    #[inline(always)]
    fn next(&self) -> Option<&Self> {
        // SAFETY: the link is null, or leads to another posted request.
        unsafe { self.0.next.cast::<Self>().as_ref() }
    }
}

impl Posted for PostedReceive {
    #[inline(always)]
    fn wr_id(&self) -> u64 {
        self.wr_id
    }

    #[inline(always)]
    fn next(&self) -> Option<&Self> {
        // SAFETY: the link is null, or leads to another posted request.
        unsafe { self.next.as_ref() }
    }
}

/// The most entries that a request may have, and what the program knows that number as.
#[derive(Clone, Copy)]
pub struct EntryLimit {
    pub most: u32,
    pub name: &'static str,
}

/// # Safety
/// `first` is null, or the start of `count` entries that live for `'a`.
#[inline(always)]
unsafe fn entries<'a>(first: *const Sge, count: i32, limit: EntryLimit) -> Result<&'a [Sge]> {
    // A negative count is caught as a huge one.
    if count.cast_unsigned() > limit.most {
        return refuse(match u64::try_from(count) {
            Ok(count) => Error::TooManyEntries { count, limit_name: limit.name, limit: limit.most },
            Err(_) => Error::invalid("num_sge", count, "it cannot be negative"),
        });
    }
    match NonNull::new(first.cast_mut()) {
        Some(first) => {
            // SAFETY: the caller's promise.
            Ok(unsafe { slice::from_raw_parts(first.as_ptr(), count.cast_unsigned() as usize) })
        }
        None if count == 0 => Ok(&[]),
        None => refuse(Error::Missing { field: "sg_list" }),
    }
}
