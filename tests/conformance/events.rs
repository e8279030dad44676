//! Completion channels and asynchronous events.

use crate::support::*;

cases! {
    "events":
    FORMATS, BOTH => [
        each_arming_gives_one_notice,
        solicited_only,
        srq_limit,
        last_wqe_reached,
        first_message_in_rtr,
        send_queue_drained,
        cq_overrun,
    ];
}
