//! The function's PCI configuration space. The VMM keeps the BARs' addresses and the MSI-X table.

use std::mem::offset_of;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::board::{Board, MSIX_VECTORS, PCI_VENDOR, bar0};

const CLASS_OTHER_NETWORK: u32 = 0x02_8000;
const HAS_CAPABILITIES: u16 = 1 << 4;
const BAR_64_BIT: u64 = 1 << 2;
const BAR_PREFETCHABLE: u64 = 1 << 3;
const CAPABILITY_MSIX: u8 = 0x11;
const PIN_A: u8 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct ConfigSpace {
    vendor: U16,
    device: U16,
    command: U16,
    status: U16,
    class_and_revision: U32,
    _header_type: [u8; 4],
    bars: [U64; 3],
    _cardbus: [u8; 4],
    subsystem_vendor: U16,
    _subsystem_and_rom: [u8; 6],
    first_capability: u8,
    _reserved: [u8; 7],
    interrupt_line: u8,
    interrupt_pin: u8,
    _latency: [u8; 2],
    msix_id: u8,
    _next_capability: u8,
    msix_control: U16,
    msix_table: U32,
    msix_pending: U32,
    _unused: [u8; 180],
}

const _: () = assert!(size_of::<ConfigSpace>() == 256 && offset_of!(ConfigSpace, msix_id) == 0x40);

impl ConfigSpace {
    pub fn new(board: &Board) -> Self {
        Self {
            vendor: PCI_VENDOR.into(),
            device: board.part_id.into(),
            status: HAS_CAPABILITIES.into(),
            class_and_revision: (CLASS_OTHER_NETWORK << 8 | board.revision & 0xff).into(),
            bars: [BAR_64_BIT, BAR_64_BIT | BAR_PREFETCHABLE, 0].map(U64::new),
            subsystem_vendor: PCI_VENDOR.into(),
            first_capability: 0x40,
            interrupt_pin: PIN_A,
            msix_id: CAPABILITY_MSIX,
            msix_control: (MSIX_VECTORS - 1).into(),
            msix_table: bar0::MSIX_TABLE.into(),
            msix_pending: bar0::MSIX_PENDING.into(),
            ..Self::new_zeroed()
        }
    }

    /// Stores those of the bytes that fall on writable registers.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        const COMMAND: usize = offset_of!(ConfigSpace, command);
        const WRITABLE: [usize; 3] =
            [COMMAND, COMMAND + 1, offset_of!(ConfigSpace, interrupt_line)];
        for (at, &byte) in (offset..).zip(bytes).filter(|(at, _)| WRITABLE.contains(at)) {
            self.as_mut_bytes()[at] = byte;
        }
    }
}
