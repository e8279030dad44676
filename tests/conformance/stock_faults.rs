//! The faults of the stock providers, each with the case that shows it. Other modules run these
//! cases on ours. Here each must fail on stock in its own way, which proves that the case sees
//! that fault and not another.
//!
//! Two known faults are tested elsewhere, as neither fails a case. Stock mlx4 shifts by 64 bits
//! for a `max_recv_wr` of 0: `sizing::qp_that_only_sends_or_only_receives`. Both print on the
//! program's standard output: `rings::only_stock_prints_a_local_qp_operation_error`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use self::Symptom::{Crashes, Says};
use crate::support::Card::{Arbel, ConnectX3, Roce, Tavor};
use crate::support::*;

enum Symptom {
    /// The case's failed check, or the card's finding, holds all of these.
    Says(&'static [&'static str]),
    /// A crash beneath the provider's code, as `preload/crash.c` reports it.
    Crashes(&'static str),
}

/// What a case says of a request that should have been refused.
const POSTED: &str = "try_post(p.a, refused) is 0";

fn check_stock_fails(card: Card, program: &str, case: &str, symptom: Symptom) {
    let fabric = Fabric::new(card, Provider::Stock);
    let job = fabric.case(program, case);
    let output = match symptom {
        Says(facts) => {
            let output = job.run();
            assert!(output.status.code() == Some(1) || output.blames_the_provider(), "{output}");
            facts.iter().fold(output, |output, fact| output.stderr_has(fact))
        }
        Crashes(how) => {
            let output = job.preload("crash").run().stderr_has(&format!("crashed {how}"));
            assert_eq!(output.status.signal(), Some(Signal::SEGV.as_raw()), "{output}");
            output.stderr_has(if MTHCA.contains(&card) { "/libmthca" } else { "/libmlx4" })
        }
    };
    assert!(!output.libraries.is_empty(), "the case never opened the device: {output}");
}

macro_rules! faults {
    ($($fault:ident on $($card:ident),+: $program:ident::$case:ident => $symptom:expr;)+) => {$(
        #[test]
        fn $fault() {
            for card in [$($card),+] {
                check_stock_fails(card, stringify!($program), stringify!($case), $symptom);
            }
        }
    )+};
}

faults! {
    size_of_64_units_reads_as_0 on ConnectX3:
        refusals::descriptor_of_the_whole_largest_stride => Says(&["size is 0"]);
    first_lap_of_the_largest_stride_is_unstamped on ConnectX3:
        direct::first_lap_is_stamped_at_every_stride => Says(&["is 0 (0), expected == STAMP"]);
    granted_entries_exceed_the_limit on ConnectX3:
        sizing::grant_for_every_entry_count_is_stable_and_usable => Says(&["max_send_sge is 62"]);
    granted_depth_exceeds_the_limit on ConnectX3:
        sizing::grant_for_depths_around_each_power_of_two_is_stable
        => Says(&["max_recv_wr is 16384"]);
    read_may_exceed_max_sge_rd on ConnectX3:
        refusals::read_with_more_entries_than_reads_may_have
        => Says(&[POSTED, "31 scatter entries"]);
    negative_entry_count_is_posted on ConnectX3, Arbel, Tavor:
        refusals::send_with_negative_entries => Says(&[POSTED, "size is 0"]);
    inline_total_overflows on ConnectX3, Arbel, Tavor:
        refusals::inline_lengths_that_overflow => Crashes("past a buffer");
    two_gibibytes_become_an_inline_segment on ConnectX3, Arbel, Tavor:
        refusals::length_that_reads_as_the_inline_flag => Says(&[POSTED, "length 0x80000000"]);
    empty_scatter_entry_reaches_the_card on ConnectX3, Arbel, Tavor:
        traffic::empty_scatter_entries_move_no_bytes
        => Says(&["byte 0 of 64 is 0", "a length of 0 means 2 GiB"]);
    empty_gather_entry_reaches_the_card on Arbel, Tavor:
        traffic::empty_gather_entries_move_no_bytes
        => Says(&["local QP operation error", "a byte count of 0"]);
    unbinding_dereferences_null on ConnectX3:
        windows::unbinding_without_a_region => Crashes("on a null pointer");
    opcode_is_posted_on_the_wrong_transport on ConnectX3, Arbel, Tavor:
        refusals::opcode_that_the_transport_lacks => Says(&[POSTED, "UC QPs have no RDMA read"]);
    destination_of_a_read_is_inlined on ConnectX3, Arbel, Tavor:
        refusals::inline_flag_on_a_read_or_an_atomic => Says(&[POSTED, "is marked inline"]);
    atomic_overruns_its_slot on ConnectX3, Arbel, Tavor:
        refusals::atomic_that_outgrows_its_slot => Says(&[POSTED, "takes 80 bytes"]);
    bind_overruns_its_slot on ConnectX3:
        windows::entries_on_a_bind_or_invalidation_are_not_written
        => Says(&["local QP operation error", "takes 80 bytes"]);
    refused_wqe_goes_to_blueflame on Roce:
        refusals::checksum_where_the_port_has_none => Says(&["s for a completion"]);
    refused_inline_data_overwrites_stamps on ConnectX3:
        direct::refused_inline_send_leaves_the_stamps
        => Says(&["(0x3c000080), expected == STAMP"]);
    refusal_breaks_the_links on Arbel, Tavor:
        refusals::links_survive_a_refusal => Says(&["holds the link"]);
    receive_descriptor_is_smaller_than_granted on Arbel:
        sizing::grant_for_every_entry_count_is_stable_and_usable => Says(&["past the 32 bytes"]);
    work_queue_mask_is_wrong on Roce:
        ethernet::work_queue_whose_depth_is_no_power_of_two
        => Says(&["wr_id 96 completed with 'success', expected wr_id 0"]);
    stale_completion_flags_survive on ConnectX3:
        windows::remote_invalidation_leaves_no_stale_flags
        => Says(&["wc_flags & ~IBV_WC_GRH is 4294967294"]);
    cleaning_an_xrc_srq_drops_a_datagram on ConnectX3:
        xrc::destroying_an_srq_spares_a_datagram_with_its_number
        => Says(&["ibv_poll_cq(p.b->recv_cq", "is 0 (0), expected == 1"]);
    good_completions_are_lost_to_a_bad_one on ConnectX3, Arbel, Tavor:
        rings::good_completions_before_an_unknown_qp_are_reported
        => Says(&["ibv_poll_cq(", "is -2"]);
    raw_send_reads_a_missing_entry on Roce:
        ethernet::raw_requests_that_are_refused => Crashes("on a null pointer");
    ignored_receive_depth_is_refused on ConnectX3:
        sizing::receive_sizes_are_ignored_with_an_srq
        => Says(&["ibv_create_qp_ex(", "Invalid argument"]);
    heap_bytes_enter_a_datagram on ConnectX3:
        direct::no_heap_bytes_enter_a_datagram => Says(&["vlan is 42405 (0xa5a5)"]);
    allocator_is_given_foreign_memory on ConnectX3:
        direct::allocators_free_only_what_they_made => Says(&["which was not allocated here"]);
    static_rate_is_stored_raw on Arbel, Tavor:
        rings::static_rate_is_a_card_code => Says(&["is 7 (0x7), expected <= HIGHEST_CODE"]);
    full_srq_returns_minus_one on ConnectX3, Arbel, Tavor:
        refusals::full_srq => Says(&["try_recv_list(p.b, list, &bad) is -1"]);
    failed_create_leaves_errno_unset on ConnectX3, Arbel, Tavor:
        refusals::create_that_fails_sets_errno => Says(&["errno_location ()) is 0"]);
    datagram_without_an_address_crashes on ConnectX3, Arbel, Tavor:
        refusals::datagram_without_an_address => Crashes("on a null pointer");
}
