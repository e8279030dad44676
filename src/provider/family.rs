//! What a family of cards must supply. The rest of this module builds a provider from it.
//!
//! A create function does everything that can fail before it gives the kernel its command, so that
//! no failure leaves a queue behind in the kernel.

use super::ops::ContextOps;
use super::{Context, Cq, CqRing, Pd, Port, QueuePair};
use crate::dma::Buffer;
use crate::error::Result;
use crate::ibv::verbs::{self, CqInitAttrEx, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{DeviceAttrOut, Kernel, Raw};
use crate::mem::Geometry;
use crate::queue::{Consumer, CqFormat, RecvFormat, RecvQueue, SendFormat, SendQueue};
use crate::request::{AddressVector, AhAttr, QpType};
use crate::wqe::cqe::CQE_BYTES;

/// The type itself is the family's state for one open device.
pub trait Family: Send + Sync + Sized + 'static {
    type Sq: SendFormat;
    type Rq: RecvFormat;
    type Srq: RecvFormat;
    type Cq: CqFormat;

    /// What a QP holds on to, besides its queues.
    type QpMemory: Default + Send + Sync;
    /// What an address handle holds on to, besides its vector.
    type AhMemory: Send + Sync;
    /// The family's state for a protection domain.
    type PdState: Default + Send + Sync;
    /// The driver's part of the command that registers memory.
    type RegMrCommand: Default;
    /// What the family's own API can add to the attributes of a new QP.
    type QpOptions: Default;

    const QP_TYPES: &[QpType];
    /// The `wc_flags` that an extended CQ can have.
    const WC_FLAGS: u64;
    const OPS: ContextOps<Self> = ContextOps::COMMON;

    /// The device is about to be closed.
    fn close(&self, _kernel: &Kernel) {}

    fn query_device(kernel: &Kernel, input: Option<&Opaque>, attr: DeviceAttrOut) -> Result<()>;

    fn create_av(
        pd: &'static Pd<Self>,
        port: Port,
        attr: &AhAttr,
    ) -> Result<(AddressVector, Self::AhMemory)>;

    fn cqe_size(&self) -> u32 {
        CQE_BYTES
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<verbs::Cq>,
        attr: &CqInitAttrEx,
        ring: &CqRing,
    ) -> Result<Self::Cq>;

    /// Has the card move to the new ring, and moves the pending CQEs too. Returns the consumer index.
    fn resize_cq(cq: &Cq<Self>, old: &Consumer, new: &CqRing) -> Result<u32>;

    fn srq_ring(max_wr: u32, max_sge: u32) -> Result<Geometry>;

    /// Returns the SRQ's number too, and leaves the granted sizes in `attr`.
    fn create_srq(
        pd: &'static Pd<Self>,
        raw: &Raw<verbs::Srq>,
        attr: &mut SrqInitAttrEx,
        ring: &Buffer,
    ) -> Result<(u32, Self::Srq)>;

    /// Leaves the granted capabilities in `attr`.
    fn create_qp(
        qp: &mut QueuePair<Self>,
        raw: &Raw<verbs::Qp>,
        attr: &mut QpInitAttrEx,
        options: Self::QpOptions,
    ) -> Result<Queues<Self>>;
}

/// Those of a QP's queues that have a ring in this process.
pub type Queues<F> = (Option<SendQueue<<F as Family>::Sq>>, Option<RecvQueue<<F as Family>::Rq>>);
