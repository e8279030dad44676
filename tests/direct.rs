//! What the library refuses, and the corners of its queues. `src/tests/direct.rs` compares those
//! queues with the provider's.

use ferrule::completion::{WcOpcode, WcStatus};
use ferrule::direct::{CompletionQueue, Cqe, Layout, Memory, ReceiveQueue, SendQueue, WqeId};
use ferrule::direct::{SharedReceiveQueue, SrqCap};
use ferrule::endian::Be32;
use ferrule::request::{AddressHandle, AhAttr, Destination, GlobalRoute, QpCap, QpType, Remote};
use ferrule::request::{SendFlags, SendRequest, Sge};
use ferrule::wqe::{END_OF_LIST, Geometry, data, scatter_list};
use ferrule::{Error, Format, Result};

const QP_NUM: u32 = 0x209;
const SGE: Sge = Sge { address: 0x7000, length: 64, lkey: 0x1a00 };

fn layout(format: Format, qp_type: QpType, depth: u32) -> Layout {
    let cap = QpCap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    Layout::new(format, qp_type, &cap).unwrap()
}

fn send_queue(layout: &Layout) -> SendQueue<'static> {
    SendQueue::new(layout, QP_NUM, Memory::zeroed(layout.buffer_len())).unwrap()
}

fn receive_queue(layout: &Layout) -> ReceiveQueue<'static> {
    ReceiveQueue::new(layout, QP_NUM, Memory::zeroed(layout.buffer_len())).unwrap()
}

fn decode(format: Format, words: [u32; 8]) -> Result<Cqe> {
    Cqe::decode(format, words.map(u32::to_be_bytes).as_flattened())
}

fn port() -> AhAttr {
    AhAttr { port_num: 1, dlid: 7, ..AhAttr::default() }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_part_of_a_request_that_the_qp_would_ignore_or_cut_short_is_refused() {
    use {Format::*, QpType::*};
    let to = Destination { ah: AddressHandle::connectx(1, &port()).unwrap(), qp_num: 2, qkey: 3 };
    let (send, write) = (SendRequest::send(), SendRequest::write(Remote::default()));
    for (format, qp_type, request, cause) in [
        (ConnectX, Rc, write.to(to), "only a UD QP takes a destination"),
        (ConnectX, Rc, write.to_srq(1), "only an XRC QP"),
        (ConnectX, Uc, send.to_mac([2; 6]), "only a raw-packet QP"),
        (ConnectX, Ud, send, "add `.to()`"),
        (ConnectX, XrcSend, send, "add `.to_srq()`"),
        (ConnectX, RawPacket, send, "add `.to_mac()`"),
        (ConnectX, Ud, send.to(Destination { qp_num: 1 << 24, ..to }), "24 bits"),
        (ConnectX, XrcSend, send.to_srq(1 << 24), "24 bits"),
        (ConnectX, Rc, send.flags(SendFlags::IP_CSUM), "only UD and raw-packet"),
        (ConnectX, Ud, send.to(to).flags(SendFlags::IP_CSUM), "no checksum offload"),
        (ConnectX, Rc, send.flags(SendFlags::from_bits(8)), "send_flags is 0x8"),
        (ConnectX, Rc, SendRequest::local_invalidate(1).gather(&[SGE]), "carries no data"),
        (ConnectX, Uc, SendRequest::read(Remote::default()), "does not exist"),
        (Arbel, Rc, SendRequest::send_with_invalidate(1), "does not exist"),
        (Arbel, Rc, send.gather(&[SGE; 3]), "max_send_sge is 2"),
        (Tavor, Rc, send.inline(&[&[0; 29]]), "max_inline_data is 28"),
        (Tavor, Ud, send.to(to), "another kind of card"),
    ] {
        let mut queue = send_queue(&layout(format, qp_type, 4));
        assert_refused(queue.post(&request), cause);
        assert_eq!((queue.outstanding(), queue.doorbell()), (0, None));
    }
}

#[test]
fn an_address_that_does_not_fit_its_fields_is_refused() {
    let grh = GlobalRoute { dgid: [1; 16], ..GlobalRoute::default() };
    let global = |grh| AhAttr { grh, is_global: 1, ..port() };
    for (attr, cause) in [
        (AhAttr { port_num: 0, ..port() }, "port_num is 0"),
        (AhAttr { sl: 16, ..port() }, "sl is 16"),
        (AhAttr { src_path_bits: 128, ..port() }, "src_path_bits is 128"),
        (AhAttr { grh, ..port() }, "is_global is 0"),
        (global(GlobalRoute { flow_label: 1 << 20, ..grh }), "flow_label"),
    ] {
        assert_refused(AddressHandle::connectx(1, &attr), cause);
        assert_refused(AddressHandle::tavor_vector(1, &attr, 4), cause);
    }
    assert_refused(AddressHandle::connectx(1 << 24, &port()), "pdn");
    assert_refused(
        AddressHandle::arbel(1, &global(GlobalRoute { sgid_index: 32, ..grh }), 4),
        "sgid",
    );
    assert_refused(AddressHandle::connectx_ethernet(1, &port(), [2; 6], None), "GRH");
    assert_refused(
        AddressHandle::connectx_ethernet(1, &global(grh), [2; 6], Some(4096)),
        "vlan_id",
    );
    let vector = AddressHandle::tavor_vector(5, &port(), 4).unwrap();
    assert_eq!(vector[..12], [1, 0, 0, 5, 0, 0, 0, 7, 0, 0, 0x30, 0]);
}

#[test]
fn memory_that_cannot_hold_the_ring_is_refused() {
    #[repr(align(16))]
    struct Aligned([u8; 512]);
    let (mut bytes, layout) = (Aligned([0xaa; 512]), layout(Format::Tavor, QpType::Rc, 4));
    assert_refused(Memory::new(&mut bytes.0[8..]), "multiple of 16");
    let short = Memory::new(&mut bytes.0[16..]).unwrap();
    assert_refused(short.read(490..497), "the buffer's length is 496");
    assert_refused(short.write(usize::MAX, &[0]), "the buffer's length is 496");
    assert_refused(SendQueue::new(&layout, QP_NUM, short), "the end of the ring is 512");

    let mut queue = SendQueue::new(&layout, QP_NUM, Memory::new(&mut bytes.0).unwrap()).unwrap();
    queue.post(&SendRequest::send().gather(&[SGE])).unwrap();
    drop(queue);
    assert_eq!(bytes.0[..256], [0xaa; 256], "the receive ring is not the send queue's");
    assert_eq!(bytes.0[272..288], ferrule::wqe::data(&SGE).to_bytes());
}

#[test]
fn a_ring_that_no_card_has_is_refused() {
    let ring = |offset, stride, count| Geometry { offset, stride, count };
    let (sq, rq) = (ring(0, 64, 64), ring(4096, 16, 8));
    let layout = |sq, rq| Layout::from_mlx4dv(QpType::Rc, sq, rq);
    assert_eq!(layout(sq, rq).unwrap().cap().max_send_wr, 31);
    assert_refused(layout(ring(0, 6, 64), rq), "the send ring's stride is 6");
    assert_refused(layout(ring(0, 64, 32), rq), "the send ring's count is 32");
    assert_refused(layout(sq, ring(4096, 16, 3)), "the receive ring's count is 3");
    assert_refused(layout(sq, ring(4080, 16, 8)), "overlap");
    let memory = || Memory::zeroed(8192);
    let no_rq = layout(sq, Geometry::default()).unwrap();
    assert_refused(ReceiveQueue::new(&no_rq, QP_NUM, memory()), "no receive ring");
    assert_refused(SendQueue::new(&no_rq, 1 << 24, memory()), "qp_num");
    assert_refused(CompletionQueue::new(Format::Arbel, 1, ring(0, 64, 4), memory()), "stride");
    assert_refused(CompletionQueue::new(Format::Arbel, 1, ring(0, 32, 3), memory()), "count");
}

#[test]
fn a_full_queue_refuses_and_keeps_its_wqes() {
    for format in Format::ALL {
        let layout = layout(format, QpType::Rc, 3);
        let (mut sq, mut rq, cap) = (send_queue(&layout), receive_queue(&layout), layout.cap());
        let request = SendRequest::send().gather(&[SGE]);
        (0..cap.max_send_wr).for_each(|index| assert_eq!(sq.post(&request), Ok(index)));
        (0..cap.max_recv_wr).for_each(|index| assert_eq!(rq.post(&[SGE]), Ok(index)));
        assert!(matches!(sq.post(&request), Err(Error::QueueFull { .. })));
        assert!(matches!(rq.post(&[SGE]), Err(Error::QueueFull { .. })));
        for oldest in [sq.wqe(0), rq.wqe(0)] {
            assert!(oldest.unwrap().ends_with(&ferrule::wqe::data(&SGE).to_bytes()));
        }
        assert_eq!((sq.wqe(cap.max_send_wr), rq.wqe(u32::MAX)), (None, None));

        let cap = SrqCap { max_wr: 3, max_sge: 1 };
        let memory = Memory::zeroed(cap.ring(format).unwrap().end());
        let mut srq = SharedReceiveQueue::new(format, &cap, 1, memory).unwrap();
        assert_refused(srq.post(&[SGE; 2]), "the SRQ's max_sge is 1");
        (0..3).for_each(|index| assert_eq!(srq.post(&[SGE]), Ok(index)));
        assert_refused(srq.post(&[SGE]), "the SRQ is full");
    }
}

#[test]
fn a_doorbell_never_counts_past_its_eight_bits() {
    let mut sq = send_queue(&layout(Format::Arbel, QpType::Rc, 300));
    (0..255).for_each(|_| assert!(sq.post(&SendRequest::send()).is_ok()));
    assert_refused(sq.post(&SendRequest::send()), "ring it");
    assert_eq!(sq.doorbell().unwrap().bytes()[..3], [255, 0, 0]);
    assert_eq!(sq.post(&SendRequest::send()), Ok(255));
    assert_eq!(sq.doorbell().unwrap().bytes()[..3], [1, 0, 255]);

    let mut rq = receive_queue(&layout(Format::Tavor, QpType::Rc, 300));
    (0..256).for_each(|_| assert!(rq.post(&[SGE]).is_ok()));
    assert_refused(rq.post(&[SGE]), "ring it");
    assert_eq!(rq.doorbell().unwrap().bytes()[4..], [0, 2, 9, 0]);
}

#[test]
#[expect(unsafe_code)]
fn ringing_stores_both_words_or_neither() {
    let mut sq = send_queue(&layout(Format::Arbel, QpType::Rc, 4));
    sq.post(&SendRequest::send()).unwrap();
    let (doorbell, mut register, mut record) = (sq.doorbell().unwrap(), [0u64; 2], 0u32);
    let start = register.as_mut_ptr().cast::<u8>();
    // SAFETY: each pointer is null, or has as many bytes after it as the doorbell stores.
    unsafe {
        assert_refused(doorbell.ring(start, std::ptr::null_mut()), "record is NULL");
        assert_refused(doorbell.ring(start.add(4), &raw mut record), "multiple of its width");
        assert_eq!((start.cast::<[u64; 2]>().read(), record), ([0; 2], 0));
        doorbell.ring(start, &raw mut record).unwrap();
    }
    assert_eq!((register.map(u64::from_be), u32::from_be(record)), ([0x0100_000a_0002_0901, 0], 1));
}

#[test]
fn a_cqe_retires_only_what_it_names() {
    let mut sq = send_queue(&layout(Format::ConnectX, QpType::Rc, 4));
    (0..3).for_each(|_| assert!(sq.post(&SendRequest::send()).is_ok()));
    let cqe = |qp_num, index: u32, last| {
        decode(Format::ConnectX, [qp_num, 0, 0, 0, 0, 0, index << 16, last]).unwrap()
    };
    assert_refused(sq.retire(&cqe(QP_NUM + 1, 1, 0x4a)), "another QP");
    assert_refused(sq.retire(&cqe(QP_NUM, 1, 0x01)), "for a receive");
    assert_refused(sq.retire(&cqe(QP_NUM, 3, 0x4a)), "not outstanding");
    let other = decode(Format::Tavor, [QP_NUM, 0, 0, 0, 0, 0, 0, 0x0a80_0000]).unwrap();
    assert_refused(sq.retire(&other), "another kind of card");
    assert_eq!((sq.retire(&cqe(QP_NUM, 1, 0x4a)), sq.outstanding()), (Ok(1), 1));
    assert_refused(sq.retire(&cqe(QP_NUM, 1, 0x4a)), "not outstanding");
}

#[test]
fn cqes_of_each_format_decode() {
    let connectx = decode(Format::ConnectX, [QP_NUM, 0xc1c2_c3c4, 0, 0, 0, 77, 0x0005_0000, 0x82]);
    let arbel = decode(Format::Arbel, [QP_NUM, 0, 0, 0, 0xc1c2_c3c4, 77, 0x142, 0x0500_0000]);
    for (cqe, wqe) in [(connectx, WqeId::Index(5)), (arbel, WqeId::Offset(0x140))] {
        let (cqe, wc) = (cqe.unwrap(), cqe.unwrap().wc());
        assert_eq!((cqe.is_send(), cqe.wqe(), cqe.xrc_srqn()), (false, wqe, None));
        assert_eq!((wc.opcode, wc.qp_num, wc.byte_len), (WcOpcode::Receive, QP_NUM, 77));
        assert_eq!((wc.immediate(), wc.invalidated_rkey()), (Some(Be32::new(0xc1c2_c3c4)), None));
    }
    let failed =
        decode(Format::Tavor, [QP_NUM, 0, 0, 0, 0x1581_0000, 0, 0x40, 0xff00_0000]).unwrap();
    assert_eq!((failed.wc().status, failed.wc().vendor_err), (WcStatus::RETRY_EXC_ERR, 0x81));
    assert!(failed.is_send() && format!("{failed:?}").contains("transport retries exceeded"));
}

#[test]
fn bytes_that_are_no_completion_are_refused() {
    let last_word = |format, word| decode(format, [QP_NUM, 0, 0, 0, 0, 0, 0, word]);
    assert_refused(Cqe::decode(Format::ConnectX, &[0; 48]), "length is 48");
    assert_refused(Cqe::decode(Format::Arbel, &[0; 64]), "length is 64");
    assert_refused(last_word(Format::ConnectX, 0x16), "resized");
    assert_refused(last_word(Format::ConnectX, 0x07), "no receive");
    assert_refused(last_word(Format::ConnectX, 0x47), "no send");
    assert_refused(last_word(Format::Tavor, 0x0780_0000), "no send");
    assert_refused(last_word(Format::Tavor, 0x0a80_0080), "still the card's");
}

#[test]
fn a_cq_of_64_byte_entries_reads_their_second_halves() {
    let ring = Geometry { offset: 0, stride: 64, count: 2 };
    let mut cq = CompletionQueue::new(Format::ConnectX, 1, ring, Memory::zeroed(128)).unwrap();
    for nth in 0..5 {
        assert_eq!(cq.poll(), Ok(None));
        let mut entry = [0; 64];
        (entry[35], entry[63]) = (nth, 0x4a | (nth / 2 % 2) << 7);
        cq.memory().write(usize::from(nth % 2) * 64, &entry).unwrap();
        assert_eq!(cq.poll().unwrap(), Cqe::decode(Format::ConnectX, &entry).ok());
    }
    assert_eq!(cq.doorbell().unwrap().record(), Some(Be32::new(5)));
}

#[test]
fn a_scatter_list_drops_empty_entries_and_ends_itself_unless_it_is_full() {
    let entry = Sge { address: 0x7000, length: 64, lkey: 0x1a00 };
    let bytes = |sges: &[Sge], max_sge| scatter_list(sges, max_sge).unwrap().bytes().to_vec();
    let (segment, end) = (data(&entry).to_bytes(), END_OF_LIST.to_bytes());
    assert_eq!(bytes(&[entry; 3], 3), [segment; 3].concat());
    assert_eq!(bytes(&[entry; 2], 4), [segment, segment, end].concat());
    assert_eq!(bytes(&[Sge::default(), entry], 2), [segment, end].concat());
    assert_eq!(bytes(&[], 1), end);
    assert!(matches!(scatter_list(&[entry; 2], 1), Err(Error::TooManySges { count: 2, .. })));
}

#[test]
fn a_wqe_prints_as_words_with_a_segment_to_a_group() {
    let wqe = scatter_list(&[Sge { address: 0x7000, length: 64, lkey: 0x1a00 }], 2).unwrap();
    let expected = "[00000040 00001a00 00000000 00007000, 00000000 00000100 00000000 00000000]";
    assert_eq!(format!("{wqe:?}"), expected);
}
