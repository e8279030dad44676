//! The driver's part of each kernel command, as in `<rdma/mlx4-abi.h>`.

use memoffset::offset_of;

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

const _: () = {
    assert!(size_of::<CreateQp>() == 24 && offset_of!(CreateQp, inl_recv_sz) == 20);
    assert!(size_of::<CreateRssQp>() == 64 && offset_of!(CreateRssQp, hash_key) == 16);
    assert!(size_of::<CreateWq>() == 24 && offset_of!(CreateWq, log_range_size) == 16);
};

/// The answer to the first command on a context.
pub struct ContextResponse {
    /// 0 if there is no BlueFlame.
    pub bf_reg_size: u32,
    pub cqe_size: u32,
}

impl ContextResponse {
    /// The last version without a word of capabilities.
    pub const OLD_ABI: u32 = 3;

    pub fn from_old([_qp_table_size, blueflame]: [u32; 2]) -> Self {
        Self { bf_reg_size: blueflame & 0xffff, cqe_size: 32 }
    }

    pub fn from_new([capabilities, qp_table_size, blueflame, cqe_size]: [u32; 4]) -> Self {
        const LARGE_CQE: u32 = 1 << 0;
        let old = Self::from_old([qp_table_size, blueflame]);
        if capabilities & LARGE_CQE != 0 { Self { cqe_size, ..old } } else { old }
    }
}

/// The driver's part of the answer to an extended device query.
pub struct DeviceResponse {
    /// Where the clock is in its page, if the program may read it.
    pub clock_offset: Option<u32>,
    pub max_inl_recv_sz: u32,
    pub hash_fields: u64,
    pub hash_function: u8,
    /// The largest message that the card segments, and the types of QP on which it does.
    pub tso: [u32; 2],
}

impl From<[u32; 12]> for DeviceResponse {
    fn from(words: [u32; 12]) -> Self {
        const HAS_CLOCK: u32 = 1 << 0;
        let [
            mask,
            _,
            clock,
            _,
            max_inl_recv_sz,
            _,
            fields_low,
            fields_high,
            function,
            _,
            max_tso,
            tso_qp_types,
        ] = words;
        Self {
            clock_offset: (mask & HAS_CLOCK != 0).then_some(clock),
            max_inl_recv_sz,
            hash_fields: u64::from(fields_high) << 32 | u64::from(fields_low),
            hash_function: function.to_le_bytes()[0],
            tso: [max_tso, tso_qp_types],
        }
    }
}
