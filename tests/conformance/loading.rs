//! How the provider is loaded, and how it sits in libibverbs.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use crate::support::*;

cases! {
    "loading", elsewhere [list_the_verbs_that_are_set, print_the_path_of_libibverbs]:
    FORMATS, BOTH => [queries_write_no_more_than_they_are_given, queries_leave_the_loader_alone];
    CONNECTX3, BOTH => [late_loaded_mlx4dv_belongs_to_the_provider];
}

/// Asserts that ours sets each verb that stock sets, under the libibverbs that `prepare` chooses.
pub fn check_table_of_verbs(card: Card, prepare: impl for<'a> Fn(&'a Fabric, Job<'a>) -> Job<'a>) {
    let [stock, ours] = [Provider::Stock, Provider::Ferrule].map(|provider| {
        let fabric = Fabric::new(card, provider);
        let output =
            prepare(&fabric, fabric.case("loading", "list_the_verbs_that_are_set")).passes();
        output.stdout.lines().map(String::from).collect::<BTreeSet<_>>()
    });
    assert!(stock.len() >= 27, "stock has at least as many verbs as mthca: {stock:?}");
    let missing: Vec<_> = stock.difference(&ours).collect();
    assert!(missing.is_empty(), "{card:?}: only stock sets the slots {missing:?}");
}

#[test]
fn every_verb_that_stock_sets_is_set() {
    for &card in FORMATS {
        check_table_of_verbs(card, |_, job| job);
    }
}

/// `ferrule run` is asked for the stock provider, so it supplies the card and nothing else.
#[test]
fn a_link_and_rdmav_drivers_are_enough() {
    for fabric in fabrics(FORMATS, &[Provider::Stock]) {
        let home = fabric.home().display();
        symlink(fabric.stage(PROVIDER_LIBRARY), format!("{home}/libferrule-rdmav34.so")).unwrap();
        let by_name = vec!["RDMAV_DRIVERS=ferrule".to_owned(), format!("LD_LIBRARY_PATH={home}")];
        let by_path = vec![format!("RDMAV_DRIVERS={home}/libferrule")];
        for settings in [by_name, by_path] {
            let job = fabric.case("traffic", "rdma_write").under(settings).under(["env"]);
            let output = job.served_by(Some(Provider::Ferrule)).passes().stderr_is_empty();
            assert_eq!(
                output.libraries,
                [fabric.stage(PROVIDER_LIBRARY).canonicalize().unwrap()].into()
            );
        }
    }
}

fn late_loader(fabric: &Fabric) -> Job<'_> {
    let job = fabric.case("loading", "late_loaded_mlx4dv_belongs_to_the_provider");
    job.served_by(Some(Provider::Ferrule))
}

#[test]
fn the_recipe_by_hand_keeps_stocks_mlx4dv_away() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    for name in ["libferrule-rdmav34.so", "libmlx4.so.1", "libmlx4.so"] {
        symlink(fabric.stage(PROVIDER_LIBRARY), fabric.home().join(name)).unwrap();
    }
    let recipe = r#"LD_LIBRARY_PATH=$PWD LD_PRELOAD="$LD_PRELOAD libibverbs.so.1 libmlx4.so.1" \
        RDMAV_DRIVERS=$PWD/libferrule exec "$@""#;
    late_loader(&fabric).under(["sh", "-c", recipe, "sh"]).passes().stderr_is_empty();
}

/// The lists and the long gather lists of this traffic use `pshufb` where the CPU has it.
#[test]
fn a_cpu_with_nothing_beyond_the_baseline_runs_the_provider() {
    // The preload library is for the emulated program. In QEMU too, it would hide the card's files.
    const SCRIPT: &str = r#"exec env -u LD_PRELOAD qemu-x86_64 -cpu qemu64,-sse3,-cx16,-lahf-lm \
        -E "LD_PRELOAD=$LD_PRELOAD" "$@""#;
    const QEMU: [&str; 4] = ["sh", "-c", SCRIPT, "sh"];
    for fabric in fabrics(FORMATS, OURS) {
        fabric.case("queues", "small_rings_wrap_at_every_stride").under(QEMU).conforms();
        fabric.case("queues", "long_lists").under(QEMU).conforms();
    }
}

/// Scripts often set the search path without keeping what it held.
#[test]
fn run_and_try_keep_stocks_mlx4dv_away_whatever_the_search_path() {
    let stock_first = ["env", "LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu"];
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    late_loader(&fabric).under(stock_first).passes().stderr_is_empty();
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    late_loader(&fabric).under(stock_first).under(["./ferrule", "try"]).passes().stderr_is_empty();
}

/// A program that opens the device through a privately loaded libibverbs.
pub fn private_loader(fabric: &Fabric) -> Job<'_> {
    fabric.job(fabric.stage(standalone("private"))).served_by(None)
}

#[test]
fn libibverbs_may_be_loaded_privately() {
    for fabric in fabrics(FORMATS, OURS) {
        private_loader(&fabric).passes().stdout_has("/libferrule.so").stderr_is_empty();
    }
}

fn on_an_unknown_release<'a>(fabric: &'a Fabric, job: Job<'a>) -> Job<'a> {
    job.env("LD_LIBRARY_PATH", fabric.home()).served_by(Some(Provider::Stock))
}

#[test]
fn an_unknown_release_is_explained_once_and_left_to_stock() {
    for fabric in fabrics(FORMATS, OURS) {
        fabric.write_unknown_libibverbs(if fabric.card == Card::Arbel { 34 } else { 70 });
        let job = fabric.case("traffic", "two_contexts_and_a_large_message");
        let output = on_an_unknown_release(&fabric, job).passes();
        let output = output.stderr_has("ferrule: ").stderr_has("1.99");
        assert_eq!(output.stderr.lines().count(), 1, "{output}");
    }
}

/// Our library still has the stock one's soname there. Between them, the cases make all four calls.
#[test]
fn on_an_unknown_release_mlx4dv_calls_reach_stock() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    fabric.write_unknown_libibverbs(70);
    for case in [
        "program_drives_the_rings_itself",
        "exposed_srq",
        "inline_receive_size_sets_the_stride",
        "buffer_allocators",
    ] {
        on_an_unknown_release(&fabric, fabric.case("direct", case)).passes().stderr_has("1.99");
    }
}
