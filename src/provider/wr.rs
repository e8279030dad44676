//! The `ibv_wr_*` calls. They build a batch in the send queue, whose lock they hold from
//! `ibv_wr_start` to `ibv_wr_complete` or `ibv_wr_abort`.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::post::{RAW, RC, Send, UD, XRC, has_xrc};
use super::{Family, Qp};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, likely};
use crate::ibv::ops::{Started, WrOps};
use crate::ibv::refusal::Refusal;
use crate::ibv::verbs::{Mw, MwBindInfo, Ptr};
use crate::ibv::wr::{AnyAh, DataBuf, array, as_pieces, av_of, binding, destination_mac};
use crate::queue::SendQueue;
use crate::request::{Data, Opcode, QpType, Remote, SendFlags, Sge};
use crate::sync::Guard;
use crate::wqe::payload::Piece;
use crate::wqe::send::{atomic_segments, mac_bits, srqn_bits, store_operation};
use crate::wqe::{self, Segment, remote_address};

type Sq<F> = SendQueue<<F as Family>::Sq>;

/// `None` for a QP without a send queue.
pub fn ops<F: Family>(qp: &Qp<F>) -> Option<WrOps<Qp<F>>> {
    Some(match qp.sq.as_ref()?.transport {
        QpType::Ud => Send::<F, UD>::OPS,
        QpType::XrcSend if has_xrc::<F>() => Send::<F, XRC>::OPS,
        QpType::RawPacket if has_xrc::<F>() => Send::<F, RAW>::OPS,
        _ => Send::<F, RC>::OPS,
    })
}

extern "C" fn start<F: Family>(qp: &Qp<F>) {
    match qp.sq.as_ref().and_then(|sq| sq.queue.try_lock_as_first_owner()) {
        Some(sq) => ManuallyDrop::new(sq).begin_batch(),
        None => start_as_other_thread(qp),
    }
}

#[inline(never)]
extern "C" fn start_as_other_thread<F: Family>(qp: &Qp<F>) {
    qp.sq.as_ref().inspect(|sq| ManuallyDrop::new(sq.queue.lock_inline()).begin_batch());
}

#[inline(always)]
fn resume<'a, F: Family>(qp: &Started<'a, Qp<F>>) -> Guard<'a, Sq<F>> {
    // SAFETY: only a QP with a send queue gets these functions. `start` kept the guard, and only
    // `complete` and `abort` drop it.
    unsafe { qp.get().sq.as_ref().unwrap_unchecked().queue.resume() }
}

/// These calls cannot fail, so a mistake is kept for `ibv_wr_complete` to report.
#[inline(always)]
fn edit<F: Family>(qp: &Started<Qp<F>>, edit: impl FnOnce(&mut Sq<F>) -> Result<()>) {
    let mut sq = ManuallyDrop::new(resume(qp));
    if let Err(error) = edit(&mut sq) {
        sq.fail_batch(qp.get().raw.wr_id(), &error);
    }
}

/// Whether `attempt` took the common case.
#[inline(always)]
fn try_edit<F: Family>(
    qp: &Started<Qp<F>>,
    attempt: impl FnOnce(&mut Sq<F>) -> Option<()>,
) -> bool {
    attempt(&mut ManuallyDrop::new(resume(qp))).is_some()
}

extern "C" fn abort<F: Family>(qp: Started<Qp<F>>) {
    *resume(&qp).mistake() = None;
}

#[inline(never)]
extern "C" fn complete_any<F: Family>(mut sq: Guard<Sq<F>>) -> c_int {
    sq.post_batch(false);
    0
}

#[cold]
#[inline(never)]
extern "C" fn refuse_batch<F: Family>(qp: &Qp<F>, mut sq: Guard<Sq<F>>) -> c_int {
    let incomplete = sq.check_newest(qp.qp_type).err().map(|error| (qp.raw.wr_id(), error));
    let mistake = sq.mistake().take().or(incomplete);
    drop(sq);
    mistake.map_or(0, |(wr_id, error)| {
        let request = Some(("QP", qp.raw.qp_num(), wr_id));
        Refusal { call: "ibv_wr_complete", request, error }.report()
    })
}

/// Takes the operation's segments in registers, so that its callers can jump to it.
#[cold]
#[inline(never)]
extern "C" fn add_any<F: Family>(
    qp: Started<Qp<F>>,
    opcode_and_word: Operation,
    a: Be64,
    b: Be64,
    c: Be64,
    d: Be64,
) {
    let (Operation(opcode, word), raw) = (opcode_and_word, &qp.get().raw);
    let (transport, request) = (qp.get().qp_type, (raw.wr_id(), SendFlags(raw.wr_flags())));
    edit(&qp, |sq| {
        sq.prepare_to_add(transport, opcode, request.1)?;
        let slot = sq.try_add(transport, request, opcode, word);
        slot.inspect(|&slot| store_operation(slot, [Segment([a, b]), Segment([c, d])]));
        Ok(())
    });
}

/// An opcode, with its immediate data or the key that it invalidates.
#[repr(C)]
struct Operation(Opcode, u32);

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
        let mut sq = resume(&qp);
        if sq.mistake().is_some() || sq.check_newest(Self::TRANSPORT).is_err() {
            return refuse_batch(qp.get(), sq);
        }
        if sq.is_batch_common() && sq.post_batch(true).is_some() {
            0
        } else {
            complete_any::<F>(sq)
        }
    }

    /// Adds a request with the segments of its operation.
    #[inline(always)]
    fn add<const N: usize>(qp: Started<Qp<F>>, opcode: Opcode, word: u32, segments: [Segment; N]) {
        let request = (qp.get().raw.wr_id(), SendFlags(qp.get().raw.wr_flags()));
        let is_added = likely(request.1.0 < SendFlags::IP_CSUM.0 || TRANSPORT != UD).is_some()
            && try_edit(
                &qp,
                #[inline(always)]
                |sq| {
                    sq.try_add(Self::TRANSPORT, request, opcode, word)
                        .map(|slot| store_operation(slot, segments))
                },
            );
        if !is_added {
            let [a, b] = segments.first().copied().unwrap_or_default().0;
            let [c, d] = segments.get(1).copied().unwrap_or_default().0;
            add_any(qp, Operation(opcode, word), a, b, c, d);
        }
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
        edit(&qp, |_| Err(Error::Lacks { feature: "TSO through verbs" }));
    }

    extern "C" fn rdma_write(qp: Started<Qp<F>>, rkey: u32, address: u64) {
        Self::add(qp, Opcode::Write, 0, [remote_address(Remote { address, rkey })]);
    }

    extern "C" fn rdma_write_imm(qp: Started<Qp<F>>, rkey: u32, address: u64, imm_data: Be32) {
        Self::add(
            qp,
            Opcode::WriteImmediate,
            imm_data.0,
            [remote_address(Remote { address, rkey })],
        );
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
            Err(error) => edit(&qp, |_| Err(error)),
        }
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
        if !try_edit(&qp, |sq| sq.try_set_sge(Self::TRANSPORT, &Sge { address, length, lkey })) {
            // SAFETY: the arguments are the program's.
            unsafe { Self::set_any_sge(qp, lkey, address, length) };
        }
    }

    #[inline(never)]
    unsafe extern "C" fn set_any_sge(qp: Started<Qp<F>>, lkey: u32, address: u64, length: u32) {
        // SAFETY: the list has one entry, which is the program's.
        unsafe { Self::set_sge_list(qp, 1, &Sge { address, length, lkey }) };
    }

    #[inline(never)]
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
