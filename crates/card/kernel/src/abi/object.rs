//! The types of the objects that a context can hold.

use std::fmt;

/// In an order in which they can be destroyed: each uses only later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectType {
    Flow,
    Mw,
    Qp,
    RwqIndTable,
    Wq,
    Srq,
    Cq,
    Mr,
    Xrcd,
    Pd,
}

impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            ObjectType::Flow => "flow",
            ObjectType::Mw => "memory window",
            ObjectType::Qp => "QP",
            ObjectType::RwqIndTable => "indirection table",
            ObjectType::Wq => "WQ",
            ObjectType::Srq => "SRQ",
            ObjectType::Cq => "CQ",
            ObjectType::Mr => "memory region",
            ObjectType::Xrcd => "XRC domain",
            ObjectType::Pd => "PD",
        })
    }
}
