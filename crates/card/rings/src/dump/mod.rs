//! Shows a WQE or CQE from a hex dump field by field, and names what is malformed in it. Explains
//! the errors that drivers log.

mod causes;
mod cqe;
mod family;
mod field;
mod hex;
mod log;
mod wqe;

use std::fmt;

pub use self::hex::{HexError, LONGEST_DUMP, holds_a_dump, read_hex};
pub use causes::Causes;
pub use cqe::{completion, syndrome_of};
pub use family::{Family, family_of};
pub use field::{Field, Section};
pub use log::{ErrorLine, Logged, read_log};
pub use wqe::{SendContext, receive, send};

use crate::Malformed;

/// What a dump holds. Fields are shown as far as they can be read, also when it is malformed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub sections: Vec<Section>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the dump ends after {length} bytes, and the WQE takes {needed}")]
    Truncated { length: usize, needed: usize },
    #[error("the dump has {length} bytes, and a CQE of this card has {allowed}")]
    CqeLength { length: usize, allowed: &'static str },
    #[error("{code:#04x} is not the opcode of a {direction} completion on this card")]
    CqeOpcode { code: u8, direction: &'static str },
    #[error("{code:#04x} is not a syndrome that this card gives RC, UC, UD or XRC requests")]
    CqeSyndrome { code: u8 },
    #[error(
        "the owner byte gives this CQE to the card, so its fields are stale or were never written"
    )]
    CqeNotWritten,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sections.iter().try_for_each(|section| write!(f, "{section}"))?;
        self.problem.iter().try_for_each(|problem| writeln!(f, "malformed: {problem}"))
    }
}
