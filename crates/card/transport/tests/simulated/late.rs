//! A card that acts on its doorbells late.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_rings::{Memory, Opcode};
use ferrule_transport::FindingKind;

use crate::lab::*;

fn late_lab(seed: u64) -> Lab {
    let mut lab = Lab::new();
    lab.fabric.set_late(PROCESS, true);
    lab.fabric.set_seed(PROCESS, seed);
    lab
}

/// The completions of 5 requests on each of 4 QPs, in their order.
fn order_of_completions(seed: u64) -> Vec<(u32, u64)> {
    let mut lab = late_lab(seed);
    let qps = [(); 4].map(|()| lab.pair()[0]);
    for &qp in qps.iter().cycle().take(20) {
        lab.post(qp, Opcode::Write, 8);
    }
    assert!(lab.poll().is_empty());
    lab.wait_for(20).iter().map(|cqe| (cqe.qpn, cqe.counter)).collect()
}

#[test]
fn a_seed_decides_how_qps_interleave_and_each_keeps_its_order() {
    let orders: BTreeSet<_> = (0..5).map(order_of_completions).collect();
    assert!(orders.len() > 2 && orders.contains(&order_of_completions(0)));
    for mut order in orders {
        order.sort_by_key(|&(qpn, _)| qpn);
        assert!(order.is_sorted(), "{order:?}");
    }
}

#[test]
fn only_a_change_to_the_bytes_in_flight_is_reported() {
    let length = 3 * MIB;
    let cases = [
        (Opcode::Write, 0, true),
        (Opcode::Write, length / 2, true),
        (Opcode::Write, length - 1, true),
        (Opcode::Write, length, false),
        (Opcode::Read, 0, false),
    ];
    for (opcode, offset, is_reported) in cases {
        let mut lab = late_lab(1);
        let [from, _] = lab.pair();
        lab.post(from, opcode, length);
        lab.memory.write(SOURCE + u64::from(offset), &[1]).unwrap();
        assert_eq!(lab.statuses(1), ["ok"]);
        let kinds: Vec<_> =
            lab.fabric.take_findings().iter().filter_map(|finding| finding.kind).collect();
        assert_eq!(
            kinds,
            Vec::from_iter(is_reported.then_some(FindingKind::BufferChanged)),
            "{opcode} at {offset}"
        );
    }
}

#[test]
fn a_change_between_the_slices_of_a_long_request_is_reported() {
    let mut lab = late_lab(1);
    let [from, _] = lab.pair();
    lab.post(from, Opcode::Write, 3 * MIB);
    assert!(lab.turn(Duration::MAX) && lab.poll().is_empty());
    lab.memory.write(SOURCE + u64::from(2 * MIB), &[1]).unwrap();
    assert_eq!(lab.statuses(1), ["ok"]);
    assert_eq!(lab.fabric.take_findings()[0].kind, Some(FindingKind::BufferChanged));
}
