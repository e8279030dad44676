//! The `ibv_wr_*` calls. They build a batch in the send queue, whose lock they hold from
//! `ibv_wr_start` to `ibv_wr_complete` or `ibv_wr_abort`.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::{Family, Qp};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, unlikely};
use crate::ibv::ops::{Started, WrOps};
use crate::ibv::refusal::Refusal;
use crate::ibv::verbs::{Mw, MwBindInfo, Ptr};
use crate::ibv::wr::{AnyAh, DataBuf, array, as_pieces, av_of, binding};
use crate::queue::post::{RAW, RC, UD};
use crate::queue::{SendFormat, SendQueue};
use crate::request::{Data, Opcode, QpType, Remote, SendFlags, Sge};
use crate::sync::{Guard, Lock};
use crate::wqe::payload::Path;
use crate::wqe::send::{Dialect, atomic_segments, srqn_bits, store_operation};
use crate::wqe::{self, Segment, remote_address};

type Sq<F> = SendQueue<<F as Family>::Sq>;

/// `None` for a QP without a send queue.
pub fn ops<F: Family>(qp: &Qp<F>) -> Option<WrOps<Qp<F>>> {
    Some(match qp.sq.as_ref()?.transport {
        QpType::Ud => Builders::<F, UD>::OPS,
        QpType::RawPacket if F::QP_TYPES.contains(&QpType::RawPacket) => Builders::<F, RAW>::OPS,
        _ => Builders::<F, RC>::OPS,
    })
}

/// An opcode, with its immediate data or the key that it invalidates.
#[repr(C)]
struct Operation(Opcode, u32);

/// The functions for one transport. Those of RC also serve UC and XRC.
struct Builders<F, const TRANSPORT: u32>(PhantomData<F>);

impl<F: Family, const TRANSPORT: u32> Builders<F, TRANSPORT> {
    const TRANSPORT: QpType = QpType::from_raw(TRANSPORT).unwrap();

    const OPS: WrOps<Qp<F>> = WrOps {
        wr_atomic_cmp_swp: Self::atomic_cmp_swp,
        wr_atomic_fetch_add: Self::atomic_fetch_add,
        wr_bind_mw: Self::bind_mw,
        wr_local_inv: Self::local_inv,
        wr_rdma_read: Self::rdma_read,
        wr_rdma_write: Self::rdma_write,
        wr_rdma_write_imm: Self::rdma_write_imm,
        wr_send: Self::send,
        wr_send_imm: Self::send_imm,
        wr_send_inv: Self::send_inv,
        wr_send_tso: Self::send_tso,
        wr_set_ud_addr: Self::set_ud_addr,
        wr_set_xrc_srqn: Self::set_xrc_srqn,
        wr_set_inline_data: Self::set_inline_data,
        wr_set_inline_data_list: Self::set_inline_data_list,
        wr_set_sge: Self::set_sge,
        wr_set_sge_list: Self::set_sge_list,
        wr_start: Self::start,
        wr_complete: Self::complete,
        wr_abort: Self::abort,
    };

    fn queue(qp: &Qp<F>) -> &Lock<Sq<F>> {
        // SAFETY: only a QP with a send queue gets these functions.
        unsafe { &qp.sq.as_ref().unwrap_unchecked().queue }
    }

    extern "C" fn start(qp: &Qp<F>) {
        match Self::queue(qp).try_lock_as_first_owner() {
            Some(sq) => ManuallyDrop::new(sq).begin_batch(),
            None => Self::lock_and_start(qp),
        }
    }

    #[inline(never)]
    extern "C" fn lock_and_start(qp: &Qp<F>) {
        ManuallyDrop::new(Self::queue(qp).lock_inline()).begin_batch();
    }

    /// The send queue, which stays locked.
    fn sq<'a>(qp: &Started<'a, Qp<F>>) -> ManuallyDrop<Guard<'a, Sq<F>>> {
        // SAFETY: `start` kept the guard, and only `complete` and `abort` drop it.
        ManuallyDrop::new(unsafe { Self::queue(qp.get()).resume() })
    }

    /// These calls cannot fail, so a mistake is kept for `ibv_wr_complete` to report.
    #[inline(always)]
    fn edit(qp: &Started<Qp<F>>, edit: impl FnOnce(&mut Sq<F>) -> Result<()>) {
        let mut sq = Self::sq(qp);
        if let Err(error) = edit(&mut sq) {
            sq.fail_batch(qp.get().raw.wr_id(), &error);
        }
    }

    extern "C" fn abort(qp: Started<Qp<F>>) {
        ManuallyDrop::into_inner(Self::sq(&qp)).batch.mistake = None;
    }

    extern "C" fn complete(qp: Started<Qp<F>>) -> c_int {
        if !Self::sq(&qp).is_batch_common() {
            unlikely();
            return Self::complete_any(qp);
        }
        ManuallyDrop::into_inner(Self::sq(&qp)).post_batch(1, false);
        0
    }

    #[inline(never)]
    extern "C" fn complete_any(qp: Started<Qp<F>>) -> c_int {
        let mut sq = ManuallyDrop::into_inner(Self::sq(&qp));
        if let Err(error) = sq.close_newest(qp.get().qp_type, Path::Any) {
            sq.fail_batch(qp.get().raw.wr_id(), &error);
        }
        match sq.producer.drafted() {
            _ if sq.batch.mistake.is_some() => return Self::refuse(qp.get(), sq),
            1 if <F::Sq as SendFormat>::Dialect::PREFETCHES => sq.post_batch(1, true),
            count => sq.post_batch(count, false),
        }
        0
    }

    #[cold]
    #[inline(never)]
    extern "C" fn refuse(qp: &Qp<F>, mut sq: Guard<Sq<F>>) -> c_int {
        let mistake = sq.batch.mistake.take();
        drop(sq);
        mistake.map_or(0, |(wr_id, error)| {
            let request = Some(("QP", qp.raw.qp_num(), wr_id));
            Refusal { call: "ibv_wr_complete", request, error }.report()
        })
    }

    /// Adds a request with the segments of its operation.
    #[inline(always)]
    fn add<const N: usize>(qp: Started<Qp<F>>, opcode: Opcode, word: u32, segments: [Segment; N]) {
        let request = (qp.get().raw.wr_id(), SendFlags(qp.get().raw.wr_flags()));
        if let Ok(slot) = Self::sq(&qp).add(Self::TRANSPORT, request, opcode, word, Path::Common) {
            return store_operation(slot, segments);
        }
        let [a, b] = segments.first().copied().unwrap_or_default().0;
        let [c, d] = segments.get(1).copied().unwrap_or_default().0;
        Self::add_any(qp, Operation(opcode, word), a, b, c, d);
    }

    /// Takes the operation's segments in registers, so that its callers can jump to it.
    #[cold]
    #[inline(never)]
    extern "C" fn add_any(qp: Started<Qp<F>>, op: Operation, a: Be64, b: Be64, c: Be64, d: Be64) {
        let request = (qp.get().raw.wr_id(), SendFlags(qp.get().raw.wr_flags()));
        Self::edit(&qp, |sq| {
            let slot = sq.add(sq.transport(), request, op.0, op.1, Path::Any);
            slot.map(|slot| store_operation(slot, [Segment([a, b]), Segment([c, d])]))
        });
    }

    extern "C" fn send(qp: Started<Qp<F>>) {
        Self::add(qp, Opcode::Send, 0, []);
    }

    extern "C" fn send_imm(qp: Started<Qp<F>>, imm_data: Be32) {
        Self::add(qp, Opcode::SendImmediate, imm_data.0, []);
    }

    extern "C" fn send_inv(qp: Started<Qp<F>>, rkey: u32) {
        Self::add(qp, Opcode::SendInvalidate, rkey, []);
    }

    extern "C" fn send_tso(qp: Started<Qp<F>>, _header: Ptr, _length: u16, _mss: u16) {
        Self::edit(&qp, |_| Err(Error::Lacks { feature: "TSO through verbs" }));
    }

    extern "C" fn rdma_write(qp: Started<Qp<F>>, rkey: u32, address: u64) {
        Self::add(qp, Opcode::Write, 0, [remote_address(Remote { address, rkey })]);
    }

    extern "C" fn rdma_write_imm(qp: Started<Qp<F>>, rkey: u32, address: u64, imm_data: Be32) {
        let remote = remote_address(Remote { address, rkey });
        Self::add(qp, Opcode::WriteImmediate, imm_data.0, [remote]);
    }

    extern "C" fn rdma_read(qp: Started<Qp<F>>, rkey: u32, address: u64) {
        Self::add(qp, Opcode::Read, 0, [remote_address(Remote { address, rkey })]);
    }

    extern "C" fn atomic_cmp_swp(qp: Started<Qp<F>>, rkey: u32, address: u64, old: u64, new: u64) {
        let (opcode, remote) = (Opcode::CompareSwap, Remote { address, rkey });
        Self::add(qp, opcode, 0, atomic_segments(opcode, (remote, old, new)));
    }

    extern "C" fn atomic_fetch_add(qp: Started<Qp<F>>, rkey: u32, address: u64, add: u64) {
        let (opcode, remote) = (Opcode::FetchAdd, Remote { address, rkey });
        Self::add(qp, opcode, 0, atomic_segments(opcode, (remote, add, 0)));
    }

    extern "C" fn local_inv(qp: Started<Qp<F>>, rkey: u32) {
        Self::add(qp, Opcode::LocalInvalidate, 0, wqe::local_invalidate(rkey));
    }

    extern "C" fn bind_mw(qp: Started<Qp<F>>, mw: Ptr<Mw>, rkey: u32, info: &MwBindInfo) {
        match binding(mw, rkey, info) {
            Ok(binding) => Self::add(qp, Opcode::BindWindow, 0, wqe::bind(&binding)),
            Err(error) => Self::edit(&qp, |_| Err(error)),
        }
    }

    extern "C" fn set_ud_addr(qp: Started<Qp<F>>, ah: Option<&AnyAh>, qp_num: u32, qkey: u32) {
        if TRANSPORT == UD {
            Self::edit(&qp, |sq| sq.set_destination(av_of(ah)?, (qp_num, qkey)));
        }
    }

    extern "C" fn set_xrc_srqn(qp: Started<Qp<F>>, srqn: u32) {
        if qp.get().qp_type == QpType::XrcSend {
            Self::edit(&qp, |sq| sq.set_in_tail(srqn_bits(u32::MAX), srqn_bits(srqn)));
        }
    }

    unsafe extern "C" fn set_sge(qp: Started<Qp<F>>, lkey: u32, address: u64, length: u32) {
        if Self::sq(&qp).try_set_sge(Self::TRANSPORT, &Sge { address, length, lkey }).is_err() {
            // SAFETY: the arguments are the program's.
            unsafe { Self::set_any_sge(qp, lkey, address, length) };
        }
    }

    #[inline(never)]
    unsafe extern "C" fn set_any_sge(qp: Started<Qp<F>>, lkey: u32, address: u64, length: u32) {
        // SAFETY: the list has one entry, which is the program's.
        unsafe { Self::set_any_sge_list(qp, 1, &Sge { address, length, lkey }) };
    }

    unsafe extern "C" fn set_sge_list(qp: Started<Qp<F>>, count: usize, list: *const Sge) {
        // SAFETY: the program says that its list is this long.
        unsafe {
            if Self::sq(&qp).try_set_sge_list(Self::TRANSPORT, array(list, count)).is_err() {
                Self::set_any_sge_list(qp, count, list);
            }
        }
    }

    #[inline(never)]
    unsafe extern "C" fn set_any_sge_list(qp: Started<Qp<F>>, count: usize, list: *const Sge) {
        // SAFETY: the program says that its list is this long. A raw packet's memory is registered at
        // its own address, as for `ibv_post_send`.
        let (sges, frame) = unsafe { (array(list, count), || as_pieces(array(list, count))) };
        Self::edit(&qp, |sq| sq.set_any_data(&Data::Gather(sges), frame));
    }

    unsafe extern "C" fn set_inline_data(qp: Started<Qp<F>>, addr: *const u8, length: usize) {
        // SAFETY: the program says that its data is this long.
        unsafe {
            let data = &Data::Inline(&[DataBuf::new(addr, length)]);
            if TRANSPORT == RAW
                || Self::sq(&qp).set_data(Self::TRANSPORT, data, Path::Piece).is_err()
            {
                Self::set_any_inline_data(qp, addr, length);
            }
        }
    }

    #[inline(never)]
    unsafe extern "C" fn set_any_inline_data(qp: Started<Qp<F>>, addr: *const u8, length: usize) {
        // SAFETY: the list has one piece, which is the program's.
        unsafe { Self::set_inline_data_list(qp, 1, &DataBuf::new(addr, length)) };
    }

    #[inline(never)]
    unsafe extern "C" fn set_inline_data_list(
        qp: Started<Qp<F>>,
        count: usize,
        list: *const DataBuf,
    ) {
        // SAFETY: the program says that its list is this long.
        let pieces = unsafe { array(list, count) };
        Self::edit(&qp, |sq| sq.set_any_data(&Data::Inline(pieces), || pieces));
    }
}
