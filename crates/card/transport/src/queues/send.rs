//! A send queue: the requests that have been fetched, and how far the oldest has come.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use fastrand::Rng;
use ferrule_rings::{Format, Posted, SendRequest, SendRing, Slot};

use super::RqId;
use crate::CqId;
use crate::cause::Discard;
use crate::dma::Transfer;

pub struct SendSide {
    pub ring: SendRing,
    pub cq: CqId,
    /// `max_send_wr`.
    pub depth: u32,
}

/// A request that has been fetched, and has not completed.
#[derive(Clone)]
pub(crate) struct Pending {
    pub posted: Rc<Posted<SendRequest>>,
    /// When the card acts on its doorbell.
    pub due: Instant,
    /// On a late card, the CRC that the bytes to be sent had at the doorbell.
    pub checksum: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Sending,
    /// The responder has carried out all of it, and must not do so again.
    AckLost,
    AckOnItsWay,
}

/// A request that is under way.
pub(crate) struct Progress {
    /// Where the current slice starts in the message, and its first PSN.
    pub offset: u64,
    pub psn: u32,
    pub transfer: Transfer,
    /// When the request was last put on the wire.
    pub sent: Instant,
    /// Its next step is a retry, which puts it on the wire again.
    pub resend: bool,
    pub stage: Stage,
    pub retries: Option<Retries>,
}

impl Progress {
    pub fn new(sent: Instant) -> Self {
        Self {
            offset: 0,
            psn: 0,
            transfer: Transfer::default(),
            sent,
            resend: false,
            stage: Stage::Sending,
            retries: None,
        }
    }
}

/// The history of a slice that has not got through yet.
pub(crate) struct Retries {
    pub since: Instant,
    pub timeouts: u8,
    pub rnr_naks: u8,
    pub reported_stuck: bool,
    /// The last transmission was lost, so a later packet would draw a PSN sequence NAK.
    pub leaves_gap: bool,
    /// No retry is left: the request fails for this reason when its timer goes off.
    pub exhausted: Option<Discard>,
}

impl Retries {
    pub fn new(since: Instant) -> Self {
        let (reported_stuck, leaves_gap) = (false, false);
        Self { since, timeouts: 0, rnr_naks: 0, reported_stuck, leaves_gap, exhausted: None }
    }
}

/// A send queue's place among those that wait for a receive.
#[derive(Clone, Copy)]
pub(super) struct RnrWait {
    pub rq: RqId,
    pub since: Instant,
    /// When the responder's RNR timer runs out.
    pub not_before: Instant,
}

pub(crate) struct SendQueue {
    pub ring: SendRing,
    pub cq: CqId,
    pub depth: u32,
    /// Oldest first. A request stays here while it is carried out, so that no flush overtakes it.
    pub pending: VecDeque<Pending>,
    pub progress: Option<Progress>,
    pub(super) rnr_wait: Option<RnrWait>,
    /// Two streams, so that a retry does not change the delays that a seed gives.
    pub delays: Rng,
    pub losses: Rng,
}

impl SendQueue {
    pub(super) fn new(SendSide { ring, cq, depth }: SendSide, rng: &mut Rng) -> Self {
        let (pending, delays, losses) = (VecDeque::new(), rng.fork(), rng.fork());
        Self { ring, cq, depth, pending, progress: None, rnr_wait: None, delays, losses }
    }

    /// An mlx4 doorbell names no WQE, so that card starts at the first, whatever was rung in RESET.
    pub(super) fn start(&mut self) {
        if self.ring.geometry().format == Format::Mlx4 {
            self.ring.reset();
        }
    }

    pub(super) fn reset(&mut self) {
        self.ring.reset();
        self.pending.clear();
        self.progress = None;
    }

    pub(super) fn pop(&mut self) -> Option<Slot> {
        self.progress = None;
        self.pending.pop_front().map(|pending| pending.posted.slot)
    }
}
