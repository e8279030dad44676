//! Whatever a program leaves in its rings, records and doorbells, the card neither panics nor
//! holds more WQEs than a ring has.

use ferrule_rings::dump::{self, SendContext};
use ferrule_rings::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::program::*;

/// Wholly random words are refused at the first check, so most of these mean something.
fn word() -> impl Strategy<Value = u32> {
    let opcodes = select(&[0x00, 0x01, 0x08, 0x09, 0x0a, 0x0b, 0x10, 0x11, 0x12, 0x18, 0x1b]);
    prop_oneof![
        3 => 0..9_u32,
        3 => (0..4_u32, opcodes).prop_map(|(index, opcode)| index << 6 | opcode),
        2 => (0..70_u32).prop_map(|count| INLINE | count),
        1 => (1..4_u32, 0..11_u32).prop_map(|(count, opcode)| count << 24 | opcode),
        1 => select(&[0x100, 0x82, u32::MAX, QPN << 8 | 3 << 5, QPN << 8 | 4 << 5, QPN << 8 | 5 << 5]),
        1 => any::<u32>(),
    ]
}

fn format() -> impl Strategy<Value = Format> {
    select(&[Format::Mlx4, Format::Tavor, Format::Arbel])
}

fn service() -> impl Strategy<Value = Service> {
    select(&[Service::Rc, Service::Uc, Service::Ud, Service::Xrc, Service::RawPacket])
}

/// Rings that run off the end of memory are among them.
fn any_extent() -> impl Strategy<Value = WqBuffer> {
    (select(&[0, 1, 2, 8, 64, 4096]), select(&[64, 128, 1024]))
        .prop_map(|(entries, stride)| extent(entries, stride))
}

fn program_with(words: &[u32]) -> Program {
    let program = Program::new();
    program.put(0, words);
    program
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn in_a_send_ring(
        (format, service, extent) in (format(), service(), any_extent()),
        words in vec(word(), 128),
        doorbells in vec(([word(), word()], any::<bool>()), 6),
    ) {
        let (program, mut ring) = (program_with(&words), send_ring(format, service, extent));
        for (doorbell, choice) in doorbells {
            let doorbell = match format {
                Format::Mlx4 if choice => Doorbell::blue_flame(0, &bytes(&words[..16])),
                Format::Mlx4 => Doorbell::decode(format, 0x14, &bytes(&doorbell[..1])),
                _ => Doorbell::decode(format, 0x10, &bytes(&doorbell)),
            };
            let Ok(Doorbell::Send(doorbell)) = doorbell else { panic!("{doorbell:?} is no send doorbell") };
            let mut posted = Vec::new();
            let _ = ring.ring(&program.0, &doorbell, &mut posted);
            prop_assert!(ring.outstanding() <= extent.entries);
            for posted in posted {
                prop_assert!(posted.slot.index < extent.entries && posted.bytes.len() <= extent.stride as usize);
                ring.retire(posted.slot, choice);
            }
        }
    }

    #[test]
    fn in_a_receive_ring(
        (format, extent, shared) in (format(), any_extent(), any::<bool>()),
        words in vec(word(), 128),
        posts in vec(([word(), word()], any::<bool>()), 6),
    ) {
        let (program, mut ring) = (program_with(&words), receive_ring(format, extent, shared));
        for (post, failed) in posts {
            program.record(&post);
            let (mut posted, _) = program.fetch(&mut ring);
            if let Ok(Doorbell::Receive(doorbell) | Doorbell::SharedReceive(doorbell)) = Doorbell::decode(format, 0x18, &bytes(&post)) {
                let _ = ring.ring(&program.0, &doorbell, &mut posted);
            }
            prop_assert!(ring.outstanding() <= extent.entries);
            for posted in posted.iter().step_by(2) {
                prop_assert!(posted.slot.index < extent.entries);
                ring.retire(posted.slot, failed);
            }
        }
    }

    #[test]
    fn in_a_completion_ring(format in format(), steps in vec((0..6_u32, [word(), word(), word(), word()]), 24)) {
        let (program, flushed) = (Program::new(), completion(Outcome::Failed(Syndrome::Flushed)));
        let mut cq = CompletionRing::new(&program.0, cq_geometry(format, 4, 32)).unwrap();
        for (step, words) in steps {
            match (step, Doorbell::decode(format, 0x20, &bytes(&words[..2]))) {
                (0, _) => program.record(&words),
                (1, _) => drop(cq.resize(&program.0, BUFFER, 2 << (words[0] % 4))),
                (2, Ok(Doorbell::Completion(doorbell))) => drop(cq.ring(&program.0, &doorbell)),
                _ => drop(cq.push(&program.0, &flushed)),
            }
            prop_assert!(cq.unpolled(&program.0).unwrap_or(0) <= cq.capacity());
        }
    }

    #[test]
    fn in_a_dump(format in format(), service in service(), words in vec(word(), 0..40), cut in 0..4_usize) {
        let mut dump = bytes(&words);
        dump.truncate(dump.len().saturating_sub(cut / 3));
        let arbel = SendContext::Arbel { opcode: Opcode::Send, units: None };
        for report in [
            dump::send(SendContext::Mlx4, service, &dump),
            dump::send(arbel, service, &dump),
            dump::receive(format, cut == 0, &dump),
            dump::completion(format, &dump),
        ] {
            prop_assert!(report.sections.iter().flat_map(|section| &section.fields).all(|field| field.offset < dump.len()));
        }
    }

    #[test]
    fn in_hex(text in r"([0-9a-fx]{0,9}[ :|*\[\]<>.#é\n]{1,2}){0,12}") {
        prop_assert!(dump::read_hex(&text).map_or(true, |bytes| bytes.len() <= dump::LONGEST_DUMP));
    }
}
