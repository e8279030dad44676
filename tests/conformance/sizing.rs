//! What a create call grants.

use crate::support::*;

cases! {
    "sizing":
    FORMATS, OURS => [
        f1_every_entry_count,
        f1_every_inline_length,
        f1_depths_around_each_power_of_two,
        f1_srq_grant_is_stable_and_usable,
        f5_each_limit_is_enforced,
        sizes_that_overflow_are_refused,
        p7_receive_sizes_are_ignored_with_an_srq,
        p7_qp_that_only_sends_or_only_receives,
    ];
    FORMATS, BOTH => [f5_each_reported_maximum_can_be_created];
    CONNECTX3, BOTH => [f1_ud_grant_is_stable];
}
