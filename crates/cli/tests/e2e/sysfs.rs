//! What programs find in sysfs: RoCE's IP-based GIDs, the counters and the PCI function.

use crate::nodes::{A, B};
use crate::support::*;

cases! {
    "sysfs", elsewhere [every_gid_has_a_type_and_an_interface]:
    &[Card::ConnectX3, Card::Roce, Card::Arbel], OURS => [traffic_counts_before_and_after_the_files_are_opened];
    CONNECTX3, OURS => [errors_count_on_both_sides];
}

#[test]
fn each_nodes_address_is_a_gid_after_the_two_of_its_mac() {
    for commands in ["ioctl", "write"] {
        let fabric = Fabric::new(Card::Roce, Provider::Ferrule);
        let job = fabric
            .case("sysfs", "every_gid_has_a_type_and_an_interface")
            .flags(["--commands", commands]);
        job.clone()
            .passes()
            .stdout_has("1 0 lo 254.254.0.1\n1 1 lo 100.254.0.1\n1 2 lo 127.0.0.1\n");
        job.flags(A)
            .flags(["--address", "192.0.2.7"])
            .passes()
            .stdout_has("1 2 lo 127.0.0.2\n1 3 lo 192.0.2.7\n2 0 lo");
    }
}

#[test]
fn ping_pongs_pass_between_nodes_on_ip_based_gids() {
    let lock = PollingLock::take();
    for fabric in fabrics(ROCE, BOTH) {
        for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
            let port = lock.free_port();
            let job = fabric.job(program).args([
                "-e",
                "-c",
                "-n",
                "10",
                "-g",
                "2",
                "-p",
                &port.to_string(),
            ]);
            let server = job.clone().flags(A).spawn();
            server.wait_until("the server to listen", || listens_on(port));
            let client = job.flags(B).args(["127.0.0.1"]).passes();
            client
                .stdout_has("::ffff:127.0.0.2")
                .stdout_has("::ffff:127.0.0.3")
                .stdout_has("10 iters");
            server.wait().passed();
        }
    }
}

#[test]
fn perftest_reports_a_counter() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let job = fabric.job("ib_write_bw").args([
        "-F",
        "-n",
        "50",
        "-s",
        "4096",
        "-W",
        "counters/port_xmit_data",
    ]);
    let [_, client] = job.pair_passes();
    let words = client
        .stdout
        .split_once("port_xmit_data=")
        .and_then(|(_, rest)| rest.split_whitespace().next());
    assert!(words.is_some_and(|words| words.parse::<u64>().unwrap() >= 50 * 1024), "{client}");
}

#[test]
fn a_shell_reads_a_counter_by_a_relative_path() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let _observer = Observer::new(&fabric);
    fabric.tool("fault").args(["port-down", "2"]).passes();
    let script = "cd /sys/class/infiniband/mlx4_0/ports/2; cat counters/link_downed";
    assert_eq!(shell(&fabric, script).passes().stdout, "1\n");
}

/// libfabric and UCX take the address from the link's target, and DPDK from `uevent`.
#[test]
fn the_device_link_leads_to_a_pci_function() {
    for (card, driver) in [(Card::ConnectX3, "mlx4_core"), (Card::Tavor, "ib_mthca")] {
        let fabric = Fabric::new(card, Provider::Ferrule);
        let script = "cd /sys/class/infiniband/*/; readlink device; cat device/uevent device/driver/*/infiniband/*/node_type";
        let output =
            shell(&fabric, script).passes().stdout_has("/00fe:00:00.0\n").stdout_has("1: CA");
        output.stdout_has("PCI_SLOT_NAME=00fe:00:00.0").stdout_has(&format!("DRIVER={driver}"));
    }
}
