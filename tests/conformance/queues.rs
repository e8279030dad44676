//! The queues over time: wrapping, long lists, sharing, cleaning and resizing.

use crate::support::*;

cases! {
    "queues":
    FORMATS, BOTH => [
        long_lists,
        sixteen_bit_counters_wrap,
        small_rings_wrap_at_every_stride,
        one_poll_takes_many,
        srq_entries_return_in_any_order,
        cleaning_keeps_the_completions_of_others,
        cleaning_gives_receives_back_to_the_srq,
        resize_keeps_pending_completions,
        resize_down_and_to_the_same_size,
        resize_while_completions_arrive,
        many_queues_at_once,
        posts_before_the_qp_is_ready_are_accepted,
        qp_slot_is_reused_by_another_thread,
        objects_in_use_cannot_be_destroyed,
        resize_below_what_is_pending,
    ];
}
