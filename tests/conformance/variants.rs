//! The same programs on each variant of the kernel interface and of the CQE.

use crate::support::*;

#[test]
fn every_cqe_size() {
    let cases = [
        ("traffic", "send_with_immediate"),
        ("completions", "one_error_then_flushes"),
        ("events", "each_arming_gives_one_notice"),
        ("queues", "cleaning_keeps_the_completions_of_others"),
        ("queues", "resize_keeps_pending_completions"),
        ("extended_cq", "fields_of_a_receive"),
        ("extended_cq", "timestamps_lie_between_readings_of_the_clock"),
        ("direct", "program_drives_the_rings_itself"),
    ];
    for size in ["32", "64", "128", "256"] {
        for fabric in fabrics(CONNECTX3, BOTH) {
            for (program, case) in cases {
                fabric.case(program, case).flags(["--cqe-size", size]).conforms();
            }
        }
    }
}

fn by_write(cards: &[Card], cases: &[(&str, &str)]) {
    for fabric in fabrics(cards, BOTH) {
        for (program, case) in cases {
            fabric.case(program, case).flags(["--commands", "write"]).conforms();
        }
    }
}

#[test]
fn basic_commands_by_write() {
    let cases = [
        ("traffic", "gather_and_scatter"),
        ("traffic", "multicast_reaches_each_member_once"),
        ("events", "solicited_only"),
        ("events", "srq_limit"),
        ("queues", "resize_down_and_to_the_same_size"),
        ("queues", "objects_in_use_cannot_be_destroyed"),
    ];
    by_write(ALL_CARDS, &cases);
}

#[test]
fn extended_commands_by_write() {
    let cases = [
        ("extended_cq", "timestamps_lie_between_readings_of_the_clock"),
        ("extended_cq", "moderation_delays_a_notice_but_never_loses_it"),
        ("xrc", "second_context_shares_the_domain_and_the_target"),
        ("windows", "local_invalidation"),
        ("windows", "reregister_translation"),
        ("ethernet", "rss_spreads_by_the_hash"),
        ("direct", "inline_receive_size_sets_the_stride"),
    ];
    by_write(ROCE, &cases);
}
