//! Long messages go in slices, between which other things can happen.

use std::time::Duration;

use ferrule_rings::Opcode;
use ferrule_transport::{Answer, QpState};

use crate::lab::*;

const LONG: u32 = 8 * MIB;

#[test]
fn a_long_transfer_holds_the_card_for_a_mebibyte_at_most() {
    for opcode in [Opcode::Write, Opcode::Read, Opcode::Send] {
        let mut lab = Lab::new();
        let ([long, receiver], [short, _]) = (lab.pair(), lab.pair());
        lab.post_receive(receiver, LONG);
        lab.memory.bytes_written.set(0);
        lab.post(long, opcode, LONG);
        assert!(lab.memory.bytes_written.take() <= MIB as usize);

        lab.post(short, Opcode::Write, 8);
        assert_eq!(lab.poll().iter().map(|cqe| cqe.qpn).collect::<Vec<_>>(), [short.number]);
        while lab.turn(Duration::ZERO) {
            assert!(lab.memory.bytes_written.take() <= MIB as usize / 2);
        }
        assert_eq!(
            lab.poll().pop().map(|cqe| (cqe.qpn, cqe.status)),
            Some((long.number, "ok".into()))
        );
    }
}

#[test]
fn long_transfers_take_turns() {
    let mut lab = Lab::new();
    let ([longer, _], [shorter, _]) = (lab.pair(), lab.pair());
    lab.post(longer, Opcode::Write, LONG);
    lab.post(shorter, Opcode::Write, LONG / 2);
    assert_eq!(lab.wait_for(2)[0].qpn, shorter.number);
}

#[test]
fn the_slices_number_their_packets_without_a_gap() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.fabric.set_tapped(true);
    lab.post(from, Opcode::Write, LONG - 1);
    lab.wait_for(1);
    let mut sent = 0;
    for exchange in lab.fabric.take_exchanges() {
        assert_eq!((exchange.range.start, exchange.answer), (sent, Answer::Ack));
        assert_eq!(u64::from(exchange.attributes.sq_psn), sent / u64::from(MTU));
        sent += exchange.payload.len() as u64;
    }
    assert_eq!(sent, u64::from(LONG - 1));
    assert_eq!(lab.fabric.qp_attributes(to).unwrap().rq_psn, LONG / MTU);
}

#[test]
fn a_half_filled_receive_is_flushed_in_its_turn() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.post_receive(to, LONG);
    lab.post_receive(to, LONG);
    lab.post(from, Opcode::Send, LONG);
    lab.modify(to, |qp| qp.state = QpState::Error);
    let cqes = lab.wait_for(3);
    let cqes: Vec<_> = cqes.iter().map(|cqe| (cqe.counter, cqe.status.as_str())).collect();
    assert_eq!(cqes, [(0, "flushed"), (1, "flushed"), (0, "retry_exceeded")]);
}

#[test]
fn no_slice_follows_the_end_of_its_region() {
    let mut lab = Lab::new();
    let [from, to] = lab.pair();
    lab.post(from, Opcode::Write, LONG);
    lab.fabric.deregister_region(to.device, lab.keys[1]).unwrap();
    lab.memory.bytes_written.set(0);
    assert_eq!(lab.statuses(1), ["remote_access"]);
    assert_eq!(lab.memory.bytes_written.get(), 32, "only the CQE");
}

#[test]
fn a_drain_waits_for_the_last_slice() {
    let mut lab = Lab::new();
    let [from, _] = lab.pair();
    lab.post(from, Opcode::Write, LONG);
    lab.post(from, Opcode::Write, 8);
    lab.modify(from, |qp| (qp.state, qp.notify_drained) = (QpState::SendDrain, true));
    assert!(lab.fabric.qp_is_draining(from) && lab.fabric.take_events().is_empty());
    lab.pass(TIMEOUT);
    assert_eq!((lab.poll().len(), lab.fabric.take_events().len()), (1, 1));
    lab.modify(from, |qp| qp.state = QpState::ReadyToSend);
    assert_eq!(lab.poll().len(), 1);
}
