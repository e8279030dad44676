//! The `ibv_wr_*` API, which the stock provider lacks.

use crate::support::*;

cases! {
    "batches":
    FORMATS, OURS => [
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
fn rerun(cards: &[Card], program: &str, cases: impl IntoIterator<Item: AsRef<str>>) {
    for case in cases {
        for fabric in fabrics(cards, OURS) {
            fabric.case(program, case.as_ref()).env("EXTENDED_QPS", "1").conforms();
        }
    }
}

#[test]
fn every_opcode_on_rc_uc_and_ud() {
    rerun(FORMATS, "traffic", case_names("traffic"));
}

#[test]
fn errors_and_flushes() {
    rerun(FORMATS, "completions", case_names("completions"));
}

#[test]
fn long_batches_and_full_descriptors() {
    rerun(FORMATS, "queues", ["long_lists", "small_rings_wrap_at_every_stride"]);
    rerun(
        FORMATS,
        "sizing",
        [
            "grant_for_every_entry_count_is_stable_and_usable",
            "grant_for_every_inline_length_is_stable_and_usable",
        ],
    );
}

#[test]
fn xrc() {
    rerun(CONNECTX3, "xrc", case_names("xrc"));
}

#[test]
fn windows() {
    rerun(CONNECTX3, "windows", case_names("windows"));
}

#[test]
fn raw_packets_and_roce() {
    rerun(ROCE, "ethernet", case_names("ethernet"));
}
