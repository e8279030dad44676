//! What a family of cards must supply. The rest of this module builds a provider from it.
//!
//! A create function does everything that can fail before it gives the kernel its command, so that
//! no failure leaves a queue behind in the kernel.

use std::mem::MaybeUninit;

use super::{Context, Pd, Placement, Port};
use crate::dma::DmaRing;
use crate::error::Result;
use crate::ibv::verbs::{self, CqInitAttrEx, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{Kernel, Raw};
use crate::queue::{Consumer, CqFormat, RecvFormat, RecvQueue, SendFormat, SendQueue, SharedQueue};
use crate::request::{AddressVector, AhAttr, QpType};
use crate::wqe::cqe::CQE_BYTES;

/// The type itself is the family's state for one open device.
pub trait Family: Send + Sync + Sized + 'static {
    type Sq: SendFormat;
    type Rq: RecvFormat;
    type Srq: RecvFormat;
    type Cq: CqFormat;

    /// What the card needs, besides its memory, to reach a CQ's or an SRQ's ring.
    type RingKey: Send + Sync;
    /// What a QP holds on to, besides its queues.
    type QpMemory: Default + Send + Sync;
    /// What an address handle holds on to, besides its vector.
    type AhMemory: Send + Sync;
    /// The family's state for a protection domain.
    type PdState: Default + Send + Sync;
    /// Its state for a work queue, if it has those.
    type Wq: Send + Sync;
    /// The driver's part of the command that registers memory.
    type RegMrCommand: Default;
    /// What the family's own API can add to the attributes of a new QP.
    type QpOptions: Default;

    const QP_TYPES: &[QpType];
    /// The `wc_flags` that an extended CQ can have.
    const WC_FLAGS: u64;
    /// The digits in the last part of the firmware's version.
    const FIRMWARE_DIGITS: usize;

    /// The device is about to be closed.
    fn close(&self, _kernel: &Kernel) {}

    /// Runs the kernel's query, and returns what libibverbs leaves for the provider to fill in.
    fn query_device(
        kernel: &Kernel,
        input: Option<&Opaque>,
        attr: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails>;

    fn create_av(
        pd: &'static Pd<Self>,
        port: Port,
        attr: &AhAttr,
    ) -> Result<(AddressVector, Self::AhMemory)>;

    fn new_cq_ring(
        context: &'static Context<Self>,
        placement: &Placement,
        count: u32,
    ) -> Result<(DmaRing<CQE_BYTES>, Self::RingKey)>;

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<verbs::Cq>,
        attr: &CqInitAttrEx,
        ring: (&DmaRing<CQE_BYTES>, &Self::RingKey),
    ) -> Result<Self::Cq>;

    /// Has the card move to the new ring, and moves the pending CQEs too. Returns the consumer index.
    fn resize_cq(
        kernel: &Kernel,
        cq: (&Raw<verbs::Cq>, &Self::Cq),
        old: &Consumer,
        new: (&DmaRing<CQE_BYTES>, &Self::RingKey),
    ) -> Result<u32>;

    /// Leaves the granted sizes in `attr`.
    fn create_srq(
        pd: &'static Pd<Self>,
        placement: &Placement,
        raw: &Raw<verbs::Srq>,
        attr: &mut SrqInitAttrEx,
    ) -> Result<NewSrq<Self>>;

    /// Leaves the granted capabilities in `attr`.
    fn create_qp(new: &NewQp<Self>, attr: &mut QpInitAttrEx) -> Result<Queues<Self>>;
}

#[derive(Default)]
pub struct DeviceDetails {
    pub firmware: u64,
    pub rx_hash_fields: u64,
    pub rx_hash_function: u8,
    /// `struct ibv_tso_caps`.
    pub tso: [u32; 2],
}

pub struct NewSrq<F: Family> {
    pub srqn: u32,
    pub queue: SharedQueue<F::Srq>,
    pub key: F::RingKey,
}

pub struct NewQp<'a, F: Family> {
    pub context: &'static Context<F>,
    /// An XRC receive QP has none.
    pub pd: Option<&'static Pd<F>>,
    pub placement: &'a Placement,
    pub raw: &'a Raw<verbs::Qp>,
    pub qp_type: QpType,
    pub has_rq: bool,
    pub options: F::QpOptions,
}

pub struct Queues<F: Family> {
    pub sq: Option<SendQueue<F::Sq>>,
    pub rq: Option<RecvQueue<F::Rq>>,
    pub memory: F::QpMemory,
}

impl<F: Family> Queues<F> {
    /// For a QP that has no rings in this process.
    pub fn none() -> Self {
        Self { sq: None, rq: None, memory: F::QpMemory::default() }
    }
}
