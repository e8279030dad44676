//! The calls that a program makes on a queue, with requests in their C form.

use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::{ptr, slice};

use super::requests::plain_send;
use super::rig::{Model, TestQp, TestSrq};
use crate::error::{Error, Result};
use crate::ibv::ops::{BadWr, Started, WrOps};
use crate::ibv::refusal::LAST;
use crate::ibv::verbs::{self, Ptr, QpAttr, RecvWr, SEND_INLINE, SendTarget, SendWr, qp_mask};
use crate::ibv::wr::{DataBuf, PostedRecv, PostedSend};
use crate::provider::{Qp, post};
use crate::request::{AddressVector, Binding, Data, Opcode, SendRequest, Sge};

/// The index of the request that was refused, and why.
pub type Posting = Result<(), (usize, Error)>;

impl<F: Model> TestQp<F> {
    pub fn modify(&self, qp_state: u32) {
        let mut attr = QpAttr::default();
        (attr.qp_state, attr.port_num) = (qp_state, 1);
        self.qp.modify(&attr, qp_mask::STATE | qp_mask::PORT).unwrap();
    }

    /// `ibv_post_send`, with `wr_id`s that count from `first_id`.
    pub fn send_from(&self, first_id: u64, requests: &[SendRequest<'static>]) -> Posting {
        let list = (first_id..).zip(requests).map(|(wr_id, request)| send_wr(wr_id, request));
        let list = linked::<_, PostedSend>(list.collect(), |wr| &mut wr.next, |_| ());
        posting(list, |bad| post::post_send(self.qp, list.first(), bad))
    }

    pub fn send(&self, requests: &[SendRequest<'static>]) -> Posting {
        self.send_from(0, requests)
    }

    /// One request, which `alter` may make into what no list of requests gives.
    pub fn send_altered(&self, request: &SendRequest<'static>, alter: fn(&mut SendWr)) -> Posting {
        let list = linked::<_, PostedSend>(vec![send_wr(0, request)], |wr| &mut wr.next, alter);
        posting(list, |bad| post::post_send(self.qp, list.first(), bad))
    }

    /// A list of the commonest request, with these `wr_id`s.
    pub fn send_plain(&self, ids: Range<u64>) -> Posting {
        self.send_from(ids.start, &Vec::from_iter(ids.map(|_| plain_send())))
    }

    /// `ibv_wr_start`, the calls that build the requests, and `ibv_wr_complete`.
    pub fn send_batch(&self, first_id: u64, requests: &[SendRequest<'static>]) -> Result<()> {
        self.build_batch(first_id, requests);
        match (self.wr_ops().wr_complete)(self.started()) {
            0 => Ok(()),
            _ => Err(LAST.take().unwrap().error),
        }
    }

    /// The same, up to `ibv_wr_abort`.
    pub fn abort_batch(&self, requests: &[SendRequest<'static>]) {
        self.build_batch(0, requests);
        (self.wr_ops().wr_abort)(self.started());
    }

    /// `ibv_post_recv`.
    pub fn receive(&self, requests: &[(u64, &'static [Sge])]) -> Posting {
        self.receive_altered(requests, |_| ())
    }

    pub fn receive_altered(
        &self,
        requests: &[(u64, &'static [Sge])],
        alter: fn(&mut RecvWr),
    ) -> Posting {
        let list = recv_list(requests, alter);
        posting(list, |bad| post::post_recv(self.qp, list.first(), bad))
    }

    fn wr_ops(&self) -> &WrOps<Qp<F>> {
        assert!(self.qp.is_extended);
        // SAFETY: an extended QP has this table there.
        unsafe { &*(&raw const (*self.qp.raw.get()).wr_ops).cast() }
    }

    fn started(&self) -> Started<'_, Qp<F>> {
        // SAFETY: it is a transparent wrapper, and `build_batch` has called `ibv_wr_start`.
        unsafe { mem::transmute(self.qp) }
    }

    fn build_batch(&self, first_id: u64, requests: &[SendRequest<'static>]) {
        (self.wr_ops().wr_start)(self.qp);
        for (wr_id, request) in (first_id..).zip(requests) {
            let raw = self.qp.raw.get();
            // SAFETY: these fields are the program's to write.
            unsafe { ((*raw).wr_id, (*raw).wr_flags) = (wr_id, request.flags.0) };
            self.add_operation(request);
            self.add_address_and_data(wr_id, request);
        }
    }

    fn add_operation(&self, request: &SendRequest) {
        let (ops, qp) = (self.wr_ops(), self.started());
        let SendRequest { immediate, compare_add, swap, remote, .. } = *request;
        let (rkey, address) = (remote.rkey, remote.address);
        match request.opcode {
            Opcode::Write => (ops.wr_rdma_write)(qp, rkey, address),
            Opcode::WriteImmediate => (ops.wr_rdma_write_imm)(qp, rkey, address, immediate),
            Opcode::Send => (ops.wr_send)(qp),
            Opcode::SendImmediate => (ops.wr_send_imm)(qp, immediate),
            Opcode::Read => (ops.wr_rdma_read)(qp, rkey, address),
            Opcode::CompareSwap => (ops.wr_atomic_cmp_swp)(qp, rkey, address, compare_add, swap),
            Opcode::FetchAdd => (ops.wr_atomic_fetch_add)(qp, rkey, address, compare_add),
            Opcode::LocalInvalidate => (ops.wr_local_inv)(qp, rkey),
            Opcode::SendInvalidate => (ops.wr_send_inv)(qp, rkey),
            Opcode::BindWindow => {
                let verbs::BindMw { mw, rkey, bind_info } = bind_mw(&request.binding);
                (ops.wr_bind_mw)(qp, mw, rkey, &bind_info);
            }
        }
    }

    fn add_address_and_data(&self, wr_id: u64, request: &SendRequest<'static>) {
        let (ops, qp) = (self.wr_ops(), || self.started());
        request.remote_srqn.inspect(|&srqn| (ops.wr_set_xrc_srqn)(qp(), srqn));
        // SAFETY: the address handle is laid out as ours are, and each list goes with its length.
        unsafe {
            if let Some(to) = request.destination {
                (ops.wr_set_ud_addr)(
                    qp(),
                    Some(&*ah(to.ah.vector).get().cast()),
                    to.qp_num,
                    to.qkey,
                );
            }
            match request.data {
                // A program need not say that there is no data.
                Data::Gather([]) if wr_id.is_multiple_of(2) => {}
                Data::Gather([sge]) => (ops.wr_set_sge)(qp(), sge.lkey, sge.address, sge.length),
                Data::Gather(sges) => (ops.wr_set_sge_list)(qp(), sges.len(), sges.as_ptr()),
                Data::Inline([piece]) => {
                    (ops.wr_set_inline_data)(qp(), piece.as_ptr(), piece.len())
                }
                Data::Inline(pieces) => {
                    let list = pieces.iter().map(|piece| DataBuf::new(piece.as_ptr(), piece.len()));
                    (ops.wr_set_inline_data_list)(
                        qp(),
                        pieces.len(),
                        Vec::from_iter(list).as_ptr(),
                    );
                }
            }
        }
    }
}

impl<F: Model> TestSrq<F> {
    /// `ibv_post_srq_recv`.
    pub fn receive(&self, requests: &[(u64, &'static [Sge])]) -> Posting {
        let list = recv_list(requests, |_| ());
        posting(list, |bad| post::post_srq_recv(self.srq, list.first(), bad))
    }
}

fn posting<Wr>(list: &[Wr], post: impl FnOnce(BadWr<Wr>) -> i32) -> Posting {
    let mut bad = MaybeUninit::new(ptr::null());
    if post(Some(&mut bad)) == 0 {
        return Ok(());
    }
    // SAFETY: it was initialised.
    let index = list.iter().position(|wr| ptr::eq(wr, unsafe { bad.assume_init() }));
    Err((index.unwrap(), LAST.take().unwrap().error))
}

fn leak<T, C>(value: T) -> Ptr<C> {
    // SAFETY: it is never freed, and each caller's `T` starts with a `C`.
    unsafe { Ptr::new(Box::into_raw(Box::new(value)).cast()) }
}

/// The link of a request that follows itself.
pub fn itself<Wr>(wr: &Wr) -> Ptr<Wr> {
    // SAFETY: the requests of these lists are never freed.
    unsafe { Ptr::new(wr) }
}

fn start_of(sges: &'static [Sge]) -> Ptr<Sge> {
    // SAFETY: the entries are never freed.
    unsafe { Ptr::new(sges.as_ptr()) }
}

/// Links the requests, alters the last, and views them as `Posted`, which wraps a `Wr`.
fn linked<Wr, Posted>(
    list: Vec<Wr>,
    next: fn(&mut Wr) -> &mut Ptr<Wr>,
    alter: fn(&mut Wr),
) -> &'static [Posted] {
    let (length, first) = (list.len(), list.leak().as_mut_ptr());
    // SAFETY: each index is in the list, and neither it nor what it points at is ever freed.
    unsafe {
        (1..length)
            .for_each(|index| *next(&mut *first.add(index - 1)) = Ptr::new(first.add(index)));
        length.checked_sub(1).inspect(|&last| alter(&mut *first.add(last)));
        slice::from_raw_parts(first.cast(), length)
    }
}

fn recv_list(requests: &[(u64, &'static [Sge])], alter: fn(&mut RecvWr)) -> &'static [PostedRecv] {
    let list = requests.iter().map(|&(wr_id, sges)| {
        let num_sge = sges.len().try_into().unwrap();
        RecvWr { wr_id, next: Ptr::default(), sg_list: start_of(sges), num_sge }
    });
    linked(list.collect(), |wr| &mut wr.next, alter)
}

fn ah(av: AddressVector) -> Ptr<verbs::Ah> {
    #[repr(C)]
    struct Ah(MaybeUninit<verbs::Ah>, AddressVector);
    leak(Ah(MaybeUninit::zeroed(), av))
}

fn bind_mw(binding: &Binding) -> verbs::BindMw {
    // SAFETY: all zeroes is a valid value of each.
    let (mw, mr) = unsafe { mem::zeroed() };
    let mr = leak(verbs::Mr { lkey: binding.lkey, ..mr });
    let Binding { address: addr, length, access: mw_access_flags, .. } = *binding;
    verbs::BindMw {
        mw: leak(verbs::Mw { r#type: 1 + u32::from(binding.is_type_2), ..mw }),
        rkey: binding.new_rkey,
        bind_info: verbs::MwBindInfo { mr, addr, length, mw_access_flags },
    }
}

fn send_wr(wr_id: u64, request: &SendRequest<'static>) -> SendWr {
    let SendRequest { opcode, flags, remote, compare_add, swap, .. } = *request;
    let as_sge = |piece: &&[u8]| {
        let address = piece.as_ptr().expose_provenance() as u64;
        Sge { address, length: piece.len().try_into().unwrap(), lkey: 0 }
    };
    let (sges, send_flags) = match request.data {
        Data::Gather(sges) => (sges, flags),
        Data::Inline(pieces) => {
            (&*Vec::from_iter(pieces.iter().map(as_sge)).leak(), flags | SEND_INLINE)
        }
    };
    let atomic =
        verbs::Atomic { remote_addr: remote.address, compare_add, swap, rkey: remote.rkey };
    SendWr {
        wr_id,
        next: Ptr::default(),
        sg_list: start_of(sges),
        num_sge: sges.len().try_into().unwrap(),
        opcode: opcode as u32,
        send_flags,
        imm_data: if opcode.has_immediate() { request.immediate.0 } else { remote.rkey },
        wr: match request.destination {
            Some(to) => SendTarget {
                ud: verbs::Ud { ah: ah(to.ah.vector), remote_qpn: to.qp_num, remote_qkey: to.qkey },
            },
            None if opcode.is_atomic() => SendTarget { atomic },
            None => SendTarget { rdma: remote },
        },
        remote_srqn: request.remote_srqn.unwrap_or_default(),
        bind_mw: bind_mw(&request.binding),
    }
}
