//! Every way in which a call can be refused, with the numbers that explain it.

use std::fmt;

use crate::request::{Opcode, QpType};

/// The result of anything that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. It owns no memory, so the posting paths can make one without allocating.
///
/// A `field` is the name of an argument or of a structure's member, as `verbs.h` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's sentence explains its fields")]
pub enum Error {
    /// The `value` of `field` exceeds a `limit` of the device, which is called `limit_name`.
    AboveLimit { field: &'static str, value: u64, limit_name: &'static str, limit: u64 },
    /// The `value` of `field` makes no sense here, because of `rule`.
    Invalid { field: &'static str, value: i64, rule: &'static str },
    /// The call needs the pointer in `field`, and it is null.
    Missing { field: &'static str },
    /// The object in `field` belongs to another open device.
    ForeignObject { field: &'static str },
    /// The `value` of a mask or a choice asks for more than what is `supported`.
    Unsupported { field: &'static str, value: u64, supported: u64 },
    /// The card has no such `feature` at all.
    Lacks { feature: &'static str },
    /// This type of QP, or this family of cards, has no such `enum ibv_wr_opcode`.
    BadOpcode { opcode: u32, qp_type: QpType },
    /// This kind of `queue` holds its `depth` of requests, and `backlog` says why none is retired.
    QueueFull { queue: &'static str, depth: u32, backlog: Backlog },
    /// A batch is longer than the send queue's free `room`, which counts requests.
    NoRoom { room: u32 },
    /// A request has `count` entries, and a WQE holds only `limit`, which is called `limit_name`.
    TooManySges { count: u64, limit_name: &'static str, limit: u32 },
    /// A request has so many `bytes` of inline data, and a WQE holds only `limit`.
    TooMuchInline { bytes: u64, limit: u32 },
    /// The top bit of an entry's `length` would be read as the inline flag.
    SgeTooLong { length: u32 },
    /// A call is out of order, or lacks a companion. `rule` says so as a sentence.
    Misuse { rule: &'static str },
    /// The object is still used `by` others of this kind.
    InUse { by: &'static str },
    /// The QP state machine has no edge `from` the QP's state `to` the one that was asked for.
    BadTransition { from: &'static str, to: &'static str },
    /// A transition lacks `IBV_QP_<attribute>` if that is `required`, and has it if it is not.
    BadAttribute { from: &'static str, to: &'static str, attribute: &'static str, required: bool },
    /// The card wrote a completion for a QP or SRQ `number` that cannot have caused one on this CQ.
    StrayCompletion { number: u32 },
    /// The process could not get so many `bytes` of memory.
    NoMemory { bytes: usize },
    /// The kernel, or libibverbs on its behalf, refused `command`. A `hint` gives the usual cause.
    Kernel { command: &'static str, errno: i32, hint: &'static str },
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
    // It keeps each test a branch of its own, which is cheaper than combining their results.
    std::hint::black_box(());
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
