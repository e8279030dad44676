//! One QP and its CQ, under a program that writes anything anywhere and rings any doorbell.

#![no_main]

use std::collections::VecDeque;

use ferrule_rings::*;
use libfuzzer_sys::arbitrary::{self, Arbitrary};

/// Records come first. The largest rings run off the end of memory.
const MEMORY_BYTES: usize = 0x4000;
/// Writes go to the start of memory, where they are likely to matter.
const WRITTEN_BYTES: u64 = 0x2000;
const RECEIVE_RING: u64 = 0x100;
const COMPLETION_RING: u64 = 0x800;
const SEND_RING: u64 = 0x1000;

#[derive(Arbitrary, Debug)]
struct Shape {
    format: u8,
    service: u8,
    entries: u8,
    stride: u8,
    shared: bool,
    prefetch: bool,
    ethernet: bool,
}

#[derive(Arbitrary, Debug)]
enum Action {
    Write { address: u16, bytes: Vec<u8> },
    Record { which: u8, value: u64 },
    Doorbell { register: u8, value: u64 },
    BlueFlame { offset: u8, blocks: u8 },
    Fetch,
    Complete { send: bool, failed: bool },
    Resize { shift: u8 },
    Reset,
}

struct Card {
    memory: PlainMemory,
    sq: SendRing,
    rq: ReceiveRing,
    cq: CompletionRing,
    sends: VecDeque<Posted<SendRequest>>,
    receives: VecDeque<Posted<ReceiveRequest>>,
}

fn pick<T: Copy>(choices: &[T], choice: u8) -> T {
    choices[usize::from(choice) % choices.len()]
}

impl Card {
    fn new(shape: &Shape) -> Self {
        let Shape { shared, prefetch, ethernet, .. } = *shape;
        let format = pick(&[Format::Mlx4, Format::Tavor, Format::Arbel], shape.format);
        let service = pick(
            &[Service::Rc, Service::Uc, Service::Ud, Service::Xrc, Service::RawPacket],
            shape.service,
        );
        let entries = match format {
            Format::Tavor => shape.entries.into(),
            _ => pick(&[0, 1, 2, 8, 64], shape.entries),
        };
        let extent =
            |buffer| WqBuffer { buffer, offset: 0, entries, stride: 64 << (shape.stride % 5) };
        let record = |address| (format != Format::Tavor).then_some(address);
        let memory = PlainMemory::new(0, vec![0; MEMORY_BYTES]);
        let sq = SendGeometry {
            format,
            service,
            qpn: 0,
            extent: extent(SEND_RING),
            record: record(0),
            signal_all: false,
            prefetch,
            ethernet,
        };
        let rq = ReceiveGeometry {
            format,
            number: 0,
            extent: extent(RECEIVE_RING),
            record: record(8),
            shared,
        };
        let cq = CompletionGeometry {
            format,
            cqn: 0,
            buffer: COMPLETION_RING,
            entries: 4,
            entry_size: 32,
            consumer_record: record(16),
            arm_record: record(24),
            timestamps: ethernet,
        };
        let cq = CompletionRing::new(&memory, cq).unwrap();
        Self {
            memory,
            sq: SendRing::new(sq),
            rq: ReceiveRing::new(rq),
            cq,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
        }
    }

    /// Refusals are the expected outcome, and are dropped.
    fn act(&mut self, action: Action) {
        match action {
            Action::Write { address, bytes } => {
                let _ = self.memory.write(u64::from(address) * 4 % WRITTEN_BYTES, &bytes);
            }
            Action::Record { which, value } => {
                self.memory.write(u64::from(which % 4) * 8, &value.to_be_bytes()).unwrap()
            }
            Action::Doorbell { register, value } => {
                let (offset, width) = pick(&[(0x10, 8), (0x14, 4), (0x18, 8), (0x20, 8)], register);
                self.ring(Doorbell::decode(
                    self.sq.geometry().format,
                    offset,
                    &value.to_be_bytes()[..width],
                ));
            }
            Action::BlueFlame { offset, blocks } => {
                let mut copy = vec![0; usize::from(blocks % 6) * 64];
                self.memory.read(SEND_RING + u64::from(offset % 8) * 64, &mut copy).unwrap();
                self.ring(Doorbell::blue_flame(0, &copy));
            }
            Action::Fetch => drop(self.rq.fetch(&self.memory, &mut self.receives)),
            Action::Complete { send, failed } => self.complete(send, failed),
            Action::Resize { shift } => {
                drop(self.cq.resize(&self.memory, COMPLETION_RING, 2 << (shift % 10)))
            }
            Action::Reset => {
                self.sq.reset();
                self.sends.clear();
            }
        }
    }

    fn ring(&mut self, doorbell: Result<Doorbell, Malformed>) {
        let _ = doorbell.and_then(|doorbell| match doorbell {
            Doorbell::Send(doorbell) => self.sq.ring(&self.memory, &doorbell, &mut self.sends),
            Doorbell::Receive(doorbell) | Doorbell::SharedReceive(doorbell) => {
                self.rq.ring(&self.memory, &doorbell, &mut self.receives)
            }
            Doorbell::Completion(doorbell) => self.cq.ring(&self.memory, &doorbell).map(drop),
        });
    }

    fn complete(&mut self, send: bool, failed: bool) {
        let retired = match send {
            true => self.sends.pop_front().and_then(|posted| self.sq.retire(posted.slot, failed)),
            false => {
                self.receives.pop_front().and_then(|posted| self.rq.retire(posted.slot, failed))
            }
        };
        let outcome = if failed {
            Outcome::Failed(Syndrome::Flushed)
        } else {
            Outcome::Received(ReceiveInfo::default())
        };
        if let Some(wqe) = retired {
            let _ = self.cq.push(
                &self.memory,
                &Completion::new(0, wqe, outcome),
            );
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (Shape, Vec<Action>)| {
    let mut card = Card::new(&input.0);
    let entries = card.sq.geometry().extent.entries;
    for action in input.1 {
        card.act(action);
        assert!(card.sq.outstanding() <= entries && card.rq.outstanding() <= entries);
    }
});
