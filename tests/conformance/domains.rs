//! Thread domains and parent domains, which the stock provider lacks.

use crate::support::*;

cases! {
    "domains":
    FORMATS, OURS => [
        threads_work_in_domains_of_their_own,
        another_thread_may_add_qps_to_a_domains_cq,
        parent_domain_protects_as_its_pd_does,
        domains_in_use_cannot_be_freed,
        parent_domain_needs_a_pd,
        custom_allocator_supplies_the_rings,
        custom_allocator_may_decline,
        custom_allocator_may_run_out,
        a_qp_without_rings_keeps_its_memory_until_it_is_destroyed,
    ];
}
