//! rdma-core's own test suite, unedited, from Debian's package.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

/// Outside the files for mlx5, EFA and CUDA, in Debian 12. Later releases add some.
const LEAST_TESTS: usize = 170;
const LEAST_PASSES: usize = 100;

/// What a real ConnectX-3 lacks, each as part of a test's name and part of its reason to skip.
const LACKING: &[(&str, &str)] = &[
    ("test_odp", "ODP is not supported"),
    // These need on-demand paging too, but look for huge pages first.
    ("test_odp", "pages of size 2M"),
    ("DM", "Device memory is not supported"),
    ("DeviceMemory", "Device memory is not supported"),
    ("DmaBuf", "dmabuf"),
    // Later releases look for a GPU first.
    ("DmaBuf", "/dev/dri/"),
    ("atomic_write", "Extended QP is not supported"),
    ("flush", "IBV_ACCESS_FLUSH_GLOBAL"),
    ("test_srq", "SRQ resize is not supported"),
    ("test_shared_pd", "Importing a device is not supported"),
    ("test_tag_matching", "not supported"),
    ("test_flow", "doesn't support Ipv6Spec"),
    ("test_flow", "doesn't support Ipv4ExtSpec"),
    ("test_rss_traffic", "WQN must be aligned with the Indirection Table size in CX3"),
    // The one skip that is the machine's: only root can reserve huge pages.
    ("test_huge_page_traffic", "pages of size 2M"),
];

/// What only one kind of port has. Each of these tests must pass on the other card.
const OTHER_LINK_LAYER: &[&str] =
    &["on Ethernet link layer", "skip RoCE test", "doesn't support UDP with RoCEv2"];

struct Results {
    passed: BTreeSet<String>,
    skipped: BTreeMap<String, String>,
}

impl Results {
    fn of(card: Card, provider: Provider) -> Self {
        let fabric = Fabric::new(card, provider);
        let script = source("run_pyverbs.py");
        let observer = Observer::new(&fabric);
        let job = fabric.job("/usr/bin/python3").args([fabric.stage(script)]);
        job.limit(Duration::from_secs(300)).passes();
        assert!(observer.counter("bytes_received") > 0);
        observer.end();

        let text = fs::read_to_string(fabric.home().join("results.json")).unwrap();
        let mut summary: Value = serde_json::from_str(&text).unwrap();
        let mut by_test = |key: &str| -> BTreeMap<String, String> {
            serde_json::from_value(summary[key].take()).unwrap()
        };
        let (failed, skipped) = (by_test("failed"), by_test("skipped"));
        let traces: String = failed.iter().map(|(test, why)| format!("{test}\n{why}\n")).collect();
        assert!(failed.is_empty(), "on {} with {}:\n{traces}", card.name(), provider.name());
        let passed: BTreeSet<String> = serde_json::from_value(summary["passed"].take()).unwrap();
        assert!(passed.len() + skipped.len() >= LEAST_TESTS);
        Self { passed, skipped }
    }

    fn unexplained_skips<'a>(&'a self, other_card: &Self) -> Vec<(&'a String, &'a String)> {
        let is_explained = |test: &String, reason: &String| {
            let lacking = |test: &str, reason: &str| {
                LACKING.iter().any(|(name, words)| test.contains(name) && reason.contains(words))
            };
            let settled_there = other_card.passed.contains(test)
                || other_card.skipped.get(test).is_some_and(|reason| lacking(test, reason));
            lacking(test, reason)
                || settled_there && OTHER_LINK_LAYER.iter().any(|words| reason.contains(words))
        };
        self.skipped.iter().filter(|(test, reason)| !is_explained(test, reason)).collect()
    }
}

#[test]
fn ours_passes_all_that_stock_does_and_skips_only_what_the_card_lacks() {
    let _lock = PollingLock::take();
    let [infiniband, roce] = [Card::ConnectX3, Card::Roce].map(|card| {
        let (stock, ours) = thread::scope(|scope| {
            let stock = scope.spawn(|| Results::of(card, Provider::Stock));
            let ours = Results::of(card, Provider::Ferrule);
            (stock.join().unwrap(), ours)
        });
        let lost: Vec<_> = stock.passed.difference(&ours.passed).collect();
        assert!(lost.is_empty(), "on {} only stock passes {lost:#?}", card.name());
        println!(
            "{}: stock passes {}, ours {}",
            card.name(),
            stock.passed.len(),
            ours.passed.len()
        );
        ours
    });

    for (results, other) in [(&infiniband, &roce), (&roce, &infiniband)] {
        let skips = results.unexplained_skips(other);
        assert!(skips.is_empty(), "skipped for nothing that the card lacks: {skips:#?}");
    }
    let passed: Vec<_> = infiniband.passed.union(&roce.passed).collect();
    println!("ours passes {} on one card or the other", passed.len());
    assert!(passed.len() >= LEAST_PASSES);
    assert_eq!(passed.iter().filter(|test| test.contains("test_rdmacm")).count(), 10);
}
