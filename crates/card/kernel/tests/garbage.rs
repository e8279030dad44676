//! Valid commands in any order, with some of their words spoilt: none may panic the kernel, and nothing may outlive
//! its program.

use std::fs::File;
use std::rc::Rc;
use std::time::Instant;

use ferrule_kernel::{Card, Config, DeviceFile, FileId, Kernel, NodeId, Program};
use ferrule_rings::{Memory, PlainMemory};
use ferrule_transport::{ProcessId, QpId};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

const PAGE: usize = 4096;
const PAGES: usize = 16;
const EXTENDED: u32 = 1 << 31;
/// Stands for the two words of the address of the program's rings and responses.
const ADDRESS: u32 = 0xadd2_e550;
/// The handles and the key that the first commands of [`verbs`] get.
const PD: u32 = 0;
const CQ: u32 = 2;
const QP: u32 = 3;
const LKEY: u32 = 0x1a00;

#[derive(Clone, Debug)]
struct Command {
    device: DeviceFile,
    code: u32,
    core: Vec<u32>,
    driver: Vec<u32>,
}

/// `len` words, all 0 but these.
fn sparse(len: usize, values: &[(usize, u32)]) -> Vec<u32> {
    let value_at =
        |index| values.iter().find(|&&(at, _)| at == index).map_or(0, |&(_, value)| value);
    (0..len).map(value_at).collect()
}

/// Commands that all succeed in this order.
fn verbs(card: Card) -> Vec<Command> {
    let is_mlx4 = card.device_name() == "mlx4_0";
    let rings = |mthca: &[u32]| {
        if is_mlx4 { vec![ADDRESS, 0, ADDRESS, 0, 0x606, 0] } else { mthca.to_vec() }
    };
    let with_records = rings(&[LKEY, 0, ADDRESS, 0, ADDRESS, 0, 0, 1]);
    let create_qp =
        |qp_type: u32| vec![ADDRESS, 0, 0, 0, PD, CQ, CQ, 0, 4, 4, 1, 1, 0, qp_type << 8];
    let modify_qp = |mask, state: u32| {
        sparse(28, &[(7, 1 << 24), (15, 1 << 24), (16, QP), (17, mask), (24, state), (26, 1)])
    };
    let membership = vec![0xff, 0, 0, 0, QP, 0xc001];

    let mut commands = vec![
        (0, vec![ADDRESS, 0], vec![]),
        (3, vec![ADDRESS, 0], vec![]),
        (9, vec![ADDRESS, 0, ADDRESS, 0, 0x8000, 0, 0, 0, PD, 1], vec![]),
        (18, vec![ADDRESS, 0, 0, 0, 7, 0, u32::MAX, 0], with_records.clone()),
        (24, create_qp(4), with_records.clone()),
        (24, create_qp(2), with_records.clone()),
        (32, vec![ADDRESS, 0, 0, 0, PD, 4, 1, 0], rings(&[LKEY, 2, ADDRESS, 0])),
        (33, vec![5, 2, 0, 1], vec![]),
        (26, modify_qp(0x71, 1), vec![]),
        (26, modify_qp(0x1, 2), vec![]),
        (25, vec![ADDRESS, 0, QP, 0], vec![]),
        (30, membership.clone(), vec![]),
        (31, membership, vec![]),
    ];
    if card == Card::ConnectX3Roce {
        let rss = sparse(16, &[(2, PD), (11, 8 << 8), (12, 1), (14, 10)]);
        commands.extend([
            (14, vec![ADDRESS, 0, PD, 2], vec![]),
            (37, vec![ADDRESS, 0, u32::MAX, 0], vec![]),
            (24, sparse(14, &[(0, ADDRESS), (4, 7), (13, 10 << 8)]), vec![]),
            (
                EXTENDED | 52,
                vec![0, 0, 0, 0, PD, CQ, 4, 1, 0, 0],
                vec![ADDRESS, 0, ADDRESS, 0, 0, 0],
            ),
            (EXTENDED | 55, vec![0, 0, 9, 0], vec![]),
            (EXTENDED | 24, rss, sparse(16, &[(0, 3), (2, 1)])),
            (EXTENDED | 53, vec![1, 9, 1, 0], vec![]),
            (26, sparse(28, &[(16, 11), (17, 0x21), (24, 1), (26, 1)]), vec![]),
            (EXTENDED | 50, vec![0, 11, 0, 16, 1 | 1 << 24, 0, 0x41, 16, 1, 1], vec![]),
            (EXTENDED | 51, vec![0, 12], vec![]),
            (19, vec![ADDRESS, 0, CQ, 15], vec![ADDRESS, 0]),
            (27, vec![ADDRESS, 0, 11, 0], vec![]),
        ]);
    }
    commands.extend([(27, vec![ADDRESS, 0, QP, 0], vec![]), (35, vec![ADDRESS, 0, 5, 0], vec![])]);
    commands
        .into_iter()
        .map(|(code, core, driver)| Command { device: DeviceFile::Uverbs, code, core, driver })
        .collect()
}

/// The same for a listener (id 1), a client (2) and the id between them (3).
fn connection() -> Vec<Command> {
    const LOOPBACK_PORT_1: [u32; 7] = [0x0100_0002, 0x0100_007f, 0, 0, 0, 0, 0];
    let create_id = vec![1, 0, ADDRESS, 0, 0x106, 0];
    let commands = [
        (0, create_id.clone()),
        (0, create_id),
        (2, [&[ADDRESS, 0][..], &LOOPBACK_PORT_1, &[1]].concat()),
        (7, vec![1, 2]),
        (3, [&[0; 7][..], &LOOPBACK_PORT_1, &[2, 0]].concat()),
        (4, vec![2, 0]),
        (6, sparse(70, &[(68, 2)])),
        (12, vec![ADDRESS, 0]),
        (11, vec![ADDRESS, 0, 3, 2]),
        (8, sparse(72, &[(0, 1), (70, 3)])),
        (8, sparse(72, &[(70, 2)])),
        (5, vec![ADDRESS, 0, 3, 0]),
        (10, vec![2]),
        (1, vec![ADDRESS, 0, 1, 0]),
    ];
    commands
        .map(|(code, core)| Command { device: DeviceFile::RdmaCm, code, core, driver: Vec::new() })
        .into()
}

struct Bench {
    kernel: Kernel,
    process: ProcessId,
    files: [FileId; 2],
    memory: Rc<PlainMemory>,
    /// Real pages at the addresses of `memory`, for the kernel to find in this process's maps.
    pages: Vec<u8>,
}

impl Bench {
    fn new(card: Card) -> Self {
        let pages = vec![0; PAGES * PAGE];
        let memory = Rc::new(PlainMemory::new(pages.as_ptr().addr() as u64, pages.clone()));
        let mut kernel = Kernel::new(Config { card, ..Config::default() }).unwrap();
        let proc_dir = File::open("/proc/self").unwrap().into();
        let process =
            kernel.attach(NodeId::DEFAULT, Program { pid: 1, memory: memory.clone(), proc_dir });
        let files = DeviceFile::ALL.map(|device| kernel.open(process, device).id);
        Self { kernel, process, files, memory, pages }
    }

    fn succeeds(&mut self, Command { device, code, core, driver }: &Command) -> bool {
        let start = self.pages.as_ptr().addr() as u64;
        let pair = |low: usize, high: usize| u32::try_from(low | high << 16).unwrap();
        let mut words = match device {
            DeviceFile::RdmaCm => vec![*code, pair(4 * core.len(), 0)],
            DeviceFile::Uverbs if code & EXTENDED == 0 => {
                vec![*code, pair(2 + core.len() + driver.len(), 64)]
            }
            DeviceFile::Uverbs => {
                vec![*code, pair(core.len() / 2, 8), ADDRESS, 0, pair(driver.len() / 2, 0), 0]
            }
        };
        words.extend(core.iter().chain(driver));
        let address: [u32; 2] =
            zerocopy::transmute!((start + PAGE as u64).next_multiple_of(PAGE as u64));
        for at in 0..words.len() - 1 {
            if words[at] == ADDRESS {
                words[at..at + 2].copy_from_slice(&address);
            }
        }
        self.memory.write(start, words.as_bytes()).unwrap();
        let file = self.files[usize::from(*device == DeviceFile::RdmaCm)];
        self.kernel.write(self.process, file, start, words.as_bytes().len()).is_ok()
    }

    fn assert_nothing_outlives_the_program(mut self) {
        self.kernel.detach(self.process);
        let status = self.kernel.fabric().status();
        assert_eq!((status.qps.len(), status.cqs, status.srqs, status.keys), (0, 0, 0, 0));
        assert!(!self.files.iter().any(|&file| self.kernel.readable(file)));
    }
}

#[test]
fn the_unspoilt_commands_succeed() {
    for card in Card::ALL {
        let mut bench = Bench::new(card);
        for command in verbs(card).iter().chain(&connection()) {
            assert!(
                bench.succeeds(command),
                "{card}: {command:x?}: {:?}",
                bench.kernel.fabric_mut().take_findings()
            );
        }
        bench.assert_nothing_outlives_the_program();
    }
}

/// A fault takes a QP from any state to ERR, which no command can do to one in RESET.
#[test]
fn qps_can_be_failed_after_any_command() {
    for card in Card::ALL {
        let commands = verbs(card);
        for count in 0..commands.len() {
            let mut bench = Bench::new(card);
            assert!(commands[..count].iter().all(|command| bench.succeeds(command)));
            for qp in bench.kernel.fabric().status().qps {
                let id = QpId { device: bench.kernel.card_of(NodeId::DEFAULT), number: qp.qpn };
                bench.kernel.fabric_mut().fail_qp(Instant::now(), id).unwrap();
                bench.kernel.tick();
            }
            bench.assert_nothing_outlives_the_program();
        }
    }
}

fn word() -> impl Strategy<Value = u32> {
    let edges = (0..u32::BITS, 0..2_u32).prop_map(|(bit, less)| (1 << bit) - less);
    prop_oneof![3 => 0..14_u32, 2 => edges, 1 => Just(u32::MAX), 1 => any::<u32>()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn spoilt_commands_neither_panic_nor_leak(
        card in select(&[Card::ConnectX3Roce, Card::ConnectX3Roce, Card::Arbel, Card::Tavor][..]),
        intruders in vec((any::<Index>(), any::<Index>(), vec((any::<Index>(), word()), 0..3)), 1..60),
    ) {
        let valid = [verbs(card), connection()].concat();
        let mut commands = valid.clone();
        for (model, place, changes) in intruders {
            let mut command = model.get(&valid).clone();
            for (index, value) in changes {
                let count = command.core.len() + command.driver.len();
                *command.core.iter_mut().chain(&mut command.driver).nth(index.index(count)).unwrap() = value;
            }
            commands.insert(place.index(commands.len()) + 1, command);
        }

        let mut bench = Bench::new(card);
        for command in &commands {
            bench.succeeds(command);
        }
        bench.assert_nothing_outlives_the_program();
    }
}
