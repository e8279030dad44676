//! `ferrule decode`, from the command line.

use std::fs;

use crate::support::*;

const WRITE: &str = "00000008 00000003 0000000c 00000000 00000000 00009000 00002b00 00000000 \
                     00000040 00001a00 00000000 00007000";

fn decode(words: &str, file: &[u8]) -> Output {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    fs::write(fabric.home().join("dump"), file).unwrap();
    fabric.plain(fabric.ferrule()).args(["decode"]).args(words.split(' ')).run()
}

#[test]
fn shows_a_wqe_from_arguments_or_from_a_file_however_it_was_saved() {
    let shown = decode(&format!("mlx4 send {WRITE}"), b"")
        .exited_with(0)
        .stdout_has("0x08 (RDMA write)")
        .stdout;
    let utf16: Vec<_> =
        format!("\u{feff}{WRITE}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [format!("\u{feff}{}", WRITE.to_uppercase()).as_bytes(), &utf16] {
        assert_eq!(decode("ConnectX3 WQE --file dump", file).exited_with(0).stdout, shown);
    }
}

#[test]
fn shows_an_error_cqe_from_a_kernel_log() {
    let log = b"[  93.1] ib_mthca 0000:04:00.0: CQE contents \
                00000404 00000000 00000000 00000000 04520002 00000000 00000a40 ff000000\n";
    let output = decode("tavor cqe --file dump", log).exited_with(0);
    output
        .stdout_has("send completion with error")
        .stdout_has("local protection error")
        .stdout_has("0xa40");
}

#[test]
fn names_what_is_malformed() {
    let output = decode(&format!("mlx4 send --qp-type ud {WRITE}"), b"");
    output.exited_with(1).stdout_has("malformed: UD QPs have no RDMA write");
    decode("arbel cqe 0000", b"")
        .exited_with(1)
        .stdout_has("the dump has 2 bytes, and a CQE of this card has 32");
}

#[test]
fn says_why_it_cannot_read_the_input() {
    for (words, reason) in [
        ("mlx4 cqe --file missing", "cannot read missing"),
        ("mlx4 cqe --file /dev/zero", "longer than 1048576 bytes"),
        ("mlx4 cqe --file dump", "no hex digits"),
        ("mlx4 cqe 00 0g", "line 1: \"0g\" is not hex"),
        ("tavor send 00", "give --opcode"),
        ("mlx4 send --size 2 00", "only for the send WQEs of Tavor and Arbel"),
    ] {
        decode(words, b"").exited_with(2).stderr_has(reason);
    }
}

const STOCK_MLX4: &str =
    "mlx4: local QP operation err (QPN 000231, WQE index 70000, vendor syndrome 6f, opcode = 5e)";
const STOCK_MTHCA: &str =
    "local QP operation err (QPN 000406, WQE @ 00000883, CQN 000083, index 153)
  [ 0] 00000406\n  [ 4] 00000000\n  [ 8] 00000000\n  [ c] 00000000
  [10] 02700001\n  [14] 00000000\n  [18] 00000883\n  [1c] ff100000\n";

/// What is shown for a text, with each run of spaces as one.
fn explained(words: &str, text: &str) -> String {
    let output = decode(format!("{words} --file dump").trim(), text.as_bytes()).exited_with(0);
    output.stdout.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check_facts(shown: &str, facts: &[&str]) {
    facts.iter().for_each(|fact| assert!(shown.contains(fact), "no {fact:?} in\n{shown}"));
}

#[test]
fn explains_stocks_one_line_and_unswaps_its_index() {
    let shown = explained("", STOCK_MLX4);
    let facts = ["QPN 0x231", "WQE index 7 (", "vendor syndrome 0x6f", "an error on a send"];
    check_facts(&shown, &facts);
    check_facts(&shown, &["usual causes of \"local QP operation error\"", "max_rd_atomic is 0"]);
    assert_eq!(explained("mlx4 cqe", STOCK_MLX4), shown);
    decode(STOCK_MLX4, b"").exited_with(0).stdout_has("0x231");
}

#[test]
fn explains_the_lines_of_the_kernels_drivers() {
    let cases: [(&str, &[&str]); 6] = [
        (
            "<mlx4_ib> mlx4_ib_handle_error_cqe: local QP operation err (QPN 20000a4b, \
             WQE index 1f, vendor syndrome 77, opcode = 1e)",
            &["QPN 0xa4b", "WQE index 31\n", "an error on a receive"],
        ),
        (
            "mlx4_en: eth2: CQE error – vendor syndrome: 0xf9 syndrome: 0x5",
            &["0x05 (Work Request Flushed Error)", "vendor syndrome 0xf9", "the first error"],
        ),
        (
            "mlx4_en: eth0: CQE error - cqn 0x8e, ci 0x10, vendor syndrome: 0x57 syndrome: 0x4",
            &["CQN 0x8e", "consumer index 16", "0x04 (local protection error)", "lkey"],
        ),
        (
            "mlx4_en: eth1: CQE completed in error - vendor syndrom:215 syndrom:21",
            &["vendor syndrome 0xd7", "0x15 (transport retry counter exceeded)"],
        ),
        (
            "mlx4_en: eth1: CQE completed in error - vendor syndrom: 0x6f syndrom: 0x2",
            &["vendor syndrome 0x6f", "0x02 (local QP operation error)"],
        ),
        ("ib_mthca 0000:04:00.0: CQ overrun on CQN 00008a", &["CQ overrun", "CQN 0x8a"]),
    ];
    for (line, facts) in cases {
        let log =
            format!("[ 2.5] mlx5_core: link up\nFeb 3 10:20:30 n1 kernel: {line}\nFeb 3 n1: end");
        check_facts(&explained("", &log), facts);
    }
}

#[test]
fn an_mthca_cqe_gives_its_wqes_offset_and_size_apart() {
    for text in [STOCK_MTHCA, STOCK_MTHCA.lines().next().unwrap()] {
        let shown = explained("", text);
        check_facts(&shown, &["WQE offset 0x880\n", "WQE size 3 (48 bytes)", "index 153"]);
        assert!(!shown.contains("0x883") && shown.matches("usual causes").count() == 1, "{shown}");
    }
}

#[test]
fn mail_may_quote_and_wrap_an_error_anywhere() {
    for text in [STOCK_MLX4, STOCK_MTHCA] {
        let flowed: Vec<_> = text.replace('\n', " ").chars().collect();
        let mails = [7, 23, 72].map(|width| {
            let lines = flowed.chunks(width).map(String::from_iter);
            lines.map(|line| format!("> > {line}\r\n")).collect::<String>()
        });
        let expected = explained("", text);
        for mail in mails.iter().chain([&mails.concat()]) {
            assert_eq!(explained("", &format!("You wrote:\n{mail}\nThanks")), expected, "{mail}");
        }
    }
}

#[test]
fn either_dump_of_mlx4_ens_report_can_be_chosen() {
    let log = "mlx4_en: eth0: CQE error - cqn 0x8e, ci 0x0, vendor syndrome: 0x57 syndrome: 0x4
        00000000: 00 00 02 08 00 00 00 00 00 00 00 00 00 00 00 00
        00000010: 00 00 00 00 00 00 00 00 00 03 57 04 00 00 00 5e
        mlx4_en: eth0: Related WQE - qpn 0x208, wqe index 0x3, wqe size 0x40
        00000000: 00 00 00 0a 00 00 00 02 00 00 00 0e 00 00 00 00
        00000010: 00 00 00 40 00 00 1a 00 00 00 00 00 00 00 70 00";
    check_facts(&explained("", log), &["send completion with error", "WQE index 3"]);
    check_facts(&explained("mlx4 send --qp-type raw-packet", log), &["lkey 0x1a00"]);
}

#[test]
fn another_familys_dump_is_refused_by_name() {
    let words = "00000000 00000000 00000000 00000000\n00000000 9d005304 08000b74 000015d2\n";
    let rows = "00000000: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00\n\
                00000010: 00 00 00 00 00 00 88 13 08 00 01 2c 00 00 15 d2\n";
    for (words, text, name) in [
        ("mlx4 cqe", format!("mlx4_core: up\ninfiniband mlx5_0: dump error cqe\n{rows}"), "mlx5"),
        ("mlx4 send", format!("> dump_cqe:276:(pid 0): dump error cqe\n{rows}"), "mlx5"),
        ("arbel cqe", format!("mlx5: node7: got completion with error:\n{words}"), "mlx5"),
        ("cqe", format!("bnxt_re0: bad CQE\n{rows}"), "bnxt_re"),
        ("mlx4 cqe", STOCK_MTHCA.to_owned(), "mthca"),
        ("tavor cqe", STOCK_MLX4.to_owned(), "mlx4"),
    ] {
        let output = decode(&format!("{words} --file dump"), text.as_bytes()).exited_with(2);
        assert_eq!(output.stderr_has(&format!("comes from {name},")).stdout, "");
    }
    let ours = format!("mlx5_core: link up\nmlx4_en: eth0: a CQE\n{rows}mlx5_core: link down");
    check_facts(&explained("mlx4 cqe", &ours), &["send completion"]);
}

#[test]
fn a_boot_log_is_no_dump() {
    let boot = "[    0.278858] Fallback order for Node 0: 0 1 \n\
                [    0.278861] Fallback order for Node 1: 1 0 \n";
    decode("--file dump", boot.as_bytes()).exited_with(2).stderr_has("found no error message");
    for error in [STOCK_MLX4, STOCK_MTHCA] {
        assert_eq!(explained("", &format!("{boot}{error}")), explained("", error));
    }
}

#[test]
fn says_what_a_log_lacks() {
    for (text, reason) in [
        (&STOCK_MLX4[..56], "cut short"),
        ("all is well", "found no error message"),
        (WRITE, "give the format"),
        (&STOCK_MTHCA.replace("  [ 8] 00000000\n", ""), "labelled 0xc"),
    ] {
        decode("--file dump", text.as_bytes()).exited_with(2).stderr_has(reason);
    }
}
