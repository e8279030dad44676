//! The same seeded traffic through both providers: the card must get the same WQEs and doorbells,
//! and the program the same completions and data.

use std::collections::BTreeMap;
use std::env;

use super::trace::{Queue, Trace, assert_same_lines, words};
use crate::support::*;

/// Everything that must agree, queue by queue.
fn observe(card: Card, provider: Provider, seed: u16, extended: bool) -> String {
    let fabric = Fabric::new(card, provider);
    let job = fabric.case("differential", "traffic").args([seed.to_string()]);
    let trace = Trace::of(&fabric, if extended { job.env("EXTENDED_QPS", "1") } else { job });
    assert!(trace.wqes.len() > 2000, "only {} WQEs were traced", trace.wqes.len());

    let mut lines = BTreeMap::<Queue, Vec<String>>::new();
    for wqe in &trace.wqes {
        let line = format!("{:x?} WQE {}: {}", wqe.queue, wqe.index, words(&wqe.bytes));
        lines.entry(wqe.queue).or_default().push(line);
    }
    // How many CQEs one poll finds depends on timing, so only their sum is compared.
    let mut freed = BTreeMap::<Queue, u64>::new();
    for doorbell in &trace.doorbells {
        match doorbell.freed {
            Some(count) => *freed.entry(doorbell.queue).or_default() += count,
            None => lines
                .entry(doorbell.queue)
                .or_default()
                .push(format!("{:x?} {}", doorbell.queue, doorbell.store)),
        }
    }
    let lines: Vec<_> = lines.into_values().flatten().collect();
    format!("{}\n{}{freed:#?}", lines.join("\n"), trace.stdout)
}

/// `DIFFERENTIAL_SEEDS=100` tries more seeds than usual.
fn compare(card: Card, extended: bool) {
    for seed in 0..env::var("DIFFERENTIAL_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let stock = observe(card, Provider::Stock, seed, false);
        let ours = observe(card, Provider::Ferrule, seed, extended);
        assert_same_lines(&format!("{card:?}, seed {seed}, stock against ours"), &stock, &ours);
    }
}

#[test]
fn connectx3() {
    compare(Card::ConnectX3, false);
}

#[test]
fn connectx3_through_the_builder_api() {
    compare(Card::ConnectX3, true);
}

#[test]
fn roce() {
    compare(Card::Roce, false);
}

#[test]
fn arbel() {
    compare(Card::Arbel, false);
}

#[test]
fn tavor() {
    compare(Card::Tavor, false);
}
