//! RoCE addresses, raw packets, flow steering, checksums, work queues and RSS.

use crate::support::*;

cases! {
    "ethernet":
    ROCE, BOTH => [
        raw_frames_arrive_unchanged,
        flows_choose_the_qp,
        checksums_are_filled_in_and_checked,
        rss_spreads_by_the_hash,
        roce_datagram_on_a_vlan_and_to_the_other_port,
        roce_needs_a_global_address,
        segmentation_is_advertised,
        raw_grant_is_no_less_than_stocks,
    ];
    ROCE, OURS => [
        raw_requests_that_are_refused,
        raw_grant_fits_a_descriptor,
        work_queue_whose_depth_is_no_power_of_two,
    ];
}
