//! The mlx4 driver, for ConnectX-2 and ConnectX-3. Its commands carry the addresses of rings and doorbell records.

use ferrule_rings::WqBuffer;

use super::interface::{
    CqLayout, Driver, Page, QpLayout, Queue, SEGMENT, check_receive_caps, size_of_ring,
};
use crate::abi::mlx4::{self as abi, Buffers, ContextBasics, ContextResponse, DeviceResponse};
use crate::abi::qp::{QP_BLOCKS_LOOPBACK, QpType};
use crate::abi::uverbs::{CQ_TIMESTAMPS, CreateQp, Extension, QpCaps, SrqAttributes};
use crate::model::Model;
use crate::program::Pin;
use crate::refusal::Refusal;
use crate::state::Call;

/// Where the clock's 8 big-endian bytes are in its page.
pub const CLOCK_OFFSET: u32 = 0x50;
pub const RSS_TABLE_SIZE: u32 = 256;
pub const TOEPLITZ: u8 = 1;
/// Sources and destinations of IPv4, IPv6, TCP and UDP, in pairs of bits.
pub const HASH_FIELDS: u64 = 0xff;

const BLUE_FLAME_REGISTER: u16 = 512;
const BLUE_FLAME_REGISTERS: u16 = 8;
const MAX_WQES: u32 = 16_384;
const MIN_SEND_STRIDE: u32 = 64;
const MIN_SRQ_STRIDE: u32 = 32;
const MAX_TSO: u32 = 1 << 17;
const DBREC_SIZE: u64 = 4;

pub struct Mlx4;

impl Driver for Mlx4 {
    fn describe_context(&self, call: &Call) -> Result<(), Refusal> {
        const FIRST_ABI_WITH_CAPABILITIES: u32 = 4;
        const LARGE_CQE: u32 = 1;
        let (model, cqe_size) = (call.device.model, call.device.cqe_size);
        let basics = ContextBasics {
            qp_tab_size: model.limits.qp_table,
            bf_reg_size: BLUE_FLAME_REGISTER,
            bf_regs_per_page: BLUE_FLAME_REGISTERS,
        };
        if model.driver_abi < FIRST_ABI_WITH_CAPABILITIES {
            return call.respond_exactly(&basics);
        }
        call.respond_exactly(&ContextResponse {
            dev_caps: if cqe_size > 32 { LARGE_CQE } else { 0 },
            basics,
            cqe_size,
        })
    }

    fn describe_device(&self, call: &Call) -> Result<(), Refusal> {
        const HAS_CLOCK_OFFSET: u32 = 1;
        let model = call.device.model;
        let mut response = DeviceResponse {
            comp_mask: HAS_CLOCK_OFFSET,
            response_length: Extension::of::<DeviceResponse>().response_length,
            hca_core_clock_offset: CLOCK_OFFSET.into(),
            max_inl_recv_sz: max_inline_receive(model),
            ..DeviceResponse::default()
        };
        if model.is_ethernet() {
            (response.rx_hash_fields_mask, response.rx_hash_function) = (HASH_FIELDS, TOEPLITZ);
            (response.max_tso, response.tso_qp_types) = (MAX_TSO, 1 << QpType::RawPacket as u32);
        }
        Ok(call.program.fill(call.udata.response, &response)?)
    }

    fn page(&self, index: u64, writable: bool) -> Result<Page, Refusal> {
        const UAR: u64 = 0;
        const BLUE_FLAME: u64 = 1;
        const CLOCK: u64 = 3;
        match index {
            UAR => Ok(Page::Uar),
            BLUE_FLAME => Ok(Page::BlueFlame),
            CLOCK if writable => {
                Err(Refusal::NotPermitted("the clock page can only be mapped for reading"))
            }
            CLOCK => Ok(Page::Clock),
            _ => Err(Refusal::Invalid(
                "the offset is none of pages 0 (doorbells), 1 (BlueFlame) and 3 (clock)",
            )),
        }
    }

    fn cq_layout(&self, call: &mut Call, bytes: u64, flags: u32) -> Result<CqLayout, Refusal> {
        if flags & !CQ_TIMESTAMPS != 0 {
            return Err(Refusal::Invalid(
                "the only flag that a CQ of this card takes is the one for timestamps",
            ));
        }
        let Buffers { ring, dbrec } = call.driver_request()?;
        call.pin("the CQ's ring", ring, bytes, Pin::Write)?;
        call.pin_dbrec("the CQ's doorbell record", dbrec, 2 * DBREC_SIZE)?;
        Ok(CqLayout {
            buffer: ring,
            consumer_dbrec: Some(dbrec),
            arm_dbrec: Some(dbrec + DBREC_SIZE),
        })
    }

    fn resized_cq_buffer(&self, call: &mut Call, bytes: u64) -> Result<u64, Refusal> {
        let ring = call.driver_request()?;
        call.pin("the CQ's new ring", ring, bytes, Pin::Write)?;
        Ok(ring)
    }

    fn qp_layout(
        &self,
        call: &mut Call,
        qp_type: QpType,
        request: &CreateQp,
    ) -> Result<QpLayout, Refusal> {
        Refusal::unless_among("create_flags", request.create_flags, QP_BLOCKS_LOOPBACK)?;
        let (model, asked) = (call.device.model, request.caps);
        let command: abi::CreateQp = call.driver_request()?;

        let (receive, max_recv_sge) = if request.is_srq == 0 && qp_type != QpType::XrcSend {
            receive_extent(model, asked.max_recv_wr, asked.max_recv_sge, command.inl_recv_sz)?
        } else {
            check_receive_caps(model, asked.max_recv_wr, asked.max_recv_sge)?;
            Refusal::unless_in(
                "max_recv_wr of a QP without its own receive queue",
                asked.max_recv_wr,
                0..=0,
            )?;
            Refusal::unless_in(
                "inl_recv_sz of a QP without its own receive queue",
                command.inl_recv_sz,
                0..=0,
            )?;
            (extent(0, 0), 0)
        };
        let (send, receive) = place(call, command.buffers, send_extent(model, &command)?, receive)?;

        // The provider sizes the send queue, so the kernel has nothing to say about it.
        let queried =
            QpCaps { max_recv_wr: receive.extent.entries, max_recv_sge, ..QpCaps::default() };
        let granted = QpCaps { max_recv_wr: receive.extent.entries, max_recv_sge, ..asked };
        Ok(QpLayout { send, receive, prefetch: command.sq_no_prefetch == 0, granted, queried })
    }

    fn srq_layout(&self, call: &mut Call, attributes: SrqAttributes) -> Result<Queue, Refusal> {
        let Buffers { ring, dbrec } = call.driver_request()?;
        let stride =
            (SEGMENT + SEGMENT * attributes.max_sge).next_power_of_two().max(MIN_SRQ_STRIDE);
        let extent = WqBuffer {
            buffer: ring,
            ..extent((attributes.max_wr + 1).next_power_of_two(), stride)
        };
        call.pin("the SRQ's ring", ring, size_of_ring(&extent).into(), Pin::Read)?;
        call.pin_dbrec("the SRQ's doorbell record", dbrec, DBREC_SIZE)?;
        Ok(Queue { extent, dbrec: Some(dbrec) })
    }
}

/// The receive queue of a WQ. Its buffer has the layout of a QP's, with one unused send WQE.
pub fn wq_layout(
    call: &mut Call,
    buffers: Buffers,
    max_wr: u32,
    max_sge: u32,
) -> Result<Queue, Refusal> {
    let (receive, _) = receive_extent(call.device.model, max_wr, max_sge, 0)?;
    Ok(place(call, buffers, extent(1, MIN_SEND_STRIDE), receive)?.1)
}

fn extent(entries: u32, stride: u32) -> WqBuffer {
    WqBuffer { buffer: 0, offset: 0, entries, stride }
}

fn max_inline_receive(model: &Model) -> u32 {
    SEGMENT * model.limits.max_sge
}

/// Gives the number of scatter entries too.
fn receive_extent(
    model: &Model,
    max_wr: u32,
    max_sge: u32,
    inline: u32,
) -> Result<(WqBuffer, u32), Refusal> {
    check_receive_caps(model, max_wr, max_sge)?;
    Refusal::unless_in("max_recv_wr", max_wr, 1..=model.limits.max_qp_wr)?;
    Refusal::unless_in("max_recv_sge", max_sge, 1..=model.limits.max_sge)?;
    Refusal::unless_within(
        "inl_recv_sz",
        inline,
        "the device's max_inl_recv_sz",
        max_inline_receive(model),
    )?;
    let max_sge = max_sge.next_power_of_two();
    // The driver rounds down, so a provider has to ask for a power of two.
    let stride = 1 << (SEGMENT * max_sge).max(inline).ilog2();
    Ok((extent(max_wr.next_power_of_two(), stride), max_sge))
}

fn send_extent(model: &Model, command: &abi::CreateQp) -> Result<WqBuffer, Refusal> {
    let entries = 1_u32.checked_shl(command.log_sq_bb_count.into()).unwrap_or(u32::MAX);
    let stride = 1_u32.checked_shl(command.log_sq_stride.into()).unwrap_or(u32::MAX);
    let strides = MIN_SEND_STRIDE..=model.limits.descriptor.next_power_of_two();
    Refusal::unless_in(
        "the send WQE for max_send_sge and max_inline_data, in bytes,",
        stride,
        strides,
    )?;
    Refusal::unless_in(
        "the send ring for max_send_wr and its headroom, in WQEs,",
        entries,
        1..=MAX_WQES,
    )?;
    Ok(extent(entries, stride))
}

/// Puts both queues in their one buffer, the one with the larger stride first.
fn place(
    call: &mut Call,
    buffers: Buffers,
    mut send: WqBuffer,
    mut receive: WqBuffer,
) -> Result<(Queue, Queue), Refusal> {
    if receive.stride > send.stride {
        send.offset = size_of_ring(&receive);
    } else {
        receive.offset = size_of_ring(&send);
    }
    let bytes = size_of_ring(&send) + size_of_ring(&receive);
    call.pin("the QP's rings", buffers.ring, bytes.into(), Pin::Read)?;
    if receive.entries > 0 {
        call.pin_dbrec("the QP's doorbell record", buffers.dbrec, DBREC_SIZE)?;
    }
    let queue =
        |extent, dbrec| Queue { extent: WqBuffer { buffer: buffers.ring, ..extent }, dbrec };
    Ok((queue(send, None), queue(receive, Some(buffers.dbrec))))
}
