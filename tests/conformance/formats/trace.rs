//! The WQEs and doorbells in a run's trace.

use std::fs;

use serde_json::Value;

use crate::support::*;

/// Where a Tavor UD send names its address vector, and what stands in for that key and address,
/// which change from run to run.
const VECTOR_POINTER: std::ops::Range<usize> = 20..32;
const VECTOR_STAND_IN: [u8; 12] =
    [0x11, 0x11, 0x11, 0x11, 0, 0, 0x22, 0x22, 0x22, 0x22, 0x22, 0x20];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Send(u64),
    Receive(u64),
    Shared(u64),
    Completion(u64),
}

#[derive(Debug)]
pub struct Wqe {
    pub queue: Queue,
    pub sequence: u64,
    pub index: u64,
    pub address: u64,
    /// What the card acts on.
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Doorbell {
    pub queue: Queue,
    /// The store, as in `uar+0x14 00020800`. A BlueFlame copy shows its first two words and length.
    pub store: String,
    /// How many CQEs a Tavor doorbell frees.
    pub freed: Option<u64>,
}

pub struct Trace {
    pub stdout: String,
    pub wqes: Vec<Wqe>,
    pub doorbells: Vec<Doorbell>,
}

impl Trace {
    /// Runs `job`, which must pass and post no malformed WQE. Ours must break no other rule either.
    pub fn of(fabric: &Fabric, job: Job<'_>) -> Self {
        let job = job.flags(["--trace", "trace.jsonl"]);
        let Output { stdout, .. } =
            if fabric.provider == Provider::Stock { job.passes() } else { job.conforms() };
        let mut trace = Self { stdout, wqes: Vec::new(), doorbells: Vec::new() };
        let mut store = String::new();
        for line in fs::read_to_string(fabric.home().join("trace.jsonl")).unwrap().lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            match record["event"].as_str().unwrap() {
                "send_wqe" | "receive_wqe" => trace.wqes.push(wqe(&record)),
                "store" => store = describe_store(&record),
                "doorbell" => trace.doorbells.push(doorbell(&record, std::mem::take(&mut store))),
                _ => {}
            }
        }
        trace
    }
}

/// Bytes as big-endian words, with spaces between them.
pub fn words(bytes: &[u8]) -> String {
    bytes.chunks(4).map(hex::encode).collect::<Vec<_>>().join(" ")
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn bytes(record: &Value) -> Vec<u8> {
    hex::decode(record["bytes"].as_str().unwrap()).unwrap()
}

fn wqe(record: &Value) -> Wqe {
    let queue = match record["srqn"].as_u64() {
        Some(srqn) => Queue::Shared(srqn),
        None if record["event"] == "send_wqe" => Queue::Send(number(&record["qpn"])),
        None => Queue::Receive(number(&record["qpn"])),
    };
    let request = &record["request"]["Ok"];
    assert!(request.is_object(), "a malformed WQE: {record}");
    let mut bytes = bytes(record);
    if request["datagram"]["route"]["in_memory"].is_object() {
        bytes[VECTOR_POINTER].copy_from_slice(&VECTOR_STAND_IN);
    }
    let [sequence, index, address] =
        ["sequence", "index", "address"].map(|name| number(&record["slot"][name]));
    Wqe { queue, sequence, index, address, bytes }
}

fn describe_store(record: &Value) -> String {
    let (page, offset, bytes) =
        (record["page"].as_str().unwrap(), number(&record["offset"]), bytes(record));
    match bytes.len() {
        ..=8 => format!("{page}+{offset:#x} {}", words(&bytes)),
        length => {
            format!("{page}+{offset:#x} {} and the rest of {length} bytes", words(&bytes[..8]))
        }
    }
}

fn doorbell(record: &Value, store: String) -> Doorbell {
    let queue = match record["queue"].as_str().unwrap() {
        "send" => Queue::Send(number(&record["qpn"])),
        "receive" => Queue::Receive(number(&record["number"])),
        "shared_receive" => Queue::Shared(number(&record["number"])),
        _ => Queue::Completion(number(&record["cqn"])),
    };
    assert!(!store.is_empty(), "no store came before {record}");
    Doorbell {
        queue,
        store,
        freed: (record["command"] == "free").then(|| number(&record["count"])),
    }
}

/// Fails at the first line where two texts differ, and shows the lines that lead up to it.
#[track_caller]
pub fn assert_same_lines(what: &str, expected: &str, found: &str) {
    const CONTEXT: usize = 8;
    let (expected, found): (Vec<_>, Vec<_>) = (expected.lines().collect(), found.lines().collect());
    if let Some(line) =
        (0..expected.len().max(found.len())).find(|&line| expected.get(line) != found.get(line))
    {
        let before = expected[line.saturating_sub(CONTEXT)..line].join("\n");
        let [expected, found] =
            [&expected, &found].map(|lines| lines.get(line).unwrap_or(&"(the end)"));
        panic!("{what}, line {}:\n{before}\nexpected:\n{expected}\nfound:\n{found}", line + 1);
    }
}
