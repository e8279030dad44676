//! Finds threads that wait on the card's files for an event that is not going to come.
//!
//! Each process shows its threads' waits in a table, which the card reads once a second. A process
//! is *blocked* if all its threads wait for the card or for each other. It can then post nothing,
//! and so cannot end its own waits, nor those of its peers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferrule_kernel::{FileId, Outlook};
use ferrule_protocol::{Wait, WaitCall};
use ferrule_transport::{FindingKind, ProcessId, Stall, Text};

use crate::event_loop::Server;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How many looks in a row must find the same stall, and how many if another thread may end it.
const LOOKS: u32 = 2;
const LOOKS_IN_DOUBT: u32 = 6;

/// A wait, the advice for its stall, and the program's progress.
type Suspect = (Wait, &'static str, u32);

#[derive(Default)]
pub(crate) struct Waits {
    next_look: Option<Instant>,
    /// What the last look saw.
    seen: BTreeSet<(ProcessId, Wait)>,
    /// Each with its count of looks, until it has been reported.
    suspects: BTreeMap<(ProcessId, Suspect), Option<u32>>,
}

/// The waits of one process that have lasted since the last look, each with its files of the card.
type Lasting = Vec<(Wait, Vec<FileId>)>;

impl Waits {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// Starts the looks, which go on for as long as a program is attached.
    pub fn watch(&mut self) {
        self.next_look.get_or_insert_with(|| Instant::now() + LOOK_INTERVAL);
    }
}

impl Server {
    pub fn look_at_waits(&mut self) {
        if self.waits.next_look.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let (lasting, mut blocked) = self.lasting_waits();
        // One whose wait can end may then wake the others.
        loop {
            let can_wake = |process: &ProcessId| {
                lasting[process].iter().any(|(_, files)| {
                    matches!(self.kernel.outlook(*process, files, &blocked), Outlook::MayEnd)
                })
            };
            let waking: BTreeSet<_> = blocked.iter().copied().filter(can_wake).collect();
            if waking.is_empty() {
                break;
            }
            blocked = &blocked - &waking;
        }

        let earlier = std::mem::take(&mut self.waits.suspects);
        for (&process, waits) in &lasting {
            for (wait, files) in waits {
                let Some((verb, stall)) = self.stall_of(process, files, waits, &blocked) else {
                    continue;
                };
                let suspect = (process, (*wait, stall.advice, stall.progress));
                let is_certain = stall.is_certain || blocked.contains(&process);
                let needed = if is_certain { LOOKS } else { LOOKS_IN_DOUBT };
                let mut looks = earlier.get(&suspect).map_or(Some(1), |looks| Some((*looks)? + 1));
                if looks.take_if(|looks| *looks >= needed).is_some() {
                    self.report_stall(process, wait.call, verb, stall);
                }
                self.waits.suspects.insert(suspect, looks);
            }
        }
    }

    fn stall_of(
        &mut self,
        process: ProcessId,
        files: &[FileId],
        all: &Lasting,
        blocked: &BTreeSet<ProcessId>,
    ) -> Option<(&'static str, Stall)> {
        // Many programs keep a thread for asynchronous events beside those that do the work.
        let is_only_wait =
            || !files.is_empty() && all.iter().filter(|(_, files)| !files.is_empty()).count() == 1;
        match self.kernel.outlook(process, files, blocked) {
            Outlook::Stalled { verb, stall } => Some((verb, stall)),
            Outlook::Idle if blocked.contains(&process) && is_only_wait() => {
                Some(("ibv_get_async_event", self.kernel.fabric().explain_async_wait(process)?))
            }
            Outlook::Idle | Outlook::MayEnd => None,
        }
    }

    /// Also gives the processes that may be blocked.
    fn lasting_waits(&mut self) -> (BTreeMap<ProcessId, Lasting>, BTreeSet<ProcessId>) {
        let earlier = std::mem::take(&mut self.waits.seen);
        let (mut all, mut blocked) = (BTreeMap::new(), BTreeSet::new());
        for (process, threads) in self.programs.threads() {
            self.waits.watch();
            let (mut lasting, mut closed) = (Lasting::new(), 0);
            for wait in threads.waits() {
                self.waits.seen.insert((process, wait));
                let is_lasting = earlier.contains(&(process, wait)) && threads.is_asleep(&wait);
                let Some(inodes) = is_lasting.then(|| threads.inodes(&wait)).flatten() else {
                    continue;
                };
                let files = inodes.iter().filter_map(|&inode| self.files.find(inode?));
                let own: Vec<_> =
                    files.filter(|&(_, owner)| owner == process).map(|(file, _)| file).collect();
                closed += usize::from(own.len() == inodes.len());
                lasting.push((wait, own));
            }
            if closed > 0 && closed == threads.count() {
                blocked.insert(process);
            }
            all.insert(process, lasting);
        }
        (all, blocked)
    }

    fn report_stall(&mut self, process: ProcessId, call: WaitCall, verb: &str, stall: Stall) {
        let call = match call {
            WaitCall::Poll => "poll",
            WaitCall::Select => "select",
            WaitCall::Epoll => "epoll_wait",
            WaitCall::Read | WaitCall::Join => verb,
        };
        let text = Text {
            subject: None,
            headline: format!("{call} is blocked, and no event is on its way"),
            details: format!("{}\n{}", stall.facts, stall.advice),
        };
        self.kernel.fabric_mut().report(
            process,
            FindingKind::EndlessWait,
            (call, stall.advice),
            text,
        );
    }
}
