//! Locks that favour one thread, where their system call is unwelcome.

use crate::support::*;

cases! {
    "locks", elsewhere [plain_locks_do_without_the_system_call]:
    FORMATS, OURS => [locks_change_hands_in_a_sandbox_entered_later];
    CONNECTX3, OURS => [user_level_threads_exclude_each_other];
}

#[test]
fn plain_locks_do_without_the_system_call() {
    for fabric in fabrics(FORMATS, OURS) {
        let case = fabric.case("locks", "plain_locks_do_without_the_system_call");
        case.env("FERRULE_PLAIN_LOCKS", "1").conforms();
    }
}
