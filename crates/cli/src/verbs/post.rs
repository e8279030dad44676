//! Work requests, which name memory by its offset in their QP's buffer.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;

use zerocopy::FromZeros;

use super::abi::{self, RecvWr, SendWr, Sge};
use super::{Ah, Mr, Mw, Qp, Result, check};

/// What an opcode needs besides its gather list.
#[derive(Clone, Copy, Default)]
pub enum Operands<'a> {
    #[default]
    None,
    Ud {
        ah: &'a Ah<'a>,
        qpn: u32,
        qkey: u32,
    },
    Rdma {
        addr: u64,
        rkey: u32,
    },
    Atomic {
        addr: u64,
        rkey: u32,
        compare_add: u64,
        swap: u64,
    },
    Bind {
        mw: &'a Mw<'a>,
        rkey: u32,
        bytes: &'a Range<u32>,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub wr_id: u64,
    pub opcode: u32,
    pub flags: u32,
    pub gather: &'a [Range<u32>],
    /// Immediate data, or the key to invalidate.
    pub word: u32,
    pub operands: Operands<'a>,
    /// Only XRC reads it.
    pub remote_srqn: u32,
}

/// Send requests in the form that C takes, so that a timed post does nothing else.
pub struct SendList<'a> {
    qp: &'a Qp<'a>,
    wrs: Vec<SendWr>,
    _sges: Vec<Vec<Sge>>,
}

impl Mr<'_> {
    fn entries(&self, ranges: &[Range<u32>]) -> Vec<Sge> {
        let entry = |range| Sge {
            addr: self.bytes(range).as_ptr() as u64,
            length: range.end - range.start,
            lkey: self.object.fields().lkey,
        };
        ranges.iter().map(entry).collect()
    }

    fn send_wr(&self, request: &Request, sges: &[Sge]) -> SendWr {
        let mut wr = SendWr::new_zeroed();
        (wr.wr_id, wr.opcode, wr.send_flags) = (request.wr_id, request.opcode, request.flags);
        (wr.sg_list, wr.num_sge) = (sges.as_ptr(), count(sges));
        wr.imm_data_or_invalidate_rkey = request.word;
        wr.remote_srqn = request.remote_srqn;
        match request.operands {
            Operands::None => {}
            Operands::Ud { ah, qpn, qkey } => {
                wr.wr.ud = abi::Datagram { ah: ah.0.raw(), remote_qpn: qpn, remote_qkey: qkey };
            }
            Operands::Rdma { addr, rkey } => wr.wr.rdma = abi::Rdma { remote_addr: addr, rkey },
            Operands::Atomic { addr, rkey, compare_add, swap } => {
                wr.wr.atomic = abi::Atomic { remote_addr: addr, compare_add, swap, rkey };
            }
            Operands::Bind { mw, rkey, bytes } => {
                wr.bind_mw = abi::BindMw {
                    mw: mw.0.raw(),
                    rkey,
                    mr: self.object.raw(),
                    addr: self.bytes(bytes).as_ptr() as u64,
                    length: (bytes.end - bytes.start).into(),
                    mw_access_flags: abi::ACCESS_REMOTE_WRITE,
                };
            }
        }
        wr
    }
}

fn count(sges: &[Sge]) -> c_int {
    sges.len().try_into().expect("a gather or scatter list is short")
}

/// Points each element's `next` at the following one.
fn link<Wr>(wrs: &mut [Wr], next: impl Fn(&mut Wr) -> &mut *mut Wr) -> *mut Wr {
    wrs.iter_mut().rev().fold(ptr::null_mut(), |following, wr| {
        *next(wr) = following;
        wr
    })
}

impl<'a> Qp<'a> {
    pub fn prepare(&'a self, requests: &[Request<'a>]) -> SendList<'a> {
        let sges: Vec<_> = requests.iter().map(|one| self.init.mr.entries(one.gather)).collect();
        let wrs = requests.iter().zip(&sges).map(|(one, sges)| self.init.mr.send_wr(one, sges));
        SendList { qp: self, wrs: wrs.collect(), _sges: sges }
    }

    /// Posts one receive for each scatter list, to the SRQ if there is one. They are numbered from 0.
    pub fn post_receives(&self, scatter_lists: &[Vec<Range<u32>>]) -> Result<()> {
        let sges: Vec<_> = scatter_lists.iter().map(|list| self.init.mr.entries(list)).collect();
        let receive = |(wr_id, sges): (u64, &Vec<Sge>)| RecvWr {
            wr_id,
            next: ptr::null_mut(),
            sg_list: sges.as_ptr(),
            num_sge: count(sges),
        };
        let mut wrs: Vec<_> = (0..).zip(&sges).map(receive).collect();
        let (first, mut refused) = (link(&mut wrs, |wr| &mut wr.next), ptr::null_mut());
        let ops = self.context().object.fields();
        // SAFETY: the list is whole, and its entries lie in a buffer that outlives the queue.
        unsafe {
            match self.init.srq {
                Some(srq) => check(
                    "ibv_post_srq_recv",
                    (ops.post_srq_recv)(srq.object.raw(), first, &mut refused),
                ),
                None => {
                    check("ibv_post_recv", (ops.post_recv)(self.object.raw(), first, &mut refused))
                }
            }
        }
    }
}

impl SendList<'_> {
    pub fn post(&mut self) -> Result<()> {
        let post = self.qp.context().object.fields().post_send;
        let first = link(&mut self.wrs, |wr| &mut wr.next);
        // SAFETY: the list is whole, its entries lie in a buffer that outlives the QP, and callers
        // give each opcode its own kind of operands.
        check("ibv_post_send", unsafe { post(self.qp.object.raw(), first, &mut ptr::null_mut()) })
    }
}
