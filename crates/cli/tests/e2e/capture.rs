//! `--pcap`, as tshark reads it. Each C case prints the fields that it expects of each packet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv6Addr;

use crate::explanations::introduce;
use crate::support::*;

const FILE: &str = "run.pcapng";
const PCAP: [&str; 2] = ["--pcap", FILE];
const OWN_FAILURE: i32 = 125;
const BOTH_LINKS: &[Card] = &[Card::ConnectX3, Card::Roce];

type Fields = BTreeMap<String, String>;

fn decimal(value: &str) -> String {
    match (value, value.strip_prefix("0x")) {
        (_, Some(hex)) => u64::from_str_radix(hex, 16).unwrap().to_string(),
        // Wireshark 4.0 prints a flag as a digit, and 4.4 as a word.
        ("False", _) => "0".to_owned(),
        ("True", _) => "1".to_owned(),
        _ => value.to_owned(),
    }
}

/// The named fields of each packet, none of which may draw a complaint. Numbers are in decimal.
fn dissect(fabric: &Fabric, names: &BTreeSet<&str>, settings: &[&str]) -> Vec<Fields> {
    let names = Vec::from_iter(["_ws.malformed", "_ws.expert"].iter().chain(names));
    let options = names.iter().map(|name| match name.split('.').next() {
        Some("_ws" | "eth" | "data") => format!("-e{name}"),
        _ => format!("-einfiniband.{name}"),
    });
    let tshark = fabric.plain("tshark").args(["-r", FILE, "-Tfields", "-Eoccurrence=l"]);
    let packet = |line: &str| {
        assert!(line.starts_with("\t\t"), "tshark complains of a packet: {line}");
        names.iter().map(ToString::to_string).zip(line.split('\t').map(decimal)).collect()
    };
    tshark.args(settings).args(options).passes().stdout.lines().map(packet).collect()
}

fn assert_captured(cards: &[Card], case: &str) {
    assert_captured_with(&[], cards, case);
}

fn assert_captured_with(settings: &[&str], cards: &[Card], case: &str) {
    for fabric in fabrics(cards, OURS) {
        let output = fabric.case("capture", case).flags(PCAP).conforms();
        let lines = output.stdout.lines().filter_map(|line| line.strip_prefix("packet "));
        let expected: Vec<Vec<_>> = lines
            .map(|line| line.split(' ').map(|field| field.split_once('=').unwrap()).collect())
            .collect();
        assert!(!expected.is_empty(), "{output}");
        let names = expected.iter().flatten().map(|&(name, _)| name).collect();
        let found = dissect(&fabric, &names, settings);
        for (number, (expected, found)) in (1..).zip(expected.iter().zip(&found)) {
            let place = format!("packet {number} on {:?}", fabric.card);
            // What Wireshark does not take apart is expected in pieces, and ends with the CRCs.
            let mut rest = String::new();
            for &(name, value) in expected {
                match name {
                    "vendor" => rest += value,
                    _ => assert_eq!(found[name], value, "{name} of {place}"),
                }
            }
            assert!(rest.is_empty() || found["vendor"].starts_with(&rest), "{place}: {found:?}");
        }
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn every_rc_opcode_has_the_fields_that_were_posted() {
    assert_captured(&[Card::ConnectX3, Card::Roce, Card::Tavor], "reliable");
}

#[test]
fn every_uc_opcode_has_the_fields_that_were_posted() {
    assert_captured(BOTH_LINKS, "unreliable");
}

#[test]
fn every_xrc_opcode_has_the_fields_that_were_posted() {
    assert_captured(BOTH_LINKS, "xrc");
}

#[test]
fn datagrams_have_their_addresses() {
    assert_captured(&[Card::ConnectX3, Card::Roce, Card::Tavor], "datagrams");
}

/// Wireshark 4.0 guesses at the protocol in a payload, and these guesses read past a short one.
#[test]
fn empty_and_short_messages_are_padded_to_whole_words() {
    let guesses = ["rpcrdma_infiniband", "mellanox_eoib", "eth_over_ib"];
    let settings = guesses.map(|guess| ["--disable-heuristic", guess]);
    assert_captured_with(settings.as_flattened(), BOTH_LINKS, "short_messages");
}

#[test]
fn a_raw_frame_is_as_it_was_sent() {
    assert_captured(ROCE, "raw_frame");
}

#[test]
fn a_long_message_is_one_series_of_packets() {
    assert_captured(CONNECTX3, "long_messages");
}

#[test]
fn naks_and_retries_repeat_the_psn() {
    assert_captured(BOTH_LINKS, "naks_and_retries");
}

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

fn opcodes(fabric: &Fabric) -> Vec<String> {
    let packets = dissect(fabric, &["bth.opcode"].into(), &[]);
    packets.iter().map(|packet| packet["bth.opcode"].clone()).collect()
}

#[test]
fn a_lost_packet_is_sent_again_until_it_is_acknowledged() {
    const ACK: &str = "31";
    const SEQUENCE_NAK: &str = "96";
    let fabric = fabric();
    let job = fabric.case("capture", "a_list_of_writes").flags(PCAP);
    job.flags(["--loss", "15%", "--seed", "1"]).passes();
    let packets = dissect(&fabric, &["bth.psn", "aeth.syndrome"].into(), &[]);
    let with = |syndrome| packets.iter().filter(move |packet| packet["aeth.syndrome"] == syndrome);
    let mut acknowledged = 0;
    for packet in &packets {
        assert_eq!(packet["bth.psn"], acknowledged.to_string());
        acknowledged += u32::from(packet["aeth.syndrome"] == ACK);
    }
    assert_eq!(acknowledged, 64);
    assert!(with(SEQUENCE_NAK).count() > 0);
    assert!(with("").count() > 64 + with(SEQUENCE_NAK).count(), "some retries follow a timeout");
}

/// The value after `name` in the line on which a ping-pong program gives its own address.
fn own<'a>(output: &'a Output, name: &str) -> &'a str {
    let line = output.stdout.lines().find(|line| line.contains("local address")).unwrap();
    line.split([' ', ',']).skip_while(|&word| word != name).nth(1).unwrap()
}

#[test]
fn packets_between_nodes_go_from_the_one_to_the_other() {
    for fabric in fabrics(BOTH_LINKS, OURS) {
        let lock = PollingLock::take();
        let port = lock.free_port();
        let job = fabric.job("ibv_rc_pingpong").args(["-e", "-n1", "-s64", "-g0"]);
        let job = job.args(["-p", &port.to_string()]);
        let server = job.clone().flags(["--node", "a"]).flags(PCAP).spawn();
        server.wait_until("the server to listen", || listens_on(port));
        let client = job.flags(["--node", "b"]).args(["127.0.0.1"]).passes();
        let server = server.wait().passed();
        assert_ne!(own(&client, "GID"), own(&server, "GID"));

        let names = ["lrh.slid", "lrh.dlid", "eth.src", "eth.dst", "grh.sgid", "grh.dgid"];
        let names = names.into_iter().chain(["bth.destqp", "bth.psn"]).collect();
        let packets = dissect(&fabric, &names, &[]);
        let (c, s) = (&client, &server);
        // The ping and its acknowledgement, then the pong and its.
        let expected = [(c, s, c), (s, c, c), (s, c, s), (c, s, s)];
        assert_eq!(packets.len(), expected.len());
        for (packet, (from, to, requester)) in packets.iter().zip(expected) {
            assert_eq!(packet["grh.sgid"], own(from, "GID"));
            assert_eq!(packet["grh.dgid"], own(to, "GID"));
            assert_eq!(packet["bth.destqp"], decimal(own(to, "QPN")));
            assert_eq!(packet["bth.psn"], decimal(own(requester, "PSN")));
            if fabric.card == Card::Roce {
                assert_eq!(packet["eth.src"], mac_in(own(from, "GID")));
                assert_eq!(packet["eth.dst"], mac_in(own(to, "GID")));
            } else {
                assert_eq!(packet["lrh.slid"], decimal(own(from, "LID")));
                assert_eq!(packet["lrh.dlid"], decimal(own(to, "LID")));
            }
        }
    }
}

/// The MAC address that a link-local GID was made from.
fn mac_in(gid: &str) -> String {
    let [.., a, b, c, _, _, d, e, f] = gid.parse::<Ipv6Addr>().unwrap().octets();
    [a ^ 2, b, c, d, e, f].map(|byte| format!("{byte:02x}")).join(":")
}

#[test]
fn a_run_captures_what_it_is_sent_and_nothing_of_strangers() {
    let fabric = fabric();
    let [writer, target] = introduce([
        fabric.case("sides", "write_past_the_end").spawn(),
        fabric.case("sides", "idle").flags(PCAP).spawn(),
    ]);
    fabric.case("capture", "unreliable").passes();
    writer.wait().passed();
    target.wait().passed();
    assert_eq!(opcodes(&fabric), ["10", "17"], "a write and its NAK");
}

#[test]
fn a_run_without_traffic_leaves_an_empty_capture() {
    let fabric = fabric();
    fabric.case("capture", "unreliable").flags(PCAP).passes();
    fabric.job("ibv_devinfo").flags(PCAP).passes();
    assert!(opcodes(&fabric).is_empty());
}

#[test]
fn a_stalled_reader_holds_up_only_the_sender_and_loses_nothing() {
    const HUGE: u64 = 4 << 20;
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    fabric.plain("mkfifo").args(["fifo"]).passes();
    let script = "exec 3<fifo; read go; capinfos -cM - <&3";
    let mut reader = fabric.plain("sh").args(["-c", script]).spawn();
    let mut writer = fabric.case("capture", "one_huge_write").flags(["--pcap", "fifo"]).spawn();
    writer.wait_for("posted");

    fabric.case("capture", "unreliable").passes();
    assert!(observer.counter("bytes_sent") < HUGE, "the card kept the whole capture");
    reader.say("go");
    writer.say("go");
    writer.wait().passed();
    let (packets, acknowledgements) = (HUGE / 1024, HUGE / (128 << 10));
    reader.wait().passed().stdout_has(&format!(" {}\n", packets + acknowledgements));
}

#[test]
fn a_bad_file_is_refused_before_the_command_starts() {
    let fabric = fabric();
    let refuses = |flags: &[&str], why: &str| {
        let output = fabric.job("echo").args(["started"]).flags(flags).served_by(None).run();
        let why = format!("cannot write the capture to {}: {why}", flags[1]);
        assert_eq!(output.exited_with(OWN_FAILURE).stderr_has(&why).stdout, "");
    };
    refuses(&["--pcap", "nowhere/run.pcapng"], "No such file or directory");
    refuses(&["--pcap", "."], "Is a directory");
    refuses(&["--pcap", "/dev/full"], "No space left on device");
    refuses(&["--pcap", "-"], "the standard output is the command's");
    refuses(&["--pcap", FILE, "--trace", FILE], "the trace goes there");

    let first = shell(&fabric, "echo up; cat").flags(PCAP).spawn();
    first.wait_for("up");
    refuses(&PCAP, "another run is writing it");
    first.wait().passed();
}

#[test]
fn a_refused_run_leaves_an_earlier_capture() {
    let fabric = fabric();
    fabric.case("capture", "unreliable").flags(PCAP).passes();
    let read = || fs::read(fabric.home().join(FILE)).unwrap();
    let (earlier, _observer) = (read(), Observer::new(&fabric));
    let other_card = fabric.tool("run").args(PCAP).args(["--card", "arbel", "true"]);
    other_card.run().exited_with(OWN_FAILURE).stderr_has("choose another --fabric");
    assert!(read() == earlier);
}
