//! Waiting QPs cost the card the same each, however many there are.

use std::time::Duration;

use ferrule_rings::Opcode;
use ferrule_transport::{QpId, QpState};

use crate::lab::*;

const SECOND: Duration = Duration::from_secs(1);

/// Compares the card's memory accesses and the time that passes, for 50 pairs of QPs and for 500.
#[track_caller]
fn assert_linear(shared: bool, work: impl Fn(&mut Lab, &[[QpId; 2]])) {
    let [few, many] = [50, 500].map(|count| {
        let mut lab = Lab::new();
        let pairs: Vec<_> = (0..count).map(|_| lab.connect([0, 1], shared)).collect();
        lab.memory.accesses.set(0);
        work(&mut lab, &pairs);
        (lab.memory.accesses.get(), lab.elapsed)
    });
    assert!(many.0 <= 11 * few.0 && many.1 <= 11 * few.1, "{few:?} became {many:?}");
}

fn fail(lab: &mut Lab, qp: QpId) {
    lab.modify(qp, |qp| qp.state = QpState::Error);
}

fn drain(lab: &mut Lab, qp: QpId) {
    lab.post_receive(qp, 8);
    let cqe = &lab.wait_for(1)[0];
    assert_eq!((cqe.qpn, cqe.status.as_str()), (qp.number, "flushed"));
}

#[test]
fn failing_and_draining_each_qp_in_turn() {
    assert_linear(false, |lab, pairs| {
        for &qp in pairs.as_flattened() {
            fail(lab, qp);
            drain(lab, qp);
        }
    });
}

#[test]
fn draining_qps_that_all_failed_first() {
    assert_linear(false, |lab, pairs| {
        let qps = pairs.as_flattened();
        qps.iter().for_each(|&qp| fail(lab, qp));
        for step in 0..qps.len() {
            let qp = qps[step * 7919 % qps.len()];
            drain(lab, qp);
            lab.fabric.destroy_qp(qp);
        }
        assert_eq!(lab.fabric.next_deadline(), None, "nothing is left to watch");
    });
}

#[test]
fn sends_that_get_their_receives_one_by_one() {
    for shared in [false, true] {
        assert_linear(shared, |lab, pairs| {
            for &[from, _] in pairs {
                lab.post(from, Opcode::Send, 8);
                lab.pass(Duration::from_micros(20));
            }
            lab.pass(Duration::from_millis(3));
            for &[from, to] in pairs {
                if shared {
                    lab.post_shared_receive(8)
                } else {
                    lab.post_receive(to, 8)
                }
                let cqes = lab.wait_for(2);
                assert_eq!(
                    [cqes[0].qpn, cqes[1].qpn],
                    [to.number, from.number],
                    "the oldest is first"
                );
            }
        });
    }
}

#[test]
fn a_send_that_waits_for_a_receive_leaves_the_card_idle() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.post(from, Opcode::Send, 8);
    lab.pass(SECOND);
    lab.memory.accesses.set(0);
    lab.pass(SECOND / 4);
    assert!(lab.memory.accesses.get() < 20, "{} accesses", lab.memory.accesses.get());

    let posted = lab.elapsed;
    lab.post_receive(to, 8);
    assert!(lab.wait_for(2)[1].time <= posted + Duration::from_millis(20));
}

#[test]
fn a_larger_crowd_of_waiting_sends_is_retried_no_more_in_all() {
    let [few, many] = [1000, 4000].map(|count| {
        let mut lab = Lab::new();
        lab.fabric.set_traced(PROCESS, false);
        for _ in 0..count {
            let [from, _] = lab.pair();
            lab.post(from, Opcode::Send, 8);
        }
        lab.pass(SECOND);
        let before = lab.fabric.status().counters.rnr_retries;
        lab.pass(4 * SECOND);
        lab.fabric.status().counters.rnr_retries - before
    });
    assert!(few > 0 && many <= few * 5 / 4, "{few} retries became {many}");
}

#[test]
fn a_waiting_send_keeps_to_the_rnr_timer() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    let timer = Duration::from_micros(163_840);
    lab.modify(to, |qp| qp.min_rnr_timer = 28);
    lab.post(from, Opcode::Send, 8);
    lab.pass(timer * 2);
    lab.post_receive(to, 8);
    assert_eq!(lab.wait_for(2)[1].time, timer * 3);
}

#[test]
fn a_waiting_send_notices_that_its_peer_has_gone() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.post(from, Opcode::Send, 8);
    lab.pass(SECOND / 10);
    lab.fabric.destroy_qp(to);
    let cqe = &lab.wait_for(1)[0];
    assert_eq!(cqe.status, "retry_exceeded");
    assert!(cqe.time <= SECOND / 10 + TIMEOUT * 8, "{cqe:?}");
}
