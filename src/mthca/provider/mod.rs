//! The provider for InfiniHost: an open device, and how it makes each kind of object.

mod abi;
mod chip;
mod cq;
mod dbrec;
mod key;
mod qp;
mod recv;
mod send;

use std::mem::MaybeUninit;

pub use self::chip::{Arbel, Chip, Tavor};
use self::dbrec::Kind;
pub use self::dbrec::Table;
use self::key::{Key, RingKey};
use super::cqe::MthcaCqe;
use super::{Generation, av, sizing};
use crate::dma::{
    Allocator, Buffer, DevicePage, DmaRing, Lease, Pool, PoolRules, Purpose, page_size,
};
use crate::error::Result;
use crate::ibv::ops::Installed;
use crate::ibv::verbs::{self, CqInitAttrEx, DeviceAttr, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{Kernel, Object, Raw};
use crate::mem::Geometry;
use crate::provider::{
    self, Context, DeviceDetails, Family, NewQp, NewSrq, Pd, Placement, Port, Queues,
};
use crate::queue::{Consumer, FreeList, SharedQueue};
use crate::request::{AddressVector, AhAttr, QpType};
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};
use crate::wqe::{SEGMENT, Segment};

pub struct InfiniHost<C> {
    chip: C,
    uar: DevicePage,
    /// The PD in which CQ rings are registered, since a CQ belongs to none of the program's. Its
    /// state is its number.
    cq_pd: Box<Object<verbs::Pd, u32>>,
}

pub fn open(kernel: Kernel, driver_id: u32, _kernel_abi: u32) -> Result<Installed> {
    fn install<C: Chip>(kernel: Kernel, driver_id: u32, chip: C) -> Result<Installed> {
        let card = InfiniHost::open(&kernel, chip)?;
        provider::install(kernel, driver_id, card, &provider::common_ops())
    }
    // The table of doorbell records has size 0 exactly when the card runs in Tavor mode.
    match kernel.get_context()? {
        [_qp_table_size, 0] => install(kernel, driver_id, Tavor),
        [_qp_table_size, table_bytes] => install(kernel, driver_id, Arbel(Table::new(table_bytes))),
    }
}

impl<C> InfiniHost<C> {
    pub fn open(kernel: &Kernel, chip: C) -> Result<(Self, DeviceAttr)> {
        let (limits, []) = kernel.limits()?;
        let uar = DevicePage::map(kernel.fd(), 0, libc::PROT_WRITE)?;
        Ok((Self { chip, uar, cq_pd: Object::create(kernel, |raw| kernel.alloc_pd(raw))? }, limits))
    }
}

/// A PD's pages of Tavor's address vectors.
pub struct AvPool(Pool<Key>);

impl Default for AvPool {
    fn default() -> Self {
        let (cell, page) = (2 * SEGMENT, u32::try_from(page_size()).unwrap_or_default());
        Self(Pool::new(PoolRules {
            cell,
            cells: page / cell,
            is_descending: false,
            keeps_pages: false,
        }))
    }
}

impl<C: Chip> Family for InfiniHost<C> {
    type Sq = send::Sq;
    type Rq = C::Rq;
    type Srq = C::Srq;
    type Cq = C::Cq;
    type RingKey = RingKey;
    type QpMemory = qp::QpMemory<C>;
    type AhMemory = Option<Lease<Key>>;
    type PdState = AvPool;
    type Wq = ();
    type RegMrCommand = abi::RegMr;
    type QpOptions = ();

    const QP_TYPES: &[QpType] = &[QpType::Rc, QpType::Uc, QpType::Ud];
    const WC_FLAGS: u64 = CqInitAttrEx::STANDARD_FIELDS;
    const FIRMWARE_DIGITS: usize = 1;

    fn close(&self, kernel: &Kernel) {
        // If a CQ was left open this fails, and closing the device frees both.
        let _ = kernel.dealloc_pd(&self.cq_pd.raw);
    }

    fn query_device(
        kernel: &Kernel,
        input: Option<&Opaque>,
        attr: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails> {
        // This driver refuses the query if there is room for an answer of its own.
        let (firmware, []) = kernel.query_device(input, attr)?;
        Ok(DeviceDetails { firmware, ..DeviceDetails::default() })
    }

    #[inline(always)]
    fn create_av(
        pd: &'static Pd<Self>,
        port: Port,
        attr: &AhAttr,
    ) -> Result<(AddressVector, Option<Lease<Key>>)> {
        let av =
            av::vector(pd.pdn, attr, av::rate_code(C::GENERATION, attr.static_rate, port.rate()));
        if C::GENERATION == Generation::Arbel {
            return Ok((av, None));
        }
        let add_page = || {
            let buffer = Buffer::new(page_size(), Allocator::default(), Purpose::Pool)?;
            let key = Key::new(&pd.context.kernel, &pd.raw, &buffer, buffer.address(), false)?;
            Ok((buffer, key))
        };
        let (cell, lkey) = pd.family().0.lease(add_page, Key::lkey)?;
        Segment(av.words[0]).store(cell.slot(), 0);
        Segment(av.words[1]).store(cell.slot(), SEGMENT);
        Ok((av::stored_at(lkey, cell.address()), Some(cell)))
    }

    fn new_cq_ring(
        context: &'static Context<Self>,
        placement: &Placement,
        count: u32,
    ) -> Result<(DmaRing<CQE_BYTES>, RingKey)> {
        let geometry = Geometry { offset: 0, stride: CQE_BYTES, count };
        let buffer = placement.allocate(geometry.end(), Purpose::Cq)?;
        let ring = DmaRing::new(&buffer, geometry)?;
        ring.slots().for_each(|(_, cqe)| MthcaCqe::hand_back(cqe));
        Ok((ring, RingKey::new(&context.kernel, &context.family.cq_pd.raw, &buffer, true)?))
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<verbs::Cq>,
        attr: &CqInitAttrEx,
        (_, ring): (&DmaRing<CQE_BYTES>, &RingKey),
    ) -> Result<C::Cq> {
        let card = &context.family;
        let ((set_ci, set_ci_at), (arm, arm_at)) =
            (card.chip.new_dbrec(Kind::ConsumerIndex)?, card.chip.new_dbrec(Kind::Arm)?);
        let command = abi::CreateCq {
            lkey: ring.key.lkey(),
            pdn: **card.cq_pd,
            arm_db_page: arm_at.page,
            set_db_page: set_ci_at.page,
            arm_db_index: arm_at.index,
            set_db_index: set_ci_at.index,
        };
        let cqn = context.kernel.create_cq(raw, attr, command)?;
        Ok(C::cq(
            &card.uar,
            C::assign(set_ci, Kind::ConsumerIndex, cqn),
            C::assign(arm, Kind::Arm, cqn),
            cqn,
        ))
    }

    fn resize_cq(
        kernel: &Kernel,
        (raw, _): (&Raw<verbs::Cq>, &C::Cq),
        old: &Consumer,
        (new, ring): (&DmaRing<CQE_BYTES>, &RingKey),
    ) -> Result<u32> {
        kernel.resize_cq(raw, new.count() - 1, abi::ResizeCq { lkey: ring.key.lkey(), zero: 0 })?;
        Ok(cq::carry_over(C::GENERATION, old, new))
    }

    fn create_srq(
        pd: &'static Pd<Self>,
        placement: &Placement,
        raw: &Raw<verbs::Srq>,
        attr: &mut SrqInitAttrEx,
    ) -> Result<NewSrq<Self>> {
        let (card, kernel, max_sge) = (&pd.context.family, &pd.context.kernel, attr.attr.max_sge);
        let geometry = sizing::srq_ring(C::GENERATION, attr.attr.max_wr, max_sge)?;
        let buffer = placement.allocate(geometry.end(), Purpose::Srq)?;
        let list = FreeList::new::<MthcaCqe>(DmaRing::new(&buffer, geometry)?)?;
        let (key, (dbrec, at)) =
            (RingKey::new(kernel, &pd.raw, &buffer, false)?, card.chip.new_dbrec(Kind::Srq)?);
        let command = abi::CreateSrq { lkey: key.key.lkey(), db_index: at.index, db_page: at.page };
        let srqn = kernel.create_srq(raw, attr, command)?;
        let format = C::srq(&card.uar, C::assign(dbrec, Kind::Srq, srqn), srqn);
        Ok(NewSrq { srqn, queue: SharedQueue::new(list, max_sge, format), key })
    }

    fn create_qp(new: &NewQp<Self>, attr: &mut QpInitAttrEx) -> Result<Queues<Self>> {
        qp::create(new, attr)
    }
}
