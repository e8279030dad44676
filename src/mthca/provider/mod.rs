//! The provider for InfiniHost: an open device, and how it makes each kind of object.

mod abi;
mod cq;
mod doorbell;
mod qp;
mod recv;
mod send;

use self::doorbell::{Doorbell, Kind, Table};
use super::{Generation, av, sizing};
use crate::dma::{Allocator, Buffer, DevicePage, Lease, Pool, PoolRules, Purpose, page_size};
use crate::error::Result;
use crate::heap::Box;
use crate::ibv::verbs::{self, CqInitAttrEx, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{DeviceAttrOut, Installed, Kernel, Object, Raw};
use crate::mem::Geometry;
use crate::provider::{self, Context, Cq, CqRing, Family, Pd, Port, QueuePair, Queues};
use crate::queue::Consumer;
use crate::request::{Access, AddressVector, AhAttr, QpType};
use crate::wqe::{SEGMENT, Segment};

pub type Tavor = InfiniHost<false>;
pub type Arbel = InfiniHost<true>;

pub struct InfiniHost<const IS_ARBEL: bool> {
    uar: DevicePage,
    dbrecs: Table,
    /// The PD in which CQ rings are registered, since a CQ belongs to none of the program's. Its
    /// state is its number.
    cq_pd: Box<Object<verbs::Pd, u32>>,
}

pub fn open(kernel: Kernel) -> Result<Installed> {
    // The table of doorbell records has size 0 exactly when the card runs in Tavor mode.
    match kernel.get_context()? {
        [_qp_table_size, 0] => provider::install(Tavor::open(kernel, 0)?),
        [_, bytes] => provider::install(Arbel::open(kernel, bytes)?),
    }
}

impl<const IS_ARBEL: bool> InfiniHost<IS_ARBEL> {
    const GENERATION: Generation = if IS_ARBEL { Generation::Arbel } else { Generation::Tavor };

    pub fn open(kernel: Kernel, table_bytes: u32) -> Result<Context<Self>> {
        let (limits, ()) = kernel.limits()?;
        let uar = DevicePage::map(&kernel, 0, libc::PROT_WRITE)?;
        let cq_pd = Object::create(&kernel, |raw| kernel.alloc_pd(raw))?;
        Ok(Context::new(kernel, Self { uar, dbrecs: Table::new(table_bytes), cq_pd }, limits))
    }

    /// A CQ's ring is the only one that the card writes.
    fn register_cq(context: &'static Context<Self>, ring: &CqRing) -> Result<u32> {
        let (pd, command) = (&context.family.cq_pd.raw, abi::RegMr::ORDERING_DMA);
        ring.buffer().register(&context.kernel, pd, 0, Access::LOCAL_WRITE, command)
    }
}

/// The card reaches our own buffers through memory regions, as it does the program's. A ring is
/// registered at 0, since links name its WQEs by their offset. Returns the key.
fn register<F: Family>(pd: &Pd<F>, buffer: &Buffer, iova: u64) -> Result<u32> {
    buffer.register(&pd.context.kernel, &pd.raw, iova, Access::default(), abi::RegMr::default())
}

/// A PD's pages of Tavor's address vectors.
pub struct AvPool(Pool);

impl Default for AvPool {
    fn default() -> Self {
        Self(Pool::new(PoolRules::cells_of(2 * SEGMENT)))
    }
}

impl<const IS_ARBEL: bool> Family for InfiniHost<IS_ARBEL> {
    type Sq = Doorbell;
    type Rq = recv::Rq<IS_ARBEL, false>;
    type Srq = recv::Rq<IS_ARBEL, true>;
    type Cq = cq::Cq<IS_ARBEL>;
    type QpMemory = qp::QpMemory;
    type AhMemory = Option<Lease>;
    type PdState = AvPool;
    type RegMrCommand = abi::RegMr;
    type QpOptions = ();

    const QP_TYPES: &[QpType] = &[QpType::Rc, QpType::Uc, QpType::Ud];
    const WC_FLAGS: u64 = CqInitAttrEx::STANDARD_FIELDS;

    fn close(&self, kernel: &Kernel) {
        // If a CQ was left open this fails, and closing the device frees both.
        let _ = kernel.dealloc_pd(&self.cq_pd.raw);
    }

    fn query_device(
        kernel: &Kernel,
        input: Option<&Opaque>,
        mut attr: DeviceAttrOut,
    ) -> Result<()> {
        // This driver refuses the query if there is room for an answer of its own.
        kernel.query_device::<()>(input, &mut attr, 1)
    }

    #[inline(always)]
    fn create_av(
        pd: &'static Pd<Self>,
        port: Port,
        attr: &AhAttr,
    ) -> Result<(AddressVector, Option<Lease>)> {
        let av =
            av::vector(pd.pdn, attr, av::rate_code(Self::GENERATION, attr.static_rate, port.rate));
        if IS_ARBEL {
            return Ok((av, None));
        }
        let add_page = || {
            let buffer = Buffer::new(page_size(), Allocator::default(), Purpose::Pool)?;
            register(pd, &buffer, buffer.address()).map(|lkey| (buffer, lkey))
        };
        let (cell, lkey) = pd.family.0.lease(add_page)?;
        Segment(av.words[0]).store(cell.slot(), 0);
        Segment(av.words[1]).store(cell.slot(), SEGMENT);
        Ok((av::stored_at(lkey, cell.address()), Some(cell)))
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<verbs::Cq>,
        attr: &CqInitAttrEx,
        ring: &CqRing,
    ) -> Result<Self::Cq> {
        let (card, lkey) = (&context.family, Self::register_cq(context, ring)?);
        let (set_ci, set_ci_at) = card.doorbell(Kind::ConsumerIndex)?;
        let (arm, arm_at) = card.doorbell(Kind::Arm)?;
        let command = abi::CreateCq {
            lkey,
            pdn: **card.cq_pd,
            arm_db_page: arm_at.page,
            set_db_page: set_ci_at.page,
            arm_db_index: arm_at.index,
            set_db_index: set_ci_at.index,
        };
        let cqn = context.kernel.create_cq(raw, attr, command)?;
        Ok(cq::Cq { set_ci: set_ci.assign(cqn), arm: arm.assign(cqn) })
    }

    fn resize_cq(cq: &Cq<Self>, old: &Consumer, new: &CqRing) -> Result<u32> {
        let command = abi::ResizeCq { lkey: Self::register_cq(cq.context, new)?, zero: 0 };
        cq.context.kernel.resize_cq(&cq.raw, new.count() - 1, command)?;
        Ok(cq::carry_over(Self::GENERATION, old, new))
    }

    fn srq_ring(max_wr: u32, max_sge: u32) -> Result<Geometry> {
        sizing::srq_ring(Self::GENERATION, max_wr, max_sge)
    }

    fn create_srq(
        pd: &'static Pd<Self>,
        raw: &Raw<verbs::Srq>,
        attr: &mut SrqInitAttrEx,
        ring: &Buffer,
    ) -> Result<(u32, Self::Srq)> {
        let (card, lkey) = (&pd.context.family, register(pd, ring, 0)?);
        let (doorbell, at) = card.doorbell(Kind::Srq)?;
        let command = abi::CreateSrq { lkey, db_index: at.index, db_page: at.page };
        let srqn = pd.context.kernel.create_srq(raw, attr, command)?;
        Ok((srqn, recv::Rq(doorbell.assign(srqn))))
    }

    fn create_qp(
        qp: &mut QueuePair<Self>,
        raw: &Raw<verbs::Qp>,
        attr: &mut QpInitAttrEx,
        (): (),
    ) -> Result<Queues<Self>> {
        qp::create(qp, raw, attr)
    }
}
