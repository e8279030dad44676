//! The mlx4dv calls, from a program that is linked against `libmlx4.so.1`.

use crate::support::*;

cases! {
    "direct":
    CONNECTX3, BOTH => [
        program_drives_the_rings_itself,
        exposed_cq_is_not_cleaned,
        exposed_srq,
        receive_ring_of_a_qp_with_an_srq_lies_after_the_send_ring,
        inline_receive_size_sets_the_stride,
        buffer_allocators,
    ];
    ROCE, BOTH => [exposed_work_queues_take_numbers_from_one_range];
    CONNECTX3, OURS => [
        allocators_free_only_what_they_made,
        an_allocator_must_give_whole_pages,
        first_lap_is_stamped_at_every_stride,
        refused_inline_send_leaves_the_stamps,
        no_heap_bytes_enter_a_datagram,
    ];
}

#[test]
fn the_loader_has_no_warning() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        fabric.case("direct", "exposed_srq").env("LD_BIND_NOW", "1").passes().stderr_is_empty();
    }
}
