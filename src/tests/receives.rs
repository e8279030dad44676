//! Posting to receive queues and SRQs.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use super::card::{Area, bytes, word};
use super::requests::{entries, receives};
use super::rig::{Card, INIT, Model, RESET, Rig, WRAPS, for_any, qp_init};
use super::trace::Trace;
use crate::request::{QpType, Sge};

on_each_card!(
    any_receives_cross_the_wraps_of_the_counters,
    an_srq_reuses_its_wqes_in_the_order_of_their_completions,
    a_reset_queue_starts_at_its_first_slot,
);

const END_OF_LIST: Sge = Sge { address: 0, length: 0, lkey: 0x100 };

/// Lists of scatter lists, each followed by a number of completions.
fn any_steps() -> impl Strategy<Value = Vec<(Vec<Vec<u32>>, usize)>> + Clone {
    let length = prop_oneof![1 => Just(0u32), 4 => 1..99u32];
    let scatter = prop_oneof![vec(length.clone(), 1), vec(length, 0..5)];
    vec((vec(scatter, 1..4), 0..4usize), 48)
}

fn numbered(first: u32, lists: &[Vec<u32>]) -> Vec<(u64, &'static [Sge])> {
    (first.into()..).zip(lists.iter().map(|lengths| entries(lengths))).collect()
}

/// Asserts that the scatter list at `start` has the entries that are not empty, and an end marker
/// if they are fewer than `room`. Returns how many they are.
fn assert_scatter_list(trace: &Trace, start: usize, asked: &[Sge], room: u32) -> u32 {
    let mut list = Vec::from_iter(asked.iter().filter(|entry| entry.length > 0));
    let used = u32::try_from(list.len()).unwrap();
    list.extend((used < room).then_some(&END_OF_LIST));
    let expected = Vec::from_iter(list.into_iter().flat_map(encode));
    assert_eq!(trace.written(start..start + expected.len()), expected);
    used
}

fn encode(entry: &Sge) -> Vec<u8> {
    [&entry.length.to_be_bytes()[..], &entry.lkey.to_be_bytes(), &entry.address.to_be_bytes()]
        .concat()
}

fn tavor_doorbell(place: u32, queue: u32, count: u32) -> (usize, usize, u64) {
    (0x18, 8, u64::from(place) << 32 | u64::from(queue << 8 | count))
}

/// How many of the requests fit, with the refusal of the next one.
fn assert_accepted(
    outcome: super::program::Posting,
    requests: &[(u64, &[Sge])],
    room: usize,
    most_entries: u32,
) -> usize {
    let fits = |(_, entries): &&(u64, &[Sge])| entries.len() <= most_entries as usize;
    let accepted = requests.iter().take(room).take_while(fits).count();
    assert_eq!(outcome.err().map_or(requests.len(), |(index, _)| index), accepted);
    accepted
}

fn any_receives_cross_the_wraps_of_the_counters<F: Model>(_: Rig<F>) {
    for (wrap, asked_entries) in WRAPS.into_iter().zip([1, 2, 3, 4]) {
        for_any(2, any_steps(), |steps| {
            let rig = Rig::<F>::open();
            let qp = rig.aged_qp(qp_init(QpType::Rc, 6, asked_entries, 0), wrap.wrapping_sub(8));
            let (rq, most) = (qp.rq, qp.qp.cap.max_recv_sge);
            let (mut posted, mut retired) = (0, 0);
            for (lists, completed) in steps {
                let (first, requests) = (posted, numbered(posted, &lists));
                let (outcome, trace) = rig.trace(|| qp.receive(&requests));
                let room = (rq.count - (posted - retired)) as usize;
                let mut first_segments = None;
                for (_, entries) in &requests[..assert_accepted(outcome, &requests, room, most)] {
                    let segments = check_receive(rig.card, &trace, rq, posted, entries, most);
                    first_segments.get_or_insert(segments);
                    posted += 1;
                }
                if rig.card == Card::Tavor {
                    let place = first_segments.map(|segments| rq.offset_of(first) | segments);
                    let doorbell = place.map(|at| tavor_doorbell(at, qp.number, posted - first));
                    assert_eq!(trace.device_stores(), doorbell.as_slice());
                } else if posted == first {
                    assert_eq!(trace.stores().next(), None);
                } else {
                    assert_eq!(word(qp.receive_record), qp.origin.wrapping_add(posted) & 0xffff);
                    trace.assert_publishes(qp.receive_record, rq.range());
                    assert_eq!(trace.device_stores(), []);
                }
                for nth in (retired..posted).take(completed) {
                    assert_eq!(rig.deliver(rig.received(qp.number, rq, nth)).wr_id, nth.into());
                    retired += 1;
                }
            }
            assert!(retired > 8, "the wrap was not reached");
        });
    }
}

/// Checks the `nth` WQE of a QP's own queue, and returns the size that its link gives.
fn check_receive(card: Card, trace: &Trace, rq: Area, nth: u32, entries: &[Sge], most: u32) -> u32 {
    let (slot, link) = (rq.slot(nth), rq.slot(nth + rq.count - 1).start);
    let (start, room) = match card {
        Card::ConnectX => (slot.start, most),
        Card::Arbel => (slot.start + 16, most),
        Card::Tavor => (slot.start + 16, 0),
    };
    let segments = 1 + assert_scatter_list(trace, start, entries, room);
    let end = start + 16 * (segments - u32::from(segments > room)) as usize;
    assert!(end == slot.end || trace.stores_to(end..slot.end).next().is_none());
    let words = [word(link), word(link + 4)];
    match card {
        Card::ConnectX => {}
        Card::Arbel => assert_eq!(words, [rq.offset_of(nth), 1 + most]),
        Card::Tavor => {
            assert_eq!(words, [rq.offset_of(nth) | 1, 0x80 | segments]);
            assert_eq!(word(slot.start + 8), 8, "a receive asks for its completion");
            trace.assert_publishes(link + 4, start..slot.end);
        }
    }
    segments
}

fn an_srq_reuses_its_wqes_in_the_order_of_their_completions<F: Model>(_: Rig<F>) {
    for (wrap, most) in WRAPS.into_iter().zip([1, 2, 3, 4]) {
        for_any(2, any_steps(), |steps| {
            let rig = Rig::<F>::open();
            let srq = rig.srq(6, most, false);
            let (ring, qpn, origin) = (srq.ring, rig.qp_on(&srq).number, wrap.wrapping_sub(8));
            srq.srq.queue.lock().producer.start_at(origin);
            let (mut free, mut outstanding) = (VecDeque::from_iter(0..ring.count), Vec::new());
            let (mut posted, mut newest) = (0, ring.count - 1);
            for (lists, completed) in steps {
                let (first, place) = (posted, ring.offset_of(free[0]));
                let requests = numbered(posted, &lists);
                let (outcome, trace) = rig.trace(|| srq.receive(&requests));
                let accepted = assert_accepted(outcome, &requests, free.len() - 1, most);
                for &(wr_id, entries) in &requests[..accepted] {
                    let index = free.pop_front().unwrap();
                    let slot = ring.slot(index);
                    assert_scatter_list(&trace, slot.start + 16, entries, most);
                    let next = if rig.card == Card::ConnectX {
                        free[0]
                    } else {
                        ring.offset_of(free[0]) | 1
                    };
                    assert_eq!(word(slot.start), next);
                    if rig.card == Card::Tavor {
                        let mark = ring.slot(newest).start + 4;
                        assert!(
                            trace.stores_to(mark..mark + 4).any(|(_, store)| store.value == 0x80)
                        );
                    } else {
                        trace.assert_publishes(srq.record, slot);
                    }
                    outstanding.push((index, wr_id));
                    (posted, newest) = (posted + 1, index);
                }
                if rig.card == Card::Tavor {
                    let doorbell = tavor_doorbell(place, srq.srq.srqn, posted - first);
                    assert_eq!(
                        trace.device_stores(),
                        (accepted > 0).then_some(doorbell).as_slice()
                    );
                    assert_eq!(word(ring.slot(newest).start + 4), 0, "the chain must end");
                } else if posted > 0 {
                    assert_eq!(word(srq.record), origin.wrapping_add(posted) & 0xffff);
                }
                for _ in 0..completed.min(outstanding.len()) {
                    let (index, wr_id) = outstanding.remove(lists.len() % outstanding.len());
                    assert_eq!(rig.deliver(rig.received(qpn, ring, index)).wr_id, wr_id);
                    free.push_back(index);
                }
            }
            assert!(posted > 8, "the wrap was not reached");
        });
    }
}

fn a_reset_queue_starts_at_its_first_slot<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    qp.receive(&receives(0..3)).unwrap();
    rig.deliver(rig.received(qp.number, qp.rq, 0));
    qp.modify(RESET);
    assert!(rig.card == Card::Tavor || word(qp.receive_record) == 0);
    qp.modify(INIT);
    for nth in 0..2 {
        assert_eq!(qp.receive(&receives(10..15)).unwrap_err().0, [4, 1][nth as usize]);
        assert_eq!(rig.deliver(rig.received(qp.number, qp.rq, nth)).wr_id, u64::from(10 + nth));
    }
}

#[test]
fn tavor_rings_for_at_most_256_receives() {
    let rig = Rig::tavor();
    let (qp, srq) = (rig.qp(qp_init(QpType::Rc, 600, 1, 0)), rig.srq(600, 1, false));
    let (_, trace) = rig.trace(|| qp.receive(&receives(0..515)));
    let expected = [(2, 0), ((256 * 64) | 2, 0), ((512 * 64) | 2, 3)];
    assert_eq!(trace.device_stores(), expected.map(|(at, n)| tavor_doorbell(at, qp.number, n)));
    let (_, trace) = rig.trace(|| srq.receive(&receives(0..256)));
    assert_eq!(trace.device_stores(), [tavor_doorbell(0, srq.srq.srqn, 0)]);
}

#[test]
fn a_new_srq_or_arbel_queue_has_only_empty_lists() {
    let rig = Rig::arbel();
    for ring in [rig.qp(qp_init(QpType::Rc, 4, 7, 0)).rq, rig.srq(3, 7, false).ring] {
        for nth in 0..4 {
            assert_eq!(bytes(ring.slot(nth))[16..], encode(&END_OF_LIST).repeat(7));
        }
    }
}
