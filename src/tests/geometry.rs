//! Where rings, records and device pages lie. `scripts/aarch64` runs these with 64 KiB pages too.

use std::os::unix::fs::FileExt;

use super::card::{bytes, told_address, word, write};
use super::requests::{pieces, plain_send};
use super::rig::{Card, Model, Rig, qp_init};
use crate::dma::{Allocator, Buffer, Dbrec, Pool, PoolRules, Purpose, page_size};
use crate::ibv::verbs::QpInitAttrEx;
use crate::request::{QpCap, QpType, SendRequest};

on_each_card!(a_ring_has_whole_pages_of_its_own, an_srq_has_one_wqe_more_than_was_asked);

fn a_ring_has_whole_pages_of_its_own<F: Model>(rig: Rig<F>) {
    let consumer = rig.cq.queue.consumer.lock();
    let buffer = consumer.ring.buffer();
    assert_eq!((buffer.address() % page_size() as u64, buffer.len()), (0, page_size()));
}

fn an_srq_has_one_wqe_more_than_was_asked<F: Model>(rig: Rig<F>) {
    let shapes = [(3, 0), (4, 1), (5, 3), (200, 4)].map(|(depth, entries)| {
        let ring = rig.srq(depth, entries, false).ring;
        (ring.count, ring.stride)
    });
    let expected = match rig.card {
        Card::ConnectX => [(4, 32), (8, 32), (8, 64), (256, 128)],
        Card::Tavor => [(4, 64), (5, 64), (6, 64), (201, 128)],
        Card::Arbel => [(4, 64), (8, 64), (8, 64), (256, 128)],
    };
    assert_eq!(shapes, expected);
}

#[test]
fn connectx_finds_its_device_pages_by_the_systems_page_size() {
    println!("page size: {}", page_size());
    let rig = Rig::connectx();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    qp.send(&[plain_send()]).unwrap();
    (0..2).for_each(|_| qp.send(&[SendRequest::send().inline(pieces(&[4]))]).unwrap());
    let read = |offset: usize| {
        let mut bytes = [0; 4];
        rig.pages.read_exact_at(&mut bytes, offset as u64).unwrap();
        u32::from_be_bytes(bytes)
    };
    // The offsets within a page do not scale.
    let words = [0x14, page_size(), page_size() + 256].map(read);
    assert_eq!(words, [qp.number << 8, 0x010a, 0x020a]);
}

#[test]
fn connectx_fills_a_page_with_records_before_it_takes_another() {
    let rig = Rig::connectx();
    let page = rig.cq_records[0] / page_size();
    let records = (0..).map(|_| rig.srq(1, 1, false).record);
    assert_eq!(records.take_while(|at| at / page_size() == page).count() + 1, page_size() / 64);
}

#[test]
fn arbel_pages_hold_512_records_whatever_the_page_size() {
    let rig = Rig::arbel();
    let page = rig.cq_records[0] & !4095;
    assert_eq!(rig.cq_records[0], page + 4088);
    for nth in (0..511).rev() {
        assert_eq!(rig.srq(1, 1, false).record, page + nth * 8);
        assert_eq!(word(page + nth * 8 + 4) & 0xff, 5 << 5, "the record is labelled");
    }
    rig.srq(1, 1, false);
    assert!(told_address(8) != page && told_address(8).is_multiple_of(page_size()));
}

#[test]
fn a_freed_record_is_zeroed_but_a_freed_address_vector_is_not() {
    let rules = PoolRules { cell: 32, cells: 128, is_descending: false, keeps_pages: true };
    let pool = Box::leak(Box::new(Pool::new(rules)));
    let page = || Ok((Buffer::new(4096, Allocator::default(), Purpose::Pool)?, 0));
    let [vector, record] = [(); 2].map(|()| pool.lease(page).unwrap().0);
    let starts = [&vector, &record].map(|cell| usize::try_from(cell.address()).unwrap());
    starts.iter().for_each(|&start| write(start, &[7; 8]));
    drop((vector, Dbrec(record)));
    assert_eq!(starts.map(|start| bytes(start..start + 8)), [[7; 8], [0; 8]]);
}

#[test]
fn connectx_puts_the_ring_with_the_larger_stride_first() {
    let rig = Rig::connectx();
    // The send queue is 64 slots of 64 bytes, and the receive queue has 128 slots.
    for (max_recv_sge, expected) in [(2, (0, 4096)), (4, (0, 4096)), (8, (16_384, 0))] {
        let init = qp_init(QpType::Rc, 4, 1, 0);
        let cap = QpCap { max_recv_wr: 128, max_recv_sge, ..init.cap };
        let qp = rig.qp(QpInitAttrEx { cap, ..init });
        assert_eq!((qp.sq.offset, qp.rq.offset), expected);
        let bytes = qp.qp.sq.as_ref().unwrap().queue.lock().producer.ring().buffer().len();
        assert_eq!(bytes, (4096 + 128 * 16 * max_recv_sge as usize).next_multiple_of(page_size()));
    }
}

#[test]
fn connectx_leaves_room_for_a_tso_header() {
    let rig = Rig::connectx();
    let comp_mask = QpInitAttrEx::HAS_PD | QpInitAttrEx::HAS_TSO_HEADER;
    let shapes = [12, 44, 60].map(|max_tso_header| {
        let qp = rig.qp(QpInitAttrEx {
            comp_mask,
            max_tso_header,
            ..qp_init(QpType::RawPacket, 4, 0, 0)
        });
        let granted = qp.qp.cap;
        (qp.sq.stride, granted.max_send_sge, granted.max_inline_data)
    });
    assert_eq!(shapes, [(64, 3, 44), (128, 7, 104), (128, 7, 104)]);
}
