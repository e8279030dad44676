//! Connection management: Debian's programs for librdmacm, and cases for what they leave out.

use std::fs;

use crate::support::*;

/// InfiniBand and RoCE, whose paths differ, and a card of the other driver.
const CARDS: &[Card] = &[Card::ConnectX3, Card::Roce, Card::Tavor];

fn job<'a>(fabric: &'a Fabric, command: &str) -> Job<'a> {
    let mut words = command.split(' ');
    fabric.job(words.next().unwrap()).args(words)
}

/// Both must pass, and the card must have carried `least_bytes` for them.
fn serve(fabric: &Fabric, server: &str, client: &str, least_bytes: u64) -> [Output; 2] {
    let observer = Observer::new(fabric);
    let trace = fabric.home().join("server.jsonl");
    let server = job(fabric, server).flags(["--trace".as_ref(), trace.as_os_str()]).spawn();
    let listens = || fs::read_to_string(&trace).is_ok_and(|trace| trace.contains("rdma_listen"));
    server.wait_until("the server to listen", listens);
    let client = job(fabric, client).passes();
    let server = server.wait().passed();
    assert!(observer.counter("bytes_received") >= least_bytes, "{}", observer.status());
    observer.end();
    [server, client]
}

#[test]
fn rping_checks_its_data_and_gets_no_finding() {
    for fabric in fabrics(CARDS, BOTH) {
        let rping = |side| format!("rping {side} -a 127.0.0.1 -V -C 10 -S 1000");
        for output in serve(&fabric, &rping("-s"), &rping("-c"), 2 * 10 * 1000) {
            assert!(!output.stderr.contains("ferrule"), "{}", output.stderr);
        }
    }
}

#[test]
fn ucmatose_makes_several_connections_and_migrates_them() {
    let _lock = PollingLock::take();
    for fabric in fabrics(CARDS, OURS) {
        let server = "ucmatose -c 4 -C 10 -S 100 -m";
        serve(&fabric, server, &format!("{server} -s 127.0.0.1"), 2 * 4 * 10 * 100);
    }
}

#[test]
fn udaddy_looks_up_a_ud_service() {
    let _lock = PollingLock::take();
    for fabric in fabrics(CARDS, OURS) {
        serve(&fabric, "udaddy -C 10 -S 100", "udaddy -C 10 -S 100 -s 127.0.0.1", 2 * 10 * 100);
    }
}

#[test]
fn ib_write_bw_connects_through_it() {
    let _lock = PollingLock::take();
    for fabric in fabrics(&[Card::ConnectX3, Card::Roce], OURS) {
        let server = "ib_write_bw -R -F -n 50 -s 65536";
        serve(&fabric, server, &format!("{server} 127.0.0.1"), 50 * 65536);
    }
}

#[test]
fn qperf_measures_rc_and_ud() {
    const TESTS: [&str; 9] = [
        "rc_bw",
        "rc_lat",
        "rc_rdma_read_bw",
        "rc_rdma_write_bw",
        "rc_compare_swap_mr",
        "ver_rc_fetch_add",
        "ud_bw",
        "ud_lat",
        "-cm1 rc_bw",
    ];
    let lock = PollingLock::take();
    let port = lock.free_port();
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let observer = Observer::new(&fabric);
    let server = job(&fabric, &format!("qperf -lp {port}")).spawn();
    server.wait_until("the server to listen", || listens_on(port));
    let client = |test| job(&fabric, &format!("qperf 127.0.0.1 -lp {port} -t 1 {test}"));

    for test in TESTS {
        let before = observer.counter("bytes_received");
        client(test).passes().stdout_has(" = ");
        assert!(observer.counter("bytes_received") > before, "{test} did not use the card");
    }
    client("quit").served_by(None).passes();
    server.wait().passed();
    observer.end();
}

#[test]
fn failures_are_explained() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    let explained = [
        (
            "only_the_machines_own_addresses_resolve",
            "198.51.100.1 is not an address of this machine",
        ),
        ("request_without_a_listener_is_rejected", "nothing listens on 127.0.0.1:7471"),
        ("full_backlog_rejects", "give rdma_listen a larger backlog"),
        ("port_has_one_holder", "127.0.0.1:7471 is taken by an id that is bound to 0.0.0.0:7471"),
        ("too_much_private_data", "private_data_len is 57, and the room in this message is 56"),
    ];
    for (case, words) in explained {
        fabric.case("rdma_cm", case).passes().stderr_has(words);
    }
}

#[test]
fn a_refusal_is_explained_to_a_plug_in_that_has_librdmacm_to_itself() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).errno_of_an_early_connect())";
    let job = fabric.job("python3").args(["-c", script]).args([fabric.stage(library("cm_plugin"))]);
    job.served_by(None).passes().stdout_has("22").stderr_has("the id has no QP");
}

cases! {
    "rdma_cm", elsewhere [
        only_the_machines_own_addresses_resolve,
        request_without_a_listener_is_rejected,
        full_backlog_rejects,
        port_has_one_holder,
        too_much_private_data,
    ]:
    CARDS, OURS => [
        connection_carries_private_data_and_terms,
        multicast_reaches_members_until_they_leave,
    ];
    CONNECTX3, OURS => [
        ipv6_and_the_wildcard_listener,
        rejection_carries_private_data,
        request_waits_for_a_server_that_is_about_to_listen,
        destroyed_id_disconnects_its_peer,
        closed_channel_rejects_its_unread_requests,
        channel_is_pollable_and_forgets_a_destroyed_id,
    ];
}
