//! The provider for InfiniHost: an open device, and how it makes each kind of object.

mod abi;
mod chip;
mod cq;
mod dbrec;
mod qp;
mod recv;
mod send;

pub use self::chip::{Arbel, Chip, Tavor};
use self::dbrec::Kind;
pub use self::dbrec::Table;
use super::cqe::MthcaCqe;
use super::{Generation, av, sizing};
use crate::dma::{
    Allocator, Buffer, DevicePage, DmaRing, Lease, Pool, PoolRules, Purpose, page_size,
};
use crate::error::Result;
use crate::heap::Box;
use crate::ibv::verbs::{self, CqInitAttrEx, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{DeviceAttrOut, Installed, Kernel, Object, Raw};
use crate::mem::Geometry;
use crate::provider::{self, Context, Cq, CqRing, Family, NewQp, Pd, Placement, Port, Queues};
use crate::queue::Consumer;
use crate::request::{Access, AddressVector, AhAttr, QpType};
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};
use crate::wqe::{SEGMENT, Segment};

pub struct InfiniHost<C> {
    chip: C,
    uar: DevicePage,
    /// The PD in which CQ rings are registered, since a CQ belongs to none of the program's. Its
    /// state is its number.
    cq_pd: Box<Object<verbs::Pd, u32>>,
}

pub fn open(kernel: Kernel) -> Result<Installed> {
    // The table of doorbell records has size 0 exactly when the card runs in Tavor mode.
    match kernel.get_context()? {
        [_qp_table_size, 0] => provider::install(InfiniHost::open(kernel, Tavor)?),
        [_, bytes] => provider::install(InfiniHost::open(kernel, Arbel(Table::new(bytes)))?),
    }
}

impl<C: Chip> InfiniHost<C> {
    pub fn open(kernel: Kernel, chip: C) -> Result<Context<Self>> {
        let (limits, ()) = kernel.limits()?;
        let uar = DevicePage::map(&kernel, 0, libc::PROT_WRITE)?;
        let cq_pd = Object::create(&kernel, |raw| kernel.alloc_pd(raw))?;
        Ok(Context::new(kernel, Self { chip, uar, cq_pd }, limits))
    }
}

/// The card reaches our own buffers through memory regions, as it does the program's. A ring is
/// registered at 0, since links name its WQEs by their offset. Returns the key.
fn register<F: Family>(pd: &Pd<F>, buffer: &Buffer, iova: u64) -> Result<u32> {
    buffer.register(&pd.context.kernel, &pd.raw, iova, Access::default(), abi::RegMr::default())
}

/// A CQ's ring is the only one that the card writes.
fn register_cq<C: Chip>(context: &'static Context<InfiniHost<C>>, ring: &CqRing) -> Result<u32> {
    let (pd, command) = (&context.family.cq_pd.raw, abi::RegMr::ORDERING_DMA);
    ring.buffer().register(&context.kernel, pd, 0, Access::LOCAL_WRITE, command)
}

/// A PD's pages of Tavor's address vectors.
pub struct AvPool(Pool);

impl Default for AvPool {
    fn default() -> Self {
        Self(Pool::new(PoolRules::cells_of(2 * SEGMENT)))
    }
}

impl<C: Chip> Family for InfiniHost<C> {
    type Sq = send::Sq;
    type Rq = C::Rq<false>;
    type Srq = C::Rq<true>;
    type Cq = C::Cq;
    type QpMemory = Option<qp::QpMemory<C>>;
    type AhMemory = Option<Lease>;
    type PdState = AvPool;
    type Wq = ();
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
            av::vector(pd.pdn, attr, av::rate_code(C::GENERATION, attr.static_rate, port.rate));
        if C::GENERATION == Generation::Arbel {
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

    fn new_cq_ring(&self, placement: &Placement, count: u32) -> Result<CqRing> {
        let geometry = Geometry { offset: 0, stride: CQE_BYTES, count };
        let ring = DmaRing::new(&placement.allocate(geometry.end(), Purpose::Cq)?, geometry)?;
        ring.slots().for_each(|(_, cqe)| MthcaCqe::hand_back(cqe));
        Ok(ring)
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<verbs::Cq>,
        attr: &CqInitAttrEx,
        ring: &CqRing,
    ) -> Result<C::Cq> {
        let (card, lkey) = (&context.family, register_cq(context, ring)?);
        let (set_ci, set_ci_at) = card.chip.new_dbrec(Kind::ConsumerIndex)?;
        let (arm, arm_at) = card.chip.new_dbrec(Kind::Arm)?;
        let command = abi::CreateCq {
            lkey,
            pdn: **card.cq_pd,
            arm_db_page: arm_at.page,
            set_db_page: set_ci_at.page,
            arm_db_index: arm_at.index,
            set_db_index: set_ci_at.index,
        };
        let cqn = context.kernel.create_cq(raw, attr, command)?;
        Ok(C::cq(&card.uar, set_ci, arm, cqn))
    }

    fn resize_cq(cq: &Cq<Self>, old: &Consumer, new: &CqRing) -> Result<u32> {
        let command = abi::ResizeCq { lkey: register_cq(cq.context, new)?, zero: 0 };
        cq.context.kernel.resize_cq(&cq.raw, new.count() - 1, command)?;
        Ok(cq::carry_over(C::GENERATION, old, new))
    }

    fn srq_ring(max_wr: u32, max_sge: u32) -> Result<Geometry> {
        sizing::srq_ring(C::GENERATION, max_wr, max_sge)
    }

    fn create_srq(
        pd: &'static Pd<Self>,
        raw: &Raw<verbs::Srq>,
        attr: &mut SrqInitAttrEx,
        ring: &Buffer,
    ) -> Result<(u32, Self::Srq)> {
        let (card, lkey) = (&pd.context.family, register(pd, ring, 0)?);
        let (dbrec, at) = card.chip.new_dbrec(Kind::Srq)?;
        let command = abi::CreateSrq { lkey, db_index: at.index, db_page: at.page };
        let srqn = pd.context.kernel.create_srq(raw, attr, command)?;
        Ok((srqn, C::rq(&card.uar, dbrec, srqn)))
    }

    fn create_qp(new: &NewQp<Self>, attr: &mut QpInitAttrEx) -> Result<Queues<Self>> {
        qp::create(new, attr)
    }
}
