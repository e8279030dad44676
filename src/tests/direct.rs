//! The library's rings against the provider's: the same bytes and doorbells, stored in a safe order.

use proptest::collection::vec;

use super::card::{Area, Cqe, bytes, word};
use super::requests::{any_sketch, entries};
use super::rig::{Card, Model, Rig, for_any, qp_init};
use super::trace::Trace;
use crate::direct::{self, Doorbell, Layout, Memory, SrqCap};
use crate::format::Format;
use crate::mem::Geometry;
use crate::request::{QpType, SendRequest};

on_each_card!(
    sends_leave_the_providers_ring_and_doorbell,
    receives_leave_the_providers_ring_and_doorbell,
    an_srq_reuses_the_providers_slots,
    polling_gives_the_providers_completions_and_doorbell,
    a_wqe_becomes_valid_last,
);

fn format(card: Card) -> Format {
    match card {
        Card::ConnectX => Format::ConnectX,
        Card::Arbel => Format::Arbel,
        Card::Tavor => Format::Tavor,
    }
}

#[track_caller]
fn assert_same_ring(memory: &Memory, ring: Area) {
    let (start, theirs) = (ring.offset as usize, bytes(ring.range()));
    assert!(memory.read(start..start + theirs.len()).unwrap() == theirs, "the rings differ");
}

/// `record` is where the provider's doorbell record is, if the card has one.
#[track_caller]
fn assert_same_doorbell(doorbell: &Doorbell, trace: &Trace, record: usize) {
    let value = doorbell.bytes().iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
    let store = doorbell.uar_offset().map(|offset| (offset, doorbell.bytes().len(), value));
    assert_eq!(Vec::from_iter(store), trace.device_stores());
    let is_stored = trace.stores_to(record..record + 4).next().is_some();
    assert_eq!(doorbell.record().map(|value| value.get()), is_stored.then(|| word(record)));
}

/// Completes a request on the provider's CQ, and gives the same CQE as the library reads it.
fn deliver<F: Model>(rig: &Rig<F>, cqe: Cqe) -> direct::Cqe {
    let producer = rig.producer.get();
    rig.complete(cqe);
    let decoded = direct::Cqe::decode(format(rig.card), &bytes(producer.ring.slot(producer.index)));
    assert_eq!(rig.poll(2).unwrap().len(), 1);
    decoded.unwrap()
}

fn sends_leave_the_providers_ring_and_doorbell<F: Model>(_: Rig<F>) {
    for_any(4, vec(vec(any_sketch(), 1..4), 60), |lists| {
        // Without BlueFlame, which the library's queue does not use.
        let rig = Rig::<F>::open_with(32, 0);
        let qp = rig.qp(qp_init(QpType::Rc, 5, 6, 200));
        let layout = Layout::new(format(rig.card), QpType::Rc, &qp.asked).unwrap();
        let memory = || Memory::zeroed(layout.buffer_len());
        let mut sq = direct::SendQueue::new(&layout, qp.number, memory()).unwrap();
        let mut posted = 0;
        for list in lists {
            let mut requests = Vec::from_iter(list.iter().map(|sketch| sketch.request(QpType::Rc)));
            requests.retain(|request| {
                direct::SendQueue::new(&layout, 0, memory()).unwrap().post(request).is_ok()
            });
            if requests.is_empty() {
                continue;
            }
            let (_, trace) = rig.trace(|| qp.send(&requests).unwrap());
            let indices = Vec::from_iter(requests.iter().map(|request| sq.post(request).unwrap()));
            posted += sq.outstanding();
            assert_same_ring(sq.memory(), qp.sq);
            assert_same_doorbell(&sq.doorbell().unwrap(), &trace, qp.send_record);
            let cqe = deliver(&rig, rig.sent(&qp, posted - 1));
            assert_eq!((sq.retire(&cqe).ok(), sq.outstanding()), (indices.last().copied(), 0));
        }
        assert!(posted > 2 * qp.sq.count, "only {posted} sends");
    });
}

fn receives_leave_the_providers_ring_and_doorbell<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 5, 3, 0));
    let layout = Layout::new(format(rig.card), QpType::Rc, &qp.asked).unwrap();
    let memory = Memory::zeroed(layout.buffer_len());
    let mut rq = direct::ReceiveQueue::new(&layout, qp.number, memory).unwrap();
    for round in 0..12 {
        let list = [(0, entries(&[8, 0, 9][round as usize % 4..])), (0, entries(&[7; 3]))];
        let (_, trace) = rig.trace(|| qp.receive(&list).unwrap());
        let indices = list.map(|(_, sges)| rq.post(sges).unwrap());
        assert_same_ring(rq.memory(), qp.rq);
        assert_same_doorbell(&rq.doorbell().unwrap(), &trace, qp.receive_record);
        for (nth, index) in (2 * round..).zip(indices) {
            assert_eq!(rq.retire(&deliver(&rig, rig.received(qp.number, qp.rq, nth))), Ok(index));
        }
    }
}

fn an_srq_reuses_the_providers_slots<F: Model>(rig: Rig<F>) {
    let (theirs, cap) = (rig.srq(5, 3, false), SrqCap { max_wr: 5, max_sge: 3 });
    let (qp, format) = (rig.qp_on(&theirs), format(rig.card));
    let memory = Memory::zeroed(cap.ring(format).unwrap().end());
    let mut srq = direct::SharedReceiveQueue::new(format, &cap, theirs.srq.srqn, memory).unwrap();
    for round in 0..12 {
        let list = [1, round % 4, 3].map(|count| (0, entries(&[8; 3][..count])));
        let (_, trace) = rig.trace(|| theirs.receive(&list).unwrap());
        let [a, b, c] = list.map(|(_, sges)| srq.post(sges).unwrap());
        assert_same_doorbell(&srq.doorbell().unwrap(), &trace, theirs.record);
        for index in [b, c, a] {
            let cqe = deliver(&rig, rig.received(qp.number, theirs.ring, index));
            assert_eq!(srq.retire(&cqe), Ok(index));
            assert_same_ring(srq.memory(), theirs.ring);
        }
    }
}

fn polling_gives_the_providers_completions_and_doorbell<F: Model>(rig: Rig<F>) {
    let (qp, ring) = (rig.qp(qp_init(QpType::Rc, 5, 1, 0)), rig.producer.get().ring);
    let geometry = Geometry { offset: 0, stride: ring.stride, count: ring.count };
    let memory = Memory::zeroed(geometry.end());
    let mut cq =
        direct::CompletionQueue::new(format(rig.card), super::rig::CQN, geometry, memory).unwrap();
    for round in 0..20 {
        qp.send(&[SendRequest::send()]).unwrap();
        qp.receive(&[(0, entries(&[8]))]).unwrap();
        let sent = Cqe { error: (round % 3 == 0).then_some([0x13, 0x88]), ..rig.sent(&qp, round) };
        let received = rig.received(qp.number, qp.rq, round);
        let received =
            Cqe { byte_count: round, remote_qpn: 7, remote_lid: 9, path: 0x83, ..received };
        for (nth, cqe) in (2 * round..).zip([sent, received]) {
            rig.complete(cqe);
            cq.memory().write(ring.offset_of(nth) as usize, &bytes(ring.slot(nth))).unwrap();
        }
        let (completions, trace) = rig.trace(|| rig.poll(4).unwrap());
        let polled = std::iter::from_fn(|| cq.poll().unwrap()).take(4).map(|cqe| cqe.wc());
        assert_eq!(Vec::from_iter(polled), completions);
        assert_same_doorbell(&cq.doorbell().unwrap(), &trace, rig.cq_records[0]);
    }
}

fn a_wqe_becomes_valid_last<F: Model>(rig: Rig<F>) {
    let layout =
        Layout::new(format(rig.card), QpType::Rc, &qp_init(QpType::Rc, 5, 6, 0).cap).unwrap();
    let mut sq = direct::SendQueue::new(&layout, 1, Memory::zeroed(layout.buffer_len())).unwrap();
    let slot = |index| layout.sq().offset_of(index) as usize;
    let [before, start, end] = [0, 1, 2].map(|index| sq.memory().as_ptr().addr() + slot(index));
    sq.post(&SendRequest::send()).unwrap();
    let (_, trace) = rig.trace(|| sq.post(&SendRequest::send().gather(entries(&[8; 6]))).unwrap());
    if rig.card == Card::ConnectX {
        trace.assert_publishes(start, start..end);
        trace.assert_publishes(start + 64, start + 64..end);
    } else {
        trace.assert_publishes(before + 4, before..end);
    }
}
