//! How findings and the trace reach the run that they concern.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::explanations::introduce;
use crate::support::*;

const STRICT_FAILURE: i32 = 3;
const FINDING: &str = "ferrule: pid ";

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Stock)
}

fn faulty(fabric: &Fabric) -> Job<'_> {
    fabric.case("process", "a_context_lives_until_its_last_descriptor_closes")
}

fn correct(fabric: &Fabric) -> Job<'_> {
    fabric.case("process", "inline_and_gathered_sends")
}

#[test]
fn a_finding_goes_to_its_own_run_alone() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    assert!(!faulty(&fabric).passes().stderr_has(FINDING).stdout.contains(FINDING));
    observer.end().passed().stderr_is_empty();
}

#[test]
fn strict_fails_on_a_finding_and_quiet_hides_it() {
    let fabric = fabric();
    correct(&fabric).flags(["--strict"]).passes().stderr_is_empty();
    faulty(&fabric)
        .flags(["--strict"])
        .run()
        .exited_with(STRICT_FAILURE)
        .stderr_has("had 1 finding\n");
    faulty(&fabric).flags(["--quiet"]).passes().stderr_is_empty();
    faulty(&fabric)
        .flags(["--quiet", "--strict"])
        .run()
        .exited_with(STRICT_FAILURE)
        .stderr_is_empty();
}

#[test]
fn an_allowed_finding_is_neither_printed_nor_counted() {
    let fabric = fabric();
    let allowing = |names| faulty(&fabric).flags(["--strict", "--allow", names]).run();
    allowing("early-send, [Peer-Gone]").passed().stderr_is_empty();
    allowing("early-send").exited_with(STRICT_FAILURE).stderr_has("[peer-gone]");
    let misspelt = faulty(&fabric).flags(["--allow", "peer-gnoe"]).served_by(None).run();
    misspelt.exited_with(2).stderr_has("the nearest name is `peer-gone`");
}

#[test]
fn the_trace_is_json_lines_with_every_kind_of_event() {
    let fabric = fabric();
    correct(&fabric).flags(["--trace", "trace.jsonl"]).passes();
    let trace = fs::read_to_string(fabric.home().join("trace.jsonl")).unwrap();
    let records: Vec<Value> =
        trace.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |event: &str| records.iter().filter(|record| record["event"] == event).count();
    assert!(count("command") > 10, "{trace}");
    assert_eq!(
        ["doorbell", "send_wqe", "receive_wqe", "completion"].map(count),
        [2, 2, 1, 3],
        "{trace}"
    );
}

#[test]
fn a_trace_that_cannot_be_written_fails_the_run() {
    let fabric = fabric();
    let output = correct(&fabric).flags(["--trace", "/dev/full"]).run();
    output.exited_with(125).stdout_has("all sent").stderr_has("No space left on device");
}

/// Opens a new `fifo`, and reads it only when told to. It then counts the lines of one `event`.
fn stalled_reader<'a>(fabric: &'a Fabric, event: &str) -> Process<'a> {
    fabric.plain("mkfifo").args(["fifo"]).passes();
    let script = format!("exec 3<fifo; read go; grep -c '\"event\":\"{event}\"' <&3");
    fabric.plain("sh").args(["-c", &script]).spawn()
}

/// Returns how many messages had been sent by then.
fn wait_for_stall(sender: &Process, observer: &Observer) -> u64 {
    let mut sent = 0;
    sender.wait_until("the traffic to stall", || {
        let now = observer.counter("messages_sent");
        std::mem::replace(&mut sent, now) == now && now > 0
    });
    sent
}

#[test]
fn a_stalled_trace_holds_up_no_unrelated_run_and_loses_nothing() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let mut reader = stalled_reader(&fabric, "send_wqe");
    let traced = fabric.case("survival", "many_writes").flags(["--trace", "fifo"]).spawn();

    wait_for_stall(&traced, &observer);
    correct(&fabric).passes();
    assert!(!traced.stdout().contains("all written"));
    reader.say("go");
    traced.wait().passed().stdout_has("all written");
    assert_eq!(reader.wait().stdout, "5000\n");
}

#[test]
fn a_stalled_trace_holds_up_a_peer_that_adds_to_it() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let mut reader = stalled_reader(&fabric, "completion");
    let [mut sender, receiver] = introduce([
        fabric.case("sides", "many_sends").spawn(),
        fabric.case("sides", "many_receives").flags(["--trace", "fifo"]).spawn(),
    ]);

    sender.say("go");
    let sent = wait_for_stall(&sender, &observer);
    assert!(sent < 8000, "the card kept the whole trace");
    reader.say("go");
    sender.wait().passed().stdout_has("all sent");
    receiver.wait().passed();
    assert_eq!(reader.wait().stdout, "8000\n");
}

#[test]
fn a_run_whose_trace_nobody_reads_ends_when_it_is_told_to() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let _reader = stalled_reader(&fabric, "send_wqe");
    let traced = fabric.case("survival", "many_writes").flags(["--trace", "fifo"]).spawn();
    wait_for_stall(&traced, &observer);
    kill_process(traced.pid(), Signal::TERM).unwrap();
    let output = traced.wait().stderr_has("cannot write the trace to fifo: nobody reads it");
    assert_eq!(output.status.signal(), Some(Signal::TERM.as_raw()), "{output}");
}
