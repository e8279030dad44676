//! InfiniHost reaches our own buffers through memory regions, as it does the program's.

use super::abi::RegMr;
use crate::dma::Buffer;
use crate::error::Result;
use crate::heap::Arc;
use crate::ibv::ops::Mr;
use crate::ibv::{Kernel, Raw, Registration, verbs};
use crate::request::Access;

/// The registration of a buffer.
pub struct Key(Box<Mr>);

impl Key {
    /// The card will know the buffer's start as `iova`. Only a CQ `is_written` by the card.
    #[expect(clippy::cast_possible_truncation, reason = "only 64-bit targets compile")]
    pub fn new(
        kernel: &'static Kernel,
        pd: &Raw<verbs::Pd>,
        buffer: &Buffer,
        iova: u64,
        is_written: bool,
    ) -> Result<Self> {
        let (access, flags) =
            if is_written { (Access::LOCAL_WRITE, RegMr::ORDERS_DMA) } else { Default::default() };
        let range =
            Registration { start: buffer.address() as usize, length: buffer.len(), iova, access };
        let register = |raw: &_| kernel.reg_mr(raw, pd, range, RegMr { flags, zero: 0 });
        Mr::create(kernel, |raw| register(raw).map(|()| kernel)).map(Self)
    }

    #[inline]
    pub fn lkey(&self) -> u32 {
        self.0.raw.lkey()
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // Only a dead device refuses, and then the region has gone with it.
        let _ = self.0.dereg_mr(&self.0.raw);
    }
}

/// The key of a ring, whose WQEs links name by their offset. It keeps the memory until it is deregistered.
pub struct RingKey {
    pub key: Key,
    _buffer: Arc<Buffer>,
}

impl RingKey {
    pub fn new(
        kernel: &'static Kernel,
        pd: &Raw<verbs::Pd>,
        buffer: &Arc<Buffer>,
        is_written: bool,
    ) -> Result<Self> {
        Ok(Self { key: Key::new(kernel, pd, buffer, 0, is_written)?, _buffer: buffer.clone() })
    }
}
