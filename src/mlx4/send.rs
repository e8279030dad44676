//! Posting to a send queue: ownership, stamping, and telling the card.

use std::num::NonZeroUsize;

use super::ConnectX;
use super::blue_flame::BlueFlame;
use super::sizing::SendLayout;
use super::wqe::{self, CHUNK, Control, ODD_LAP, STAMP, Sender};
use crate::Result;
use crate::endian::Be32;
use crate::error::unlikely;
use crate::family::{SendFormat, Specialisation};
use crate::mem::{Register, Shared, Slot, barrier};
use crate::queue::{
    Head, Link, Outcome, PostingEnd, Refused, Slots, WorkQueue, check_batch, post_each,
};
use crate::request::QpType;
use crate::sync::{Lock, Threading};
use crate::sys::request::{Class, Posted, PostedSend};
use crate::verbs::PostSend;
use crate::wqe::form::Form;
use crate::wqe::payload::Direction;
use crate::wqe::{Discard, Sink, UNIT};

/// Where the doorbell is in the UAR page.
pub const DOORBELL: usize = 0x14;

/// The byte of the control segment whose low bits are the WQE's size.
pub const SIZE_BYTE: u32 = 7;
pub const SIZE_MASK: u8 = 0x3f;

pub struct SendQueue {
    producer: Lock<Producer>,
    end: PostingEnd<64>,
    headroom: u32,
    doorbell: Register<Be32>,
    pub doorbell_word: Be32,
    blue_flame: Option<&'static BlueFlame>,
}

/// The head shares the lock's cache line.
#[repr(C)]
pub struct Producer {
    head: Head,
    sender: Sender,
    is_ethernet: bool,
}

impl SendQueue {
    pub fn new(
        card: &'static ConnectX,
        queue: Shared<WorkQueue<64>>,
        layout: &SendLayout,
        sender: Sender,
        qpn: u32,
        threading: Threading,
    ) -> Self {
        Self {
            producer: Lock::new(
                Producer { head: Head::default(), sender, is_ethernet: false },
                threading,
            ),
            end: PostingEnd::new(queue),
            headroom: layout.headroom,
            doorbell: card.uar.register(DOORBELL),
            doorbell_word: wqe::doorbell(qpn),
            blue_flame: card.blue_flame.as_ref(),
        }
    }

    pub fn reset(&self) {
        self.queue().reset(&mut self.producer.lock().head);
    }

    /// Posts requests of any kind from `position` on, and announces them with those before them.
    #[inline(never)]
    fn post_rest<'a>(
        &self,
        producer: &mut Producer,
        mut position: u32,
        list: &'a PostedSend,
    ) -> Outcome<'a> {
        let (slots, shape) = (self.end.slots(), producer.shape());
        if position == producer.head.position && list.next().is_none() {
            let outcome = self.post_alone(producer, shape, list, list.request());
            return outcome.map_err(|error| Refused { request: list, error });
        }
        let outcome = post_each(list, |posted| {
            producer.append(&slots, shape, position, posted, posted.request())?;
            self.stamp_ahead(&slots, shape, position);
            position = position.wrapping_add(1);
            Ok(())
        });
        if position != producer.head.position {
            self.announce(producer, shape, position);
        }
        outcome
    }

    /// Rings for the WQEs before `end`. The last stamp has waited until the card has been told.
    #[inline(always)]
    fn announce(&self, producer: &mut Producer, shape: Shape, end: u32) {
        producer.head.position = end;
        self.ring_doorbell();
        self.stamp_ahead(&self.end.slots(), shape, end.wrapping_sub(1));
    }

    #[inline(always)]
    fn ring_doorbell(&self) {
        // The card must find the owner bits when it comes to look.
        barrier::to_device();
        self.doorbell.write(self.doorbell_word);
    }

    /// Posting at `position` lets the card read ahead into one more slot. Its chunks still hold the
    /// previous lap's WQE, as far as that reached, and must not pass for the next one.
    #[inline(always)]
    fn stamp_ahead(&self, slots: &Slots<64>, shape: Shape, position: u32) {
        if shape.is_wide {
            let slot = slots.wrapping(position.wrapping_add(self.headroom));
            if slot.len() == 2 * CHUNK {
                // One store is cheaper than finding out whether it is needed.
                slot.store32(CHUNK, STAMP);
            } else {
                stamp(slot, u32::from(slot.load8(SIZE_BYTE) & SIZE_MASK) * UNIT);
            }
        }
    }
}

impl SendFormat<ConnectX> for SendQueue {
    type Producer = Producer;
    type Shape = Shape;

    fn queue(&self) -> &Shared<WorkQueue<64>> {
        self.end.queue()
    }

    #[inline(always)]
    fn producer(&self) -> &Lock<Producer> {
        &self.producer
    }

    /// The `post_send` in which this queue's type, and whether it needs stamping, are constants.
    fn specialise(queue: Option<&Self>) -> PostSend<ConnectX> {
        fn of<const TYPE: u32>(is_wide: bool) -> PostSend<ConnectX> {
            match is_wide {
                false => PostSend::new::<Specialised<TYPE, false>>(),
                true => PostSend::new::<Specialised<TYPE, true>>(),
            }
        }
        let is_wide = queue.is_some_and(|queue| queue.queue().ring.stride() > CHUNK);
        match queue.map(|queue| queue.producer.lock().sender.qp_type) {
            Some(QpType::Uc) => of::<{ QpType::Uc as u32 }>(is_wide),
            Some(QpType::Ud) => of::<{ QpType::Ud as u32 }>(is_wide),
            Some(QpType::RawPacket) => of::<{ QpType::RawPacket as u32 }>(is_wide),
            Some(QpType::XrcSend) => of::<{ QpType::XrcSend as u32 }>(is_wide),
            _ => of::<{ QpType::Rc as u32 }>(is_wide),
        }
    }

    /// Takes every WQE away from the card, which is about to start at the first one.
    fn prepare(&self) {
        self.reset();
        let _producer = self.producer.lock();
        self.queue().ring.slots().for_each(|(_, slot)| disown(slot));
    }

    fn set_link(&self, link: Link) {
        let mut producer = self.producer.lock();
        producer.sender.has_checksums = link.has_checksums;
        producer.is_ethernet = link.is_ethernet;
    }

    /// By BlueFlame, if that suits the request.
    #[inline(always)]
    fn post_alone<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let slot = self.end.claim(&mut producer.head, posted)?;
        let control = producer.body(slot, shape, posted, form)?;
        let position = producer.head.position;
        producer.head.position = position.wrapping_add(1);
        if control.suits_blue_flame
            && let Some(register) = self.blue_flame.filter(|register| register.fits(control.units))
        {
            let qpn = self.doorbell_word.get() >> 8;
            slot.publish(0, control.blue_flame_segment(position, producer.sender.slots, qpn));
            register.push(slot, control.units);
        } else {
            slot.publish(0, control.segment(position, producer.sender.slots));
            self.ring_doorbell();
        }
        self.stamp_ahead(&self.end.slots(), shape, position);
        Ok(())
    }

    #[inline(always)]
    fn post_common<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        mut posted: &'a PostedSend,
    ) -> Outcome<'a> {
        let (slots, mut position) = (self.end.slots(), producer.head.position);
        loop {
            let is_appended = match posted.class() {
                Class::Single(form) => {
                    producer.append(&slots, shape, position, posted, form).is_ok()
                }
                Class::Inlined(form) => {
                    producer.append(&slots, shape, position, posted, form).is_ok()
                }
                Class::Gathered(form) => {
                    producer.append(&slots, shape, position, posted, form).is_ok()
                }
                Class::Other => false,
            };
            if !is_appended {
                unlikely();
                return self.post_rest(producer, position, posted);
            }
            let Some(next) = posted.next() else { break };
            self.stamp_ahead(&slots, shape, position);
            (posted, position) = (next, position.wrapping_add(1));
        }
        self.announce(producer, shape, position.wrapping_add(1));
        Ok(())
    }

    fn post_any<'a>(&self, list: &'a PostedSend) -> Outcome<'a> {
        let mut producer = self.producer.lock();
        let position = producer.head.position;
        self.post_rest(&mut producer, position, list)
    }

    #[inline(never)]
    fn check_batch<'a>(
        &self,
        producer: &Producer,
        list: &'a PostedSend,
        count: NonZeroUsize,
    ) -> Outcome<'a> {
        check_batch(list, count, self.queue().room(producer.head.position), |posted| {
            let shape = producer.shape();
            match posted.class() {
                Class::Single(form) => producer.body(Discard, shape, posted, form).map(drop),
                _ => producer.body(Discard, shape, posted, posted.request()).map(drop),
            }
        })
    }
}

impl Producer {
    /// A shape that is right for any stride.
    fn shape(&self) -> Shape {
        Shape { qp_type: self.sender.qp_type, is_wide: true }
    }

    #[inline(always)]
    fn append<'a>(
        &mut self,
        slots: &Slots<64>,
        shape: Shape,
        position: u32,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let slot = slots.claim(&mut self.head, position, posted.wr_id())?;
        let control = self.body(slot, shape, posted, form)?;
        slot.publish(0, control.segment(position, self.sender.slots));
        Ok(())
    }

    /// Writes all but the control segment, so the WQE is not the card's yet.
    #[inline(always)]
    fn body<'a>(
        &self,
        sink: impl Sink,
        shape: Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<Control> {
        let is_frame = shape.qp_type == QpType::RawPacket && self.is_ethernet;
        let limit = self.sender.limits.entry_limit(Direction::Out);
        let mac = if is_frame { Some(posted.destination_mac(limit)?) } else { None };
        wqe::body(sink, shape.qp_type, &self.sender, form, mac)
    }
}

/// Makes a slot look like one that the first lap has not reached.
pub fn disown(slot: Slot<64>) {
    slot.store64(0, crate::wqe::join(ODD_LAP, 0));
    stamp(slot, slot.len());
}

#[inline(always)]
fn stamp(slot: Slot<64>, bytes: u32) {
    slot.store_every::<{ CHUNK as usize }>(bytes, STAMP);
}

#[derive(Clone, Copy)]
pub struct Shape {
    qp_type: QpType,
    /// A slot has more than one chunk.
    is_wide: bool,
}

struct Specialised<const TYPE: u32, const IS_WIDE: bool>;

impl<const TYPE: u32, const IS_WIDE: bool> Specialisation<ConnectX> for Specialised<TYPE, IS_WIDE> {
    const SHAPE: Shape = Shape { qp_type: QpType::from_raw(TYPE).unwrap(), is_wide: IS_WIDE };
}
