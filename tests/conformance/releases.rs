//! One `libferrule.so` on conda-forge's releases of libibverbs, which `scripts/test` installs.
//! With Debian's they cover every layout of the private ABI from release 36 on.

use std::env;
use std::path::PathBuf;

use crate::loading::{check_table_of_verbs, private_loader};
use crate::support::*;

fn installed(release: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let prefix = cache.join(format!("ferrule-tests/rdma-core-{release}"));
    assert!(prefix.exists(), "{} is missing: run scripts/test", prefix.display());
    prefix
}

fn on<'a>(release: &str, fabric: &Fabric, job: Job<'a>) -> Job<'a> {
    let lib = fabric.stage(installed(release)).join("lib");
    job.env("LD_LIBRARY_PATH", env::join_paths([lib.join("libibverbs"), lib]).unwrap())
}

fn check_cases(release: &str, fabric: &Fabric, cases: &[(&str, &str)]) {
    for (program, case) in cases {
        on(release, fabric, fabric.case(program, case)).conforms();
    }
}

fn check_release(release: &str) {
    for fabric in fabrics(&[Card::Roce, Card::Arbel], BOTH) {
        let which = fabric.case("loading", "print_the_path_of_libibverbs");
        on(release, &fabric, which).passes().stdout_has(&format!("rdma-core-{release}/"));
        check_cases(release, &fabric, EVERY_CARD);
        if fabric.card == Card::Roce {
            check_cases(release, &fabric, CONNECTX);
        }
    }
    check_table_of_verbs(Card::ConnectX3, |fabric, job| on(release, fabric, job));

    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    check_cases(release, &fabric, ONLY_OURS);
    on(release, &fabric, private_loader(&fabric)).passes().stdout_has("/libferrule.so");
    let own_pingpong = fabric.stage(installed(release)).join("bin/ibv_rc_pingpong");
    fabric.job(own_pingpong).args(["-c", "-n", "20", "-N", "-t"]).pair_passes();
}

const EVERY_CARD: &[(&str, &str)] = &[
    ("traffic", "gather_and_scatter"),
    ("traffic", "multicast_reaches_each_member_once"),
    ("events", "each_arming_gives_one_notice"),
    ("events", "srq_limit"),
    ("queues", "resize_down_and_to_the_same_size"),
    ("loading", "queries_write_no_more_than_they_are_given"),
];

const CONNECTX: &[(&str, &str)] = &[
    ("extended_cq", "fields_of_a_receive"),
    ("extended_cq", "timestamps_lie_between_readings_of_the_clock"),
    ("extended_cq", "moderation_delays_a_notice_but_never_loses_it"),
    ("xrc", "second_context_shares_the_domain_and_the_target"),
    ("windows", "binding_again_retires_the_old_key"),
    ("windows", "reregister_translation"),
    ("ethernet", "rss_spreads_by_the_hash"),
    ("direct", "inline_receive_size_sets_the_stride"),
];

const ONLY_OURS: &[(&str, &str)] = &[
    ("batches", "abort_discards_the_batch"),
    ("domains", "custom_allocator_supplies_the_rings"),
    ("life_cycle", "everything_is_freed"),
];

#[test]
fn rdma_core_56() {
    check_release("56.0");
}

#[test]
fn rdma_core_57() {
    check_release("57.0");
}

#[test]
fn rdma_core_61() {
    check_release("61.0");
}

#[test]
fn rdma_core_63() {
    check_release("63.0");
}

#[test]
fn rdma_core_64() {
    check_release("64.0");
}

#[test]
fn rdma_core_65() {
    check_release("65.0");
}
