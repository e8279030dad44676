//! The kernel's checks and event files. They are the card's doing, so the stock provider is the witness.

use std::fs;

use crate::support::*;

const STOCK: &[Provider] = &[Provider::Stock];

fn says(case: &str, facts: &[&str]) {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    facts
        .iter()
        .fold(fabric.case("commands", case).passes(), |output, fact| output.stderr_has(fact));
}

#[test]
fn refused_registrations_name_the_page_or_the_flag() {
    let facts = [
        "ibv_reg_mr failed: EFAULT",
        "is read-only",
        "is not mapped",
        "PROT_NONE",
        "add IBV_ACCESS_LOCAL_WRITE",
        "iova is 0x1",
    ];
    says("registration_checks_each_page", &facts);
}

#[test]
fn refused_attributes_are_named_with_their_limits() {
    let facts = [
        "QP 0x208: ibv_modify_qp failed: EINVAL",
        "port_num is 3, and must be from 1 to 2",
        "pkey_index is 128, and must be from 0 to 127",
        "path_mtu is 6",
        "ah_attr.port_num is 2, and the QP is on port 1",
        "max_dest_rd_atomic is 17, and the device's max_qp_rd_atom is 16",
        "max_rd_atomic is 129, and the device's max_qp_init_rd_atom is 128",
    ];
    says("refused_values_leave_the_qp_as_it_was", &facts);
}

/// Its probes are refused on both paths, and none of that is a finding.
#[test]
fn libibverbs_uses_ioctl_unless_the_kernel_has_only_write() {
    const REFUSED_IOCTL: &str = r#""command":"ioctl","errno":25"#;
    for (commands, falls_back) in [("ioctl", false), ("write", true)] {
        for fabric in fabrics(ALL_CARDS, STOCK) {
            let job = fabric.job("ibv_devinfo").args(["-v"]);
            let job = job.flags(["--commands", commands, "--strict", "--trace", "trace.jsonl"]);
            job.passes().stdout_has("GID[  0]").stderr_is_empty();
            let trace = fs::read_to_string(fabric.home().join("trace.jsonl")).unwrap();
            assert_eq!(trace.contains(REFUSED_IOCTL), falls_back, "{trace}");
        }
    }
}

#[test]
fn handles_are_checked_the_same_by_write() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    let job = fabric.case("commands", "unused_handle_differs_from_that_of_another_kind");
    job.flags(["--commands", "write"]).passes().stderr_has("ibv_dereg_mr failed: ENOENT");
}

#[test]
fn event_files_work_the_same_by_write() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    for case in
        ["unread_completion_events_go_with_their_cq", "unread_asynchronous_events_go_with_their_qp"]
    {
        fabric.case("commands", case).flags(["--commands", "write", "--strict"]).passes();
    }
}

cases! {
    "commands":
    FORMATS, STOCK => [
        registration_checks_each_page,
        only_mthca_registers_a_read_only_mapping_together_with_another,
        qp_number_is_not_reused_at_once,
        refused_values_leave_the_qp_as_it_was,
        read_depths_are_reported_as_powers_of_two,
        qp_migrates_to_its_alternate_path_when_told,
        multicast_group_has_a_limit_and_holds_its_qps,
        unread_completion_events_go_with_their_cq,
        unread_asynchronous_events_go_with_their_qp,
    ];
    CONNECTX3, STOCK => [
        read_only_pages_cannot_be_given_write_access_later,
        unused_handle_differs_from_that_of_another_kind,
        channel_is_known_by_any_of_its_descriptors,
    ];
    // The card with the fewest SRQs.
    &[Card::Tavor], STOCK => [closing_a_context_frees_all_that_it_held];
}
