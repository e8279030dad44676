//! The faults of the stock providers, each with the case that shows it. Other modules run these
//! cases on ours. Here they must fail on stock, which proves that they can tell the difference.
//!
//! Two known faults are tested elsewhere, as neither fails a case. Stock mlx4 shifts by 64 bits
//! for a `max_recv_wr` of 0: `sizing::qp_that_only_sends_or_only_receives`. Both print on the
//! program's standard output: `rings::only_stock_prints_a_local_qp_operation_error`.

use std::os::unix::process::ExitStatusExt;

use crate::support::Card::{Arbel, ConnectX3, Roce, Tavor};
use crate::support::*;

fn check_stock_fails(card: Card, program: &str, case: &str) {
    assert!(case_names(program).contains(case), "{program} has no case {case}");
    let output = Fabric::new(card, Provider::Stock).case(program, case).run();
    let crashed = output.status.signal() == Some(rustix::process::Signal::SEGV.as_raw());
    let failed = output.stderr.contains("FAILED at ") || output.blames_the_provider();
    assert!(crashed || failed, "stock passes: {output}");
    assert!(!output.libraries.is_empty(), "the case never opened the device: {output}");
}

macro_rules! faults {
    ($($fault:ident on $($card:ident),+: $program:ident::$case:ident;)+) => {$(
        #[test]
        fn $fault() {
            $(check_stock_fails($card, stringify!($program), stringify!($case));)+
        }
    )+};
}

faults! {
    size_of_64_units_reads_as_0 on ConnectX3:
        refusals::descriptor_of_the_whole_largest_stride;
    first_lap_of_the_largest_stride_is_unstamped on ConnectX3:
        direct::first_lap_is_stamped_at_every_stride;
    granted_entries_exceed_the_limit on ConnectX3:
        sizing::grant_for_every_entry_count_is_stable_and_usable;
    granted_depth_exceeds_the_limit on ConnectX3:
        sizing::grant_for_depths_around_each_power_of_two_is_stable;
    raw_packet_grant_doubles on Roce:
        ethernet::raw_grant_is_stable_and_fits_a_descriptor;
    read_may_exceed_max_sge_rd on ConnectX3:
        refusals::read_with_more_entries_than_reads_may_have;
    negative_entry_count_is_posted on ConnectX3, Arbel, Tavor:
        refusals::send_with_negative_entries;
    inline_total_overflows on ConnectX3, Arbel, Tavor:
        refusals::inline_lengths_that_overflow;
    two_gibibytes_become_an_inline_segment on ConnectX3, Arbel, Tavor:
        refusals::length_that_reads_as_the_inline_flag;
    empty_scatter_entry_reaches_the_card on ConnectX3, Arbel, Tavor:
        traffic::empty_scatter_entries_move_no_bytes;
    empty_gather_entry_reaches_the_card on Arbel, Tavor:
        traffic::empty_gather_entries_move_no_bytes;
    unbinding_dereferences_null on ConnectX3:
        windows::unbinding_without_a_region;
    opcode_is_posted_on_the_wrong_transport on ConnectX3, Arbel, Tavor:
        refusals::opcode_that_the_transport_lacks;
    destination_of_a_read_is_inlined on ConnectX3, Arbel, Tavor:
        refusals::inline_flag_on_a_read_or_an_atomic;
    atomic_overruns_its_slot on ConnectX3, Arbel, Tavor:
        refusals::atomic_that_outgrows_its_slot;
    bind_overruns_its_slot on ConnectX3:
        windows::entries_on_a_bind_or_invalidation_are_not_written;
    refused_wqe_goes_to_blueflame on Roce:
        refusals::checksum_where_the_port_has_none;
    refused_inline_data_overwrites_stamps on ConnectX3:
        direct::refused_inline_send_leaves_the_stamps;
    refusal_breaks_the_links on Arbel, Tavor:
        refusals::links_survive_a_refusal;
    receive_descriptor_is_smaller_than_granted on Arbel:
        sizing::grant_for_every_entry_count_is_stable_and_usable;
    work_queue_mask_is_wrong on Roce:
        ethernet::work_queue_whose_depth_is_no_power_of_two;
    stale_completion_flags_survive on ConnectX3:
        windows::remote_invalidation_leaves_no_stale_flags;
    cleaning_an_xrc_srq_drops_a_datagram on ConnectX3:
        xrc::destroying_an_srq_spares_a_datagram_with_its_number;
    good_completions_are_lost_to_a_bad_one on ConnectX3, Arbel, Tavor:
        rings::good_completions_before_an_unknown_qp_are_reported;
    raw_send_reads_a_missing_entry on Roce:
        ethernet::raw_requests_that_are_refused;
    tso_is_advertised_but_refused on Roce:
        ethernet::segmentation_is_not_advertised;
    ignored_receive_depth_is_refused on ConnectX3:
        sizing::receive_sizes_are_ignored_with_an_srq;
    heap_bytes_enter_a_datagram on ConnectX3:
        direct::no_heap_bytes_enter_a_datagram;
    allocator_is_given_foreign_memory on ConnectX3:
        direct::allocators_free_only_what_they_made;
    static_rate_is_stored_raw on Arbel, Tavor:
        rings::static_rate_is_a_card_code;
    full_srq_returns_minus_one on ConnectX3, Arbel, Tavor:
        refusals::full_srq;
    failed_create_leaves_errno_unset on ConnectX3, Arbel, Tavor:
        refusals::create_that_fails_sets_errno;
    datagram_without_an_address_crashes on ConnectX3, Arbel, Tavor:
        refusals::datagram_without_an_address;
}
