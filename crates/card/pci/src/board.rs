//! Which card a guest sees, and where its registers are.

use ferrule_transport::DeviceId;

pub(crate) const PAGE: u64 = 4096;
pub(crate) const PCI_VENDOR: u16 = 0x15b3;
pub(crate) const MSIX_VECTORS: u16 = 16;

/// BAR 0, which holds the registers.
pub(crate) mod bar0 {
    pub const SIZE: u64 = 1 << 20;
    // The driver knows these three.
    pub const HCR: u64 = 0x8_0680;
    pub const OWNER: u64 = 0x8_069c;
    pub const RESET: u64 = 0xf_0010;
    // QUERY_FW tells it of these.
    pub const CLEAR_INTERRUPT: u64 = 0xf_0058;
    pub const CLOCK: u64 = 0x7_8f50;
    pub const ERROR_BUFFER: u64 = 0x1_f020;
    // The VMM keeps these.
    pub const MSIX_TABLE: u32 = 0x7_c000;
    pub const MSIX_PENDING: u32 = 0x7_d000;
}

/// BAR 2: the UAR pages, then a BlueFlame page for each.
pub(crate) mod bar2 {
    pub const UAR_PAGES: u64 = 1024;
    pub const SIZE: u64 = 2 * UAR_PAGES * super::PAGE;
}

/// A ConnectX. Its ports and their addresses are those of `device` in the fabric.
#[derive(Clone, Debug)]
pub struct Board {
    pub device: DeviceId,
    /// Tells this guest from the fabric's others: see [`crate::guest_of`].
    pub guest: u32,
    pub node_guid: u64,
    pub part_id: u16,
    pub revision: u32,
    /// Major, minor and patch.
    pub firmware: [u16; 3],
    pub board_id: &'static str,
    /// Whether InfiniBand links run at FDR, not QDR.
    pub fdr: bool,
    /// Whether CQEs and EQEs may have 64 bytes, not 32.
    pub large_entries: bool,
    /// Whether InfiniBand ports wait in INIT for a subnet manager.
    pub subnet_manager: bool,
    pub traced: bool,
}
