//! The extended CQ, timestamps and moderation.

use crate::support::*;

cases! {
    "extended_cq":
    MLX4, BOTH => [
        fields_of_a_receive,
        batch_of_sends_and_an_error,
        queues_can_be_set_up_inside_a_poll,
        fields_that_the_card_lacks_are_refused,
        moderation_delays_a_notice_but_never_loses_it,
    ];
    CONNECTX3, BOTH => [timestamps_lie_between_readings_of_the_clock];
}

#[test]
fn infinihost_has_it_too_on_ours() {
    for fabric in fabrics(MTHCA, OURS) {
        for case in ["fields_of_a_receive", "batch_of_sends_and_an_error"] {
            fabric.case("extended_cq", case).conforms();
        }
    }
}
