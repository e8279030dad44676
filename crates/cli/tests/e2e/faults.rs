//! A late card and a bad network, from `ferrule run` and from `ferrule fault`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const CHANGED: &str = "[buffer-changed]";
const RETRY_EXCEEDED: &str = "transport retry counter exceeded";

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

fn case<'a>(fabric: &'a Fabric, name: &str, flags: &str) -> Job<'a> {
    fabric.case("faults", name).flags(flags.split_whitespace())
}

fn fault(fabric: &Fabric, words: &str) -> Output {
    fabric.tool("fault").args(words.split_whitespace()).run()
}

#[track_caller]
fn printed_seed(output: &Output) -> &str {
    let (_, rest) = output.stderr.split_once("add --seed ").unwrap_or_else(|| panic!("{output}"));
    rest.lines().next().unwrap()
}

#[test]
fn a_reused_send_buffer_is_caught_in_twenty_seeds_of_twenty() {
    let fabrics: Vec<_> = fabrics(FORMATS, BOTH).collect();
    for (seed, fabric) in (1..=20).zip(fabrics.iter().cycle()) {
        let flags = format!("--late --strict --seed {seed}");
        let output = case(fabric, "reuses_a_send_buffer", &flags).run().exited_with(3);
        let output = output.stderr_has(CHANGED).stderr_has("wr_id 77").stdout_has("the new bytes");
        assert_eq!(printed_seed(&output), seed.to_string());
    }
}

#[test]
fn only_the_run_that_asks_for_it_has_a_late_card_or_a_bad_network() {
    let fabric = fabric();
    let mut other = case(&fabric, "writes_on_cue", "--late --loss 100%").args(["1"]).spawn();
    other.wait_for("ready");
    let output = case(&fabric, "reuses_a_send_buffer", "--strict").passes();
    output.stdout_has("the old bytes").stderr_is_empty();
    other.say("0");
    other.wait().passed().stdout_has(RETRY_EXCEEDED);
}

#[test]
fn a_program_that_waits_for_its_buffers_draws_no_finding() {
    for fabric in fabrics(FORMATS, OURS) {
        case(&fabric, "reuses_buffers_when_it_may", "--late --strict").passes().stderr_is_empty();
    }
}

#[test]
fn the_seed_that_a_failing_run_prints_repeats_its_delays() {
    let fabric = fabric();
    let run = |seed: &str| {
        let flags = format!("--late --trace trace --strict --fail-request 6 {seed}");
        let output = case(&fabric, "six_writes", &flags).run().exited_with(3);
        let trace = fs::read_to_string(fabric.home().join("trace")).unwrap();
        let lines = trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let delays: Vec<_> = lines.filter_map(|line| line["delay_us"].as_u64()).collect();
        assert_eq!(delays.len(), 6);
        (printed_seed(&output).to_owned(), delays)
    };
    // The fabric's history must not matter.
    let _observer = Observer::new(&fabric);
    let (seed, delays) = run("");
    assert_ne!(run("").1, delays);
    assert_eq!(run(&format!("--seed {seed}")).1, delays);
}

#[test]
fn a_run_prints_its_seed_however_it_fails_if_chance_had_a_part() {
    let fabric = fabric();
    let run = |script, flags: &str| shell(&fabric, script).flags(flags.split_whitespace()).run();
    assert_eq!(printed_seed(&run("exit 9", "--late --seed 0x10 --quiet").exited_with(9)), "16");
    assert_eq!(printed_seed(&run("kill -9 $$", "--loss 1% --seed 5")), "5");
    assert_eq!(printed_seed(&run("./ferrule fault loss 1%; exit 1", "--seed 6")), "6");
    run("exit 1", "--quiet --delay 1ms").exited_with(1).stderr_is_empty();
    run("exit 0", "--quiet --late").passed().stderr_is_empty();
}

#[test]
fn reliable_requests_survive_loss_and_happen_once() {
    for fabric in fabrics(FORMATS, OURS) {
        let observer = Observer::new(&fabric);
        let flags = "--loss 10% --reliable-only --seed 1 --strict";
        case(&fabric, "every_reliable_request_happens_once", flags).passes();
        let retries = observer.counter("timeouts");
        assert!((10..45).contains(&retries), "{retries} retries, where about 23 are due");
        assert_eq!(observer.status()["faults"], json!([]), "a run's faults end with it");
    }
}

#[test]
fn a_seed_decides_which_datagrams_are_lost() {
    let fabric = fabric();
    let arrivals = |flags| case(&fabric, "two_hundred_datagrams", flags).passes().stdout;
    let first = arrivals("--strict --loss 0.25 --seed 1");
    assert!((30..70).contains(&first.matches('0').count()), "{first}");
    assert_eq!(arrivals("--loss 25% --seed 1"), first);
    assert_ne!(arrivals("--loss 25% --seed 2"), first);
    assert_eq!(arrivals("--loss 25% --reliable-only"), "1".repeat(200));
}

#[test]
fn the_nth_request_fails_with_each_status_that_the_cards_have() {
    for fabric in fabrics(FORMATS, OURS) {
        let _observer = Observer::new(&fabric);
        for status in [1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16] {
            let output =
                case(&fabric, "six_writes", &format!("--fail-request 3:{status}")).passes();
            assert_eq!(output.stdout, format!("0 0 {status} 5 5 5 "), "{output}");
            output.stderr_has("[injected-fault]").stderr_has("wr_id 3 failed");
        }
    }
}

#[test]
fn a_datagram_never_gets_a_status_that_needs_an_answer() {
    let fabric = fabric();
    let run = |flags| case(&fabric, "two_hundred_datagrams", flags).run();
    run("--fail-request 1:rem_access_err").passed().stderr_is_empty();
    run("--fail-request 1:loc_prot_err").exited_with(1).stderr_has("local protection error");
}

/// The `writes_on_cue` program.
struct Writer<'a> {
    process: Process<'a>,
    /// The number of the first connection's QP.
    qp: String,
    writes: usize,
}

impl<'a> Writer<'a> {
    fn start(fabric: &'a Fabric, timeout: &str) -> Self {
        let process = case(fabric, "writes_on_cue", "").args([timeout]).spawn();
        process.wait_for("ready");
        let qp = process.stdout().split(' ').next().unwrap().to_owned();
        Self { process, qp, writes: 0 }
    }

    /// The two ends of a connection between these nodes.
    fn connect(fabric: &'a Fabric, nodes: [&str; 2]) -> [Self; 2] {
        let start = |node| case(fabric, "writes_to_a_peer_on_cue", "--node").flags([node]).spawn();
        let ends = nodes.map(start);
        let lines = ends.each_ref().map(|end| {
            end.wait_for("ready\n");
            end.stdout()
        });
        let [one, other] = ends;
        [(one, 0), (other, 1)].map(|(mut process, own)| {
            process.say(lines[1 - own].trim_end());
            process.wait_for("connected");
            Self { process, qp: lines[own].split(' ').nth(1).unwrap().to_owned(), writes: 0 }
        })
    }

    fn post(&mut self, connection: u8) {
        self.writes += 1;
        self.process.say(&connection.to_string());
    }

    /// The status of the last write, and how many milliseconds it took.
    fn outcome(&self) -> (String, u64) {
        let start = format!("write {}: ", self.writes);
        self.process.wait_for(&start);
        let stdout = self.process.stdout();
        let (status, time) = stdout.split_once(&start).unwrap().1.split_once(" after ").unwrap();
        (status.to_owned(), time.trim_end_matches(" ms\n").parse().unwrap())
    }

    fn write(&mut self, connection: u8) -> (String, u64) {
        self.post(connection);
        self.outcome()
    }
}

#[test]
fn a_partition_of_one_qp_outlasts_its_retries_and_spares_the_others() {
    let fabric = fabric();
    let mut writer = Writer::start(&fabric, "12");
    fault(&fabric, &format!("partition --qp {}", writer.qp)).passed();
    fabric
        .tool("status")
        .passes()
        .stdout_has(&format!("QP {} of node default  partition", writer.qp));
    assert_eq!(writer.write(1).0, "success");
    let (status, time) = writer.write(0);
    // Eight timeouts of 16.8 ms. A busy machine can only add to that.
    assert!(status == RETRY_EXCEEDED && time >= 134, "{status} after {time} ms");
    writer.process.wait().passed().stderr_has("`ferrule fault partition` has cut the path");
}

#[test]
fn a_request_gets_through_once_the_network_has_healed() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let mut writer = Writer::start(&fabric, "18");
    for (words, listed) in
        [("partition", "partition"), ("loss 1", "loss 100%"), ("delay 1h", "delay 3600s")]
    {
        fault(&fabric, words).passed();
        assert_eq!(
            observer.status()["faults"],
            json!([{ "scope": "the fabric", "fault": listed }])
        );
        writer.post(0);
        let is_waiting = |qp: &Value| qp["sends_waiting"] == 1;
        let is_posted = || observer.status()["qps"].as_array().unwrap().iter().any(is_waiting);
        writer.process.wait_until("the post", is_posted);
        fault(&fabric, "heal").passed();
        assert_eq!(writer.outcome().0, "success");
    }
}

#[test]
fn a_delay_holds_each_way_and_a_chosen_request_of_a_qp_fails() {
    let fabric = fabric();
    let mut writer = Writer::start(&fabric, "14");
    fault(&fabric, "delay 40ms --node default").passed();
    let (status, time) = writer.write(0);
    assert!(status == "success" && time >= 80, "{status} after {time} ms");
    fault(&fabric, "delay 0 --node default").passed();

    fault(&fabric, &format!("fail-request 2 IBV_WC_REM_OP_ERR --qp {}", writer.qp)).passed();
    let statuses = [1, 0, 1, 0].map(|connection| writer.write(connection).0);
    assert_eq!(statuses, ["success", "success", "success", "remote operation error"]);
    assert!(!fabric.tool("status").passes().stdout.contains("FAULT"));
}

#[test]
fn a_fault_reaches_only_the_nodes_that_it_names() {
    let paths = [["a", "b"], ["b", "a"], ["b", "c"], ["a", "c"], ["b", "b"]];
    for (faults, failing) in [
        (&["partition --between B a"][..], [true, true, false, false, false]),
        (&["partition --node b"], [true, true, true, false, false]),
        (&["--node b loss 100%"], [true, true, true, false, true]),
        (&["delay 1h --between b c"], [false, false, true, false, false]),
        (&["fail-request 1 --node a"], [true, false, false, false, false]),
        (
            &["loss 1 --between a b", "loss 1 --node c", "heal --node a"],
            [false, false, true, true, false],
        ),
    ] {
        let fabric = fabric();
        let mut connections = paths.map(|nodes| Writer::connect(&fabric, nodes));
        faults.iter().for_each(|words| drop(fault(&fabric, words).passed()));
        let statuses = connections.each_mut().map(|[from, _]| from.write(0).0);
        assert_eq!(
            statuses,
            failing.map(|fails| if fails { RETRY_EXCEEDED } else { "success" }),
            "{faults:?}"
        );
    }
}

#[test]
fn inside_a_run_qps_and_ports_are_those_of_its_node() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let [_a, b] = Writer::connect(&fabric, ["a", "b"]);
    let script = format!(
        "./ferrule fault delay 1ms && ./ferrule fault loss 7% --qp {} && ./ferrule fault port-down 2",
        b.qp
    );
    shell(&fabric, &script).flags(["--node", "b"]).passes();
    let status = observer.status();
    let expected = json!([
        { "scope": "the fabric", "fault": "delay 1ms" },
        { "scope": format!("QP {} of node b", b.qp), "fault": "loss 7%" },
    ]);
    assert_eq!(status["faults"], expected);
    let down = status["ports"].as_array().unwrap().iter().filter(|port| port["up"] == false);
    assert_eq!(Vec::from_iter(down.map(|port| &port["node"])), ["b"]);
}

#[test]
fn bad_options_are_refused_before_anything_starts() {
    let fabric = fabric();
    for (flags, cause) in [
        ("--loss 5", "such as 0.05 or 5%"),
        ("--loss -0.1", "a probability is 0 to 1"),
        ("--reliable-only", "--loss"),
        ("--delay 5", "a number with a unit"),
        ("--seed -1", "a seed is a whole number"),
        ("--fail-request 0", "from 1"),
        ("--fail-request 1:success", "REM_ACCESS_ERR"),
    ] {
        let job = shell(&fabric, "touch started").flags(flags.split_whitespace());
        job.run().exited_with(2).stderr_has(cause);
        assert!(!fabric.home().join("started").exists());
    }
}

#[test]
fn a_fault_that_is_refused_changes_nothing() {
    let fabric = fabric();
    fault(&fabric, "partition").exited_with(1).stderr_has("is not running");
    let observer = Observer::new(&fabric);
    for (words, status, cause) in [
        ("loss NaN", 2, "a probability is"),
        ("delay -5ms", 2, "a number with a unit"),
        ("partition --between a", 2, "2 values required"),
        ("partition --between a b --qp 1", 2, "cannot be used with"),
        ("partition --between a A", 1, "two different nodes"),
        ("--node a partition --between a b", 1, "not both"),
        ("partition --between default b", 1, "no node b"),
        ("heal --node a/b", 2, "a node's name is"),
        ("heal --node b", 1, "no node b"),
        ("loss 5% --qp 0x999", 1, "the default node has no QP 0x999"),
    ] {
        fault(&fabric, words).exited_with(status).stderr_has(cause);
    }
    assert_eq!(observer.status()["faults"], json!([]));
}
