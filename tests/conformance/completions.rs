//! Error and flush completions.

use crate::support::*;

cases! {
    "completions":
    FORMATS, BOTH => [
        gather_outside_a_region,
        read_into_a_region_without_local_write,
        remote_access_outside_a_region,
        remote_access_without_the_right,
        key_of_a_deregistered_region,
        misaligned_atomic,
        receive_too_short,
        receive_with_a_bad_key,
        no_receive_until_the_retries_run_out,
        send_waits_for_a_late_receive,
        peer_is_gone,
        unreliable_sends_are_dropped_quietly,
        datagram_with_the_wrong_qkey,
        error_state_flushes_both_queues,
        one_error_then_flushes,
        reset_revives_a_failed_qp,
    ];
}
