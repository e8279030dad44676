//! `ferrule selftest`, with the software card standing in for a real one.

use std::time::Duration;

use crate::owner_tools::{on_card, stock};
use crate::support::*;

/// Starts the far host's tool on a node of its own, after a login script's chatter.
const PEER: &str = "echo Welcome; ./ferrule run --strict --node far -- ./ferrule";

fn selftest<'a>(fabric: &'a Fabric, options: &[&str]) -> Job<'a> {
    on_card(fabric, &["selftest"]).args(options).limit(Duration::from_secs(600))
}

/// The number of providers that passed a check.
fn passes_of(report: &Output, check: &str) -> usize {
    let row = report.stdout.lines().find(|row| row.starts_with(&format!("{check}  ")));
    row.unwrap_or_else(|| panic!("no row {check}: {report}")).matches(" ok (").count()
}

#[test]
fn passes_on_every_card_without_a_finding() {
    for &card in ALL_CARDS {
        let fabric = stock(card);
        let report = selftest(&fabric, &[]).flags(["--strict"]).passes();
        let report = report.stdout_has("Both providers passed.").stdout_has("GB/s");
        let is_mthca = MTHCA.contains(&card);
        assert_eq!(report.stdout.contains("card lacks it"), is_mthca, "{report}");
        assert_eq!(passes_of(&report, "XRC send"), if is_mthca { 0 } else { 2 });
        assert_eq!(passes_of(&report, "UD multicast send"), 2);
    }
}

#[test]
fn passes_and_soaks_with_a_peer() {
    for (card, gid_index) in [(Card::ConnectX3, "0"), (Card::Roce, "2")] {
        let fabric = stock(card);
        let job = selftest(&fabric, &["--peer", PEER, "--seconds", "2", "--gid-index", gid_index])
            .flags(["--strict"]);
        let report = job.passes().stdout_has("peer's device: mlx4_0").stderr_has("Welcome");
        for check in ["RC read", "XRC send", "UD multicast send", "soak of 2 s in 4 threads"] {
            assert_eq!(passes_of(&report, check), 2, "{report}");
        }
        report.stderr_has("stock: soaked for ").stderr_has("ferrule: soaked for ");
    }
}

#[test]
fn names_each_check_in_which_a_byte_is_corrupted_on_the_way_to_the_peer() {
    let fabric = stock(Card::ConnectX3);
    let job = selftest(&fabric, &["--peer", PEER]).preload("sabotage").env("FLIP_A_BIT", "1");
    let report = job.run().exited_with(1);
    assert_eq!(passes_of(&report, "RC write"), 2, "{report}");
    ["RC", "UC", "UD", "UD multicast", "XRC"].iter().fold(report, |report, service| {
        report.stdout_has(&format!(
            "ferrule: {service} send: 33 inline bytes, num_sge 1: on the peer: byte 7 is"
        ))
    });
}

#[test]
fn reports_wrong_data_and_a_crash() {
    let fabric = stock(Card::ConnectX3);
    let report = selftest(&fabric, &[]).preload("sabotage").run().exited_with(1);
    let report = report.stdout_has("FAILED").stdout_has("ferrule: RC write: 33 ");
    report.stdout_has("byte 32 is 0x00").stdout_has("ferrule: the test ended with signal: 9");
}

#[test]
fn stops_when_the_peer_goes() {
    let fabric = stock(Card::ConnectX3);
    let report = selftest(&fabric, &["--peer", "sed -u 20q | ./ferrule"]).run().exited_with(1);
    let report = report.stdout_has("ferrule: RC send: ").stdout_has("the peer's command ended");
    assert!(!report.stdout.contains("RC write"), "{report}");
}

#[test]
fn says_what_keeps_it_from_starting() {
    let fabric = stock(Card::Roce);
    let cases: [(&[&str], _, _); 9] = [
        (&["--device", "mlx4_7"], 1, "device is called mlx4_7"),
        (&["--port", "3"], 1, "no port 3"),
        (&["--gid-index", "255"], 1, "--gid-index"),
        (&["--peer", "./missing"], 1, "the peer's command ended with exit status: 127"),
        (&["--peer", PEER, "--peer-port", "3"], 1, "on the peer: no port 3"),
        (&["--peer", "./ferrule run --fabric far -- ./ferrule"], 1, "the peer's is InfiniBand"),
        (&["--peer", " "], 2, "give a command"),
        (&["--peer-port", "1"], 2, "--peer <COMMAND>"),
        (&["--seconds", "0"], 2, "--seconds"),
    ];
    for (options, status, cause) in cases {
        selftest(&fabric, options).run().exited_with(status).stderr_has(cause);
    }
}
