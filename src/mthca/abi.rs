//! The driver's part of each kernel command, as in `<rdma/mthca-abi.h>`.
//!
//! A ring is named by the key of a region, and a record by its page and its index in the table.

use memoffset::offset_of;

#[derive(Default)]
#[repr(C)]
pub struct CreateRegion {
    pub flags: u32,
    pub zero: u32,
}

impl CreateRegion {
    /// A write to the region flushes the card's other writes, as a CQE must.
    pub const ORDERS_DMA: u32 = 1;
}

#[repr(C)]
pub struct CreateCq {
    pub lkey: u32,
    pub domain: u32,
    pub arm_page: u64,
    pub index_page: u64,
    pub arm_record: u32,
    pub index_record: u32,
}

#[repr(C)]
pub struct ResizeCq {
    pub lkey: u32,
    pub zero: u32,
}

#[repr(C)]
pub struct CreateSrq {
    pub lkey: u32,
    pub record: u32,
    pub page: u64,
}

#[repr(C)]
pub struct CreateQp {
    pub lkey: u32,
    pub zero: u32,
    pub send_page: u64,
    pub receive_page: u64,
    pub send_record: u32,
    pub receive_record: u32,
}

const _: () = {
    assert!(size_of::<CreateCq>() == 32 && offset_of!(CreateCq, arm_record) == 24);
    assert!(size_of::<CreateSrq>() == 16 && offset_of!(CreateSrq, page) == 8);
    assert!(size_of::<CreateQp>() == 32 && offset_of!(CreateQp, send_record) == 24);
};
