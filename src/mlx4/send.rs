//! Posting to a send queue: ownership, stamping, the doorbell and BlueFlame.

use super::ConnectX;
use super::qp::Queues;
use super::sizing::SendLayout;
use super::wqe::{self, CHUNK, Control, ODD_LAP, STAMP, Sender};
use crate::Result;
use crate::endian::Be32;
use crate::mem::{DevicePage, Register, Shared, Slot, barrier};
use crate::queue::{Head, Link, Post, Refused, WorkQueue, check_batch, post_each};
use crate::request::QpType;
use crate::sync::{Lock, Threading};
use crate::sys::request::{Posted, PostedSend};
use crate::verbs::{PostSend, SendPath};
use crate::wqe::payload::{Common, Direction, Form};
use crate::wqe::{Discard, Sink, UNIT};

/// Where the doorbell is in the UAR page.
pub const DOORBELL: usize = 0x14;

/// The byte of the control segment whose low bits are the WQE's size.
pub const SIZE_BYTE: u32 = 7;
pub const SIZE_MASK: u8 = 0x3f;

/// The register to which a whole WQE can be written, which saves the card from fetching it.
pub struct BlueFlame {
    page: DevicePage,
    /// The register's halves are used in turn, so that one copy cannot merge with the next.
    half: u32,
    /// The offset of the half to use next. Every QP of the context shares it, in any thread domain.
    next: Lock<u32>,
}

impl BlueFlame {
    pub fn new(page: DevicePage, register_bytes: u32) -> Self {
        Self { page, half: register_bytes / 2, next: Lock::new(0, Threading::SHARED) }
    }

    #[inline(always)]
    fn fits(&self, units: u32) -> bool {
        units * UNIT <= self.half
    }

    #[inline(always)]
    fn push(&self, wqe: Slot<64>, units: u32) {
        let mut next = self.next.lock();
        // The card may fall back on the ring, so the WQE must be complete there first.
        barrier::before_write_combining();
        self.page.copy_blocks(*next, wqe, (units * UNIT).div_ceil(CHUNK));
        // Otherwise the copy could linger in this CPU while another overtakes it.
        barrier::flush();
        *next ^= self.half;
    }
}

pub struct SendQueue {
    producer: Lock<Producer>,
    pub queue: Shared<WorkQueue<64>>,
    headroom: u32,
    doorbell: Register<Be32>,
    pub doorbell_word: Be32,
    blue_flame: Option<&'static BlueFlame>,
}

struct Producer {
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
            queue,
            headroom: layout.headroom,
            doorbell: card.uar.register(DOORBELL),
            doorbell_word: wqe::doorbell(qpn),
            blue_flame: card.blue_flame.as_ref(),
        }
    }

    /// Takes every WQE away from the card, which is about to start at the first one.
    pub fn prepare(&self) {
        self.reset();
        let _producer = self.producer.lock();
        self.queue.ring.slots().for_each(|(_, slot)| disown(slot));
    }

    pub fn reset(&self) {
        self.queue.reset(&mut self.producer.lock().head);
    }

    pub fn set_link(&self, link: Link) {
        let mut producer = self.producer.lock();
        producer.sender.has_checksums = link.has_checksums;
        producer.is_ethernet = link.is_ethernet;
    }

    /// The `post_send` in which this queue's type, and whether it needs stamping, are constants.
    pub fn specialise(&self) -> PostSend<ConnectX> {
        fn of<const TYPE: u32>(is_wide: bool) -> PostSend<ConnectX> {
            match is_wide {
                false => PostSend::new::<Specialised<TYPE, false>>(),
                true => PostSend::new::<Specialised<TYPE, true>>(),
            }
        }
        let is_wide = self.queue.ring.stride() > CHUNK;
        match self.producer.lock().sender.qp_type {
            QpType::Rc => of::<{ QpType::Rc as u32 }>(is_wide),
            QpType::Uc => of::<{ QpType::Uc as u32 }>(is_wide),
            QpType::Ud => of::<{ QpType::Ud as u32 }>(is_wide),
            QpType::RawPacket => of::<{ QpType::RawPacket as u32 }>(is_wide),
            QpType::XrcSend => of::<{ QpType::XrcSend as u32 }>(is_wide),
            QpType::XrcReceive => PostSend::REFUSE,
        }
    }

    pub fn post_batch<'a>(
        &self,
        list: &'a PostedSend,
        count: usize,
    ) -> Result<(), Refused<'a, PostedSend>> {
        let mut producer = self.producer.lock();
        let shape = Shape { qp_type: producer.sender.qp_type, is_wide: true };
        check_batch(list, count, self.queue.room(producer.head.position), |request| {
            producer.body(Discard, shape, request, request.request()).map(drop)
        })?;
        self.post(&mut producer, shape, list)
    }

    #[inline(always)]
    fn post<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        list: &'a PostedSend,
    ) -> Result<(), Refused<'a, PostedSend>> {
        let mut position = producer.head.position;
        let outcome = post_each(
            list,
            #[inline(always)]
            |posted| {
                match Common::of(posted.request()) {
                    Some(common) => self.append(producer, shape, position, posted, common)?,
                    None => self.append(producer, shape, position, posted, posted.request())?,
                }
                // The last stamp can wait until the card has been told.
                if posted.next().is_some() {
                    self.stamp_ahead(shape, position);
                }
                position = position.wrapping_add(1);
                Ok(())
            },
        );
        if position != producer.head.position {
            self.ring_doorbell();
            self.finish(producer, shape, position.wrapping_sub(1));
        }
        outcome
    }

    /// Posts a request that is alone in its list, by BlueFlame if that suits it.
    #[inline(always)]
    fn post_alone<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let (position, slots) = (producer.head.position, producer.sender.slots);
        let (slot, control) = self.write(producer, shape, position, posted, form)?;
        match self.blue_flame {
            Some(register) if control.suits_blue_flame && register.fits(control.units) => {
                slot.publish(
                    0,
                    control.blue_flame_segment(position, slots, self.doorbell_word.get() >> 8),
                );
                register.push(slot, control.units);
            }
            _ => {
                slot.publish(0, control.segment(position, slots));
                self.ring_doorbell();
            }
        }
        self.finish(producer, shape, position);
        Ok(())
    }

    #[inline(always)]
    fn append<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        position: u32,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let (slot, control) = self.write(producer, shape, position, posted, form)?;
        slot.publish(0, control.segment(position, producer.sender.slots));
        Ok(())
    }

    /// Writes all but the control segment, so the WQE is not the card's yet.
    #[inline(always)]
    fn write<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        position: u32,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<(Slot<'_, 64>, Control)> {
        let queue = &*self.queue;
        queue.check_room(&mut producer.head, position)?;
        let slot = queue.ring.wrapping(position);
        // The slot is free, so this is harmless even if the request is refused.
        queue.set_id(position, posted.wr_id());
        Ok((slot, producer.body(slot, shape, posted, form)?))
    }

    /// Ends a call whose last WQE, at `position`, the card has been told of.
    #[inline(always)]
    fn finish(&self, producer: &mut Producer, shape: Shape, position: u32) {
        self.stamp_ahead(shape, position);
        producer.head.position = position.wrapping_add(1);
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
    fn stamp_ahead(&self, shape: Shape, position: u32) {
        if shape.is_wide {
            let slot = self.queue.ring.wrapping(position.wrapping_add(self.headroom));
            stamp(slot, u32::from(slot.load8(SIZE_BYTE) & SIZE_MASK) * UNIT);
        }
    }
}

impl Producer {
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
    let mut chunk = CHUNK;
    while chunk < bytes {
        slot.store32(chunk, STAMP);
        chunk += CHUNK;
    }
}

#[derive(Clone, Copy)]
struct Shape {
    qp_type: QpType,
    /// A slot has more than one chunk.
    is_wide: bool,
}

struct Specialised<const TYPE: u32, const IS_WIDE: bool>;

impl<const TYPE: u32, const IS_WIDE: bool> SendPath<ConnectX> for Specialised<TYPE, IS_WIDE> {
    #[inline(always)]
    fn of(queues: &Queues) -> Option<impl Post<PostedSend>> {
        let shape = Shape { qp_type: QpType::from_raw(TYPE)?, is_wide: IS_WIDE };
        Some((queues.send.as_ref()?, shape))
    }
}

impl Post<PostedSend> for (&SendQueue, Shape) {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedSend) -> Result<(), Refused<'a, PostedSend>> {
        let (queue, shape) = *self;
        queue.post(&mut queue.producer.lock(), shape, list)
    }

    #[inline(always)]
    fn post_one(&self, request: &PostedSend) -> Result<()> {
        let (queue, shape) = *self;
        queue.post_alone(&mut queue.producer.lock(), shape, request, request.request())
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedSend) -> Option<()> {
        let ((queue, shape), common) = (*self, Common::of(request.request())?);
        queue.post_alone(&mut *queue.producer.lock_at_once()?, shape, request, common).ok()
    }
}
