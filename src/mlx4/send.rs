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
use crate::wqe::payload::Direction;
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
            producer.body(Discard, shape, request).map(drop)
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
        let first = producer.head.position;
        let (mut position, mut needs_doorbell) = (first, false);
        let outcome = post_each(list, |request| {
            let (slot, control) = self.write(producer, shape, position, request)?;
            let is_alone = position == first && request.next().is_none();
            let blue_flame = self.blue_flame.filter(|register| {
                control.suits_blue_flame && is_alone && register.fits(control.units)
            });
            if let Some(register) = blue_flame {
                let qpn = self.doorbell_word.get() >> 8;
                slot.publish(0, control.blue_flame_segment(position, producer.sender.slots, qpn));
                register.push(slot, control.units);
            } else {
                slot.publish(0, control.segment(position, producer.sender.slots));
                needs_doorbell = true;
            }
            // The last stamp can wait until the card has been told.
            if request.next().is_some() {
                self.stamp_ahead(shape, position);
            }
            position = position.wrapping_add(1);
            Ok(())
        });
        if needs_doorbell {
            self.ring_doorbell();
        }
        if position != first {
            self.stamp_ahead(shape, position.wrapping_sub(1));
        }
        producer.head.position = position;
        outcome
    }

    /// Writes all but the control segment, so the WQE is not the card's yet.
    #[inline(always)]
    fn write(
        &self,
        producer: &mut Producer,
        shape: Shape,
        position: u32,
        request: &PostedSend,
    ) -> Result<(Slot<'_, 64>, Control)> {
        let queue = &*self.queue;
        queue.check_room(&mut producer.head, position)?;
        let slot = queue.ring.wrapping(position);
        // The slot is free, so this is harmless even if the request is refused.
        queue.set_id(position, request.wr_id());
        Ok((slot, producer.body(slot, shape, request)?))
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
    fn body(&self, sink: impl Sink, shape: Shape, request: &PostedSend) -> Result<Control> {
        let is_frame = shape.qp_type == QpType::RawPacket && self.is_ethernet;
        let limit = self.sender.limits.entry_limit(Direction::Out);
        let mac = if is_frame { Some(request.destination_mac(limit)?) } else { None };
        wqe::body(sink, shape.qp_type, &self.sender, request.request(), mac)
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
    fn post_quickly(&self, request: &PostedSend) -> Option<()> {
        let (queue, shape) = *self;
        let mut producer = queue.producer.lock_at_once()?;
        let position = producer.head.position;
        request.is_common().then_some(())?;
        let (slot, control) = queue.write(&mut producer, shape, position, request).ok()?;
        slot.publish(0, control.segment(position, producer.sender.slots));
        queue.ring_doorbell();
        queue.stamp_ahead(shape, position);
        producer.head.position = position.wrapping_add(1);
        Some(())
    }
}
