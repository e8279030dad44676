//! The builders against what the stock providers wrote for the same requests, with no card; and the
//! comparison itself, against bytes that are wrong.

use ferrule::direct::{Layout, Memory, ReceiveQueue, SendQueue, SharedReceiveQueue, SrqCap};
use ferrule::fixtures::{self, Case, Mismatch, Queue, QueueKind, SendWr};
use ferrule::mlx4::sizing::SendLayout;
use ferrule::mthca::{Generation, sizing::QpLayout};
use ferrule::request::QpType;
use ferrule::{Format, direct::Cqe, mlx4, mthca};

fn layout(queue: &Queue) -> Layout {
    let layout = Layout::new(queue.format, queue.qp_type, &queue.cap).unwrap().with_checksums();
    if queue.sq_sig_all { layout.signal_all() } else { layout }
}

fn by_queue<R>(cases: &[Case<R>]) -> impl Iterator<Item = (&Queue, &[Case<R>])> {
    cases.chunk_by(|_, next| next.position > 0).map(|cases| (&cases[0].queue, cases))
}

/// The successful completion of the WQE at `index`, which lies at `offset`.
fn completion(queue: &Queue, index: u32, offset: u32) -> Cqe {
    let end = match (queue.format, queue.kind) {
        (Format::ConnectX, QueueKind::Send) => [index << 16, 0x4a],
        (Format::ConnectX, _) => [index << 16, 0x01],
        (_, QueueKind::Send) => [offset, 0x0a80_0000],
        _ => [offset, 0x0400_0000],
    };
    let words = [queue.number, 0, 0, 0, 0, 0, end[0], end[1]];
    Cqe::decode(queue.format, words.map(u32::to_be_bytes).as_flattened()).unwrap()
}

#[test]
fn every_line_of_the_files_is_a_case() {
    let counts = |format| (fixtures::sends(format).len(), fixtures::receives(format).len());
    assert_eq!(Format::ALL.map(counts), [(208, 20), (106, 20), (154, 20)]);
}

#[test]
fn connectx_wqes_and_the_choice_of_blueflame() {
    for case in fixtures::sends(Format::ConnectX) {
        let (Case { queue, position, .. }, request) = (&case, case.request.to_request());
        let layout = SendLayout::for_qp(queue.qp_type, &queue.cap).unwrap();
        let sender = mlx4::wqe::Sender::from(layout).with_checksums();
        let sender = if queue.sq_sig_all { sender.signal_all() } else { sender };
        assert_eq!(mlx4::wqe::build(&sender, &request, *position), Ok(case.wqe.clone()));

        let copy = mlx4::wqe::build_for_blueflame(&sender, &request, *position, queue.number);
        let copy = copy.unwrap().filter(|copy| copy.len() <= 256);
        copy.iter().for_each(|copy| case.check_wqe(copy).unwrap());
        assert_eq!(copy.map(|copy| *copy.first_chunk().unwrap()), case.blueflame, "{}", case.name);
    }
}

#[test]
fn infinihost_wqes() {
    for generation in [Generation::Arbel, Generation::Tavor] {
        for Case { queue, position, request, wqe, name, .. } in fixtures::sends(generation.into()) {
            let layout = QpLayout::new(generation, queue.qp_type, &queue.cap).unwrap();
            let (built, _) = mthca::wqe::build(&layout, &request.to_request(), position).unwrap();
            assert_eq!(built, wqe, "{name}");
        }
    }
}

#[test]
fn sends_and_their_doorbells_in_a_ring() -> Result<(), Mismatch> {
    for (queue, cases) in by_queue(&Format::ALL.map(fixtures::sends).concat()) {
        let layout = layout(queue);
        let memory = Memory::zeroed(layout.buffer_len());
        let mut sq = SendQueue::new(&layout, queue.number, memory).unwrap();
        for case in cases {
            let index = sq.post(&case.request.to_request()).unwrap();
            case.check_wqe(&sq.wqe(index).unwrap())?;
            case.check_doorbell(sq.doorbell().unwrap().bytes())?;
            let cqe = completion(queue, index, layout.sq().offset_of(index));
            assert_eq!(sq.retire(&cqe), Ok(index));
        }
    }
    Ok(())
}

#[test]
fn receives_and_their_doorbells_in_a_ring() -> Result<(), Mismatch> {
    let all = Format::ALL.map(fixtures::receives).concat();
    for (queue, cases) in by_queue(&all).filter(|(queue, _)| queue.kind == QueueKind::Receive) {
        let layout = layout(queue);
        let memory = Memory::zeroed(layout.buffer_len());
        let mut rq = ReceiveQueue::new(&layout, queue.number, memory).unwrap();
        for case in cases {
            let index = rq.post(&case.request).unwrap();
            case.check_wqe(&rq.wqe(index).unwrap())?;
            case.check_doorbell(rq.doorbell().unwrap().bytes())?;
            let cqe = completion(queue, index, layout.rq().offset_of(index));
            assert_eq!(rq.retire(&cqe), Ok(index));
        }
    }
    for (queue, cases) in by_queue(&all).filter(|(queue, _)| queue.kind != QueueKind::Receive) {
        let cap = SrqCap { max_wr: queue.cap.max_recv_wr, max_sge: queue.cap.max_recv_sge };
        let ring = cap.ring(queue.format).unwrap();
        let memory = Memory::zeroed(ring.end());
        let mut srq = SharedReceiveQueue::new(queue.format, &cap, queue.number, memory).unwrap();
        for case in cases {
            let index = srq.post(&case.request).unwrap();
            case.check_wqe(&srq.wqe(index).unwrap())?;
            case.check_doorbell(srq.doorbell().unwrap().bytes())?;
            assert_eq!(srq.retire(&completion(queue, index, ring.offset_of(index))), Ok(index));
        }
    }
    Ok(())
}

/// The bytes of a recording that may be anything. Each bit of the others must be missed, as one field.
fn unchecked_bytes(recorded: &[u8], check: impl Fn(&[u8]) -> Result<(), Mismatch>) -> Vec<usize> {
    let is_missed = |offset: usize, bit: usize| {
        let mut bytes = recorded.to_vec();
        bytes[offset] ^= 1 << bit;
        check(&bytes).is_err()
    };
    let is_unchecked = |&offset: &usize| {
        let missed = (0..8).filter(|&bit| is_missed(offset, bit)).count();
        assert!(missed == 0 || missed == 8, "only {missed} bits of byte {offset} are checked");
        missed == 0
    };
    (0..recorded.len()).filter(is_unchecked).collect()
}

fn find(format: Format, qp_type: QpType, text: &str) -> Case<SendWr> {
    let mut cases = fixtures::sends(format).into_iter();
    cases.find(|case| case.queue.qp_type == qp_type && case.name.contains(text)).unwrap()
}

#[test]
fn any_wrong_bit_that_a_card_reads_is_a_mismatch() {
    use {Format::*, QpType::*};
    for (format, qp_type, text, unchecked) in [
        (ConnectX, Rc, "write_imm entries=1", vec![]),
        (ConnectX, XrcSend, "send_inv entries=1", vec![]),
        (ConnectX, RawPacket, "send entries=3", vec![]),
        (ConnectX, Ud, "send_imm inline=10,50,70", vec![(206, 208)]),
        (ConnectX, Rc, "compare_swap", vec![(12, 16)]),
        (ConnectX, Rc, "bind", vec![(12, 16)]),
        (ConnectX, Rc, "local_inv", vec![(12, 16)]),
        (Arbel, Ud, "send_imm entries=1", vec![(0, 8), (56, 64)]),
        (Tavor, Ud, "send entries=1", vec![(0, 8), (12, 20), (32, 48), (56, 64)]),
        (Tavor, Rc, "write_imm inline=10,50,70", vec![(0, 8), (166, 176)]),
    ] {
        let case = find(format, qp_type, text);
        let unchecked = Vec::from_iter(unchecked.into_iter().flat_map(|(start, end)| start..end));
        assert_eq!(unchecked_bytes(&case.wqe, |b| case.check_wqe(b)), unchecked, "{}", case.name);
        assert_eq!(unchecked_bytes(&case.doorbell, |bytes| case.check_doorbell(bytes)), []);
    }
    for case in Format::ALL.map(fixtures::receives).concat() {
        if case.request.len() == 1 {
            let has_link = case.queue.format != ConnectX || case.queue.kind != QueueKind::Receive;
            let link = Vec::from_iter(0..if has_link { 16 } else { 0 });
            assert_eq!(unchecked_bytes(&case.wqe, |bytes| case.check_wqe(bytes)), link);
            assert_eq!(unchecked_bytes(&case.doorbell, |bytes| case.check_doorbell(bytes)), []);
        }
    }
}

#[test]
fn a_mismatch_names_the_case_the_length_and_each_field() {
    let case = find(Format::ConnectX, QpType::Rc, "send entries=3");
    let mut bytes = case.wqe[..48].to_vec();
    (bytes[7], bytes[39]) = (3, 0xff);
    let text = case.check_wqe(&bytes).unwrap_err().to_string();
    let (heading, lines) = text.split_once('\n').unwrap();
    assert!(heading.contains("connectx3.txt:") && heading.ends_with("send entries=3 solicited"));
    assert_eq!(
        lines,
        "  length: expected 64 bytes, found 48\
       \n  0x007 control segment, size: expected 0x4, found 0x3\
       \n  0x024 data segment 1, lkey: expected 0x1a2b01, found 0x1a2bff"
    );
    assert!(
        case.check_wqe(&[]).is_err()
            && case.check_wqe(&[&case.wqe[..], &[0; 16]].concat()).is_err()
    );
}
