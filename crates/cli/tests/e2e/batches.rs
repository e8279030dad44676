//! The `ibv_wr_*` API, which the stock provider lacks.

use crate::support::*;

cases! {
    "batches":
    CONNECTX3, OURS => [
        abort_discards_the_batch,
        nothing_starts_before_the_batch_is_complete,
        empty_batch,
        one_bad_request_fails_the_batch,
        batch_longer_than_the_queue,
        datagram_address_comes_before_or_after_the_data,
        both_apis_share_a_queue,
        operations_that_the_qp_lacks_are_refused_at_creation,
    ];
}

/// Runs the cases that were written for `ibv_post_send` with every send made through `ibv_wr_*`.
fn rerun(card: Card, program: &str, cases: impl IntoIterator<Item: AsRef<str>>) {
    let fabric = Fabric::new(card, Provider::Ferrule);
    for case in cases {
        fabric.case(program, case.as_ref()).env("EXTENDED_QPS", "1").conforms();
    }
}

#[test]
fn every_opcode_on_rc_uc_and_ud() {
    rerun(Card::ConnectX3, "traffic", case_names("traffic"));
}

#[test]
fn errors_and_flushes() {
    rerun(Card::ConnectX3, "completions", case_names("completions"));
}

#[test]
fn long_batches_and_full_descriptors() {
    rerun(Card::ConnectX3, "queues", ["long_lists", "small_rings_wrap_at_every_stride"]);
    rerun(Card::ConnectX3, "sizing", ["f1_every_entry_count", "f1_every_inline_length"]);
}

#[test]
fn xrc() {
    rerun(Card::ConnectX3, "xrc", case_names("xrc"));
}

#[test]
fn windows() {
    rerun(Card::ConnectX3, "windows", case_names("windows"));
}

#[test]
fn raw_packets_and_roce() {
    rerun(Card::Roce, "ethernet", case_names("ethernet"));
}
