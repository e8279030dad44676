//! The ring of a CQ: its index, arming, cleaning and resizing.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;

use super::card::{Cqe, Producer, word};
use super::requests::receives;
use super::rig::{CQN, Card, Model, RESET, Rig, WRAPS, for_any, qp_init};
use super::trace::Trace;
use crate::error::{Backlog, Error};
use crate::ibv::stand_in::STATE;
use crate::provider::cq::{cq_event, req_notify_cq};
use crate::queue::CqFormat;
use crate::queue::Polled;
use crate::request::QpType;

on_each_card!(
    any_polling_cleaning_and_resizing_crosses_the_wraps_of_the_index,
    a_resize_at_any_point_of_the_ring_keeps_what_is_pending,
    a_refused_or_needless_resize_changes_nothing,
    cleaning_gives_receives_back_to_their_srq,
    a_destroyed_qp_has_no_completions,
    arming_gives_the_index_and_the_sequence_number,
);

/// Asserts that the card was told of `consumed` entries, which bring the index to `index`.
pub fn assert_published<F: Model>(rig: &Rig<F>, trace: &Trace, index: u32, consumed: u32) {
    let record = rig.cq_records[0];
    let records = Vec::from_iter(trace.stores_to(record..record + 4).map(|(_, store)| store.value));
    let doorbell = |count| (0x20, 8, u64::from(1 << 24 | CQN) << 32 | u64::from(count));
    let expected = match rig.card {
        _ if consumed == 0 => (vec![], vec![]),
        Card::ConnectX => (vec![u64::from(index & 0xff_ffff)], vec![]),
        Card::Arbel => (vec![u64::from(index)], vec![]),
        Card::Tavor => (vec![], vec![doorbell(consumed - 1)]),
    };
    assert_eq!((records, trace.device_stores()), expected);
}

/// Resizes the CQ to a ring of `count`, and plays the card's part.
pub fn resize<F: Model>(rig: &Rig<F>, count: u32) -> Trace {
    let producer = Rc::new(Cell::new(rig.producer.get()));
    let shared = producer.clone();
    let switch = move || {
        let mut old = shared.get();
        match old.card {
            Card::ConnectX => old.write(Cqe { opcode: 0x16, is_send: true, ..Cqe::default() }),
            Card::Tavor => old.index %= old.ring.count,
            Card::Arbel => {}
        }
        shared.set(Producer::new(old.card, old.ring.stride, old.index));
    };
    STATE.with_borrow_mut(|state| state.on_resize = Some(Box::new(switch)));
    let (outcome, mut trace) = rig.trace(|| rig.cq.resize(count - 1));
    outcome.unwrap();
    assert_eq!(producer.get().ring.count, count);
    rig.producer.set(producer.get());
    rig.name_ring("cq", producer.get().ring);
    trace.name("new", producer.get().ring.range());
    trace
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// One of two QPs completes a send, or a receive.
    Complete(usize, bool),
    Poll(usize),
    Reset(usize),
    Resize(u32),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..2usize, any::<bool>()).prop_map(|(qp, is_send)| Step::Complete(qp, is_send)),
        3 => (0..5usize).prop_map(Step::Poll),
        1 => (0..2usize).prop_map(Step::Reset),
        1 => (2..6u32).prop_map(|log| Step::Resize(1 << log)),
    ]
}

fn any_polling_cleaning_and_resizing_crosses_the_wraps_of_the_index<F: Model>(rig: Rig<F>) {
    for (wrap, cqe_bytes) in WRAPS.into_iter().zip([32, 64, 128, 256]) {
        for_any(4, (1..12u32, vec(any_step(), 80)), |(before, steps)| {
            let cqe_bytes = if rig.card == Card::ConnectX { cqe_bytes } else { 32 };
            let rig = Rig::<F>::open_with(cqe_bytes, 0);
            rig.age_cq(wrap.wrapping_sub(before));
            play(&rig, steps);
        });
    }
}

fn play<F: Model>(rig: &Rig<F>, steps: Vec<Step>) {
    let qps = [(); 2].map(|()| rig.qp(qp_init(QpType::Rc, 32, 1, 0)));
    let (mut pending, mut counts) = (VecDeque::<(usize, u64)>::new(), [[0; 2]; 2]);
    for (wr_id, step) in (0..).zip(steps) {
        let (before, count) =
            (u32::try_from(pending.len()).unwrap(), rig.producer.get().ring.count);
        match step {
            Step::Complete(which, is_send) if before + 1 < count => {
                let (qp, nth) = (&qps[which], &mut counts[which][usize::from(is_send)]);
                if is_send {
                    qp.send_plain(wr_id..wr_id + 1).unwrap();
                    rig.complete(rig.sent(qp, *nth));
                } else {
                    qp.receive(&receives(wr_id..wr_id + 1)).unwrap();
                    rig.complete(rig.received(qp.number, qp.rq, *nth));
                }
                *nth += 1;
                pending.push_back((which, wr_id));
            }
            Step::Poll(most) => {
                let (polled, trace) = rig.trace(|| rig.poll(most).unwrap());
                let expected = pending.drain(..most.min(pending.len())).map(|(_, wr_id)| wr_id);
                assert!(polled.iter().map(|completion| completion.wr_id).eq(expected));
                let left = u32::try_from(pending.len()).unwrap();
                assert_published(
                    rig,
                    &trace,
                    rig.producer.get().index.wrapping_sub(left),
                    before - left,
                );
            }
            Step::Reset(which) => {
                qps[which].modify(RESET);
                pending.retain(|&(owner, _)| owner != which);
                counts[which] = [0; 2];
            }
            Step::Resize(new) if new != count && before < new => _ = resize(rig, new),
            _ => {}
        }
        let counted = rig.cq.queue.consumer.lock().count_pending::<<F::Cq as CqFormat>::Cqe>();
        let backlog = if pending.is_empty() { Backlog::InFlight } else { Backlog::Unpolled };
        assert_eq!((counted as usize, rig.cq.queue.backlog()), (pending.len(), backlog));
    }
    assert!(rig.poll_ids().into_iter().eq(pending.iter().map(|&(_, wr_id)| wr_id)));
}

fn a_resize_at_any_point_of_the_ring_keeps_what_is_pending<F: Model>(_: Rig<F>) {
    for (start, pending) in
        [0, 9, 13, 15, 29, 45].into_iter().flat_map(|at| [(at, 0), (at, 3), (at, 7)])
    {
        for count in [8, 64] {
            let rig = Rig::<F>::open();
            rig.age_cq(start);
            let qp = rig.qp(qp_init(QpType::Rc, 16, 1, 0));
            qp.send_plain(0..9).unwrap();
            (0..pending).for_each(|nth| rig.complete(rig.sent(&qp, nth)));
            let trace = resize(&rig, count);
            assert_published(&rig, &trace, start + 1, (rig.card == Card::ConnectX).into());
            assert!(rig.poll_ids().into_iter().eq(0..pending.into()));
            assert_eq!(rig.deliver(rig.sent(&qp, 8)).wr_id, 8);
        }
    }
}

fn a_refused_or_needless_resize_changes_nothing<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 8, 1, 0));
    qp.send_plain(0..4).unwrap();
    (0..4).for_each(|nth| rig.complete(rig.sent(&qp, nth)));
    assert!(matches!(rig.cq.resize(3), Err(Error::AboveLimit { value: 4, limit: 3, .. })));
    assert!(matches!(rig.cq.resize(1024), Err(Error::AboveLimit { limit: 1023, .. })));
    assert!(matches!(rig.cq.resize(0), Err(Error::Invalid { field: "cqe", .. })));
    assert!(matches!(rig.cq.resize(u32::MAX), Err(Error::Invalid { value: -1, .. })));
    assert_eq!([8, 15].map(|entries| rig.cq.resize(entries)), [Ok(()); 2]);
    assert_eq!(rig.poll_ids(), [0, 1, 2, 3]);
    resize(&rig, 2);
    resize(&rig, 1024);
}

fn cleaning_gives_receives_back_to_their_srq<F: Model>(rig: Rig<F>) {
    let srq = rig.srq(3, 1, false);
    let qps = [(); 2].map(|()| rig.qp_on(&srq));
    srq.receive(&receives(0..3)).unwrap();
    for (nth, qp) in (0..).zip([&qps[0], &qps[1], &qps[0]]) {
        rig.complete(rig.received(qp.number, srq.ring, nth));
    }
    let ((), trace) = rig.trace(|| qps[0].modify(RESET));
    assert_published(&rig, &trace, 2, 2);
    // A send's entry names no WQE of the SRQ.
    rig.complete(Cqe { is_send: true, ..rig.received(qps[0].number, srq.ring, 1) });
    qps[0].modify(RESET);
    assert_eq!(srq.receive(&receives(3..6)).unwrap_err().0, 2);
    assert_eq!(rig.poll_ids(), [1]);
}

fn a_destroyed_qp_has_no_completions<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    let cqes = [rig.sent(&qp, 0), rig.received(qp.number, qp.rq, 0)];
    cqes.into_iter().for_each(|cqe| rig.complete(cqe));
    qp.qp.destroy(|kernel| kernel.destroy_qp(&qp.qp.raw)).unwrap();
    assert_eq!(rig.poll_ids(), []);
    for cqe in cqes {
        rig.complete(cqe);
        assert_eq!(rig.poll(1), Err(Error::StrayCompletion { number: qp.number }));
    }
}

fn arming_gives_the_index_and_the_sequence_number<F: Model>(rig: Rig<F>) {
    const INDEX: u32 = 0xfedc_ba98;
    rig.age_cq(INDEX - 1);
    rig.complete(Cqe::default());
    rig.poll(1).unwrap_err();
    let arm = rig.cq_records[1];
    for (sequence, solicited_only) in
        [1, 2, 3, 0, 1].into_iter().zip([true, false, false, true, false])
    {
        let (_, trace) = rig.trace(|| req_notify_cq(rig.cq, solicited_only.into()));
        let command = if solicited_only { 1 } else { 2 };
        let request = sequence << 28 | command << 24;
        let (high, low) = match rig.card {
            Card::ConnectX => {
                assert_eq!(word(arm), request | INDEX & 0xff_ffff);
                (request, INDEX & 0xff_ffff)
            }
            Card::Arbel => {
                assert_eq!(
                    [word(arm), word(arm + 4)],
                    [INDEX, CQN << 8 | 2 << 5 | sequence << 3 | command]
                );
                (request, INDEX)
            }
            Card::Tavor => ((2 + u32::from(solicited_only)) << 24, u32::MAX),
        };
        assert_eq!(
            trace.device_stores(),
            [(0x20, 8, u64::from(high | CQN) << 32 | u64::from(low))]
        );
        cq_event(rig.cq);
    }
}

#[test]
fn a_cq_that_the_program_reads_itself_is_never_cleaned() {
    let rig = Rig::connectx();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    rig.complete(rig.sent(&qp, 0));
    rig.cq.queue.is_direct.store(true, std::sync::atomic::Ordering::Relaxed);
    qp.modify(RESET);
    assert_eq!((rig.cq.queue.backlog(), rig.cq.queue.consumer.lock().index), (Backlog::Unknown, 0));
}
