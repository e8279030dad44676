//! Big-endian fields at fixed offsets. Callers check the length of `bytes` first.

pub(crate) fn array<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[offset + i])
}

pub(crate) fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(array(bytes, offset))
}

pub(crate) fn be32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(array(bytes, offset))
}

pub(crate) fn be64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_be_bytes(array(bytes, offset))
}

pub(crate) fn put16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

pub(crate) fn put32(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
}

pub(crate) fn low8(value: u32) -> u8 {
    value.to_le_bytes()[0]
}

pub(crate) fn low16(value: u32) -> u16 {
    (value & 0xffff) as u16
}

/// QP, CQ, SRQ and PD numbers all have 24 bits.
pub(crate) fn low24(value: u32) -> u32 {
    value & 0xff_ffff
}

/// `bits` if `condition` holds, else none.
pub(crate) fn when<T: Default>(condition: bool, bits: T) -> T {
    if condition { bits } else { T::default() }
}
