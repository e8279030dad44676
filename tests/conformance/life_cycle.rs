//! A life cycle leaves nothing behind, and keeps its rings from forked children.

use crate::support::*;

cases! {
    "life_cycle", elsewhere [everything_is_freed]:
    FORMATS, OURS => [rings_are_kept_from_children];
}

const VALGRIND: &[&str] = &[
    "valgrind",
    "--quiet",
    "--error-exitcode=9",
    "--leak-check=full",
    // libibverbs keeps its list of devices for good, by pointers into their middle.
    "--errors-for-leak-kinds=definite,indirect",
    // The handler that steps over a doorbell reads the registers of the store that faulted.
    "--px-default=allregs-at-mem-access",
];

#[test]
fn valgrind_finds_no_error_or_leak() {
    for fabric in fabrics(&[Card::Roce, Card::Arbel, Card::Tavor], OURS) {
        fabric.case("life_cycle", "everything_is_freed").under(VALGRIND).passes();
    }
}
