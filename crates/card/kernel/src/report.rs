//! The trace records and the findings that commands leave.

use std::mem::discriminant;

use ferrule_transport::{Fabric, FindingKind, ProcessId, QpId, Text};
use rustix::io::Errno;
use serde::Serialize;

use crate::cm::Failure;
use crate::refusal::{CmRefusal, Refusal, errno_name};

#[derive(Serialize)]
struct CommandRecord<'a> {
    command: &'a str,
    errno: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<u32>,
}

/// Traces a command, and explains its refusal.
pub fn command(
    fabric: &mut Fabric,
    process: ProcessId,
    command: &str,
    qp: Option<QpId>,
    outcome: Result<(), Refusal>,
) -> Result<(), Errno> {
    let errno = outcome.as_ref().map_or_else(|refusal| refusal.errno().raw_os_error(), |()| 0);
    fabric.trace(
        process,
        "command",
        &CommandRecord { command, errno, qpn: qp.map(|qp| qp.number) },
    );
    outcome.map_err(|why| refusal(fabric, process, command, qp, &why))
}

/// Explains a refusal, and gives its errno.
pub fn refusal(
    fabric: &mut Fabric,
    process: ProcessId,
    command: &str,
    qp: Option<QpId>,
    refusal: &Refusal,
) -> Errno {
    if !refusal.is_routine() {
        let text = Text {
            subject: qp.map(|qp| qp.to_string()),
            headline: format!("{command} failed: {}", errno_name(refusal.errno())),
            details: refusal.to_string(),
        };
        let rule =
            (command, refusal.errno().raw_os_error(), discriminant(refusal), refusal.topic());
        fabric.report(process, refusal.finding_kind(), rule, text);
    }
    refusal.errno()
}

pub fn error_event(fabric: &mut Fabric, Failure { process, verb, why }: &Failure) {
    let text = Text {
        subject: None,
        headline: format!("{verb} ends in an error event"),
        details: why.to_string(),
    };
    let kind = if matches!(why, CmRefusal::PeerGone) {
        FindingKind::PeerGone
    } else {
        FindingKind::CmErrorEvent
    };
    fabric.report(*process, kind, (verb, discriminant(why), why.topic()), text);
}
