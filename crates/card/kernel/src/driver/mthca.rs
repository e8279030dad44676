//! The mthca driver, for InfiniHost in Tavor and in mem-free (Arbel) mode. Its commands name rings by the keys of
//! regions, and both it and the provider work out their layout from the capabilities.

use ferrule_rings::{Format, WqBuffer};

use super::interface::{
    CqLayout, Driver, Page, QpLayout, Queue, SEGMENT, check_receive_caps, size_of_ring,
};
use crate::abi::mthca::{self as abi, ContextResponse};
use crate::abi::qp::QpType;
use crate::abi::uverbs::{CreateQp, QpCaps, SrqAttributes};
use crate::model::Model;
use crate::program::{PAGE, Pin};
use crate::refusal::Refusal;
use crate::state::Call;

const DBREC_SIZE: u32 = 8;
const DBRECS_PER_PAGE: u32 = 512;
const DBRECS: u32 = 1 << 15;
const MIN_STRIDE: u32 = 64;
const DATAGRAM_SEGMENT: u32 = 48;
const INLINE_HEADER: u32 = 4;

pub struct Mthca;

impl Driver for Mthca {
    fn describe_context(&self, call: &Call) -> Result<(), Refusal> {
        let model = call.device.model;
        let uarc_size = if is_mem_free(model) { DBRECS * DBREC_SIZE } else { 0 };
        call.respond_exactly(&ContextResponse { qp_tab_size: model.limits.qp_table, uarc_size })
    }

    fn describe_device(&self, call: &Call) -> Result<(), Refusal> {
        if call.udata.request.is_empty() && call.udata.response.len == 0 {
            return Ok(());
        }
        Err(Refusal::Invalid(
            "the mthca driver takes no data of its own in a device query, and gives none",
        ))
    }

    fn page(&self, _index: u64, _writable: bool) -> Result<Page, Refusal> {
        Ok(Page::Uar)
    }

    fn cq_layout(&self, call: &mut Call, bytes: u64, flags: u32) -> Result<CqLayout, Refusal> {
        Refusal::unless_among("the CQ's flags", flags, 0)?;
        let command: abi::CreateCq = call.driver_request()?;
        Ok(CqLayout {
            buffer: ring_address(call, command.lkey, bytes)?,
            consumer_dbrec: dbrec(call, command.set_db_index, command.set_db_page)?,
            arm_dbrec: dbrec(call, command.arm_db_index, command.arm_db_page)?,
        })
    }

    fn resized_cq_buffer(&self, call: &mut Call, bytes: u64) -> Result<u64, Refusal> {
        ring_address(call, call.driver_request()?, bytes)
    }

    fn qp_layout(
        &self,
        call: &mut Call,
        qp_type: QpType,
        request: &CreateQp,
    ) -> Result<QpLayout, Refusal> {
        Refusal::unless_among("create_flags", request.create_flags, 0)?;
        let command: abi::CreateQp = call.driver_request()?;
        let (send, receive, granted) = size_qp(call.device.model, qp_type, request.caps)?;
        let buffer = ring_address(call, command.lkey, (send.offset + size_of_ring(&send)).into())?;
        let send_dbrec = dbrec(call, command.sq_db_index, command.sq_db_page)?;
        let receive_dbrec = dbrec(call, command.rq_db_index, command.rq_db_page)?;
        Ok(QpLayout {
            send: Queue { extent: WqBuffer { buffer, ..send }, dbrec: send_dbrec },
            receive: Queue { extent: WqBuffer { buffer, ..receive }, dbrec: receive_dbrec },
            prefetch: false,
            granted,
            queried: granted,
        })
    }

    fn srq_layout(&self, call: &mut Call, attributes: SrqAttributes) -> Result<Queue, Refusal> {
        let command: abi::CreateSrq = call.driver_request()?;
        let entries = ring_entries(call.device.model, attributes.max_wr + 1);
        let extent =
            WqBuffer { buffer: 0, offset: 0, entries, stride: stride(SEGMENT, attributes.max_sge) };
        let buffer = ring_address(call, command.lkey, size_of_ring(&extent).into())?;
        Ok(Queue {
            extent: WqBuffer { buffer, ..extent },
            dbrec: dbrec(call, command.db_index, command.db_page)?,
        })
    }
}

fn is_mem_free(model: &Model) -> bool {
    model.format == Format::Arbel
}

fn ring_entries(model: &Model, depth: u32) -> u32 {
    if is_mem_free(model) && depth > 0 { depth.next_power_of_two() } else { depth }
}

fn stride(headers: u32, sges: u32) -> u32 {
    (headers + SEGMENT * sges).next_power_of_two().max(MIN_STRIDE)
}

/// The send queue, the receive queue before it, and the capabilities that their strides allow.
fn size_qp(
    model: &Model,
    qp_type: QpType,
    asked: QpCaps,
) -> Result<(WqBuffer, WqBuffer, QpCaps), Refusal> {
    let limits = &model.limits;
    let headers = SEGMENT + if qp_type == QpType::Ud { DATAGRAM_SEGMENT } else { SEGMENT };
    let max_inline = limits.descriptor - headers - INLINE_HEADER;
    Refusal::unless_within(
        "max_send_wr",
        asked.max_send_wr,
        "the device's max_qp_wr",
        limits.max_qp_wr,
    )?;
    Refusal::unless_within(
        "max_send_sge",
        asked.max_send_sge,
        "the device's max_sge",
        limits.max_sge,
    )?;
    Refusal::unless_within(
        "max_inline_data",
        asked.max_inline_data,
        "the room in the largest WQE",
        max_inline,
    )?;
    check_receive_caps(model, asked.max_recv_wr, asked.max_recv_sge)?;

    let queue = |offset, depth, stride| WqBuffer {
        buffer: 0,
        offset,
        entries: ring_entries(model, depth),
        stride,
    };
    let receive = queue(0, asked.max_recv_wr, stride(SEGMENT, asked.max_recv_sge));
    let send_sges =
        asked.max_send_sge.max((asked.max_inline_data + INLINE_HEADER).div_ceil(SEGMENT));
    let send_stride = stride(headers, send_sges);
    let send =
        queue(size_of_ring(&receive).next_multiple_of(send_stride), asked.max_send_wr, send_stride);

    let send_room = send.stride.min(limits.descriptor) - headers;
    let receive_room = receive.stride.min(limits.descriptor) - SEGMENT;
    let granted = QpCaps {
        max_send_wr: send.entries,
        max_recv_wr: receive.entries,
        max_send_sge: (send_room / SEGMENT).min(limits.max_sge),
        max_recv_sge: (receive_room / SEGMENT).min(limits.max_sge),
        max_inline_data: send_room - INLINE_HEADER,
    };
    Ok((send, receive, granted))
}

/// Where a ring is. The card reads it through its region, from address 0.
fn ring_address(call: &Call, lkey: u32, bytes: u64) -> Result<u64, Refusal> {
    let region = call.fabric.region(call.process, call.device.id, lkey);
    let region = region
        .ok_or(Refusal::Invalid("the lkey of the ring is not that of a region of this process"))?;
    Refusal::unless_in("the iova of the ring's region", region.iova, 0..=0)?;
    Refusal::unless_within("the ring's size", bytes, "the size of its region", region.length)?;
    Ok(region.address)
}

/// The address of a doorbell record. Tavor mode has none.
fn dbrec(call: &mut Call, index: u32, page: u64) -> Result<Option<u64>, Refusal> {
    if !is_mem_free(call.device.model) {
        return Ok(None);
    }
    Refusal::unless_in("the index of a doorbell record", index, 0..=DBRECS - 1)?;
    match call.context.dbrec_pages.get(&(index / DBRECS_PER_PAGE)) {
        Some(&first) if first == page => {}
        Some(_) => {
            return Err(Refusal::Invalid(
                "a page of doorbell records has moved since it was first named",
            ));
        }
        None if !page.is_multiple_of(PAGE) => {
            return Err(Refusal::Invalid("a page of doorbell records is unaligned"));
        }
        None => {
            call.program.pin("a page of doorbell records", page, PAGE, Pin::Write)?;
            call.context.dbrec_pages.insert(index / DBRECS_PER_PAGE, page);
        }
    }
    Ok(Some(page + u64::from(index % DBRECS_PER_PAGE * DBREC_SIZE)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::card::Card;

    fn caps(depth: u32, sges: u32, max_inline_data: u32) -> QpCaps {
        QpCaps {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: sges,
            max_recv_sge: sges,
            max_inline_data,
        }
    }

    #[test]
    fn only_mem_free_cards_round_depths_and_the_send_queue_is_aligned_to_its_stride() {
        let layout = |card: Card| {
            let (send, receive, granted) =
                size_qp(card.model(), QpType::Ud, caps(5, 1, 0)).unwrap();
            (
                receive.stride,
                send.stride,
                send.offset,
                granted.max_send_wr,
                granted.max_send_sge,
                granted.max_inline_data,
            )
        };
        assert_eq!(layout(Card::Tavor), (64, 128, 384, 5, 4, 60));
        assert_eq!(layout(Card::Arbel), (64, 128, 512, 8, 4, 60));
    }

    #[test]
    fn the_largest_descriptor_bounds_inline_data() {
        let inline = |bytes| size_qp(Card::Arbel.model(), QpType::Rc, caps(1, 1, bytes));
        assert_eq!(inline(300).unwrap().2.max_inline_data, 460);
        assert!(inline(461).unwrap_err().to_string().contains("max_inline_data is 461"));
    }
}
