//! Batches that are longer than the card reads ahead, which `ibv_wr_*` builds before it stamps.

use super::requests::Sketch;
use super::rig::{Model, Rig, extended, qp_init};
use super::send_checker::SendChecker;
use crate::request::{Opcode, QpType};

on_each_card!(long_batches_and_aborts_of_any_width_follow_each_other);

fn long_batches_and_aborts_of_any_width_follow_each_other<F: Model>(rig: Rig<F>) {
    let mut queue = SendChecker::new(&rig, rig.qp(extended(qp_init(QpType::Rc, 27, 14, 400))));
    let shapes: [(bool, &[u32]); 5] =
        [(false, &[8; 14]), (true, &[400]), (false, &[8]), (true, &[90, 0, 130]), (false, &[8; 5])];
    let batch = |first: usize, length: usize| {
        let shapes = shapes.iter().cycle().skip(first).take(length);
        Vec::from_iter(
            shapes.map(|&(is_inline, lengths)| Sketch::new(Opcode::Write, is_inline, lengths)),
        )
    };
    for (round, length) in [20, 3, 26, 1, 19, 26, 7].into_iter().enumerate() {
        queue.abort(&batch(round + 1, 26));
        assert_eq!(queue.post(&batch(round, 40), true), 0, "it is longer than the queue");
        assert_eq!(queue.post(&batch(round, length), round != 3), length);
        queue.retire(26);
    }
}
