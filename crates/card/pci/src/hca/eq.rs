//! Event queues, through which the card reports completions, errors and finished commands.

use std::collections::HashMap;

use ferrule_rings::{Fault, Memory};
use ferrule_transport::QpEvent;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::capabilities::{LOG_MAX_CQES, LOG_MAX_EQS};
use super::command::{Hcr, Outcome, QueueBuffer, Status, check_vacancy};
use crate::memory::GuestMemory;

const OWNER: u8 = 0x80;
/// In a doorbell, above the consumer index.
const ARM: u32 = 1 << 31;
/// In MAP_EQ's modifier.
const UNMAP: u32 = 1 << 31;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct EqContext {
    _reserved_00: [u8; 12],
    log_size: u8,
    _reserved_0d: [u8; 10],
    vector: u8,
    buffer: QueueBuffer,
}

#[derive(Clone, Copy)]
pub(super) enum EventType {
    Completion = 0x00,
    Established = 0x02,
    SendQueueDrained = 0x03,
    CqError = 0x04,
    QpFatal = 0x05,
    PortChange = 0x09,
    Command = 0x0a,
    RequestError = 0x10,
    AccessError = 0x11,
    SrqError = 0x12,
    LastWqeReached = 0x13,
    SrqLimit = 0x14,
}

impl From<QpEvent> for EventType {
    fn from(event: QpEvent) -> Self {
        match event {
            QpEvent::Established => Self::Established,
            QpEvent::SendQueueDrained => Self::SendQueueDrained,
            QpEvent::Fatal => Self::QpFatal,
            QpEvent::RequestError => Self::RequestError,
            QpEvent::AccessError => Self::AccessError,
            QpEvent::LastWqeReached => Self::LastWqeReached,
        }
    }
}

/// An entry, but for the last byte, which holds the owner bit.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Eqe {
    _reserved_00: u8,
    event_type: u8,
    _reserved_02: u8,
    subtype: u8,
    /// A queue's number, or a command's token.
    number: U32,
    _reserved_08: [u8; 4],
    port_high: u8,
    _reserved_0d: [u8; 2],
    /// A command's status, or a CQ error's syndrome.
    status: u8,
    output: U64,
    _reserved_18: [u8; 7],
}

const EQE_LENGTH: u32 = 32;
const _: () = assert!(size_of::<Eqe>() == EQE_LENGTH as usize - 1);

impl Eqe {
    pub fn about(event_type: EventType, number: u32) -> Self {
        Self { event_type: event_type as u8, number: number.into(), ..Self::default() }
    }

    pub fn cq_overrun(cqn: u32) -> Self {
        Self { status: 1, ..Self::about(EventType::CqError, cqn) }
    }

    pub fn port_change(port: u8, active: bool) -> Self {
        let subtype = if active { 4 } else { 1 };
        Self { subtype, port_high: port << 4, ..Self::about(EventType::PortChange, 0) }
    }

    pub fn command(token: U16, status: u8, output: U64) -> Self {
        Self { status, output, ..Self::about(EventType::Command, token.get().into()) }
    }
}

struct Eq {
    buffer: u64,
    entries: u32,
    entry_size: u32,
    vector: u8,
    producer: u32,
    armed: bool,
}

impl Eq {
    /// A 64-byte entry has its contents in its second half.
    fn address_of(&self, index: u32) -> u64 {
        let end = u64::from(index % self.entries + 1) * u64::from(self.entry_size);
        self.buffer + (end - u64::from(EQE_LENGTH))
    }

    /// The owner bit that hands an entry to the driver is 0 on the first lap.
    fn set_owner(&self, memory: &GuestMemory, index: u32) -> Result<(), Fault> {
        let owner = if index & self.entries == 0 { 0 } else { OWNER };
        memory.write(self.address_of(index) + size_of::<Eqe>() as u64, &[owner])
    }
}

#[derive(Default)]
pub(super) struct Eqs {
    queues: HashMap<u32, Eq>,
    /// The EQ that takes everything but completions.
    asynchronous: Option<u32>,
    /// Interrupts that are due.
    pub vectors: Vec<u8>,
}

impl Eqs {
    pub fn create(&mut self, memory: &GuestMemory, hcr: &Hcr, entry_size: u32) -> Outcome {
        let (eqn, context) = (hcr.number(), hcr.inbox::<EqContext>(memory)?);
        check_vacancy("EQ", self.queues.contains_key(&eqn), 0)?;
        if eqn >> LOG_MAX_EQS != 0 || context.log_size > LOG_MAX_CQES {
            return Err(Status::BadParameter.because("the EQ's number or size is too large"));
        }
        let (buffer, entries) = (context.buffer.address()?, 1 << context.log_size);
        let eq =
            Eq { buffer, entries, entry_size, vector: context.vector, producer: 0, armed: true };
        // Every entry starts as if it had been written one lap before the first.
        (entries..2 * entries).try_for_each(|index| eq.set_owner(memory, index))?;
        self.queues.insert(eqn, eq);
        Ok(())
    }

    pub fn destroy(&mut self, eqn: u32) {
        self.queues.remove(&eqn);
    }

    pub fn map(&mut self, hcr: &Hcr) {
        self.asynchronous = (hcr.modifier.get() & UNMAP == 0).then(|| hcr.number());
    }

    pub fn post_asynchronous(&mut self, memory: &GuestMemory, eqe: &Eqe) {
        if let Some(eqn) = self.asynchronous {
            self.post(memory, eqn, eqe);
        }
    }

    /// An event for an EQ that is gone, or whose pages are, has nowhere to go.
    pub fn post(&mut self, memory: &GuestMemory, eqn: u32, eqe: &Eqe) {
        let Some(eq) = self.queues.get_mut(&eqn) else { return };
        let written = memory.write(eq.address_of(eq.producer), eqe.as_bytes());
        if written.and_then(|()| eq.set_owner(memory, eq.producer)).is_ok() {
            eq.producer = eq.producer.wrapping_add(1);
            self.vectors.extend(std::mem::take(&mut eq.armed).then_some(eq.vector));
        }
    }

    /// Arming an EQ behind an unread entry interrupts at once.
    pub fn ring(&mut self, eqn: u32, doorbell: u32) {
        if let Some(eq) = self.queues.get_mut(&eqn).filter(|_| doorbell & ARM != 0) {
            eq.armed = (eq.producer ^ doorbell) & 0xff_ffff == 0;
            self.vectors.extend((!eq.armed).then_some(eq.vector));
        }
    }
}
