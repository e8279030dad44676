//! One QP of a pair, with its buffer and queues, and the steps that a check asks of it.
//!
//! Steps are plain data, so that the far end of a pair may be on another host.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::host::{Host, HostInfo, MULTICAST_LID};
use crate::completion::{Wc, WcStatus};
use crate::request::{Access, Opcode, QpCap, QpType, SendFlags};
use crate::verbs::abi::{QpAttr, qp_mask, qp_state};
use crate::verbs::{Gid, Mw, Operands, Qp, QpInit, Request};

/// Beyond the 255 or 256 requests that one InfiniHost doorbell can announce.
pub const DEPTH: u16 = 300;
pub const QKEY: u32 = 0x1111_1111;
/// Room in a buffer for guards, a GRH and odd alignments, beside the largest message.
const SLACK: u32 = 4096;

const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than a real card takes. After this, a wait leaves the CPU to a software card.
const SPIN: Duration = Duration::from_micros(50);
/// About a second, as the exponent that `ibv_modify_qp` takes.
const ACK_TIMEOUT: u8 = 18;
const RETRIES: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Rc,
    RcWithSrq,
    RcWithWindow,
    Uc,
    Ud,
    Multicast,
    Xrc,
}

/// What both ends of a pair are made from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PairAttr {
    pub service: Service,
    pub max_sge: u32,
    pub max_inline_data: u32,
    pub largest_message: u32,
    /// The GID of the multicast group, if the service has one.
    pub group: [u8; 16],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Requester,
    Responder,
}

/// What the other end needs to know.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Endpoint {
    pub qpn: u32,
    pub addr: u64,
    pub rkey: u32,
    pub srqn: u32,
    pub mw_rkey: u32,
}

/// What a completion carries besides its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extra {
    Nothing,
    Immediate(u32),
    InvalidatedKey(u32),
}

/// Ranges are offsets in the end's buffer.
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Writes the pattern of this serial number.
    Fill(Range<u32>, u32),
    Clear(Range<u32>),
    /// One receive for each scatter list, numbered from 0.
    PostReceives(Vec<Vec<Range<u32>>>),
    ExpectReceive {
        wr_id: u64,
        byte_len: u32,
        extra: Extra,
    },
    /// Expects any completion at all.
    AwaitCompletion,
    ExpectPattern(Range<u32>, u32),
    /// For data that no completion announces.
    AwaitPattern(Range<u32>, u32),
    ExpectEachByte(Range<u32>, u8),
    /// Expects this many cleared bytes on each side of the range.
    ExpectGuards(Range<u32>, u32),
    Bind {
        rkey: u32,
        bytes: Range<u32>,
    },
    Invalidate {
        rkey: u32,
    },
}

/// An end of a pair, here or on the peer.
pub trait Side {
    fn run(&self, steps: &[Step]) -> Result<()>;
}

pub struct End<'a> {
    host: &'a Host<'a>,
    pub qp: &'a Qp<'a>,
    mw: Option<&'a Mw<'a>>,
}

impl Service {
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Multicast)
    }

    fn qp_type(self, role: Role) -> QpType {
        match (self, role) {
            (Self::Rc | Self::RcWithSrq | Self::RcWithWindow, _) => QpType::Rc,
            (Self::Uc, _) => QpType::Uc,
            (Self::Ud | Self::Multicast, _) => QpType::Ud,
            (Self::Xrc, Role::Requester) => QpType::XrcSend,
            (Self::Xrc, Role::Responder) => QpType::XrcReceive,
        }
    }
}

impl Host<'_> {
    /// Gives `work` an end with queues of its own, so that one failure does not cause the next.
    pub fn with_end<T>(
        &self,
        attr: PairAttr,
        role: Role,
        work: impl FnOnce(&End) -> Result<T>,
    ) -> Result<T> {
        let PairAttr { service, max_sge, max_inline_data, .. } = attr;
        let responds_on = |wanted| role == Role::Responder && service == wanted;
        let (pd, context, depth) = (&self.pd, self.pd.context, u32::from(DEPTH));
        let binding =
            if responds_on(Service::RcWithWindow) { Access::MW_BIND } else { Access::default() };
        let mr = &pd
            .register(attr.largest_message + SLACK, self.access | binding)
            .context("cannot register memory; `ferrule doctor` shows the memlock limit")?;
        let cq = &context.create_cq(DEPTH)?;
        let xrcd = responds_on(Service::Xrc).then(|| context.open_xrcd()).transpose()?;
        let srq = match &xrcd {
            Some(xrcd) => Some(pd.create_xrc_srq(depth, max_sge, xrcd, cq)?),
            None if responds_on(Service::RcWithSrq) => Some(pd.create_srq(depth, max_sge)?),
            None => None,
        };
        let cap = QpCap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: max_sge,
            max_recv_sge: max_sge,
            max_inline_data,
        };
        let qp_type = service.qp_type(role);
        let qp = &Qp::new(QpInit { qp_type, cap, cq, srq: srq.as_ref(), xrcd: xrcd.as_ref(), mr })?;
        let mw = responds_on(Service::RcWithWindow).then(|| pd.create_mw()).transpose()?;
        let attach = || qp.attach(Gid(attr.group), MULTICAST_LID);
        let _membership = responds_on(Service::Multicast).then(attach).transpose()?;
        work(&End { host: self, qp, mw: mw.as_ref() })
    }
}

/// The attributes that a QP needs on its way to INIT, RTR and RTS. An XRC target stops at RTR.
fn transition_masks(qp_type: QpType) -> Vec<u32> {
    let place = qp_mask::PKEY_INDEX | qp_mask::PORT;
    let connected = place | qp_mask::ACCESS_FLAGS;
    let peer = qp_mask::AV | qp_mask::PATH_MTU | qp_mask::DEST_QPN | qp_mask::RQ_PSN;
    let responder = peer | qp_mask::MAX_DEST_RD_ATOMIC | qp_mask::MIN_RNR_TIMER;
    let retries = qp_mask::TIMEOUT | qp_mask::RETRY_CNT | qp_mask::RNR_RETRY;
    let requester = qp_mask::SQ_PSN | retries | qp_mask::MAX_QP_RD_ATOMIC;
    match qp_type {
        QpType::Ud => vec![place | qp_mask::QKEY, 0, qp_mask::SQ_PSN],
        QpType::Uc => vec![connected, peer, qp_mask::SQ_PSN],
        QpType::XrcSend => vec![connected, peer, requester],
        QpType::XrcReceive => vec![connected, responder],
        _ => vec![connected, responder, requester],
    }
}

/// Differs between neighbouring bytes and between requests, and has no 0, which marks cleared bytes.
fn pattern(range: &Range<u32>, serial: u32) -> Vec<u8> {
    let mut period: Vec<_> = (1..=u8::MAX).collect();
    period.rotate_left(serial as usize % usize::from(u8::MAX));
    let mut bytes = period.repeat(range.len().div_ceil(period.len()));
    bytes.truncate(range.len());
    bytes
}

/// Tries `attempt` until it yields something.
fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(waited < PATIENCE, "{what} did not come within {PATIENCE:?}");
        if waited > SPIN {
            thread::sleep(waited.min(PATIENCE / 1000) / 8);
        }
    }
}

impl End<'_> {
    pub fn endpoint(&self) -> Endpoint {
        let QpInit { mr, srq, .. } = self.qp.init;
        Endpoint {
            qpn: self.qp.number(),
            addr: mr.addr(),
            rkey: mr.rkey(),
            srqn: srq.map_or(0, |srq| srq.number),
            mw_rkey: self.mw.map_or(0, Mw::rkey),
        }
    }

    pub fn connect(&self, peer: &HostInfo, dest_qp_num: u32) -> Result<()> {
        let ah_attr = self.host.path_to(peer);
        let attr = QpAttr {
            port_num: ah_attr.port_num,
            qkey: QKEY,
            qp_access_flags: self.host.access.0,
            ah_attr,
            path_mtu: self.host.info.active_mtu.min(peer.active_mtu),
            dest_qp_num,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 1,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..QpAttr::default()
        };
        let states = [qp_state::INIT, qp_state::RTR, qp_state::RTS];
        for (qp_state, mask) in states.into_iter().zip(transition_masks(self.qp.init.qp_type)) {
            self.qp.modify(QpAttr { qp_state, ..attr }, qp_mask::STATE | mask)?;
        }
        Ok(())
    }

    /// Posts one request, and waits for its completion.
    pub fn execute(&self, request: Request) -> Result<()> {
        let flags = request.flags | SendFlags::SIGNALED;
        self.qp.prepare(&[Request { flags, ..request }]).post()?;
        self.sent(request.wr_id)
    }

    pub fn sent(&self, wr_id: u64) -> Result<()> {
        self.completion(wr_id, "the sender's completion").map(drop)
    }

    fn completion(&self, wr_id: u64, what: &str) -> Result<Wc> {
        let wc = wait_for(what, || Ok(self.qp.init.cq.poll()?))?;
        if wc.status != WcStatus::SUCCESS {
            bail!("{what} reports {}, with vendor error {:#x}", wc.status, wc.vendor_err);
        }
        let (found, expected) = ((wc.qp_num, wc.wr_id), (self.qp.number(), wr_id));
        ensure!(found == expected, "{what} has QP and wr_id {found:?} instead of {expected:?}");
        Ok(wc)
    }

    fn expect_receive(&self, wr_id: u64, byte_len: u32, extra: Extra) -> Result<()> {
        let wc = self.completion(wr_id, "the receiver's completion")?;
        ensure!(wc.byte_len == byte_len, "byte_len is {}, not {byte_len}", wc.byte_len);
        let found = match wc.wc_flags & (Wc::WITH_IMM | Wc::WITH_INV) {
            0 => Extra::Nothing,
            Wc::WITH_INV => Extra::InvalidatedKey(wc.imm_data),
            _ => Extra::Immediate(wc.imm_data),
        };
        ensure!(found == extra, "the completion carries {found:x?}, not {extra:x?}");
        Ok(())
    }

    fn expect(&self, range: &Range<u32>, expected: &[u8]) -> Result<()> {
        let found = self.qp.init.mr.read(range);
        if found == expected {
            return Ok(());
        }
        let at = found.iter().zip(expected).take_while(|(found, wanted)| found == wanted).count();
        bail!("byte {at} is {:#04x}, not {:#04x}", found[at], expected[at])
    }

    fn take(&self, step: &Step) -> Result<()> {
        let mr = self.qp.init.mr;
        match *step {
            Step::Fill(ref range, serial) => mr.write(range, &pattern(range, serial)),
            Step::Clear(ref range) => mr.write(range, &vec![0; range.len()]),
            Step::PostReceives(ref lists) => self.qp.post_receives(lists)?,
            Step::ExpectReceive { wr_id, byte_len, extra } => {
                self.expect_receive(wr_id, byte_len, extra)?;
            }
            Step::AwaitCompletion => {
                wait_for("a completion", || Ok(self.qp.init.cq.poll()?))?;
            }
            Step::ExpectPattern(ref range, serial) => {
                self.expect(range, &pattern(range, serial))?
            }
            Step::AwaitPattern(ref range, serial) => {
                let expected = pattern(range, serial);
                wait_for("the data", || Ok(self.expect(range, &expected).ok()))
                    .or_else(|late| self.expect(range, &expected).context(late))?;
            }
            Step::ExpectEachByte(ref range, byte) => {
                self.expect(range, &vec![byte; range.len()])?
            }
            Step::ExpectGuards(Range { start, end }, width) => {
                let cleared = vec![0; width as usize];
                self.expect(&(start - width..start), &cleared)
                    .context("bytes before it changed")?;
                self.expect(&(end..end + width), &cleared).context("bytes after it changed")?;
            }
            Step::Bind { rkey, ref bytes } => {
                let operands = Operands::Bind { mw: self.mw.context("no window")?, rkey, bytes };
                let bind = Request { operands, ..Request::new(Opcode::BindWindow) };
                self.execute(bind).context("binding")?;
            }
            Step::Invalidate { rkey: word } => {
                let request = Request { word, ..Request::new(Opcode::LocalInvalidate) };
                self.execute(request).context("invalidating")?;
            }
        }
        Ok(())
    }
}

impl Side for End<'_> {
    fn run(&self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.take(step))
    }
}
