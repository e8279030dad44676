//! A send request: how it is built, and how its fields are read.

use std::marker::PhantomData;
use std::ptr;
use std::{mem, slice};

use super::{EntryLimit, entries};
use crate::endian::Be32;
use crate::error::refuse;
use crate::request::{Binding, Opcode, Remote, SendFlags, Sge};
use crate::sys::objects::{Ah, Mr, Mw};
use crate::wqe::Address;
use crate::{Error, Result};

/// A request to send. Its layout is that of `struct ibv_send_wr`.
///
/// Start with the constructor for the operation, and add to it:
/// `SendRequest::send().flags(SendFlags::SIGNALED).gather(&entries)`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SendRequest<'a> {
    pub(in crate::sys) wr_id: u64,
    pub(in crate::sys) next: *const SendRequest<'a>,
    pub(in crate::sys) sg_list: *const Sge,
    pub(in crate::sys) num_sge: i32,
    pub(in crate::sys) opcode: u32,
    pub(in crate::sys) send_flags: SendFlags,
    /// Immediate data in network order, or the key to invalidate in host order.
    pub(in crate::sys) imm_data: u32,
    pub(in crate::sys) wr: Target,
    pub(in crate::sys) qp_type: u32,
    pub(in crate::sys) bind_mw: Bind,
    borrows: PhantomData<&'a [Sge]>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::sys) union Target {
    pub rdma: Remote,
    pub atomic: Atomic,
    pub ud: Datagram,
    words: [u64; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::sys) struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::sys) struct Datagram {
    /// Null, or just before an [`Address`]: ours follows the `ibv_ah`.
    pub ah: *const Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::sys) struct Bind {
    pub mw: *const Mw,
    pub rkey: u32,
    pub bind_info: BindInfo,
}

/// `struct ibv_mw_bind_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BindInfo {
    pub(in crate::sys) mr: *const Mr,
    pub(in crate::sys) addr: u64,
    pub(in crate::sys) length: u64,
    pub(in crate::sys) mw_access_flags: u32,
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

    /// # Safety
    /// The entry's address and length are those of memory that lives for `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_entry(entry: Sge) -> Self {
        Self(entry, PhantomData)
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
        let bind_info = BindInfo { mr: ptr::null(), addr: 0, length: 0, mw_access_flags: 0 };
        Self {
            wr_id: 0,
            next: ptr::null(),
            sg_list: ptr::null(),
            num_sge: 0,
            opcode: opcode as u32,
            send_flags: SendFlags(0),
            imm_data: 0,
            wr: Target { words: [0; 4] },
            qp_type: 0,
            bind_mw: Bind { mw: ptr::null(), rkey: 0, bind_info },
            borrows: PhantomData,
        }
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
    pub(in crate::sys) fn set_entries(&mut self, first: *const Sge, count: usize, is_inline: bool) {
        let flag = SendFlags::INLINE.0;
        self.send_flags.0 = self.send_flags.0 & !flag | if is_inline { flag } else { 0 };
        (self.sg_list, self.num_sge) = (first, i32::try_from(count).unwrap_or(i32::MAX));
    }

    #[inline(always)]
    pub(in crate::sys) fn set_destination(
        &mut self,
        ah: *const Ah,
        remote_qpn: u32,
        remote_qkey: u32,
    ) {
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
pub enum Payload<'a> {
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
