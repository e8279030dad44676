//! The `ibv_wr_*` calls. They build a batch in the send queue, whose lock they hold from
//! `ibv_wr_start` to `ibv_wr_complete` or `ibv_wr_abort`.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::post::{NO_QUEUE, RAW, RC, Send, UD, XRC, is};
use super::{Family, Qp};
use crate::endian::Be32;
use crate::error::{Error, Result};
use crate::ibv::ops::{Started, WrOps};
use crate::ibv::refusal::Refusal;
use crate::ibv::verbs::{Mw, MwBindInfo, Ptr};
use crate::ibv::wr::{AnyAh, DataBuf, array, as_pieces, av_of, binding, destination_mac};
use crate::mem::Slot;
use crate::queue::SendQueue;
use crate::request::{Data, Opcode, QpType, Remote, SendFlags, Sge};
use crate::sync::Guard;
use crate::wqe::payload::Piece;
use crate::wqe::send::{mac_bits, srqn_bits, store_atomic, store_operation};
use crate::wqe::{self, remote_address};

type Sq<F> = SendQueue<<F as Family>::Sq>;

pub fn ops<F: Family>(qp_type: QpType) -> WrOps<Qp<F>> {
    match qp_type {
        QpType::Ud => Send::<F, UD>::OPS,
        _ if is::<F>(qp_type, QpType::XrcSend) => Send::<F, XRC>::OPS,
        _ if is::<F>(qp_type, QpType::RawPacket) => Send::<F, RAW>::OPS,
        _ => Send::<F, RC>::OPS,
    }
}

extern "C" fn start<F: Family>(qp: &Qp<F>) {
    match qp.sq.as_ref().and_then(|sq| sq.queue.try_lock()) {
        Some(sq) => sq.keep(),
        None => wait_and_start(qp),
    }
}

#[cold]
#[inline(never)]
extern "C" fn wait_and_start<F: Family>(qp: &Qp<F>) {
    qp.sq.as_ref().inspect(|sq| sq.queue.lock_slowly().keep());
}

#[inline(always)]
fn resume<'a, F: Family>(qp: &Started<'a, Qp<F>>) -> Option<Guard<'a, Sq<F>>> {
    // SAFETY: `start` kept the guard, and only `complete` and `abort` drop it.
    qp.get().sq.as_ref().map(|sq| unsafe { sq.queue.resume() })
}

/// These calls cannot fail, so a mistake is kept for `ibv_wr_complete` to report.
#[inline(always)]
fn edit<F: Family>(qp: &Started<Qp<F>>, edit: impl FnOnce(&mut Sq<F>) -> Result<()>) {
    if let Some(mut sq) = resume(qp).map(ManuallyDrop::new)
        && let Err(error) = edit(&mut sq)
    {
        sq.fail_batch(qp.get().raw.wr_id(), &error);
    }
}

extern "C" fn abort<F: Family>(qp: Started<Qp<F>>) {
    resume(&qp).map(|mut sq| sq.end_batch());
}

#[inline(never)]
extern "C" fn complete_one<F: Family>(mut sq: Guard<Sq<F>>) -> c_int {
    sq.post_batch(1);
    0
}

#[inline(never)]
extern "C" fn complete_any<F: Family>(mut sq: Guard<Sq<F>>, length: u32) -> c_int {
    sq.post_batch(length);
    0
}

#[cold]
#[inline(never)]
extern "C" fn refuse_batch<F: Family>(qp: &Qp<F>, sq: Option<Guard<Sq<F>>>) -> c_int {
    let (wr_id, error) = sq.and_then(|mut sq| sq.end_batch()).unwrap_or((qp.raw.wr_id(), NO_QUEUE));
    Refusal { call: "ibv_wr_complete", request: Some(("QP", qp.raw.qp_num(), wr_id)), error }
        .report()
}

impl<F: Family, const TRANSPORT: u32> Send<F, TRANSPORT> {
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
        wr_start: start,
        wr_complete: Self::complete,
        wr_abort: abort,
    };

    extern "C" fn complete(qp: Started<Qp<F>>) -> c_int {
        let Some(mut sq) = resume(&qp) else { return refuse_batch(qp.get(), None) };
        match sq.check_batch(Self::TRANSPORT, qp.get().raw.wr_id()) {
            // The usual case is compiled again without its loop.
            Some(1) => complete_one::<F>(sq),
            Some(length) => complete_any::<F>(sq, length),
            None => refuse_batch(qp.get(), Some(sq)),
        }
    }

    /// Adds a request, and has `segments` write those of its operation.
    #[inline(always)]
    fn add(
        qp: &Started<Qp<F>>,
        opcode: Opcode,
        word: u32,
        segments: impl FnOnce(Slot) -> Result<()>,
    ) {
        let request = (qp.get().raw.wr_id(), SendFlags(qp.get().raw.wr_flags()));
        edit(
            qp,
            #[inline(always)]
            |sq| segments(sq.add_to_batch(Self::TRANSPORT, request, opcode, word)?),
        );
    }

    #[inline(always)]
    fn add_rdma(qp: &Started<Qp<F>>, opcode: Opcode, word: u32, remote: Remote) {
        Self::add(qp, opcode, word, |slot| Ok(store_operation(slot, remote_address(remote), None)));
    }

    extern "C" fn send(qp: Started<Qp<F>>) {
        Self::add(&qp, Opcode::Send, 0, |_| Ok(()));
    }

    extern "C" fn send_imm(qp: Started<Qp<F>>, imm_data: Be32) {
        Self::add(&qp, Opcode::SendImmediate, imm_data.0, |_| Ok(()));
    }

    extern "C" fn send_inv(qp: Started<Qp<F>>, rkey: u32) {
        Self::add(&qp, Opcode::SendInvalidate, rkey, |_| Ok(()));
    }

    extern "C" fn send_tso(qp: Started<Qp<F>>, _header: Ptr, _length: u16, _mss: u16) {
        edit(&qp, |_| Err(Error::Lacks { feature: "TSO through verbs" }));
    }

    extern "C" fn rdma_write(qp: Started<Qp<F>>, rkey: u32, address: u64) {
        Self::add_rdma(&qp, Opcode::Write, 0, Remote { address, rkey });
    }

    extern "C" fn rdma_write_imm(qp: Started<Qp<F>>, rkey: u32, address: u64, imm_data: Be32) {
        Self::add_rdma(&qp, Opcode::WriteImmediate, imm_data.0, Remote { address, rkey });
    }

    extern "C" fn rdma_read(qp: Started<Qp<F>>, rkey: u32, address: u64) {
        Self::add_rdma(&qp, Opcode::Read, 0, Remote { address, rkey });
    }

    extern "C" fn atomic_cmp_swp(
        qp: Started<Qp<F>>,
        rkey: u32,
        address: u64,
        compare: u64,
        swap: u64,
    ) {
        let (opcode, operands) = (Opcode::CompareSwap, (Remote { address, rkey }, compare, swap));
        Self::add(&qp, opcode, 0, |slot| Ok(store_atomic(slot, opcode, operands)));
    }

    extern "C" fn atomic_fetch_add(qp: Started<Qp<F>>, rkey: u32, address: u64, add: u64) {
        let (opcode, operands) = (Opcode::FetchAdd, (Remote { address, rkey }, add, 0));
        Self::add(&qp, opcode, 0, |slot| Ok(store_atomic(slot, opcode, operands)));
    }

    extern "C" fn local_inv(qp: Started<Qp<F>>, rkey: u32) {
        let [first, second] = wqe::local_invalidate(rkey);
        Self::add(&qp, Opcode::LocalInvalidate, 0, |slot| {
            Ok(store_operation(slot, first, Some(second)))
        });
    }

    extern "C" fn bind_mw(qp: Started<Qp<F>>, mw: Ptr<Mw>, rkey: u32, info: &MwBindInfo) {
        Self::add(&qp, Opcode::BindWindow, 0, |slot| {
            let [first, second] = wqe::bind(&binding(mw, rkey, info)?);
            Ok(store_operation(slot, first, Some(second)))
        });
    }

    extern "C" fn set_ud_addr(qp: Started<Qp<F>>, ah: Option<&AnyAh>, qp_num: u32, qkey: u32) {
        if TRANSPORT == UD {
            edit(&qp, |sq| sq.set_destination(av_of(ah)?, (qp_num, qkey)));
        }
    }

    extern "C" fn set_xrc_srqn(qp: Started<Qp<F>>, srqn: u32) {
        if TRANSPORT == XRC {
            edit(&qp, |sq| sq.set_in_tail(srqn_bits(u32::MAX), srqn_bits(srqn)));
        }
    }

    /// `frame` gives the data as pointers. It is called only on a raw-packet QP.
    #[inline(always)]
    fn set_data<'a, P: Piece + 'a>(
        qp: &Started<Qp<F>>,
        data: Data<P>,
        frame: impl FnOnce() -> &'a [P],
    ) {
        edit(
            qp,
            #[inline(always)]
            |sq| {
                sq.set_data(data)?;
                if sq.encoder.wants_mac(Self::TRANSPORT) {
                    sq.set_in_tail(mac_bits([0xff; 6]), mac_bits(destination_mac(frame())?))?;
                }
                Ok(())
            },
        );
    }

    unsafe extern "C" fn set_sge(qp: Started<Qp<F>>, lkey: u32, address: u64, length: u32) {
        let sges = [Sge { address, length, lkey }];
        // SAFETY: a raw packet's memory is registered at its own address, as for `ibv_post_send`.
        Self::set_data(&qp, Data::Gather(&sges), || unsafe { as_pieces(&sges) });
    }

    unsafe extern "C" fn set_sge_list(qp: Started<Qp<F>>, num_sge: usize, sg_list: *const Sge) {
        // SAFETY: the program says that its list is this long.
        let sges = unsafe { array(sg_list, num_sge) };
        // SAFETY: a raw packet's memory is registered at its own address, as for `ibv_post_send`.
        Self::set_data(&qp, Data::Gather(sges), || unsafe { as_pieces(sges) });
    }

    unsafe extern "C" fn set_inline_data(qp: Started<Qp<F>>, addr: *const u8, length: usize) {
        // SAFETY: the program says that its data is this long.
        let pieces = [unsafe { DataBuf::new(addr, length) }];
        Self::set_data(&qp, Data::Inline(&pieces), || &pieces);
    }

    unsafe extern "C" fn set_inline_data_list(
        qp: Started<Qp<F>>,
        num_buf: usize,
        buf_list: *const DataBuf,
    ) {
        // SAFETY: the program says that its list is this long.
        let pieces = unsafe { array(buf_list, num_buf) };
        Self::set_data(&qp, Data::Inline(pieces), || pieces);
    }
}
