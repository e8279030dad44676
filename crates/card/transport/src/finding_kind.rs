//! The stable name of each kind of finding. Users pass these to `--allow`, so a name never changes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Severity;

macro_rules! finding_kinds {
    ($($severity:ident: [$($kind:ident = $name:literal,)*])*) => {
        /// What a finding is about. `docs/errors.md` describes each kind, under its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum FindingKind {
            $($(#[serde(rename = $name)] $kind,)*)*
        }

        impl FindingKind {
            pub const ALL: &[Self] = &[$($(Self::$kind,)*)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$kind => $name,)*)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $($(Self::$kind)|* => Severity::$severity,)*
                }
            }
        }
    };
}

finding_kinds! {
    Error: [
        BadLkey = "bad-lkey",
        BadRkey = "bad-rkey",
        BadWindow = "bad-window",
        UnmappedMemory = "unmapped-memory",
        BadLength = "bad-length",
        ReceiveTooSmall = "receive-too-small",
        NoReceive = "no-receive",
        AccessNotEnabled = "access-not-enabled",
        MisalignedAtomic = "misaligned-atomic",
        ForeignAddressHandle = "foreign-address-handle",
        WrongAddress = "wrong-address",
        WrongPkey = "wrong-pkey",
        WrongQkey = "wrong-qkey",
        WrongPsn = "wrong-psn",
        MtuMismatch = "mtu-mismatch",
        PortDown = "port-down",
        PeerNotReady = "peer-not-ready",
        PeerInError = "peer-in-error",
        PeerGone = "peer-gone",
        NoListener = "no-listener",
        CqOverrun = "cq-overrun",
        MalformedWqe = "malformed-wqe",
        MalformedQueue = "malformed-queue",
        StrayDoorbell = "stray-doorbell",
        InjectedFault = "injected-fault",
        RefusedCommand = "refused-command",
        CmErrorEvent = "cm-error-event",
        InheritedContext = "inherited-context",
        WithheldMemory = "withheld-memory",
        CardLimit = "card-limit",
    ]
    Warning: [
        OverhangingReceive = "overhanging-receive",
        OverlappingReceives = "overlapping-receives",
        EarlySend = "early-send",
        ReadDepthMismatch = "read-depth-mismatch",
        LongRnrWait = "long-rnr-wait",
        StuckSend = "stuck-send",
        EndlessSend = "endless-send",
        EndlessWait = "endless-wait",
        BufferChanged = "buffer-changed",
        UnacknowledgedEvents = "unacknowledged-events",
    ]
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no finding is named {given:?}; the nearest name is `{nearest}`")]
pub struct UnknownFinding {
    pub given: String,
    pub nearest: FindingKind,
}

/// Takes a name as people copy or type it: in any case, with its brackets or with underscores.
impl FromStr for FindingKind {
    type Err = UnknownFinding;

    fn from_str(given: &str) -> Result<Self, UnknownFinding> {
        let name = given.trim().trim_matches(['[', ']']).to_lowercase().replace(['_', ' '], "-");
        let likeness = |kind: Self| strsim::sorensen_dice(&name, kind.name());
        let nearest = (Self::ALL.iter().copied()).fold(Self::ALL[0], |best, kind| {
            if likeness(kind) > likeness(best) { kind } else { best }
        });
        if nearest.name() == name {
            Ok(nearest)
        } else {
            Err(UnknownFinding { given: given.to_owned(), nearest })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_every_name_and_no_other() {
        let manual = include_str!("../../../../docs/errors.md");
        let rows = manual.lines().filter_map(|line| line.strip_prefix("| `[")?.split_once("]` |"));
        let listed: BTreeSet<&str> = rows.map(|(name, _)| name).collect();
        assert_eq!(listed, FindingKind::ALL.iter().map(|kind| kind.name()).collect());
    }

    #[test]
    fn names_are_read_as_people_type_them() {
        for &kind in FindingKind::ALL {
            assert_eq!(kind.name().parse(), Ok(kind));
        }
        assert_eq!(" [Overlapping_Receives]\r\n".parse(), Ok(FindingKind::OverlappingReceives));
    }

    #[test]
    fn a_misspelt_name_is_refused_with_the_nearest() {
        for given in ["overlaping-recieves", "overlapping-receive", "overlap"] {
            let refusal = given.parse::<FindingKind>().unwrap_err();
            assert_eq!(refusal.nearest, FindingKind::OverlappingReceives, "{given}");
        }
    }
}
