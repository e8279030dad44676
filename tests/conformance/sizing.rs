//! What a create call grants.

use crate::support::*;

cases! {
    "sizing":
    FORMATS, OURS => [
        grant_for_every_entry_count_is_stable_and_usable,
        grant_for_every_inline_length_is_stable_and_usable,
        grant_for_depths_around_each_power_of_two_is_stable,
        srq_grant_is_stable_and_usable,
        each_limit_is_enforced,
        sizes_that_overflow_are_refused,
        receive_sizes_are_ignored_with_an_srq,
        qp_that_only_sends_or_only_receives,
    ];
    FORMATS, BOTH => [each_reported_maximum_can_be_created];
    CONNECTX3, BOTH => [ud_grant_is_stable];
}
