//! XRC domains, SRQs and QPs.

use crate::support::*;

cases! {
    "xrc":
    MLX4, BOTH => [
        sends_reach_the_srq_that_they_name,
        write_read_and_atomic,
        srq_of_another_domain_is_out_of_reach,
        second_context_shares_the_domain_and_the_target,
        write_is_refused_by_the_srq_of_another_process,
        destroying_an_srq_cleans_its_completions,
        ordinary_srq_has_no_number,
        a_destruction_that_waits_holds_up_no_other_kind_of_queue,
    ];
    CONNECTX3, OURS => [destroying_an_srq_spares_a_datagram_with_its_number];
}
