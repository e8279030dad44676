use ferrule_rings::dump::{self, HexError, Problem, Report, SendContext, read_hex};
use ferrule_rings::*;

use crate::program::*;

const BYTES: &[u8; 20] = b"\0\0\0\x0aface: ab #1|beef";

#[test]
fn hex_reads_the_same_however_it_was_pasted() {
    for text in [
        "0000000a666163653a2061622023317c62656566",
        "  00 00 00 0A 66 61 63 65\r\n3A 20 61 62 20 23 31 7C\r\n\r\n62\t65\u{a0}65 66\r\n",
        "00:00:00:0a:66:61:63:65:3a:20:61:62:20:23:31:7c:62:65:65:66",
        "{ 0xa, 0X66616365, 0x3a206162, // control\n0x2023317c, 0x62656566 };",
        "[0x0, 0x0, 0x0, 0xa, 0x66, 0x61, 0x63, 0x65] 3a2061622023317c \\x62\\x65\\x65\\x66",
        "```text\n> 0x0000000a 0x666163653a206162\n> 0x2023317c 0x62656566\n```",
        "00000000: 0000 000a 6661 6365 3a20 6162 2023 317c  ....face: ab #1|\n00000010: 6265 6566      beef",
        "00000000: 0000 000A 6661 6365 3A20 6162 2023 317C ....face: ab #1|\n00000010: 6265 6566 beef",
        "00000000  00 00 00 0a 66 61 63 65  3a 20 61 62 20 23 31 7c  |....face: ab #1||\n\
         00000010  62 65 65 66   |beef|\n00000014",
        "[   81.204] mlx4_en: eth0: Related WQE - qpn 0x208, wqe index 0x3, wqe size 0x40\n\
         [   81.205] 00000000: 00 00 00 0a 66 61 63 65 3a 20 61 62 20 23 31 7c\n\
         Mar  3 10:20:30 node1 kernel: [   81.206] 00000010: 62 65 65 66\n\
         [   81.207] mlx4_en: eth0: Scheduling port restart",
        "[9.5] ib_mthca 0000:04:00.0: CQE contents 0000000a 66616365 3a206162 2023317c 62656566",
        "local QP operation err (QPN 000404, WQE @ 00000a00, CQN 000084, index 3)\n\
         [ 0] 0000000a\n  [ 4] 66616365\n  [ 8] 3a206162\n  [ c] 2023317c\n  [10] 62656566",
        "0x7f00a0 <ring+32>:\t0x00\t0x00\t0x00\t0x0a\t0x66\t0x61\t0x63\t0x65\t0x3a\t0x20\n\
         0x7f00aa <ring+42>:\t0x61\t0x62\t0x20\t0x23\t0x31\t0x7c\t0x62\t0x65\t0x65\t0x66",
    ] {
        assert_eq!(read_hex(text).as_deref(), Ok(&BYTES[..]), "{text}");
    }
    assert_eq!(read_hex("00000000  01 02  |..|\n*\n00000006"), Ok(vec![1, 2, 1, 2, 1, 2]));
}

#[test]
fn hex_that_leaves_doubt_is_refused() {
    for (text, expected) in [
        (" \n", HexError::Empty),
        ("00 01\n02 0g", HexError::NotHex { line: 2, word: "0g".into() }),
        ("00000000: 00 01\n00000002: o2 03", HexError::NotHex { line: 2, word: "o2".into() }),
        ("000000a 0a00", HexError::Ragged { line: 1, word: "000000a".into(), digits: 7 }),
        ("0000000 0a00", HexError::BareOffsets { line: 1 }),
        ("000000 00 00 00 0a\n000004", HexError::BareOffsets { line: 1 }),
        (
            "0x1 0x7f0012345678",
            HexError::Ragged { line: 1, word: "0x7f0012345678".into(), digits: 12 },
        ),
        ("00000000: 0001\n00000010: 0203", HexError::Gap { line: 2, found: 16, expected: 2 }),
        ("CQE contents 00\nCQE contents 01", HexError::SecondDump { line: 2 }),
        ("0x7f00a0:\t0x0a000000", HexError::DebuggerWords { line: 1 }),
        ("00000000: 00\n*\nffffffffffff: 00", HexError::TooLong),
    ] {
        assert_eq!(read_hex(text), Err(expected), "{text}");
    }
}

fn value<'a>(report: &'a Report, name: &str) -> &'a str {
    let field =
        report.sections.iter().flat_map(|section| &section.fields).find(|field| field.name == name);
    &field.unwrap_or_else(|| panic!("no {name} in\n{report}")).value
}

#[test]
fn a_malformed_wqe_is_shown_as_far_as_it_goes() {
    let wqe = bytes(&[[0x10, 3, 0xc, 0], [0, 0x7000, 0x2b00, 0], [INLINE, 0, 0, 0]].concat());
    let report = dump::send(SendContext::Mlx4, Service::Rc, &wqe);
    assert_eq!(
        ["opcode", "size", "rkey"].map(|name| value(&report, name)),
        ["0x10 (RDMA read)", "3 (48 bytes)", "0x2b00"]
    );
    assert_eq!(report.problem, Some(Malformed::InlineScatter { offset: 32 }.into()));

    let report = dump::send(SendContext::Mlx4, Service::Rc, &wqe[..24]);
    assert_eq!(value(&report, "address"), "0x7000");
    assert_eq!(report.problem, Some(Problem::Truncated { length: 24, needed: 48 }));
}

#[test]
fn an_infinihost_wqes_size_is_guessed_from_its_data() {
    let context = SendContext::Tavor { opcode: Opcode::Send, units: None };
    for (payload, sections) in
        [([ENTRY, ENTRY, [0; 4]], 3), ([[INLINE | 20, 1, 0, 0], [0; 4], ENTRY], 2)]
    {
        let report = dump::send(
            context,
            Service::Rc,
            &bytes(&[&[0, 0, 9, 0], &payload.concat()[..]].concat()),
        );
        assert_eq!((report.sections.len(), report.problem), (sections, None));
    }
}

#[test]
fn a_cqe_reads_back_as_the_card_wrote_it() {
    let kind = ReceiveOpcode::SendWithImmediate(0xabcd);
    let arrival = ReceiveInfo {
        kind,
        length: 99,
        source_lid: 3,
        service_level: 5,
        path_bits: 2,
        has_grh: true,
        ..ReceiveInfo::default()
    };
    for (format, size) in
        [(Format::Mlx4, 32), (Format::Mlx4, 64), (Format::Mlx4, 128), (Format::Arbel, 32)]
    {
        let show = |outcome| {
            let (program, mut cqe) = (Program::new(), vec![0; size as usize]);
            let mut cq = CompletionRing::new(&program.0, cq_geometry(format, 4, size)).unwrap();
            cq.push(&program.0, &completion(outcome)).unwrap();
            program.0.read(BUFFER, &mut cqe).unwrap();
            dump::completion(format, &cqe)
        };
        let report = show(Outcome::Received(arrival));
        let names = ["QPN", "byte count", "source LID", "service level", "path bits", "GRH"];
        assert_eq!(names.map(|name| value(&report, name)), ["0x208", "99", "0x3", "5", "2", "yes"]);
        assert_eq!(report.problem, None);
        assert_eq!(
            value(&show(Outcome::Failed(Syndrome::LocalLength)), "syndrome"),
            "0x01 (local length error)"
        );
    }
}
