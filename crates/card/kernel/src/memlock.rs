//! The pages that a process has pinned, which Linux counts against its `RLIMIT_MEMLOCK`.

use std::cell::Cell;
use std::rc::Rc;

use crate::program::{PAGE, Program};
use crate::refusal::Refusal;

const KIB: u64 = 1024;

/// The bytes that a process has pinned. Only `--memlock` has them counted.
#[derive(Clone, Default)]
pub struct PinnedBytes(Rc<Cell<u64>>);

/// Pages that count for as long as this lives.
pub struct Charge {
    account: PinnedBytes,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.0.update(|pinned| pinned - self.bytes);
    }
}

impl PinnedBytes {
    /// Counts the pages of a range that `Program::pin` has passed.
    pub fn charge(
        &self,
        program: &Program,
        what: &'static str,
        start: u64,
        length: u64,
    ) -> Result<Charge, Refusal> {
        let (bytes, pinned) = ((start % PAGE + length).next_multiple_of(PAGE), self.0.get());
        if let Some(limit) = memlock_limit(program).filter(|&limit| pinned + bytes > limit)
            && !may_exceed_limit(program)
        {
            return Err(Refusal::Memlock {
                what,
                needed: bytes / KIB,
                pinned: pinned / KIB,
                limit: limit.div_ceil(KIB),
            });
        }
        self.0.set(pinned + bytes);
        Ok(Charge { account: self.clone(), bytes })
    }
}

fn proc_value(program: &Program, file: &str, label: &str) -> Option<String> {
    let line = program.proc_lines(file).ok()?.find(|line| line.starts_with(label))?;
    line[label.len()..].split_whitespace().next().map(str::to_owned)
}

/// The soft limit, unless it is "unlimited".
fn memlock_limit(program: &Program) -> Option<u64> {
    proc_value(program, "limits", "Max locked memory")?.parse().ok()
}

/// `CAP_IPC_LOCK` counts only in the machine's first user namespace.
fn may_exceed_limit(program: &Program) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    let effective =
        proc_value(program, "status", "CapEff:").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    effective.is_some_and(|capabilities| capabilities & CAP_IPC_LOCK != 0)
        && program.proc_inode("ns/user").is_some_and(|(_, inode)| inode == FIRST_USER_NAMESPACE)
}
