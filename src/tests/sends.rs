//! Every way of posting a send.

use proptest::collection::vec;
use proptest::prelude::*;

use super::card::{bytes, word};
use super::requests::{DESTINATION, SOURCE, Sketch, any_sketch, entries, pieces, plain_send};
use super::rig::{Card, INIT, Model, RESET, Rig, WRAPS, extended, for_any, qp_init};
use super::send_checker::SendChecker;
use crate::ibv::stand_in::STATE;
use crate::ibv::verbs::QpInitAttrEx;
use crate::mlx4::provider::ConnectX;
use crate::request::{Opcode, QpType, SendFlags, SendRequest};

on_each_card!(
    each_path_posts_each_kind_of_request,
    every_size_up_to_the_limits_is_posted,
    any_traffic_crosses_the_wraps_of_the_counters,
    a_reset_queue_starts_at_its_first_slot,
);

fn sending_types<F: Model>() -> impl Iterator<Item = QpType> {
    F::QP_TYPES.iter().copied().filter(|&qp_type| qp_type != QpType::XrcReceive)
}

fn each_path_posts_each_kind_of_request<F: Model>(_: Rig<F>) {
    let payloads: [(bool, &[u32]); 7] = [
        (false, &[]),
        (false, &[8]),
        (false, &[0, 8]),
        (true, &[]),
        (true, &[0]),
        (true, &[20]),
        (true, &[3, 9]),
    ];
    let common = Sketch::new(Opcode::Send, false, &[8]);
    let rare = Sketch::new(Opcode::Send, false, &[0]);
    for qp_type in sending_types::<F>() {
        let rig = Rig::<F>::open();
        let mut queue = SendChecker::new(&rig, rig.qp(extended(qp_init(qp_type, 7, 3, 0))));
        let opcodes = (0..).map_while(Opcode::from_raw);
        for (opcode, (is_inline, lengths)) in opcodes.flat_map(|op| payloads.map(|p| (op, p))) {
            let sketch = Sketch::new(opcode, is_inline, lengths);
            let accepted = queue.post(std::slice::from_ref(&sketch), false);
            assert_eq!(queue.post(std::slice::from_ref(&sketch), true), accepted);
            queue.abort(std::slice::from_ref(&sketch));
            assert_eq!(queue.post(&[common.clone(), sketch.clone()], true), 2 * accepted);
            assert_eq!(queue.post(&[rare.clone(), sketch.clone()], false), 1 + accepted);
            queue.retire(6);
            assert_eq!(queue.post(&[common.clone(), sketch.clone()], false), 1 + accepted);
            assert_eq!(queue.post(&vec![sketch; 3], true), 3 * accepted);
            queue.retire(5);
        }
    }
}

fn every_size_up_to_the_limits_is_posted<F: Model>(_: Rig<F>) {
    for (qp_type, opcode) in [(QpType::Rc, Opcode::Write), (QpType::Ud, Opcode::Send)] {
        for inline_bytes in [0, 100, 200, 400, 800] {
            let rig = Rig::<F>::open();
            let mut queue = SendChecker::new(&rig, rig.qp(qp_init(qp_type, 2, 1, inline_bytes)));
            let granted = queue.qp.qp.cap;
            let mut accepts = |is_inline, lengths: &[u32]| {
                queue.retire(1);
                queue.post(&[Sketch::new(opcode, is_inline, lengths)], false) == 1
            };
            // Each stride takes the sizes that the one before could not.
            let most = granted.max_inline_data;
            for total in (most * 2 / 5..=most + 1).filter(|total| most < 256 || total + 9 > most) {
                assert_eq!(accepts(true, &[total]), total <= most);
                assert_eq!(accepts(true, &[total / 3, total - total / 3]), total <= most);
            }
            for count in [granted.max_send_sge, granted.max_send_sge + 1] {
                assert_eq!(accepts(false, &vec![8; count as usize]), count == granted.max_send_sge);
            }
        }
    }
}

fn any_traffic_crosses_the_wraps_of_the_counters<F: Model>(_: Rig<F>) {
    let step = (vec(any_sketch(), 1..5), any::<bool>(), 0..5u32);
    let sizes = prop::sample::select(vec![(1, 0), (4, 60), (6, 200), (6, 800)]);
    for (wrap, qp_type) in WRAPS.into_iter().zip([QpType::Rc, QpType::Uc, QpType::Ud, QpType::Rc]) {
        for_any(4, (sizes.clone(), vec(step.clone(), 24)), |((entries, inline_bytes), steps)| {
            let rig = Rig::<F>::open();
            let init = extended(qp_init(qp_type, 5, entries, inline_bytes));
            // Two laps before the wrap, where every owner bit is as in a new ring.
            let laps = 2 * rig.qp(init).sq.count.next_power_of_two();
            let mut queue = SendChecker::new(&rig, rig.aged_qp(init, wrap.wrapping_sub(laps)));
            let plain = vec![Sketch::new(Opcode::Send, false, &[8]); 2];
            while queue.posted + 6 < laps {
                queue.post(&plain, false);
                queue.retire(2);
            }
            for (sketches, is_batch, completed) in steps {
                queue.abort(&sketches[1..]);
                queue.post(&sketches, is_batch);
                queue.retire(completed);
            }
            while queue.retired <= laps {
                queue.post(&plain, false);
                queue.retire(2);
            }
        });
    }
}

fn a_reset_queue_starts_at_its_first_slot<F: Model>(rig: Rig<F>) {
    let mut queue = SendChecker::new(&rig, rig.qp(qp_init(QpType::Rc, 4, 6, 0)));
    let wide = vec![Sketch::new(Opcode::Send, false, &[8; 6]); 3];
    for _ in 0..2 {
        assert_eq!(queue.post(&wide[..1], false), 1);
        assert_eq!(queue.post(&wide, false), 3);
        queue.retire(2);
        queue.qp.modify(RESET);
        assert!(rig.card != Card::Arbel || word(queue.qp.send_record) == 0);
        queue.qp.modify(INIT);
        (queue.posted, queue.retired) = (0, 0);
    }
    let depth = queue.depth();
    assert_eq!(queue.qp.send_plain(0..u64::from(depth) + 1).unwrap_err().0, depth as usize);
}

#[test]
fn arbel_rings_for_at_most_255_sends_and_tavor_once() {
    fn doorbells<F: Model>(rig: Rig<F>, count: u64) -> Vec<u64> {
        let qp = rig.qp(qp_init(QpType::Rc, 600, 1, 0));
        let (outcome, trace) = rig.trace(|| qp.send_plain(0..count));
        outcome.unwrap();
        Vec::from_iter(trace.device_stores().iter().map(|(.., value)| value >> 32))
    }
    assert_eq!(doorbells(Rig::arbel(), 255), [0xff00_000a]);
    assert_eq!(doorbells(Rig::arbel(), 512), [0xff00_000a, 0xff00_ff0a, 0x0201_fe0a]);
    assert_eq!(doorbells(Rig::tavor(), 512), [600 * 64 + 0x0a]);
}

#[test]
fn infinihost_puts_each_flag_in_its_place() {
    let qp = Rig::tavor().qp(qp_init(QpType::Rc, 8, 1, 0));
    qp.send(&Vec::from_iter((0..8).map(|flags| plain_send().flags(SendFlags(flags))))).unwrap();
    assert!((0..8).map(|nth| word(qp.sq.slot(nth).start + 8)).eq([1, 1, 9, 9, 3, 3, 11, 11]));
}

#[test]
fn arbel_finds_each_next_slot_before_anything_is_posted() {
    let sq = Rig::arbel().qp(qp_init(QpType::Rc, 4, 1, 0)).sq;
    assert_eq!([0, 1, 2, 3].map(|nth| word(sq.slot(nth).start)), [0x140, 0x180, 0x1c0, 0x100]);
}

#[test]
fn blueflame_takes_what_fits_in_half_of_the_register() {
    // The WQEs are of 16 segments and of 17.
    for (register, inline_bytes, stores) in [(512, 224, 32), (512, 225, 1), (0, 8, 1)] {
        let rig = Rig::<ConnectX>::open_with(32, register);
        let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 400));
        let (_, trace) =
            rig.trace(|| qp.send(&[SendRequest::send().inline(pieces(&[inline_bytes]))]));
        assert_eq!(trace.device_stores().len(), stores);
    }
}

#[test]
fn connectx_puts_the_qps_and_the_ports_flags_in_each_wqe() {
    let flags_and_immediate = |init, is_ethernet, request| {
        let rig = Rig::connectx();
        STATE.with_borrow_mut(|state| state.is_ethernet = is_ethernet);
        let qp = rig.qp(init);
        qp.send(&[request]).unwrap();
        bytes(qp.sq.slot(0))[8..16].to_vec()
    };
    let [rc, ud, raw] = [QpType::Rc, QpType::Ud, QpType::RawPacket].map(|t| qp_init(t, 4, 2, 0));
    let checksummed = plain_send().flags(SendFlags::IP_CSUM);
    let split_frame = SendRequest::send().gather(entries(&[2, 8]));
    let cases = [
        (QpInitAttrEx { sq_sig_all: 1, ..rc }, false, plain_send(), [0, 0, 0, 0x0c, 0, 0, 0, 0]),
        (rc, true, checksummed, [0; 8]),
        (ud, false, checksummed.to(DESTINATION), [0, 0, 0, 0x30, 0, 0, 0, 0]),
        (raw, false, plain_send(), [0, 0, 0, 0x02, 0, 0, 0, 0]),
        (raw, true, checksummed, [1, 2, 0, 0x32, 3, 4, 5, 6]),
        (raw, true, split_frame, [1, 2, 0, 0x02, SOURCE[16], SOURCE[17], SOURCE[18], SOURCE[19]]),
    ];
    for (init, is_ethernet, request, expected) in cases {
        assert_eq!(flags_and_immediate(init, is_ethernet, request), expected);
    }
}
