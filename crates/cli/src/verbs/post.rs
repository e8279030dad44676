//! Work requests, which name memory by its offset in their QP's buffer.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;

use super::abi::{self, Ptr, RecvWr, SendWr};
use super::{Ah, Error, Mr, Mw, Qp, Result, check};
use crate::request::{Access, Opcode, Remote, SendFlags, Sge};

/// What an opcode needs besides its gather list.
#[derive(Clone, Copy)]
pub enum Operands<'a> {
    None,
    Ud { ah: &'a Ah<'a>, qpn: u32, qkey: u32 },
    Rdma { addr: u64, rkey: u32 },
    Atomic { addr: u64, rkey: u32, compare_add: u64, swap: u64 },
    Bind { mw: &'a Mw<'a>, rkey: u32, bytes: &'a Range<u32> },
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub gather: &'a [Range<u32>],
    /// Immediate data, or the key to invalidate.
    pub word: u32,
    pub operands: Operands<'a>,
    /// Only XRC reads it.
    pub remote_srqn: u32,
}

impl Request<'_> {
    pub fn new(opcode: Opcode) -> Self {
        let (flags, operands) = (SendFlags::default(), Operands::None);
        Self { wr_id: 0, opcode, flags, gather: &[], word: 0, operands, remote_srqn: 0 }
    }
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
            address: self.bytes(range).as_ptr() as u64,
            length: range.end - range.start,
            lkey: self.object.fields().lkey,
        };
        ranges.iter().map(entry).collect()
    }

    fn send_wr(&self, request: &Request, sges: &[Sge]) -> SendWr {
        let mut wr = SendWr {
            wr_id: request.wr_id,
            sg_list: list(sges),
            num_sge: count(sges),
            opcode: request.opcode as u32,
            send_flags: request.flags,
            imm_data: request.word,
            remote_srqn: request.remote_srqn,
            ..SendWr::default()
        };
        match request.operands {
            Operands::None => {}
            Operands::Ud { ah, qpn, qkey } => {
                wr.wr.ud = abi::Ud { ah: ah.0.pointer(), remote_qpn: qpn, remote_qkey: qkey };
            }
            Operands::Rdma { addr, rkey } => wr.wr.rdma = Remote { address: addr, rkey },
            Operands::Atomic { addr, rkey, compare_add, swap } => {
                wr.wr.atomic = abi::Atomic { remote_addr: addr, compare_add, swap, rkey };
            }
            Operands::Bind { mw, rkey, bytes } => {
                let bind_info = abi::MwBindInfo {
                    mr: self.object.pointer(),
                    addr: self.bytes(bytes).as_ptr() as u64,
                    length: (bytes.end - bytes.start).into(),
                    mw_access_flags: Access::REMOTE_WRITE,
                };
                wr.bind_mw = abi::BindMw { mw: mw.0.pointer(), rkey, bind_info };
            }
        }
        wr
    }
}

fn list(sges: &[Sge]) -> Ptr<Sge> {
    // SAFETY: each list is kept beside its request.
    unsafe { Ptr::new(sges.as_ptr()) }
}

fn count(sges: &[Sge]) -> c_int {
    sges.len().try_into().expect("a gather or scatter list is short")
}

/// Points each element's `next` at the following one.
fn link<Wr>(wrs: &mut [Wr], next: impl Fn(&mut Wr) -> &mut Ptr<Wr>) -> *mut Wr {
    wrs.iter_mut().rev().fold(ptr::null_mut(), |following, wr| {
        // SAFETY: the requests stay together until they have been posted.
        *next(wr) = unsafe { Ptr::new(following) };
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
            next: Ptr::default(),
            sg_list: list(sges),
            num_sge: count(sges),
        };
        let mut wrs: Vec<_> = (0..).zip(&sges).map(receive).collect();
        let (first, mut refused) = (link(&mut wrs, |wr| &mut wr.next), ptr::null_mut());
        let ops = self.context().ops();
        let verb = if self.init.srq.is_some() { "ibv_post_srq_recv" } else { "ibv_post_recv" };
        // SAFETY: the list is whole, and its entries lie in a buffer that outlives the queue.
        let status = unsafe {
            match self.init.srq {
                Some(srq) => {
                    ops.post_srq_recv.map(|post| post(srq.object.raw(), first, &mut refused))
                }
                None => ops.post_recv.map(|post| post(self.object.raw(), first, &mut refused)),
            }
        };
        check(verb, status.ok_or(Error::unsupported(verb))?)
    }
}

impl SendList<'_> {
    pub fn post(&mut self) -> Result<()> {
        let post =
            self.qp.context().ops().post_send.ok_or_else(|| Error::unsupported("ibv_post_send"))?;
        let first = link(&mut self.wrs, |wr| &mut wr.next);
        // SAFETY: the list is whole, its entries lie in a buffer that outlives the QP, and callers
        // give each opcode its own kind of operands.
        check("ibv_post_send", unsafe { post(self.qp.object.raw(), first, &mut ptr::null_mut()) })
    }
}
