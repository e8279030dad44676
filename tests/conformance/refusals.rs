//! Requests that must be refused, with the queue left usable.

use crate::support::*;

cases! {
    "refusals":
    FORMATS, OURS => [
        too_many_entries_or_inline_bytes,
        unknown_opcode,
        links_survive_a_refusal,
        full_send_queue,
        full_receive_queue,
        full_srq,
        receive_with_too_many_or_negative_entries,
        receive_on_a_qp_that_has_an_srq,
        send_with_negative_entries,
        inline_lengths_that_overflow,
        length_that_reads_as_the_inline_flag,
        opcode_that_the_transport_lacks,
        inline_flag_on_a_read_or_an_atomic,
        atomic_that_outgrows_its_slot,
        datagram_without_an_address,
        create_that_fails_sets_errno,
    ];
    MTHCA, OURS => [opcodes_that_infinihost_lacks];
    ROCE, OURS => [checksum_where_the_port_has_none];
    CONNECTX3, OURS => [
        descriptor_of_the_whole_largest_stride,
        read_with_more_entries_than_reads_may_have,
    ];
}
