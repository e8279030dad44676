//! Every opcode on every transport, with the data checked.

use crate::support::*;

cases! {
    "traffic":
    ALL_CARDS, BOTH => [
        send,
        send_with_immediate,
        rdma_write,
        rdma_write_with_immediate,
        rdma_read,
        atomics,
        gather_and_scatter,
        every_inline_length,
        inline_send_of_nothing,
        receive_of_no_entries,
        inline_data_is_copied_by_the_post,
        receives_on_the_same_bytes,
        receive_overhangs_its_region,
        only_signalled_sends_complete,
        fenced_send_sees_the_read_before_it,
        datagram_names_its_source,
        multicast_reaches_each_member_once,
        region_with_an_address_of_its_own,
        two_contexts_and_a_large_message,
    ];
    ALL_CARDS, OURS => [empty_gather_entries_move_no_bytes, empty_scatter_entries_move_no_bytes];
}
