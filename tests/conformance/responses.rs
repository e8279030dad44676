//! The order in which the two ends of an RC connection find a request's faults.

use crate::support::*;

cases! {
    "responses":
    FORMATS, BOTH => [
        bad_rkey_comes_before_a_bad_lkey,
        misalignment_comes_before_a_bad_lkey,
        atomic_with_a_bad_lkey_changes_its_target,
        atomic_entries_hold_exactly_8_bytes,
        only_a_one_packet_write_with_a_bad_rkey_fails_its_receive,
        read_depth_0_stops_only_infinihost,
        vendor_errors_are_those_of_real_logs,
    ];
}
