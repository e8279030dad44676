//! Reads the work requests that a program posts. They stay where they are, and each field is read
//! when it is needed.

use std::{ptr, slice};

use memoffset::offset_of;

use super::verbs::{self, BindMw, MwBind, MwBindInfo, Ptr, RecvWr, SEND_INLINE, SendWr};
use super::{Object, Raw};
use crate::error::{Error, Result, likely, refuse, unlikely};
use crate::mem::Piece;
use crate::request::{AddressVector, Binding, Data, Opcode, Remote, SendFlags, Sge};
use crate::wqe::payload::{FEW, Path, expect};
use crate::wqe::send::WorkRequest;

/// A request in a list, which a program posted.
///
/// # Safety
/// It starts with the members of `ibv_recv_wr`. Its link is null or leads to another of its type, its
/// `sg_list` is null or as long as it says, and all that it points at is there during the call.
pub unsafe trait Posted: Sized {
    /// The verb that posts it to a QP.
    const VERB: &str;

    fn start(&self) -> &RecvWr {
        // SAFETY: the trait's promise.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    fn wr_id(&self) -> &u64 {
        &self.start().wr_id
    }

    fn next(&self) -> Option<&Self> {
        // SAFETY: the trait's promise.
        unsafe { self.start().next.get().cast::<Self>().as_ref() }
    }

    fn num_sge(&self) -> i32 {
        self.start().num_sge
    }

    #[inline(always)]
    fn sges(&self, path: Path) -> Result<&[Sge]> {
        let RecvWr { sg_list, num_sge, .. } = *self.start();
        expect(num_sge == 1 || !path.has_one_entry())?;
        expect(FEW.contains(&num_sge) || path != Path::Few)?;
        match usize::try_from(if path.has_one_entry() { 1 } else { num_sge }) {
            Ok(count) if !sg_list.is_null() => {
                // SAFETY: a posted request's list is as long as it says.
                Ok(unsafe { slice::from_raw_parts(sg_list.get(), count) })
            }
            Ok(1..) => refuse(Error::Missing { field: "sg_list" }),
            _ => {
                unlikely();
                Ok(&[])
            }
        }
    }

    fn is_inline(&self) -> bool {
        false
    }

    fn is_bind(&self) -> bool {
        false
    }

    /// It has one entry, and no flag but FENCE, SIGNALED and SOLICITED.
    fn is_common(&self) -> bool {
        self.num_sge() == 1
    }
}

#[repr(transparent)]
pub struct PostedSend(SendWr);

#[repr(transparent)]
pub struct PostedRecv(RecvWr);

/// An entry whose address is a pointer.
#[repr(transparent)]
pub struct InlineSge(Sge);

/// `struct ibv_data_buf`.
#[repr(C)]
pub struct DataBuf {
    pub(super) addr: *const u8,
    pub(super) length: usize,
}

/// An address handle of either family: the vector comes first in its state.
pub type AnyAh = Object<verbs::Ah, AddressVector>;

/// An array of the program's, whose pointer may be null if it is empty.
///
/// # Safety
/// `first` is the start of `count` values that live for `'a`, unless `count` is 0.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

// SAFETY: it is an `ibv_recv_wr`, and only C makes one.
unsafe impl Posted for PostedRecv {
    const VERB: &str = "ibv_post_recv";
}

const _: () = {
    assert!(offset_of!(SendWr, wr_id) == offset_of!(RecvWr, wr_id));
    assert!(offset_of!(SendWr, next) == offset_of!(RecvWr, next));
    assert!(offset_of!(SendWr, sg_list) == offset_of!(RecvWr, sg_list));
    assert!(offset_of!(SendWr, num_sge) == offset_of!(RecvWr, num_sge));
    assert!(size_of::<SendWr>() >= size_of::<RecvWr>());
};

// SAFETY: it starts in the same way, as asserted above. C makes it, or `bind` does, with both null.
unsafe impl Posted for PostedSend {
    const VERB: &str = "ibv_post_send";

    fn is_inline(&self) -> bool {
        self.0.send_flags.has(SEND_INLINE)
    }

    fn is_bind(&self) -> bool {
        self.0.opcode == Opcode::BindWindow as u32
    }

    #[inline(always)]
    fn is_common(&self) -> bool {
        likely(self.0.send_flags.0 < SEND_INLINE.0).is_some() && self.0.num_sge == 1
    }
}

impl PostedSend {
    /// The request that binds `mw` under the key `rkey`, for `ibv_bind_mw`.
    pub fn bind(mw: &'static Raw<verbs::Mw>, rkey: u32, bind: &MwBind) -> Self {
        Self(SendWr {
            wr_id: bind.wr_id,
            opcode: Opcode::BindWindow as u32,
            send_flags: bind.send_flags,
            bind_mw: BindMw { mw: mw.into(), rkey, bind_info: bind.bind_info },
            ..SendWr::default()
        })
    }
}

impl WorkRequest for PostedSend {
    type Piece = InlineSge;

    fn opcode(&self) -> u32 {
        self.0.opcode
    }

    fn flags(&self) -> SendFlags {
        self.0.send_flags
    }

    fn imm_data(&self) -> u32 {
        self.0.imm_data
    }

    fn num_sge(&self) -> i32 {
        self.0.num_sge
    }

    #[inline(always)]
    fn data(&self, path: Path) -> Result<Data<'_, InlineSge>> {
        let is_inline = match path {
            Path::Any => self.is_inline(),
            _ => matches!(path, Path::Piece | Path::Inline),
        };
        expect(match path {
            Path::Common | Path::Listed(_) => self.is_common(),
            _ => is_inline == self.is_inline(),
        })?;
        let sges = self.sges(path)?;
        Ok(match is_inline {
            // SAFETY: the entries of a request that is marked inline are pointers.
            true => Data::Inline(unsafe { as_pieces(sges) }),
            false => Data::Gather(sges),
        })
    }

    fn rdma(&self) -> Remote {
        // SAFETY: it holds integers, whichever member the program wrote.
        unsafe { self.0.wr.rdma }
    }

    fn atomic(&self) -> (Remote, u64, u64) {
        // SAFETY: it holds integers, whichever member the program wrote.
        let verbs::Atomic { remote_addr, compare_add, swap, rkey } = unsafe { self.0.wr.atomic };
        (Remote { address: remote_addr, rkey }, compare_add, swap)
    }

    #[inline(always)]
    fn binding(&self) -> Result<Binding> {
        binding(self.0.bind_mw.mw, self.0.bind_mw.rkey, &self.0.bind_mw.bind_info)
    }

    #[inline(always)]
    fn av(&self) -> Result<&AddressVector> {
        // SAFETY: a datagram names null or an address handle of its QP's context, which is ours.
        av_of(unsafe { self.0.wr.ud.ah.get().cast::<AnyAh>().as_ref() })
    }

    fn remote_qp(&self) -> (u32, u32) {
        // SAFETY: they are integers, whichever member the program wrote. The volatile load cannot
        // be merged with its neighbour; one load of two fresh stores would wait for both.
        unsafe { (self.0.wr.ud.remote_qpn, ptr::read_volatile(&self.0.wr.ud.remote_qkey)) }
    }

    fn remote_srqn(&self) -> u32 {
        self.0.remote_srqn
    }

    #[inline(always)]
    fn destination_mac(&self) -> Result<[u8; 6]> {
        // SAFETY: like the stock provider, we require a raw packet's memory to be registered at its
        // own address, so its entries are pointers.
        destination_mac(unsafe { as_pieces(self.sges(Path::Any)?) })
    }
}

/// # Safety
/// Each entry's address and length are those of memory in this process.
pub unsafe fn as_pieces(sges: &[Sge]) -> &[InlineSge] {
    // SAFETY: it is a transparent wrapper, and the caller vouches for the addresses.
    unsafe { slice::from_raw_parts(sges.as_ptr().cast(), sges.len()) }
}

// SAFETY: only `as_pieces` makes one, from an entry that is a pointer.
unsafe impl Piece for InlineSge {
    #[expect(clippy::cast_possible_truncation, reason = "only 64-bit targets compile")]
    fn span(&self) -> *const [u8] {
        let start = ptr::with_exposed_provenance(self.0.address as usize);
        ptr::slice_from_raw_parts(start, self.0.length as usize)
    }
}

impl DataBuf {
    /// # Safety
    /// `length` bytes at `addr` outlive it.
    pub unsafe fn new(addr: *const u8, length: usize) -> Self {
        Self { addr, length }
    }
}

// SAFETY: the program says that its data is this long.
unsafe impl Piece for DataBuf {
    fn span(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.addr, self.length)
    }
}

#[inline(always)]
pub fn av_of(ah: Option<&AnyAh>) -> Result<&AddressVector> {
    ah.map_or_else(|| refuse(Error::Missing { field: "wr.ud.ah" }), |ah| Ok(&**ah))
}

#[inline(always)]
pub fn binding(mw: Ptr<verbs::Mw>, new_rkey: u32, info: &MwBindInfo) -> Result<Binding> {
    if mw.is_null() {
        return refuse(Error::Missing { field: "bind_mw.mw" });
    }
    // Binding to nothing is how a window is unbound.
    if info.mr.is_null() && info.length > 0 {
        return refuse(Error::Missing { field: "bind_info.mr" });
    }
    // SAFETY: a bind request names a live window, and null or a live region.
    let (mw_type, lkey) =
        unsafe { ((*mw.get()).r#type, if info.mr.is_null() { 0 } else { (*info.mr.get()).lkey }) };
    let MwBindInfo { addr: address, length, mw_access_flags: access, .. } = *info;
    Ok(Binding { is_type_2: mw_type == 2, new_rkey, lkey, address, length, access })
}

/// The address that starts an Ethernet frame, however the frame is split up.
#[inline(always)]
pub fn destination_mac(frame: &[impl Piece]) -> Result<[u8; 6]> {
    if let Some(&mac) = frame.first().and_then(|piece| piece.bytes().first_chunk()) {
        return Ok(mac);
    }
    unlikely();
    gather_mac(frame).map_err(|length| {
        Error::invalid("the length", length, "an Ethernet frame starts with a 6-byte address")
    })
}

/// The address, or else the length of the frame.
#[inline(never)]
fn gather_mac(frame: &[impl Piece]) -> Result<[u8; 6], u8> {
    let (mut mac, mut bytes) = ([0; 6], frame.iter().flat_map(Piece::bytes));
    for (length, byte) in (0..).zip(&mut mac) {
        *byte = *bytes.next().ok_or(length)?;
    }
    Ok(mac)
}
