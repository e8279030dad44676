//! What a family of cards must supply. `object` and `verbs` build the rest of a provider from it.
//!
//! A create function gets everything that can fail done before it gives the kernel its command, so
//! that no failure leaves a queue behind in the kernel.

use std::mem::MaybeUninit;
use std::num::NonZeroUsize;

use crate::Result;
use crate::completion::Completion;
use crate::mem::{Ring, Shared, Slot};
use crate::object::{Context, Pd, Placement};
use crate::queue::{Link, Outcome, Post, Routes, SharedQueue, Subject, WorkQueue};
use crate::request::{Opcodes, Path, QpType};
use crate::sync::Lock;
use crate::sys::attributes::{self, CqInit, Opaque, QpInit, SrqInit};
use crate::sys::request::PostedSend;
use crate::sys::{Kernel, Raw, objects};
use crate::verbs::{PostSend, Verbs};
use crate::wqe::Address;
use crate::wqe::form::Form;

/// The type itself is the family's state for one open device.
pub trait Family: Sized + 'static {
    /// The family's state for a protection domain.
    type Domain;
    /// What an address handle holds on to, besides its [`Address`].
    type AddressMemory;
    /// The driver's part of a registration command.
    type RegionCommand: Default;
    /// What a family's own API can add to the attributes of a new QP.
    type QpOptions: Default;
    type Cq: CqFormat<Self>;
    type Srq: SrqFormat;
    type Qp: QpFormat<Self>;

    const QP_TYPES: &[QpType];
    const OPCODES: Opcodes;
    /// The digits in the last part of the firmware's version.
    const FIRMWARE_DIGITS: usize;

    /// Sets up a context, and returns it with the device's limits.
    fn open(kernel: Kernel, kernel_abi: u32) -> Result<(Self, attributes::Device)>;

    /// Adds the verbs that only this family has.
    fn add_verbs(_verbs: &mut Verbs) {}

    /// Runs the kernel's query, and returns what libibverbs leaves for the provider to fill in.
    fn query_device(
        kernel: Kernel,
        input: Option<&Opaque>,
        attributes: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails>;

    fn new_domain() -> Result<Self::Domain>;

    fn new_address(pd: &Pd<Self>, path: &Path) -> Result<(Address, Self::AddressMemory)>;

    fn create_srq(
        pd: &Pd<Self>,
        placement: &Placement,
        raw: &Raw<objects::Srq>,
        attributes: &mut SrqInit,
    ) -> Result<Self::Srq>;

    /// Leaves the granted capabilities in `attributes`.
    fn create_qp(new: NewQp<Self>, attributes: &mut QpInit) -> Result<Self::Qp>;
}

#[derive(Default)]
pub struct DeviceDetails {
    pub firmware: u64,
    pub rx_hash_fields: u64,
    pub rx_hash_function: u8,
    /// `struct ibv_tso_caps`.
    pub tso: [u32; 2],
}

pub struct NewQp<'a, F: Family> {
    pub context: &'static Context<F>,
    /// An XRC receive QP has none.
    pub pd: Option<&'a Pd<F>>,
    pub placement: &'a Placement,
    pub raw: &'a Raw<objects::Qp>,
    pub qp_type: QpType,
    pub has_receive_queue: bool,
    pub options: F::QpOptions,
}

/// The 32 bytes of a CQE that carry its data.
pub type Cqe<'a> = Slot<'a, 32>;

/// What became of a CQE that was read.
#[derive(Clone, Copy)]
pub enum Reading {
    Consumed,
    /// It gave a completion, and has more to give.
    Kept,
}

/// The type itself is the part of a CQ that is used without its lock: its number, records and
/// doorbell.
pub trait CqFormat<F: Family>: Sized {
    /// What must live as long as a ring, besides its memory.
    type RingKey;

    /// The `wc_flags` of an extended CQ.
    const FIELDS: u64;

    fn new_ring(
        context: &Context<F>,
        placement: &Placement,
        count: u32,
    ) -> Result<(Ring<32>, Self::RingKey)>;

    fn create(
        context: &'static Context<F>,
        raw: &Raw<objects::Cq>,
        attributes: &CqInit,
        ring: &Ring<32>,
        key: &Self::RingKey,
    ) -> Result<Self>;

    /// Has the card move to `new`, and moves the pending entries too. Returns the consumer index.
    fn resize(
        &self,
        kernel: Kernel,
        raw: &Raw<objects::Cq>,
        old: (&Ring<32>, u32),
        new: (&Ring<32>, &Self::RingKey),
    ) -> Result<u32>;

    /// The entry at `position`, if the card has written it.
    fn pending(ring: &Ring<32>, position: u32) -> Option<Cqe<'_>>;

    fn subject(entry: Cqe) -> Subject;

    /// Retires the entry's request and describes it in `out`. `None` if no queue here has one.
    fn read(
        &self,
        entry: Cqe,
        routes: &Routes,
        out: &mut MaybeUninit<Completion>,
    ) -> Option<Reading>;

    fn timestamp(entry: Cqe) -> u64;

    /// Gives the WQE that a receive entry names back to its SRQ, and returns its `wr_id`.
    fn retire_shared(entry: Cqe, srq: &SharedQueue) -> Option<u64>;

    /// Makes the pending `target` a copy of `source`.
    fn overwrite(target: Cqe, source: Cqe);

    /// Marks a consumed entry as the card's again.
    fn hand_back(entry: Cqe);

    /// Tells the card that the consumer index has grown by `consumed`, which is not 0, to `index`.
    fn publish(&self, index: u32, consumed: u32);

    fn arm(&self, solicited_only: bool);

    /// The program has received a completion event.
    fn count_event(&self);
}

pub trait SrqFormat: Post {
    fn number(&self) -> u32;

    fn queue(&self) -> &Shared<SharedQueue>;
}

/// The default is a QP without queues, such as one that another process made.
pub trait QpFormat<F: Family>: Default {
    type Send: SendFormat<F>;
    type Receive: Post;

    fn sender(&self) -> Option<&Self::Send>;

    fn receiver(&self) -> Option<&Self::Receive>;

    fn send_queue(&self) -> Option<&Shared<WorkQueue<64>>> {
        self.sender().map(Self::Send::queue)
    }

    fn receive_queue(&self) -> Option<&Shared<WorkQueue<16>>>;

    /// The QP has been reset, and its completions are gone.
    fn reset(&self);
}

/// A send queue. `verbs::send` shows how the posting functions fit together.
pub trait SendFormat<F: Family>: 'static {
    /// What its lock guards.
    type Producer;
    /// What is worth knowing of a queue when compiling, such as the QP's type.
    type Shape: Copy;

    fn queue(&self) -> &Shared<WorkQueue<64>>;

    fn producer(&self) -> &Lock<Self::Producer>;

    /// The posting functions for a queue's shape. Without a queue any will do, since all refuse.
    fn specialise(queue: Option<&Self>) -> PostSend<F>;

    /// The QP is about to leave the RESET state.
    fn prepare(&self) {}

    /// The QP has been given a port.
    fn set_link(&self, _link: Link) {}

    /// Posts a request that is alone in its list.
    fn post_alone<'a>(
        &self,
        producer: &mut Self::Producer,
        shape: Self::Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()>;

    /// Posts a list, quickly for as long as its requests are of the common classes.
    fn post_common<'a>(
        &self,
        producer: &mut Self::Producer,
        shape: Self::Shape,
        list: &'a PostedSend,
    ) -> Outcome<'a>;

    /// Posts any list, without haste.
    fn post_any<'a>(&self, list: &'a PostedSend) -> Outcome<'a>;

    /// Checks that all `count` requests of a list would be posted.
    fn check_batch<'a>(
        &self,
        producer: &Self::Producer,
        list: &'a PostedSend,
        count: NonZeroUsize,
    ) -> Outcome<'a>;
}

/// A shape as a type, so that functions can be compiled for it.
pub trait Specialisation<F: Family> {
    const SHAPE: <<F::Qp as QpFormat<F>>::Send as SendFormat<F>>::Shape;
}
