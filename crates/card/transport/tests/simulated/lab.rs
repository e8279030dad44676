//! One program with mlx4 rings, on a fabric of two cards whose clock the test moves.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ferrule_rings::*;
use ferrule_transport::*;
use serde_json::Value;

pub const PROCESS: ProcessId = ProcessId(1);
pub const DEPTH: u32 = 16;
pub const MTU: u32 = 1024;
/// What the QPs' `timeout` of 8 stands for.
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << 8);
pub const MIB: u32 = 1 << 20;

/// Messages go from the first half of the data area to the second.
pub const SOURCE: u64 = 16 << 20;
pub const TARGET: u64 = 24 << 20;
const END: usize = 32 << 20;
const RECORDS: u64 = 0x1000;
const CQS: u64 = 1 << 20;
const CQ_ENTRIES: u32 = 1 << 14;
const RINGS: u64 = 2 << 20;
const SQ_STRIDE: u32 = 64;
const RQ_STRIDE: u32 = 32;
const SRQ: u32 = 0;
const OWNER: u32 = 1 << 31;
const SIGNALED: u32 = 0xc;

pub struct Counted {
    pub memory: PlainMemory,
    pub accesses: Cell<u64>,
    pub bytes_written: Cell<usize>,
}

impl Memory for Counted {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.accesses.update(|count| count + 1);
        self.memory.read(address, into)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.accesses.update(|count| count + 1);
        self.bytes_written.update(|count| count + bytes.len());
        self.memory.write(address, bytes)
    }
}

#[derive(Debug)]
pub struct Cqe {
    pub qpn: u32,
    pub is_send: bool,
    pub counter: u64,
    /// "ok", or the syndrome as the trace names it.
    pub status: String,
    pub time: Duration,
}

pub struct Lab {
    pub fabric: Fabric,
    pub memory: Rc<Counted>,
    pub nodes: [DeviceId; 2],
    started: Instant,
    pub elapsed: Duration,
    pub keys: [u32; 2],
    qps: u32,
    sent: HashMap<u32, u32>,
    receives: HashMap<u32, u32>,
}

fn extent(number: u32, offset: u32, stride: u32) -> WqBuffer {
    let buffer = RINGS + u64::from(number * DEPTH * (SQ_STRIDE + RQ_STRIDE) + offset);
    WqBuffer { buffer, offset: 0, entries: DEPTH, stride }
}

fn rq_extent(number: u32) -> WqBuffer {
    extent(number, DEPTH * SQ_STRIDE, RQ_STRIDE)
}

fn slot(extent: WqBuffer, count: u32) -> u64 {
    extent.buffer + u64::from(count % DEPTH * extent.stride)
}

fn record(number: u32) -> u64 {
    RECORDS + 4 * u64::from(number)
}

fn receive_ring(number: u32) -> ReceiveRing {
    let (extent, record) = (rq_extent(number), Some(record(number)));
    let shared = number == SRQ;
    ReceiveRing::new(ReceiveGeometry { format: Format::Mlx4, number, extent, record, shared })
}

fn low(address: u64) -> u32 {
    address.try_into().unwrap()
}

impl Lab {
    pub fn new() -> Self {
        let started = Instant::now();
        let mut fabric = Fabric::new(started);
        let memory = PlainMemory::new(0, vec![0; END]);
        let memory =
            Rc::new(Counted { memory, accesses: Cell::new(0), bytes_written: Cell::new(0) });
        fabric.add_process(PROCESS, 1, memory.clone());
        fabric.set_traced(PROCESS, true);
        fabric.set_checked(PROCESS, false);
        let nodes = [1, 2].map(|lid| {
            let (link_layer, pkeys) = (LinkLayer::InfiniBand, vec![0xffff]);
            let port = PortSpec { link_layer, lid, gids: Vec::new(), pkeys, mac: [0; 6], mtu: MTU };
            let (name, ports) = ("mlx4_0".into(), vec![port]);
            let device =
                fabric.add_device(DeviceSpec { name, ports, max_message: 1 << 30, clock_khz: 1 });
            let geometry = CompletionGeometry {
                format: Format::Mlx4,
                cqn: 0,
                buffer: CQS + u64::from(u32::from(lid - 1) * CQ_ENTRIES * 32),
                entries: CQ_ENTRIES,
                entry_size: 32,
                consumer_record: None,
                arm_record: None,
                timestamps: false,
            };
            let (id, ring) =
                (CqId { device, number: 0 }, CompletionRing::new(&*memory, geometry).unwrap());
            fabric.create_cq(CqSpec { id, process: PROCESS, user_handle: 0, ring }).unwrap();
            device
        });
        let region =
            RegionSpec { pd: 1, address: 0, iova: 0, length: END as u64, access: Access::all() };
        let keys = nodes.map(|node| fabric.register_region(PROCESS, node, region).unwrap());
        let (id, ring) = (SrqId { device: nodes[1], number: SRQ }, receive_ring(SRQ));
        fabric
            .create_srq(SrqSpec { id, process: PROCESS, user_handle: 0, pd: 1, ring, xrc: None })
            .unwrap();
        let (sent, receives) = Default::default();
        Self {
            fabric,
            memory,
            nodes,
            started,
            elapsed: Duration::ZERO,
            keys,
            qps: 0,
            sent,
            receives,
        }
    }

    pub fn now(&self) -> Instant {
        self.started + self.elapsed
    }

    fn put(&self, address: u64, words: &[u32]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        self.memory.memory.write(address, &bytes).unwrap();
    }

    pub fn target_word(&self) -> u64 {
        let mut word = [0; 8];
        self.memory.memory.read(TARGET, &mut word).unwrap();
        u64::from_ne_bytes(word)
    }

    fn create(&mut self, node: usize, shared: bool) -> QpId {
        self.qps += 1;
        let (device, number) = (self.nodes[node], self.qps);
        let (id, cq, extent) =
            (QpId { device, number }, CqId { device, number: 0 }, extent(number, 0, SQ_STRIDE));
        (0..DEPTH).for_each(|index| self.put(slot(extent, index), &[OWNER]));
        let ring = SendRing::new(SendGeometry {
            format: Format::Mlx4,
            service: Service::Rc,
            qpn: number,
            extent,
            record: None,
            signal_all: false,
            prefetch: false,
            ethernet: false,
        });
        let receive = match shared {
            true => ReceiveSide::Shared { srq: SrqId { device, number: SRQ }, cq },
            false => ReceiveSide::Own { ring: Box::new(receive_ring(number)), cq },
        };
        let spec = QpSpec {
            id,
            process: PROCESS,
            user_handle: 0,
            pd: 1,
            service: Service::Rc,
            send: Some(SendSide { ring, cq, depth: DEPTH }),
            receive,
            block_loopback: false,
            scatter_fcs: false,
        };
        self.fabric.create_qp(spec).unwrap();
        id
    }

    pub fn modify(&mut self, id: QpId, change: impl FnOnce(&mut QpAttributes)) {
        let mut attributes = self.fabric.qp_attributes(id).unwrap();
        change(&mut attributes);
        self.fabric.modify_qp(self.now(), id, attributes).unwrap();
    }

    /// Two connected QPs on these nodes. The second may take its receives from the second node's SRQ.
    pub fn connect(&mut self, nodes: [usize; 2], shared: bool) -> [QpId; 2] {
        let pair = [self.create(nodes[0], false), self.create(nodes[1], shared)];
        for (own, peer) in [(0, 1), (1, 0)] {
            self.modify(pair[own], |qp| {
                (qp.state, qp.port, qp.access) = (QpState::ReadyToSend, 1, Access::all());
                (qp.path.dlid, qp.dest_qpn) = ([1, 2][nodes[peer]], pair[peer].number);
                (qp.path_mtu, qp.max_rd_atomic, qp.max_dest_rd_atomic) = (MTU, 1, 1);
                (qp.timeout, qp.retry_count, qp.rnr_retry, qp.min_rnr_timer) = (8, 7, 7, 12);
            });
        }
        pair
    }

    pub fn pair(&mut self) -> [QpId; 2] {
        self.connect([0, 1], false)
    }

    fn key(&self, qp: QpId) -> u32 {
        self.keys[usize::from(qp.device == self.nodes[1])]
    }

    /// Posts one signalled request, whose remote memory is on the second node.
    pub fn post(&mut self, qp: QpId, opcode: Opcode, length: u32) {
        let count = self.sent.entry(qp.number).or_default();
        let count = std::mem::replace(count, *count + 1);
        let mut wqe =
            vec![opcode as u32 | if count & DEPTH == 0 { 0 } else { OWNER }, 0, SIGNALED, 0];
        if opcode != Opcode::Send {
            wqe.extend([0, low(TARGET), self.keys[1], 0]);
        }
        if opcode == Opcode::FetchAndAdd {
            wqe.extend([0, 1, 0, 0]);
        }
        wqe.extend([length, self.key(qp), 0, low(SOURCE)]);
        wqe[1] = u32::try_from(wqe.len() / 4).unwrap();
        self.put(slot(extent(qp.number, 0, SQ_STRIDE), count), &wqe);
        let doorbell =
            Doorbell::decode(Format::Mlx4, 0x14, &(qp.number << 8).to_be_bytes()).unwrap();
        self.fabric.ring(self.now(), PROCESS, qp.device, &doorbell);
    }

    pub fn post_receive(&mut self, qp: QpId, length: u32) {
        self.give(qp.number, &[length, self.key(qp), 0, low(TARGET), 0, 0x100, 0, 0]);
    }

    pub fn post_shared_receive(&mut self, length: u32) {
        let next = (self.receives.get(&SRQ).unwrap_or(&0) + 1) % DEPTH;
        self.give(SRQ, &[next, 0, 0, 0, length, self.keys[1], 0, low(TARGET)]);
    }

    fn give(&mut self, number: u32, wqe: &[u32]) {
        let count = self.receives.entry(number).or_default();
        let count = std::mem::replace(count, *count + 1);
        self.put(slot(rq_extent(number), count), wqe);
        self.put(record(number), &[count + 1]);
    }

    /// Gives the card its next turn, unless that comes after `limit`.
    pub fn turn(&mut self, limit: Duration) -> bool {
        let due = self.fabric.next_deadline().map(|deadline| deadline - self.started);
        let Some(due) = due.filter(|&due| due <= limit) else { return false };
        self.elapsed = self.elapsed.max(due);
        self.fabric.advance(self.now());
        true
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while self.turn(end) {}
        self.elapsed = end;
    }

    /// The completions since the last call.
    pub fn poll(&mut self) -> Vec<Cqe> {
        let lines = self
            .fabric
            .take_trace()
            .into_iter()
            .filter(|line| line.json.contains("\"completion\""));
        let cqes = lines.map(|line| {
            let cqe: Value = serde_json::from_str(&line.json).unwrap();
            Cqe {
                qpn: low(cqe["qpn"].as_u64().unwrap()),
                is_send: cqe["wqe"]["is_send"] == true,
                counter: cqe["wqe"]["counter"].as_u64().unwrap(),
                status: cqe["outcome"]["failed"].as_str().unwrap_or("ok").into(),
                time: Duration::from_micros(cqe["time_us"].as_u64().unwrap()),
            }
        });
        cqes.collect()
    }

    /// Runs the card until it has written exactly `count` completions.
    #[track_caller]
    pub fn wait_for(&mut self, count: usize) -> Vec<Cqe> {
        let (mut cqes, limit) = (self.poll(), self.elapsed + Duration::from_secs(10));
        while cqes.len() < count {
            assert!(self.turn(limit), "only {cqes:?} came");
            cqes.extend(self.poll());
        }
        assert_eq!(cqes.len(), count, "{cqes:?}");
        cqes
    }

    #[track_caller]
    pub fn statuses(&mut self, count: usize) -> Vec<String> {
        self.wait_for(count).into_iter().map(|cqe| cqe.status).collect()
    }
}
