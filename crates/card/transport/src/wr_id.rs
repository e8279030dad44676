//! Names a request by its `wr_id`, for findings.
//!
//! A real card never learns a `wr_id`: the provider keeps them in an array, by slot. This module
//! is the one place where the card reads a provider's private memory to find that array. Nothing
//! but the wording of findings depends on it, and a request whose array is not found is named by
//! its slot.
//!
//! # The contract with Ferrule's provider
//!
//! The provider's side is `Wqes`, in `src/queue/work.rs`. The tests in `e2e/explanations.rs` check
//! the `wr_id` in each finding, and fail if either side breaks the contract.
//!
//! 1. A create command's `user_handle` is the address of the program's `ibv_qp`, `ibv_wq` or
//!    `ibv_srq`. For each of that object's queues, some aligned word in the [`REACH`] bytes from
//!    there points at a header.
//! 2. The header is three `u64`s in the host's byte order: the address of the array; the number of
//!    slots, rounded up to a power of two, less one; and the address of the queue's first slot.
//! 3. The array has a `u64` for each slot, at the slot's index in the ring.
//! 4. A `wr_id` is stored before the doorbell or record hands over its WQE, and stays until the
//!    request's completion has been polled.
//!
//! The card knows the ring's size and address from the create command, and believes only a header
//! that repeats them. The stock providers promise nothing, so [`StockLayout`] has their offsets,
//! which are checked in the same way.

use ferrule_rings::{Format, Memory, Slot, WqBuffer};

use crate::process::Owner;

/// How far behind its `ibv_` object a provider's fields are looked for, and in what steps: the
/// object may lie at the end of a mapping.
const REACH: usize = 2048;
const STEP: usize = 128;
const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
pub(crate) enum Role {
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

    fn find_array(&self, object: &[u8], extent: &WqBuffer) -> Option<u64> {
        let fields = &object[words(object).position(|word| word == extent.buffer)? * WORD..];
        let number_at =
            |offset: usize| Some(u32::from_ne_bytes(*fields.get(offset..)?.first_chunk()?));
        let skipped = self.skipped.map_or(Some(0), number_at)?;
        let array = words(fields).nth(self.array / WORD)?;
        (number_at(self.entries)? == extent.entries).then(|| element(array, skipped))
    }
}

/// Follows each word of the object, in search of the header that the contract describes.
fn find_own_array(memory: &dyn Memory, object: &[u8], extent: &WqBuffer) -> Option<u64> {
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

pub(crate) fn find_wr_id(
    owner: &Owner,
    format: Format,
    role: Role,
    extent: &WqBuffer,
    slot: Slot,
) -> Option<u64> {
    let object = read_object(owner);
    let array = find_own_array(owner.memory(), &object, extent)
        .or_else(|| StockLayout::of(format, role).find_array(&object, extent))?;
    let mut wr_id = [0; WORD];
    owner.memory().read(element(array, slot.index), &mut wr_id).ok()?;
    Some(u64::from_ne_bytes(wr_id))
}

pub(crate) fn name(what: impl std::fmt::Display, wr_id: Option<u64>, slot: Slot) -> String {
    match wr_id {
        // Large ones are pointers or packed fields.
        Some(wr_id) if wr_id > u32::MAX.into() => format!("{what} wr_id {wr_id:#x}"),
        Some(wr_id) => format!("{what} wr_id {wr_id}"),
        None => format!("{what} in slot {} (wr_id unknown)", slot.index),
    }
}
