//! What is refused, and the reason that is given.

use super::card::Cqe;
use super::program::itself;
use super::requests::{DESTINATION, Sketch, entries, plain_send, receives};
use super::rig::{Card, INIT, Model, RESET, Rig, extended, qp_init};
use crate::error::{Backlog, Error};
use crate::ibv::stand_in::STATE;
use crate::ibv::verbs::{Ptr, QpInitAttrEx};
use crate::provider::Qp;
use crate::request::{Opcode, QpType, SendFlags, SendRequest};

on_each_card!(
    a_malformed_send_is_refused_by_name,
    a_qp_takes_only_the_opcodes_of_its_type,
    a_full_send_queue_says_what_keeps_it_full,
    refusing_again_reads_no_more_of_the_ring,
    a_malformed_receive_is_refused_by_name,
    a_circular_list_fills_the_queue_and_rings,
    too_many_entries_are_refused_without_a_look_at_them,
    an_extended_qp_takes_nothing_in_the_reset_state,
);

fn a_malformed_send_is_refused_by_name<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 2, 0));
    let too_many = |count, limit_name, limit| Error::TooManySges { count, limit_name, limit };
    let no_data = Error::Misuse {
        rule: "IBV_SEND_INLINE is set, but a read or an atomic has no data to send",
    };
    let cases: [(Opcode, bool, &[u32], Error); 9] = [
        (Opcode::Send, false, &[8; 3], too_many(3, "max_send_sge", 2)),
        (Opcode::Read, false, &[8; 3], too_many(3, "max_send_sge", 2)),
        (Opcode::FetchAdd, false, &[4; 2], too_many(2, "the limit for an atomic on this QP", 1)),
        (Opcode::Send, true, &[29], Error::TooMuchInline { bytes: 29, limit: 28 }),
        (Opcode::Write, true, &[20, 9], Error::TooMuchInline { bytes: 29, limit: 28 }),
        (Opcode::Send, false, &[1 << 31], Error::SgeTooLong { length: 1 << 31 }),
        (Opcode::Send, false, &[8, u32::MAX], Error::SgeTooLong { length: u32::MAX }),
        (Opcode::Read, true, &[8], no_data),
        (Opcode::CompareSwap, true, &[8], no_data),
    ];
    for (opcode, is_inline, lengths, error) in cases {
        let request = Sketch::new(opcode, is_inline, lengths).request(QpType::Rc);
        let (outcome, trace) = rig.trace(|| qp.send(&[request]));
        assert_eq!((outcome, trace.outline()), (Err((0, error)), String::new()));
    }
    let datagrams = rig.qp(qp_init(QpType::Ud, 4, 1, 0));
    assert_eq!(datagrams.send(&[plain_send()]), Err((0, Error::Missing { field: "wr.ud.ah" })));
}

fn a_qp_takes_only_the_opcodes_of_its_type<F: Model>(rig: Rig<F>) {
    let expected: [(QpType, &[u32]); 3] = [
        (QpType::Rc, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
        (QpType::Uc, &[0, 1, 2, 3, 7, 8, 9]),
        (QpType::Ud, &[2, 3]),
    ];
    for (qp_type, opcodes) in expected {
        let qp = rig.qp(qp_init(qp_type, 16, 2, 0));
        for opcode in 0..10 {
            let sketch = Sketch::new(Opcode::from_raw(opcode).unwrap(), false, &[8]);
            let exists = opcodes.contains(&opcode) && (opcode < 7 || rig.card == Card::ConnectX);
            let expected =
                if exists { Ok(()) } else { Err((0, Error::BadOpcode { opcode, qp_type })) };
            assert_eq!(qp.send(&[sketch.request(qp_type)]), expected);
        }
    }
}

fn a_circular_list_fills_the_queue_and_rings<F: Model>(rig: Rig<F>) {
    let shapes: [(bool, &[u32]); 4] =
        [(false, &[8]), (false, &[8, 8]), (false, &[0]), (true, &[8])];
    for (is_inline, lengths) in shapes {
        let (request, sges) =
            (Sketch::new(Opcode::Send, is_inline, lengths).request(QpType::Rc), entries(lengths));
        let [circular, straight] = [true, false].map(|is_circular| {
            let qp = rig.qp(qp_init(QpType::Rc, 4, 2, 0));
            let (outcomes, trace) = rig.trace(|| match is_circular {
                true => [
                    qp.send_altered(&request, |wr| wr.next = itself(wr)),
                    qp.receive_altered(&[(0, sges)], |wr| wr.next = itself(wr)),
                ],
                false => [qp.send(&[request; 64]), qp.receive(&[(0, sges); 64])],
            });
            let later = [qp.send(&[request]), qp.receive(&[(0, sges)])];
            for outcome in outcomes.into_iter().chain(later) {
                assert!(matches!(outcome, Err((_, Error::QueueFull { .. }))), "{outcome:?}");
            }
            trace.outline()
        });
        assert_eq!(circular, straight);
    }
}

fn too_many_entries_are_refused_without_a_look_at_them<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 2, 0));
    let outcomes = [
        qp.send_altered(&plain_send(), |wr| (wr.sg_list, wr.num_sge) = (Ptr::default(), 99)),
        qp.receive_altered(&[(0, &[])], |wr| (wr.sg_list, wr.num_sge) = (Ptr::default(), 99)),
    ];
    for outcome in outcomes {
        assert!(matches!(outcome, Err((0, Error::TooManySges { count: 99, .. }))), "{outcome:?}");
    }
}

fn a_full_send_queue_says_what_keeps_it_full<F: Model>(rig: Rig<F>) {
    for signalled in [None, Some(0), Some(2), Some(4)] {
        let qp = rig.aged_qp(extended(qp_init(QpType::Rc, 5, 1, 800)), 16u32.wrapping_neg());
        let depth = if rig.card == Card::Arbel { 8 } else { 5 };
        // The outstanding sends wrap round the ring, and follow signalled ones.
        for last in [3, 7, 11] {
            qp.send(&[plain_send().flags(SendFlags::SIGNALED); 4]).unwrap();
            rig.deliver(rig.sent(&qp, last));
        }
        let mut requests = vec![plain_send(); depth as usize];
        signalled.inspect(|&nth| requests[nth] = plain_send().flags(SendFlags::SIGNALED));
        qp.send(&requests).unwrap();
        rig.complete(Cqe::default());

        let backlog = signalled.map_or(Backlog::Unsignalled, |_| Backlog::Unpolled);
        let full = Error::QueueFull { queue: "send queue", depth, backlog };
        assert_eq!(qp.send(&[plain_send()]), Err((0, full)));
        assert_eq!(qp.send_batch(0, &[plain_send(); 2]), Err(Error::NoRoom { room: 0 }));
        assert_eq!(rig.poll(1), Err(Error::StrayCompletion { number: 0 }));
    }
}

fn a_malformed_receive_is_refused_by_name<F: Model>(rig: Rig<F>) {
    let (qp, srq) = (rig.qp(qp_init(QpType::Rc, 4, 1, 0)), rig.srq(3, 0, false));
    let limit = qp.qp.cap.max_recv_sge;
    let too_many = Error::TooManySges { count: 4, limit_name: "max_recv_sge", limit };
    assert_eq!(qp.receive(&[(0, entries(&[8; 4]))]), Err((0, too_many)));
    let too_long = Error::SgeTooLong { length: 1 << 31 };
    assert_eq!(qp.receive(&[(0, entries(&[1 << 31]))]), Err((0, too_long)));
    let full = Error::QueueFull { queue: "receive queue", depth: 4, backlog: Backlog::InFlight };
    assert_eq!(qp.receive(&receives(0..5)), Err((4, full)));

    let no_entries = Error::TooManySges { count: 1, limit_name: "the SRQ's max_sge", limit: 0 };
    assert_eq!(srq.receive(&receives(0..1)), Err((0, no_entries)));
    let full = Error::QueueFull { queue: "SRQ", depth: 3, backlog: Backlog::Unknown };
    assert_eq!(srq.receive(&[(0, entries(&[])); 4]), Err((3, full)));
}

fn an_extended_qp_takes_nothing_in_the_reset_state<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(extended(qp_init(QpType::Rc, 4, 1, 0)));
    let in_reset = Err((0, Error::Misuse { rule: "the QP is in the RESET state" }));
    for (state, expected) in [(RESET, in_reset), (INIT, Ok(()))] {
        qp.modify(state);
        assert_eq!(qp.send(&[plain_send()]), expected);
        assert_eq!(qp.send_batch(0, &[plain_send()]), expected.map_err(|(_, error)| error));
        assert_eq!(qp.receive(&receives(0..1)), expected);
    }
}

#[test]
fn connectx_refuses_a_long_read_and_a_checksum_that_it_cannot_compute() {
    let rig = Rig::connectx();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 32, 0));
    let read = |count| [Sketch::new(Opcode::Read, false, &vec![8; count]).request(QpType::Rc)];
    let too_many = Error::TooManySges { count: 31, limit_name: "max_sge_rd", limit: 30 };
    assert_eq!((qp.send(&read(30)), qp.send(&read(31))), (Ok(()), Err((0, too_many))));

    let request = SendRequest::send().to(DESTINATION).flags(SendFlags::IP_CSUM);
    let outcome = rig.qp(qp_init(QpType::RawPacket, 4, 1, 0)).send(&[request]);
    assert!(matches!(outcome, Err((0, Error::Misuse { rule })) if rule.contains("IP_CSUM")));
}

fn refusing_again_reads_no_more_of_the_ring<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 1000, 1, 0));
    while qp.send(&[plain_send()]).is_ok() {}
    let (refused, events) = crate::mem::journal::record(|| qp.send(&[plain_send()]));
    assert!(refused.is_err() && events.len() < 5, "{events:?}");
}

#[test]
fn infinihost_blames_inline_data_for_the_kernels_einval_only_without_create_flags() {
    let rig = Rig::tavor();
    STATE.with_borrow_mut(|state| state.qp_errno = libc::EINVAL);
    let refusal = |max_inline_data, create_flags| {
        let (pd, cq) = ((&rig.pd.raw).into(), (&rig.cq.raw).into());
        let comp_mask = QpInitAttrEx::HAS_PD | QpInitAttrEx::HAS_CREATE_FLAGS;
        let init = qp_init(QpType::Rc, 4, 1, max_inline_data);
        let init = QpInitAttrEx { pd, send_cq: cq, recv_cq: cq, comp_mask, create_flags, ..init };
        Qp::new(rig.context, init, ()).err().unwrap()
    };
    assert!(matches!(refusal(900, 0), Error::Invalid { field: "max_inline_data", value: 900, .. }));
    for error in [refusal(900, 1 << 1), refusal(0, 0)] {
        assert!(matches!(error, Error::Kernel { errno: libc::EINVAL, .. }), "{error}");
    }
}
