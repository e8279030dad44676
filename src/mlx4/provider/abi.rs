//! The driver's part of each kernel command, as in `<rdma/mlx4-abi.h>`.
#![expect(unsafe_code)]

use memoffset::offset_of;

use crate::error::Result;
use crate::ibv::{DeviceResponse, Kernel};

/// Creates a CQ or an SRQ.
#[repr(C)]
pub struct CreateRing {
    pub buf_addr: u64,
    pub db_addr: u64,
}

#[repr(C)]
pub struct ResizeCq {
    pub buf_addr: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct CreateQp {
    pub buf_addr: u64,
    pub db_addr: u64,
    pub log_sq_bb_count: u8,
    pub log_sq_stride: u8,
    /// The first byte would turn the card's prefetching off.
    pub zero: [u8; 2],
    pub inl_recv_sz: u32,
}

#[repr(C)]
pub struct CreateRssQp {
    pub hash_fields: u64,
    pub hash_function: u8,
    pub zero: [u8; 7],
    pub hash_key: [u8; 40],
    pub more_zero: [u32; 2],
}

#[repr(C)]
pub struct CreateWq {
    pub buf_addr: u64,
    pub db_addr: u64,
    /// Opens a new range of 2^n consecutive numbers.
    pub log_range_size: u8,
    pub zero: [u8; 7],
}

#[derive(Default)]
#[repr(C)]
pub struct ModifyWq([u32; 2]);

/// The answer to an extended device query.
#[derive(Default)]
#[repr(C)]
pub struct QueryDevice {
    pub comp_mask: u32,
    response_length: u32,
    /// Where the clock is in its page, if the mask has [`QueryDevice::HAS_CLOCK`].
    pub hca_core_clock_offset: u64,
    pub max_inl_recv_sz: u32,
    pub rx_hash_fields_mask: u64,
    pub rx_hash_function: u8,
    reserved: [u8; 7],
    /// `struct ibv_tso_caps`.
    pub tso_caps: [u8; 8],
}

impl QueryDevice {
    pub const HAS_CLOCK: u32 = 1 << 0;
}

// SAFETY: it holds only integers.
unsafe impl DeviceResponse for QueryDevice {}

const _: () = {
    assert!(size_of::<CreateQp>() == 24 && offset_of!(CreateQp, inl_recv_sz) == 20);
    assert!(size_of::<CreateRssQp>() == 64 && offset_of!(CreateRssQp, hash_key) == 16);
    assert!(size_of::<CreateWq>() == 24 && offset_of!(CreateWq, log_range_size) == 16);
    assert!(size_of::<QueryDevice>() == 48 && offset_of!(QueryDevice, rx_hash_fields_mask) == 24);
};

/// The answer to the first command on a context.
pub struct GetContext {
    /// 0 if there is no BlueFlame.
    pub bf_reg_size: u32,
    pub cqe_size: u32,
}

pub fn get_context(kernel: &Kernel) -> Result<GetContext> {
    const LARGE_CQE: u32 = 1 << 0;
    // Up to version 3 the answer has no capabilities.
    if kernel.abi <= 3 {
        let [_qp_table_size, blueflame] = kernel.get_context()?;
        return Ok(GetContext { bf_reg_size: blueflame & 0xffff, cqe_size: 32 });
    }
    let [capabilities, _qp_table_size, blueflame, cqe_size] = kernel.get_context()?;
    let cqe_size = if capabilities & LARGE_CQE != 0 { cqe_size } else { 32 };
    Ok(GetContext { bf_reg_size: blueflame & 0xffff, cqe_size })
}
