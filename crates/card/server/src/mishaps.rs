//! Findings about a process itself: what its provider refuses, what a fork has broken, and a card
//! without descriptors.

use std::os::fd::{AsRawFd, OwnedFd};

use ferrule_kernel::errno_name;
use ferrule_transport::{FindingKind, ProcessId, Text};
use rustix::io::{self, Errno};
use rustix::process::{Resource, getrlimit};

use crate::event_loop::Server;

/// Descriptors that no program may take, so that the card can serve those that it has admitted.
const RESERVED_DESCRIPTORS: u64 = 16;

const FORK_ADVICE: &str = "a context serves only the process that opened it: \
    fork before ibv_open_device or rdma_create_event_channel, or open another in the child";

fn text(headline: impl Into<String>, details: String) -> Text {
    Text { subject: None, headline: headline.into(), details }
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Checks a descriptor that the card is about to keep. Linux gives out the lowest free number.
pub(crate) fn check_reserve(descriptor: &OwnedFd) -> io::Result<()> {
    let number = u64::from(descriptor.as_raw_fd().cast_unsigned());
    if number + RESERVED_DESCRIPTORS < descriptor_limit() { Ok(()) } else { Err(Errno::NFILE) }
}

pub(crate) fn out_of_descriptors() -> Text {
    let details = format!(
        "it has reached `ulimit -Hn` {}, which it inherited from the fabric's first run\n\
         each process takes four, and each context or event channel one or two more\n\
         close what is not needed, or start the fabric under a higher limit",
        descriptor_limit()
    );
    text("the card has run out of file descriptors", details)
}

impl Server {
    /// `reason` starts with the verb's name. Reasons that differ only in numbers repeat each other.
    pub fn report_provider_refusal(&mut self, process: ProcessId, errno: Errno, reason: &str) {
        let (verb, details) = reason.split_once(": ").unwrap_or(("a verb", reason));
        let is_number = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
        let rule: Vec<_> = reason.split([' ', '(', '-']).filter(|word| !is_number(word)).collect();
        let text = text(format!("{verb} failed: {}", errno_name(errno)), details.to_owned());
        if details.starts_with("max_inline_data") {
            self.kernel.fabric_mut().report_inline_refusal(process, text);
        } else {
            self.kernel.fabric_mut().report(process, FindingKind::RefusedCommand, rule, text);
        }
    }

    /// `owner` is the pid that opened the file, unless that process has ended.
    pub fn report_inherited_file(&mut self, process: ProcessId, owner: Option<u32>) {
        let owner = owner.map_or("which has ended".to_owned(), |pid| format!("pid {pid}"));
        let details = format!(
            "the context or channel belongs to the parent of a fork, {owner}\n{FORK_ADVICE}"
        );
        let text = text("a call on an inherited context failed: EACCES", details);
        self.kernel.fabric_mut().report(process, FindingKind::InheritedContext, "file", text);
    }

    pub fn report_inherited_queue(&mut self, process: ProcessId) {
        let details = format!(
            "the context belongs to the parent of a fork, and the card uses only the parent's \
             copy of its queues\n{FORK_ADVICE}"
        );
        let text = text("a post, poll or arming on an inherited context does nothing", details);
        self.kernel.fabric_mut().report(process, FindingKind::InheritedContext, "queue", text);
    }

    pub fn report_withheld_fault(&mut self, process: ProcessId, address: u64) {
        let details = format!(
            "the page at {address:#x} was not inherited by this child of a fork\n\
             after ibv_fork_init, or with RDMAV_FORK_SAFE, a child gets no page that holds a queue \
             or registered memory, nor other data on those pages\n\
             use them in the parent only, and give registered buffers whole pages of their own"
        );
        let text = text("segmentation fault on memory that a fork withholds", details);
        self.kernel.fabric_mut().report(process, FindingKind::WithheldMemory, "fault", text);
    }

    pub fn report_refused_withholding(&mut self, process: ProcessId, address: u64, length: u64) {
        let details = format!(
            "{address:#x} + {length} is part of a huge page, and Linux withholds only whole ones\n\
             after ibv_fork_init, or with RDMAV_FORK_SAFE, that makes ibv_reg_mr fail\n\
             set RDMAV_HUGEPAGES_SAFE=1, or register whole huge pages"
        );
        let text = text("madvise(MADV_DONTFORK) failed: EINVAL", details);
        self.kernel.fabric_mut().report(process, FindingKind::WithheldMemory, "huge", text);
    }
}
