//! What the kernel keeps about QPs, WQs and XRC domains beside the card's own contexts.

use std::ops::Range;
use std::os::fd::OwnedFd;

use ferrule_transport::{AhAttr, QpState, ReceiveSide, SendSide};

use crate::abi::qp::QpType;
use crate::abi::uverbs::QpCaps;
use crate::file::Inode;

pub struct Qp {
    pub qp_type: QpType,
    pub caps: QpCaps,
    pub signal_all: bool,
    pub alt_path: AltPath,
    /// An XRC target has one for each time that it was opened, and lives until the last goes.
    pub handles: u32,
    pub xrcd: Option<u32>,
    pub wq_table: Option<WqTable>,
    /// Whether an RSS QP has brought up its WQs. Its state does not tell, since a fault can take it from RESET to ERR.
    pub holds_wqs: bool,
}

/// The path that a QP takes when it is told to migrate.
#[derive(Clone, Copy, Default)]
pub struct AltPath {
    pub path: AhAttr,
    pub pkey_index: u16,
    pub timeout: u8,
    pub armed: bool,
}

/// A QP whose request has passed every check.
pub struct QpPlan {
    pub qp: Qp,
    pub pd: u32,
    pub send: Option<SendSide>,
    pub receive: ReceiveSide,
    pub granted: QpCaps,
    pub uses: Vec<u32>,
}

impl QpPlan {
    /// For a QP that has no queues of its own.
    pub fn bare(qp_type: QpType, receive: ReceiveSide, uses: Vec<u32>) -> Self {
        let (caps, alt_path) = (QpCaps::default(), AltPath::default());
        let qp = Qp {
            qp_type,
            caps,
            signal_all: false,
            alt_path,
            handles: 1,
            xrcd: None,
            wq_table: None,
            holds_wqs: false,
        };
        Self { qp, pd: 0, send: None, receive, granted: caps, uses }
    }
}

#[derive(Default)]
pub struct Wq {
    /// The card learns of it only while an RSS QP uses the WQ.
    pub state: QpState,
    pub port: u8,
    pub rss_qps: u32,
}

/// The numbers that are set aside for a context's next WQs.
pub type WqRange = Range<u32>;

/// The WQs of an indirection table.
#[derive(Clone, Copy)]
pub struct WqTable {
    pub first: u32,
    pub count: u32,
}

impl WqTable {
    pub fn numbers(self) -> Range<u32> {
        self.first..self.first + self.count
    }
}

pub struct Xrcd {
    /// The file that names it, held so that no other file can get the same inode.
    pub file: Option<(Inode, OwnedFd)>,
    pub handles: u32,
}
