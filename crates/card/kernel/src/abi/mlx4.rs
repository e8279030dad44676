//! `mlx4-abi.h`: what the mlx4 driver adds to commands.

layouts! {
    /// The whole response under driver ABI 3.
    ContextBasics[8] { qp_tab_size: u32, bf_reg_size: u16, bf_regs_per_page: u16 }
    ContextResponse[16] { dev_caps: u32, basics: ContextBasics, cqe_size: u32 }
    DeviceResponse[48] {
        comp_mask: u32, response_length: u32, hca_core_clock_offset: u64, max_inl_recv_sz: u32, reserved: u32,
        rx_hash_fields_mask: u64, rx_hash_function: u8, reserved1: [u8; 7], max_tso: u32, tso_qp_types: u32,
    }
    /// Where a queue's ring and doorbell record are. It is all that a CQ or an SRQ sends.
    Buffers[16] { ring: u64, dbrec: u64 }
    CreateQp[24] {
        buffers: Buffers, log_sq_bb_count: u8, log_sq_stride: u8, sq_no_prefetch: u8, reserved: u8,
        inl_recv_sz: u32,
    }
    CreateRssQp[64] {
        rx_hash_fields_mask: u64, rx_hash_function: u8, reserved: [u8; 7], rx_hash_key: [u8; 40],
        comp_mask: u32, reserved1: u32,
    }
    CreateWq[24] { buffers: Buffers, log_range_size: u8, reserved: [u8; 3], comp_mask: u32 }
}
