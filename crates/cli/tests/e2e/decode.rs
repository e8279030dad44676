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
