//! Loss, delay, partitions and requests that are chosen to fail.

use std::time::Duration;

use ferrule_rings::{Opcode, Syndrome};
use ferrule_transport::{Answer, Impairment, RunId, Scope};

use crate::lab::*;

fn loss(probability: f64) -> Impairment {
    Impairment::Loss { probability, reliable_only: false }
}

/// As the trace shows it.
fn micros(time: Duration) -> u128 {
    time.as_micros()
}

#[test]
fn a_lost_acknowledgement_repeats_no_request() {
    const ROUNDS: u64 = 100;
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.fabric.impair(Scope::Fabric, loss(0.15));
    lab.fabric.set_tapped(true);
    for round in 1..=ROUNDS {
        lab.post(from, Opcode::FetchAndAdd, 8);
        assert_eq!(lab.statuses(1), ["ok"]);
        assert_eq!(lab.target_word(), round);
    }
    // A send that was carried out twice would take the spare receive.
    lab.post_receive(to, 8);
    for _ in 0..ROUNDS {
        lab.post_receive(to, 8);
        lab.post(from, Opcode::Send, 8);
        assert_eq!(lab.statuses(2), ["ok", "ok"]);
    }

    let exchanges = lab.fabric.take_exchanges();
    let mut psn = 0;
    for exchange in &exchanges {
        assert_eq!(exchange.attributes.sq_psn, psn, "a retry repeats its PSN");
        psn += u32::from(exchange.answer == Answer::Ack);
    }
    let retries = exchanges.len() as u64 - 2 * ROUNDS;
    assert!((50..110).contains(&retries), "{retries} retries, where about 77 are due");
    assert_eq!(lab.fabric.status().counters.timeouts, retries);
}

#[test]
fn later_requests_reveal_a_loss_before_the_timeout() {
    let mut lab = Lab::new();
    let [from, _] = lab.pair();
    lab.fabric.impair(Scope::Qp(from), loss(0.15));
    lab.fabric.set_tapped(true);
    for _ in 0..10 {
        (1..DEPTH).for_each(|_| lab.post(from, Opcode::FetchAndAdd, 8));
        assert!(lab.statuses(DEPTH as usize - 1).iter().all(|status| status == "ok"));
    }
    assert_eq!(lab.target_word(), 150);
    assert!(
        lab.fabric.take_exchanges().iter().any(|exchange| exchange.answer == Answer::SequenceNak)
    );
    let retries = u32::try_from(lab.fabric.status().counters.timeouts).unwrap();
    assert!(lab.elapsed < TIMEOUT * retries / 2, "{retries} retries took {:?}", lab.elapsed);
}

#[test]
fn a_qp_gives_up_by_its_own_timeout_and_retry_count() {
    for impairment in [loss(1.0), Impairment::Partition] {
        for retries in [0, 3] {
            let mut lab = Lab::new();
            let [from, _] = lab.pair();
            lab.modify(from, |qp| qp.retry_count = retries);
            lab.fabric.impair(Scope::Pair(lab.nodes[1], lab.nodes[0]), impairment);
            lab.fabric.set_tapped(true);
            lab.post(from, Opcode::FetchAndAdd, 8);
            lab.post(from, Opcode::FetchAndAdd, 8);
            let cqes = lab.wait_for(2);
            assert_eq!([&cqes[0].status, &cqes[1].status], ["retry_exceeded", "flushed"]);
            assert_eq!(micros(cqes[0].time), micros(TIMEOUT * (u32::from(retries) + 1)));
            assert_eq!(lab.fabric.take_exchanges().len(), usize::from(retries) + 1);
            assert_eq!(lab.target_word(), 0);
        }
    }
}

#[test]
fn a_partition_spares_other_paths_and_heals() {
    let mut lab = Lab::new();
    let ([across, _], [within, _]) = (lab.pair(), lab.connect([1, 1], false));
    lab.fabric.impair(Scope::Node(lab.nodes[1]), Impairment::Partition);
    assert!(lab.fabric.is_partitioned(lab.nodes[0], lab.nodes[1]));
    lab.post(across, Opcode::Write, 8);
    lab.post(within, Opcode::Write, 8);
    lab.pass(TIMEOUT * 5 / 2);
    assert_eq!(lab.wait_for(1)[0].qpn, within.number);

    lab.fabric.heal(Scope::Node(lab.nodes[1]));
    let cqe = &lab.wait_for(1)[0];
    assert_eq!((cqe.status.as_str(), micros(cqe.time)), ("ok", micros(TIMEOUT * 3)));
}

#[test]
fn a_delay_holds_each_way_and_requests_overlap() {
    let mut lab = Lab::new();
    let ([from, to], [other, _]) = (lab.pair(), lab.pair());
    let delay = Duration::from_micros(300);
    lab.fabric.impair(Scope::Qp(to), Impairment::Delay(delay));
    lab.post_receive(to, 8);
    lab.post(from, Opcode::Send, 8);
    lab.post(from, Opcode::Write, 8);
    lab.post(other, Opcode::Write, 8);
    let cqes: Vec<_> = lab.wait_for(4).iter().map(|cqe| (cqe.is_send, cqe.time)).collect();
    assert_eq!(
        cqes,
        [(true, Duration::ZERO), (false, delay), (true, 2 * delay), (true, 2 * delay)]
    );
}

#[test]
fn an_answer_that_comes_after_the_last_timeout_is_too_late() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.fabric.impair(Scope::Fabric, Impairment::Delay(TIMEOUT * 5));
    lab.post_receive(to, 8);
    lab.post(from, Opcode::Send, 8);
    let cqes = lab.wait_for(2);
    assert_eq!([&cqes[0].status, &cqes[1].status], ["ok", "retry_exceeded"]);
    assert_eq!(micros(cqes[1].time), micros(TIMEOUT * 8));
}

#[test]
fn the_nth_request_of_a_scope_fails_once() {
    let mut lab = Lab::new();
    let ([from, _], [other, _]) = (lab.pair(), lab.connect([1, 1], false));
    let failure = Impairment::FailRequest { nth: 3, syndrome: Syndrome::RemoteOperation };
    lab.fabric.impair(Scope::Node(lab.nodes[0]), failure);
    lab.post(other, Opcode::Write, 8);
    (0..4).for_each(|_| lab.post(from, Opcode::FetchAndAdd, 8));
    assert_eq!(lab.statuses(5), ["ok", "ok", "ok", "remote_operation", "flushed"]);
    assert_eq!(lab.target_word(), 2);

    let [next, _] = lab.pair();
    (0..4).for_each(|_| lab.post(next, Opcode::Write, 8));
    assert_eq!(lab.statuses(4), ["ok"; 4]);
}

#[test]
fn scopes_add_up_and_one_that_covers_both_ends_counts_once() {
    let mut lab = Lab::new();
    lab.fabric.set_run(PROCESS, RunId(7));
    let [from, to] = lab.connect([1, 1], false);
    let scopes =
        [Scope::Run(RunId(7)), Scope::Node(lab.nodes[1]), Scope::Qp(to), Scope::Run(RunId(8))];
    for (scope, micros) in scopes.into_iter().zip([1, 20, 300, 4000]) {
        lab.fabric.impair(scope, Impairment::Delay(Duration::from_micros(micros)));
    }
    lab.post(from, Opcode::Write, 8);
    assert_eq!(micros(lab.wait_for(1)[0].time), 2 * 321);
}
