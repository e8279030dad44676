//! The driver's part of each kernel command, as in `<rdma/mlx4-abi.h>`.

use memoffset::offset_of;

/// Creates a CQ or an SRQ.
#[repr(C)]
pub struct CreateRing {
    pub buffer: u64,
    pub record: u64,
}

#[repr(C)]
pub struct ResizeCq {
    pub buffer: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct CreateQp {
    pub buffer: u64,
    pub record: u64,
    pub log_send_slots: u8,
    pub log_send_stride: u8,
    /// The first byte would turn the card's prefetching off.
    pub zero: [u8; 2],
    pub inline_receive_bytes: u32,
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
    pub buffer: u64,
    pub record: u64,
    /// Opens a new range of 2^n consecutive numbers.
    pub log_range: u8,
    pub zero: [u8; 7],
}

#[derive(Default)]
#[repr(C)]
pub struct ModifyWq([u32; 2]);

const _: () = {
    assert!(size_of::<CreateQp>() == 24 && offset_of!(CreateQp, inline_receive_bytes) == 20);
    assert!(size_of::<CreateRssQp>() == 64 && offset_of!(CreateRssQp, hash_key) == 16);
    assert!(size_of::<CreateWq>() == 24 && offset_of!(CreateWq, log_range) == 16);
};

/// The answer to the first command on a context.
pub struct ContextResponse {
    /// 0 if there is no BlueFlame.
    pub blue_flame_bytes: u32,
    pub cqe_bytes: u32,
}

impl ContextResponse {
    /// The last version without a word of capabilities.
    pub const OLD_ABI: u32 = 3;

    pub fn from_old([_qp_table_size, blue_flame]: [u32; 2]) -> Self {
        Self { blue_flame_bytes: blue_flame & 0xffff, cqe_bytes: 32 }
    }

    pub fn from_new([capabilities, qp_table_size, blue_flame, cqe_bytes]: [u32; 4]) -> Self {
        const LARGE_CQE: u32 = 1 << 0;
        let old = Self::from_old([qp_table_size, blue_flame]);
        if capabilities & LARGE_CQE != 0 { Self { cqe_bytes, ..old } } else { old }
    }
}

/// The driver's part of the answer to an extended device query.
pub struct DeviceResponse {
    /// Where the clock is in its page, if the program may read it.
    pub clock_offset: Option<u32>,
    pub max_inline_receive: u32,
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
            max_inline_receive,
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
            max_inline_receive,
            hash_fields: u64::from(fields_high) << 32 | u64::from(fields_low),
            hash_function: function.to_le_bytes()[0],
            tso: [max_tso, tso_qp_types],
        }
    }
}
