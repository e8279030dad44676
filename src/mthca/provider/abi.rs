//! The driver's part of each kernel command, as in `<rdma/mthca-abi.h>`.
//!
//! A ring is named by the key of a region, and a record by its page and its index in the table.

use memoffset::offset_of;

#[derive(Default)]
#[repr(C)]
pub struct RegMr {
    flags: u32,
    zero: u32,
}

impl RegMr {
    /// A write to the region flushes the card's other writes, as a CQE must.
    pub const ORDERING_DMA: Self = Self { flags: 1, zero: 0 };
}

#[repr(C)]
pub struct CreateCq {
    pub lkey: u32,
    pub pdn: u32,
    pub arm_db_page: u64,
    pub set_db_page: u64,
    pub arm_db_index: u32,
    pub set_db_index: u32,
}

#[repr(C)]
pub struct ResizeCq {
    pub lkey: u32,
    pub zero: u32,
}

#[repr(C)]
pub struct CreateSrq {
    pub lkey: u32,
    pub db_index: u32,
    pub db_page: u64,
}

#[repr(C)]
pub struct CreateQp {
    pub lkey: u32,
    pub zero: u32,
    pub sq_db_page: u64,
    pub rq_db_page: u64,
    pub sq_db_index: u32,
    pub rq_db_index: u32,
}

const _: () = {
    assert!(size_of::<CreateCq>() == 32 && offset_of!(CreateCq, arm_db_index) == 24);
    assert!(size_of::<CreateSrq>() == 16 && offset_of!(CreateSrq, db_page) == 8);
    assert!(size_of::<CreateQp>() == 32 && offset_of!(CreateQp, sq_db_index) == 24);
};
