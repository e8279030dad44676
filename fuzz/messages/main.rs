//! All that a program can send the card: requests, the commands that they point at, and stores.

#![no_main]

mod setup;

use std::fs::{self, File};
use std::rc::Rc;
use std::sync::LazyLock;

use ferrule_kernel::{Card, Config, FileId, Kernel, Node, Page, Program};
use ferrule_protocol::{Operation, Request};
use ferrule_rings::{Memory, PlainMemory};
use ferrule_transport::ProcessId;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use tempfile::TempDir;
use zerocopy::TryFromBytes;

const BASE: u64 = 0x10_0000;
const PAGE: u64 = 0x1000;
const PAGES: u8 = 32;
/// Commands are written at `BASE`, and answered on the next page.
const RESPONSE: u64 = BASE + PAGE;
const VERBS_IOCTL: u64 = 0xc018_1b01;
const MLX4: u16 = 2;
const MTHCA: u16 = 5;
const EXTENDED: u32 = 1 << 31;

/// Stands in for the program's `/proc/self`.
static PROC: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("maps"),
        format!("{BASE:x}-{:x} rw-p\n", BASE + u64::from(PAGES) * PAGE),
    )
    .unwrap();
    folder
});

/// Eight bytes. Wholly random ones are refused at the first check, so most of these mean something.
#[derive(Arbitrary, Debug)]
enum Word {
    Zero,
    Response,
    Page(u8),
    Pair(u8, u8),
    Halves([u16; 4]),
    Any(u64),
    /// These three are big-endian, for rings.
    RingPair(u8, u8),
    LengthAndKey(u16),
    Address(u16),
}

#[derive(Arbitrary, Debug)]
enum Action {
    Command {
        number: u8,
        answer_words: u8,
        body: Vec<Word>,
    },
    ExtendedCommand {
        number: u8,
        core_words: u8,
        answer_words: [u8; 2],
        body: Vec<Word>,
    },
    ConnectionCommand {
        number: u8,
        answer_bytes: u16,
        body: Vec<Word>,
    },
    Method {
        object: u8,
        method: u8,
        attributes: Vec<(u16, u8, u8, Word)>,
    },
    Poke {
        unit: u16,
        body: Vec<Word>,
    },
    Record {
        index: u8,
        count: u8,
    },
    /// A doorbell with the connected QP's number.
    Ring {
        receive: bool,
        high: u32,
        low: u8,
    },
    Packet(Vec<u8>),
    Store {
        offset: u8,
        wide: bool,
        value: u64,
    },
    Close(u8),
}

fn encode(words: &[Word], key: u32) -> Vec<u8> {
    let value = |word: &Word| match *word {
        Word::Zero => 0,
        Word::Response => RESPONSE,
        Word::Page(page) => BASE + u64::from(page % PAGES) * PAGE,
        Word::Pair(low, high) => u64::from(high) << 32 | u64::from(low),
        Word::Halves(halves) => halves.iter().fold(0, |value, &half| value << 16 | u64::from(half)),
        Word::Any(value) => value,
        Word::RingPair(first, second) => (u64::from(first) << 32 | u64::from(second)).to_be(),
        Word::LengthAndKey(length) => (u64::from(length) << 32 | u64::from(key)).to_be(),
        Word::Address(offset) => (BASE + 2 * u64::from(offset)).to_be(),
    };
    words.iter().take(64).flat_map(|word| value(word).to_le_bytes()).collect()
}

/// A header of one 32-bit field and two 16-bit ones, as all commands start with.
fn header(first: u32, second: usize, third: usize) -> Vec<u8> {
    [&first.to_le_bytes()[..], &second.to_le_bytes()[..2], &third.to_le_bytes()[..2]].concat()
}

struct Session {
    kernel: Kernel,
    memory: Rc<PlainMemory>,
    process: ProcessId,
    driver_id: u16,
    qpn: u32,
    key: u32,
    /// The verbs device, `rdma_cm`, and then those that commands have opened.
    files: Vec<FileId>,
}

impl Session {
    fn new(card: Card) -> Self {
        let mut kernel = Kernel::new(Config { card, ..Config::default() }).unwrap();
        let memory = Rc::new(PlainMemory::new(BASE, vec![0; usize::from(PAGES) * PAGE as usize]));
        let proc_dir = File::open(PROC.path()).unwrap().into();
        let process = kernel.attach(Program { pid: 1, memory: memory.clone(), proc_dir });
        kernel.fabric_mut().set_traced(process, true);
        let files = [Node::Uverbs, Node::RdmaCm].map(|node| kernel.open(process, node).id).into();
        let driver_id = if matches!(card, Card::Arbel | Card::Tavor) { MTHCA } else { MLX4 };
        Self { kernel, memory, process, driver_id, qpn: 0, key: 0, files }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Command { number, answer_words, body } => {
                let body = encode(&body, self.key);
                self.write(
                    0,
                    &[header(number.into(), 2 + body.len() / 4, answer_words.into()), body]
                        .concat(),
                );
            }
            Action::ExtendedCommand { number, core_words, answer_words: [core, driver], body } => {
                let body = encode(&body, self.key);
                let core_words = usize::from(core_words).min(body.len() / 8);
                let first = header(EXTENDED | u32::from(number), core_words, core.into());
                let mut second = header(0, body.len() / 8 - core_words, driver.into());
                second.rotate_left(4);
                self.write(0, &[first, RESPONSE.to_le_bytes().into(), second, body].concat());
            }
            Action::ConnectionCommand { number, answer_bytes, body } => {
                let body = encode(&body, self.key);
                self.write(
                    1,
                    &[header(number.into(), body.len(), answer_bytes.into()), body].concat(),
                );
            }
            Action::Method { object, method, attributes } => {
                self.method(object, method, attributes)
            }
            Action::Poke { unit, body } => {
                let address = u64::from(setup::QUEUES) + u64::from(unit % 512) * 16;
                self.memory.write(address, &encode(&body, self.key)).unwrap();
            }
            Action::Record { index, count } => {
                let label = self.qpn << 8 | u32::from(index % 4 + 1) << 5;
                let record = u64::from(count) << 32 | u64::from(label);
                self.memory
                    .write(
                        u64::from(setup::RECORDS + u32::from(index % 4) * 8),
                        &record.to_be_bytes(),
                    )
                    .unwrap();
            }
            Action::Ring { receive, high, low } => {
                let store = (u64::from(high) << 32 | u64::from(self.qpn << 8 | u32::from(low)))
                    .to_be_bytes();
                let (offset, bytes) = match self.driver_id {
                    MLX4 => (0x14, &store[4..]),
                    _ => (if receive { 0x18 } else { 0x10 }, &store[..]),
                };
                self.kernel.store(self.process, Page::Uar, offset, bytes);
            }
            Action::Packet(bytes) => self.packet(&bytes),
            Action::Store { offset, wide, value } => {
                self.kernel.store(
                    self.process,
                    Page::Uar,
                    offset.into(),
                    &value.to_be_bytes()[..if wide { 8 } else { 4 }],
                );
            }
            Action::Close(file) => self.kernel.close(self.file(file.into())),
        }
    }

    fn file(&self, choice: u64) -> FileId {
        self.files[choice as usize % self.files.len()]
    }

    fn write(&mut self, file: u64, command: &[u8]) -> bool {
        self.memory.write(BASE, command).unwrap();
        let reply = self.kernel.write(self.process, self.file(file), BASE, command.len());
        let Ok(reply) = reply else { return false };
        self.files.extend(reply.file.map(|handover| handover.file.id));
        true
    }

    fn method(&mut self, object: u8, method: u8, mut attributes: Vec<(u16, u8, u8, Word)>) {
        attributes.truncate(32);
        let fields = [
            24 + 16 * attributes.len() as u16,
            object.into(),
            method.into(),
            attributes.len() as u16,
            0,
            0,
            0,
            0,
            self.driver_id,
            0,
            0,
            0,
        ];
        let mut command: Vec<_> = fields.iter().flat_map(|field| field.to_le_bytes()).collect();
        for (id, length, flags, data) in attributes {
            command.extend(
                [id, length.into(), u16::from(flags & 1), 0]
                    .iter()
                    .flat_map(|field| field.to_le_bytes()),
            );
            command.extend(encode(&[data], self.key));
        }
        self.memory.write(BASE, &command).unwrap();
        let _ = self.kernel.ioctl(self.process, self.file(0), VERBS_IOCTL, BASE);
    }

    /// Passes a packet on as the server does. Refusals are the expected outcome, and are dropped.
    fn packet(&mut self, bytes: &[u8]) {
        let Ok((request, data)) = Request::try_read_from_prefix(bytes) else { return };
        let (process, file, [first, second, third]) =
            (self.process, self.file(request.file), request.arguments);
        let _ = match request.operation {
            Operation::Write => self.kernel.write(process, file, first, second as usize).is_ok(),
            Operation::Read => self.kernel.read(process, file, first, second as usize).is_ok(),
            Operation::Ioctl => self.kernel.ioctl(process, file, first, second).is_ok(),
            Operation::Map => self.kernel.mmap(process, file, first, second, third as u32).is_ok(),
            Operation::Load => self.kernel.load(second as u32, third as usize) != 0,
            Operation::Store => {
                return self.kernel.store(process, Page::BlueFlame, second as u32, data);
            }
            _ => return,
        };
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Option<u8>, Vec<Action>)| {
    let (card, service, actions) = input;
    let card = Card::ALL[usize::from(card) % Card::ALL.len()];
    let mut session = Session::new(card);
    if let Some(service) = service {
        session.connect(card, service);
    }
    for action in actions {
        session.act(action);
        session.kernel.tick();
    }
    session.kernel.detach(session.process);
});
