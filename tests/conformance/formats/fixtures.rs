//! Records `tests/fixtures` from the stock provider, and holds both providers to the recording.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use super::trace::{Queue, Trace, assert_same_lines, words};
use crate::support::*;

const CARDS: &[Card] = &[Card::ConnectX3, Card::Roce, Card::Arbel, Card::Tavor];
const BYTES_PER_LINE: usize = 32;

fn path(card: Card) -> PathBuf {
    format!("{}/../../tests/fixtures/{}.txt", env!("CARGO_MANIFEST_DIR"), card.name()).into()
}

/// Puts under each request that the program printed the WQE and the doorbell that it led to.
fn transcribe(fabric: &Fabric) -> String {
    let trace = Trace::of(fabric, fabric.case("fixtures", "post"));
    let (mut wqes, mut doorbells) = (trace.wqes.iter(), trace.doorbells.iter());
    let (mut text, mut sender) = (String::new(), None);
    for line in trace.stdout.lines() {
        let (first_word, rest) = line.split_once(' ').unwrap();
        if let "sq" | "rq" | "srq" = first_word {
            let number = rest.split(' ').find_map(|field| field.strip_prefix("number=0x")).unwrap();
            sender =
                (first_word == "sq").then(|| Queue::Send(u64::from_str_radix(number, 16).unwrap()));
            text.push('\n');
        }
        writeln!(text, "{line}").unwrap();
        if let "sq" | "rq" | "srq" | "path" = first_word {
            continue;
        }
        let is_meant = |queue| {
            sender.map_or(matches!(queue, Queue::Receive(_) | Queue::Shared(_)), |sq| sq == queue)
        };
        let wqe =
            wqes.find(|wqe| is_meant(wqe.queue)).unwrap_or_else(|| panic!("no WQE for {line}"));
        wqe.bytes
            .chunks(BYTES_PER_LINE)
            .for_each(|row| writeln!(text, "    {}", words(row)).unwrap());
        if let Some(doorbell) = doorbells.find(|doorbell| is_meant(doorbell.queue)) {
            writeln!(text, "    {}", doorbell.store).unwrap();
        }
    }
    text.trim_start().to_owned()
}

fn check(fabric: &Fabric) {
    let path = path(fabric.card);
    assert_same_lines(
        &path.display().to_string(),
        &fs::read_to_string(&path).unwrap(),
        &transcribe(fabric),
    );
}

#[test]
fn stock_writes_the_fixtures() {
    for fabric in fabrics(CARDS, &[Provider::Stock]) {
        if env::var_os("RECORD_FIXTURES").is_some() {
            fs::write(path(fabric.card), transcribe(&fabric)).unwrap();
        }
        check(&fabric);
    }
}

#[test]
fn ours_writes_the_same() {
    fabrics(CARDS, OURS).for_each(|fabric| check(&fabric));
}
