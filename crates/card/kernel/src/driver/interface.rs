//! What the core asks of a driver, and what both drivers share.

use ferrule_rings::WqBuffer;

use crate::abi::qp::QpType;
use crate::abi::uverbs::{CreateQp, QpCaps, SrqAttributes};
use crate::model::Model;
use crate::refusal::Refusal;
use crate::state::Call;

/// A page of the card that a program has mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Page {
    Uar,
    BlueFlame,
    /// The only one that is read. Its loads go to [`crate::Kernel::load`].
    Clock,
}

/// A send or receive queue in the program's memory.
#[derive(Clone, Copy)]
pub struct Queue {
    pub extent: WqBuffer,
    pub dbrec: Option<u64>,
}

pub struct CqLayout {
    pub buffer: u64,
    pub consumer_dbrec: Option<u64>,
    pub arm_dbrec: Option<u64>,
}

pub struct QpLayout {
    pub send: Queue,
    /// Of no entries, if the QP has none of its own.
    pub receive: Queue,
    pub prefetch: bool,
    /// What the creation returns, and what a later query does.
    pub granted: QpCaps,
    pub queried: QpCaps,
}

/// Each method reads the driver's part of the request from the call, or writes its part of the response.
pub trait Driver {
    fn describe_context(&self, call: &Call) -> Result<(), Refusal>;
    fn describe_device(&self, call: &Call) -> Result<(), Refusal>;
    /// The page at this index of the device file.
    fn page(&self, index: u64, writable: bool) -> Result<Page, Refusal>;
    fn cq_layout(&self, call: &mut Call, bytes: u64, flags: u32) -> Result<CqLayout, Refusal>;
    fn resized_cq_buffer(&self, call: &mut Call, bytes: u64) -> Result<u64, Refusal>;
    fn qp_layout(
        &self,
        call: &mut Call,
        qp_type: QpType,
        request: &CreateQp,
    ) -> Result<QpLayout, Refusal>;
    fn srq_layout(&self, call: &mut Call, attributes: SrqAttributes) -> Result<Queue, Refusal>;
}

/// Bytes in a data segment, and in the header of an SRQ's or an InfiniHost's WQE.
pub const SEGMENT: u32 = 16;

pub fn check_receive_caps(model: &Model, max_wr: u32, max_sge: u32) -> Result<(), Refusal> {
    Refusal::unless_within(
        "max_recv_wr",
        max_wr,
        "the device's max_qp_wr",
        model.limits.max_qp_wr,
    )?;
    Refusal::unless_within("max_recv_sge", max_sge, "the device's max_sge", model.limits.max_sge)
}

pub fn size_of_ring(extent: &WqBuffer) -> u32 {
    extent.entries * extent.stride
}
