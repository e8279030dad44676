//! Every way in which a call can be refused, with the numbers that explain it.

use std::fmt;

use crate::request::{Opcode, QpType};

/// The result of anything that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. It owns no memory, so the posting paths can make one without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An attribute exceeds a limit of the device.
    AboveLimit {
        /// The attribute's name.
        field: &'static str,
        /// What was asked for.
        value: u64,
        /// What the limit is called.
        limit_name: &'static str,
        /// The most that is allowed.
        limit: u64,
    },
    /// A field has a value that makes no sense here.
    Invalid {
        /// The field's name.
        field: &'static str,
        /// Its value.
        value: i64,
        /// The rule that it breaks.
        rule: &'static str,
    },
    /// A pointer that the call needs is null.
    Missing {
        /// The pointer's name.
        field: &'static str,
    },
    /// An object belongs to another open device.
    ForeignObject {
        /// The field that names the object.
        field: &'static str,
    },
    /// A mask or a choice asks for something that the card lacks.
    Unsupported {
        /// The field's name.
        field: &'static str,
        /// What was asked for.
        value: u64,
        /// What could have been.
        supported: u64,
    },
    /// The card has no such feature at all.
    Lacks {
        /// The feature's name.
        feature: &'static str,
    },
    /// The QP's type, or this family of cards, has no such operation.
    BadOpcode {
        /// The `enum ibv_wr_opcode` that was asked for.
        opcode: u32,
        /// The QP's type.
        qp_type: QpType,
    },
    /// Every slot of a queue holds a request that has not been retired.
    QueueFull {
        /// The kind of queue.
        queue: &'static str,
        /// How many requests it holds.
        depth: u32,
        /// Why none has been retired.
        backlog: Backlog,
    },
    /// A batch is longer than the free part of the send queue.
    NoRoom {
        /// How many requests would fit.
        room: u32,
    },
    /// A request has more entries than a WQE holds.
    TooManySges {
        /// How many entries the request has.
        count: u64,
        /// What the limit is called.
        limit_name: &'static str,
        /// How many fit.
        limit: u32,
    },
    /// A request has more inline data than a WQE holds.
    TooMuchInline {
        /// How many bytes the request has.
        bytes: u64,
        /// How many fit.
        limit: u32,
    },
    /// The top bit of an entry's length would be read as the inline flag.
    SgeTooLong {
        /// The entry's length.
        length: u32,
    },
    /// A call is out of order, or lacks a companion.
    Misuse {
        /// What is wrong, as a sentence.
        rule: &'static str,
    },
    /// Other objects still depend on this one.
    InUse {
        /// The kind of object.
        by: &'static str,
    },
    /// The QP state machine has no such edge.
    BadTransition {
        /// The QP's state.
        from: &'static str,
        /// The state that was asked for.
        to: &'static str,
    },
    /// A transition lacks an attribute that it requires, or has one that it forbids.
    BadAttribute {
        /// The QP's state.
        from: &'static str,
        /// The state that was asked for.
        to: &'static str,
        /// The attribute's name, after `IBV_QP_`.
        attribute: &'static str,
        /// Whether it is missing, and not forbidden.
        required: bool,
    },
    /// The card wrote a completion that no queue of this CQ can have caused.
    StrayCompletion {
        /// The QP or SRQ that it names.
        number: u32,
    },
    /// The process could not get memory.
    NoMemory {
        /// How much was needed.
        bytes: usize,
    },
    /// The kernel, or libibverbs on its behalf, refused.
    Kernel {
        /// What was being done.
        command: &'static str,
        /// The kernel's answer.
        errno: i32,
        /// The usual cause, or nothing.
        hint: &'static str,
    },
}

/// What keeps a full queue full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Not known, or not yet looked at.
    Unknown,
    /// No outstanding send is signalled, so none will ever be retired.
    Unsignalled,
    /// Completions are waiting in the CQ.
    Unpolled,
    /// The CQ is empty: the card has not finished any of the requests.
    InFlight,
}

/// `Err(error)`, marked as the unlikely way out of a hot path.
#[inline(always)]
pub(crate) fn refuse<T>(error: Error) -> Result<T> {
    unlikely();
    Err(error)
}

/// `Some(())` if `holds`. Marking the other way keeps each test a branch of its own, which is cheapest.
#[inline(always)]
pub(crate) fn likely(holds: bool) -> Option<()> {
    if !holds {
        unlikely();
        return None;
    }
    Some(())
}

/// Tells the compiler to lay the current branch out of line.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}

impl Error {
    pub(crate) fn at_most(
        field: &'static str,
        value: u32,
        limit_name: &'static str,
        limit: u32,
    ) -> Result<()> {
        if value > limit {
            let (value, limit) = (value.into(), limit.into());
            return Err(Self::AboveLimit { field, value, limit_name, limit });
        }
        Ok(())
    }

    pub(crate) fn only_bits(
        field: &'static str,
        value: impl Into<u64>,
        supported: impl Into<u64>,
    ) -> Result<()> {
        let (value, supported) = (value.into(), supported.into());
        if value & !supported != 0 {
            return Err(Self::Unsupported { field, value, supported });
        }
        Ok(())
    }

    pub(crate) fn too_many_sges(num_sge: i64, limit_name: &'static str, limit: u32) -> Self {
        match u64::try_from(num_sge) {
            Ok(count) => Self::TooManySges { count, limit_name, limit },
            Err(_) => Self::invalid("num_sge", num_sge, "it cannot be negative"),
        }
    }

    pub(crate) fn invalid(field: &'static str, value: impl Into<i64>, rule: &'static str) -> Self {
        Self::Invalid { field, value: value.into(), rule }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::AboveLimit { field, value, limit_name, limit } => {
                write!(f, "{field} is {value}, but {limit_name} is {limit}")
            }
            Self::Invalid { field, value, rule } => write!(f, "{field} is {value}, but {rule}"),
            Self::Missing { field } => write!(f, "{field} is NULL"),
            Self::ForeignObject { field } => write!(f, "{field} belongs to another context"),
            Self::Unsupported { field, value, supported } => {
                write!(f, "{field} is {value:#x}, but only {supported:#x} is supported here")
            }
            Self::Lacks { feature } => write!(f, "this device has no {feature}"),
            Self::BadOpcode { opcode, qp_type } => match Opcode::from_raw(opcode) {
                Some(name) => {
                    write!(
                        f,
                        "opcode {name} ({opcode}) does not exist on this card's {qp_type} QPs"
                    )
                }
                None => write!(f, "opcode is {opcode}, which this provider cannot post"),
            },
            Self::QueueFull { queue, depth, backlog } => {
                write!(f, "the {queue} is full: all {depth} requests are outstanding{backlog}")
            }
            Self::NoRoom { room } => {
                write!(f, "the batch is too long: the send queue has room for {room} requests")
            }
            Self::TooManySges { count, limit_name, limit } => {
                write!(f, "num_sge is {count}, but {limit_name} is {limit}")
            }
            Self::TooMuchInline { bytes, limit } => {
                write!(f, "the inline data is {bytes} bytes, but max_inline_data is {limit}")
            }
            Self::SgeTooLong { length } => {
                write!(f, "an entry's length is {length}, but the limit is {}", i32::MAX)
            }
            Self::Misuse { rule } => f.write_str(rule),
            Self::InUse { by } => write!(f, "it is still used by {by}"),
            Self::BadTransition { from, to } => write!(f, "a QP cannot go from {from} to {to}"),
            Self::BadAttribute { from, to, attribute, required } => {
                let verdict = if required { "requires" } else { "does not allow" };
                write!(f, "going from {from} to {to} {verdict} IBV_QP_{attribute} in attr_mask")
            }
            Self::StrayCompletion { number } => {
                write!(f, "a completion names {number:#x}, but no such request is on this CQ")
            }
            Self::NoMemory { bytes } => write!(f, "could not allocate {bytes} bytes"),
            Self::Kernel { command, errno, hint } => {
                let cause = std::io::Error::from_raw_os_error(errno).kind();
                write!(f, "{command} failed with errno {errno} ({cause})")?;
                if hint.is_empty() { Ok(()) } else { write!(f, ": {hint}") }
            }
        }
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("; polling a completion frees its slot"),
            Self::Unsignalled => f.write_str(
                " and none is signalled, so no slot can ever be freed; \
                 set IBV_SEND_SIGNALED on some of them",
            ),
            Self::Unpolled => f.write_str(", and completions await polling on its CQ"),
            Self::InFlight => f.write_str(", and the card has not completed any yet"),
        }
    }
}

impl std::error::Error for Error {}
