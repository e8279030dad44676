//! Names a request by its `wr_id`, for findings.
//!
//! A real card never learns a `wr_id`: the provider keeps them in an array, by slot. But a create
//! command carries the address of the program's `ibv_` object, and the array can be found from
//! there. This module knows the private layouts of the stock providers and of ours, and trusts one
//! only if it holds the ring's own address and size. Otherwise a request is named by its slot.
//! Nothing but the wording of findings depends on it.

use ferrule_rings::{Extent, Format, Memory, Posted, SendRequest, Slot};

use crate::process::Owner;
use crate::receive::{Consumed, QueueId};
use crate::{Fabric, QpId};

/// How far behind its `ibv_` object a provider's fields are looked for, and in what steps: the
/// object may lie at the end of a mapping.
const REACH: usize = 2048;
const STEP: usize = 128;
const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
enum Role {
    Send,
    Receive,
    Shared,
}

/// Offsets in a stock provider's structure, from its pointer to the queue's buffer.
struct StockLayout {
    array: usize,
    entries: usize,
    /// InfiniHost keeps one array for a QP; this is where the number of receives before the sends is.
    skipped: Option<usize>,
}

impl StockLayout {
    fn of(format: Format, role: Role) -> Self {
        let (array, entries, skipped) = match (format, role) {
            (Format::Mlx4, Role::Send) => (40, 52, None),
            (Format::Mlx4, Role::Receive) => (88, 100, None),
            (Format::Mlx4, Role::Shared) => (24, 36, None),
            (_, Role::Send) => (16, 44, Some(100)),
            (_, Role::Receive) => (16, 100, None),
            (_, Role::Shared) => (40, 52, None),
        };
        Self { array, entries, skipped }
    }

    fn find_array(&self, object: &[u8], extent: &Extent) -> Option<u64> {
        let fields = &object[words(object).position(|word| word == extent.buffer)? * WORD..];
        let number_at =
            |offset: usize| Some(u32::from_ne_bytes(*fields.get(offset..)?.first_chunk()?));
        let skipped = self.skipped.map_or(Some(0), number_at)?;
        let array = words(fields).nth(self.array / WORD)?;
        (number_at(self.entries)? == extent.entries).then(|| element(array, skipped))
    }
}

/// Our provider's object points at a structure that starts with the array, the ring's index mask
/// and the address of its first slot.
fn find_own_array(memory: &dyn Memory, object: &[u8], extent: &Extent) -> Option<u64> {
    let signature = [
        u64::from(extent.entries).next_power_of_two() - 1,
        extent.buffer.wrapping_add(extent.offset.into()),
    ];
    words(object).filter(|&pointer| pointer != 0 && pointer.is_multiple_of(WORD as u64)).find_map(
        |pointer| {
            let mut queue = [0; 3 * WORD];
            memory.read(pointer, &mut queue).ok()?;
            let mut fields = words(&queue);
            fields.next().filter(|_| fields.eq(signature))
        },
    )
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks::<WORD>().0.iter().map(|&word| u64::from_ne_bytes(word))
}

fn element(array: u64, index: u32) -> u64 {
    array.wrapping_add(u64::from(index) * WORD as u64)
}

fn read_object(owner: &Owner) -> Vec<u8> {
    let steps = (0..REACH).step_by(STEP).map_while(|offset| {
        let mut bytes = [0; STEP];
        owner
            .memory()
            .read(owner.user_handle.wrapping_add(offset as u64), &mut bytes)
            .ok()
            .map(|()| bytes)
    });
    steps.flatten().collect()
}

fn find_wr_id(
    owner: &Owner,
    format: Format,
    role: Role,
    extent: &Extent,
    slot: Slot,
) -> Option<u64> {
    let object = read_object(owner);
    let array = find_own_array(owner.memory(), &object, extent)
        .or_else(|| StockLayout::of(format, role).find_array(&object, extent))?;
    let mut wr_id = [0; WORD];
    owner.memory().read(element(array, slot.index), &mut wr_id).ok()?;
    Some(u64::from_ne_bytes(wr_id))
}

fn name(what: impl std::fmt::Display, wr_id: Option<u64>, slot: Slot) -> String {
    match wr_id {
        // Large ones are pointers or packed fields.
        Some(wr_id) if wr_id > u32::MAX.into() => format!("{what} wr_id {wr_id:#x}"),
        Some(wr_id) => format!("{what} wr_id {wr_id}"),
        None => format!("{what} in slot {} (wr_id unknown)", slot.index),
    }
}

impl Fabric {
    /// Such as "RDMA write wr_id 7", for a request that has not completed.
    pub(crate) fn name_send(&self, id: QpId, posted: &Posted<SendRequest>) -> String {
        let wr_id = self.qps.get(&id).and_then(|qp| {
            let geometry = qp.send.as_ref()?.ring.geometry();
            find_wr_id(&qp.end.owner, geometry.format, Role::Send, &geometry.extent, posted.slot)
        });
        match &posted.request {
            Ok(request) => name(request.operation.opcode(), wr_id, posted.slot),
            Err(_) => name("request", wr_id, posted.slot),
        }
    }

    pub(crate) fn name_consumed(&self, receive: &Consumed) -> String {
        let slot = receive.posted.slot;
        name("receive", self.receive_wr_id(receive.inbox.queue, slot), slot)
    }

    /// Names a receive by its `wr_id` only if it still waits: otherwise its slot may have been reused.
    pub(crate) fn name_waiting(&self, id: QueueId, slot: Slot) -> String {
        let waits = self
            .receive_queues
            .get(&id)
            .is_some_and(|queue| queue.waiting.iter().any(|posted| posted.slot == slot));
        name("receive", self.receive_wr_id(id, slot).filter(|_| waits), slot)
    }

    fn receive_wr_id(&self, id: QueueId, slot: Slot) -> Option<u64> {
        let queue = self.receive_queues.get(&id)?;
        let geometry = queue.ring.geometry();
        let role = if geometry.shared { Role::Shared } else { Role::Receive };
        find_wr_id(&queue.owner, geometry.format, role, &geometry.extent, slot)
    }
}
