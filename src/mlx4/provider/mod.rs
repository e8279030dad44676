//! The provider for ConnectX: an open device, and how it makes each kind of object.

mod abi;
mod blueflame;
mod cq;
mod mlx4dv;
mod qp;
mod send;
mod verbs;
mod wq;

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU8;

use self::abi::{ContextResponse, DeviceResponse};
use self::blueflame::BlueFlame;
use super::av::{self, Neighbour};
use super::cqe::Mlx4Cqe;
use super::sizing;
use crate::dma::{Buffer, Dbrec, DevicePage, DmaRing, Pool, PoolRules, Purpose, page_size};
use crate::error::{Error, Result};
use crate::ibv::ops::Installed;
use crate::ibv::verbs::{self as c, CqInitAttrEx, DeviceAttr, Opaque, QpInitAttrEx, SrqInitAttrEx};
use crate::ibv::{Kernel, Raw};
use crate::provider::{
    self, Context, DeviceDetails, Family, NewQp, NewSrq, Pd, Placement, Port, Queues,
};
use crate::queue::{Consumer, Counted, FreeList, SharedQueue};
use crate::request::{AddressVector, AhAttr, QpType};
use crate::sync::lock_mutex;
use crate::wqe::SEGMENT;
use crate::wqe::cqe::CQE_BYTES;

const UAR_PAGE: u8 = 0;
const BLUEFLAME_PAGE: u8 = 1;
const CLOCK_PAGE: u8 = 3;

pub struct ConnectX {
    uar: DevicePage,
    blueflame: Option<BlueFlame>,
    /// The page, and the clock's offset in it.
    clock: Option<(DevicePage, usize)>,
    cqe_size: u32,
    dbrecs: Pool<u32>,
    max_inl_recv_sz: u32,
    /// The next work queue opens a range of 2^n numbers.
    log_wq_range: AtomicU8,
}

pub fn open(kernel: Kernel, driver_id: u32, kernel_abi: u32) -> Result<Installed> {
    let card = ConnectX::open(&kernel, kernel_abi)?;
    provider::install(kernel, driver_id, card, &verbs::ops())
}

impl ConnectX {
    pub fn open(kernel: &Kernel, kernel_abi: u32) -> Result<(Self, DeviceAttr)> {
        let ContextResponse { bf_reg_size, cqe_size } = match kernel_abi {
            ..=ContextResponse::OLD_ABI => ContextResponse::from_old(kernel.get_context()?),
            _ => ContextResponse::from_new(kernel.get_context()?),
        };
        let (limits, response) = kernel.limits()?;
        let DeviceResponse { clock_offset, max_inl_recv_sz, .. } = response.into();

        let map = |page, protection| DevicePage::map(kernel.fd(), page, protection);
        let uar = map(UAR_PAGE, libc::PROT_WRITE)?;
        // The card works without these two.
        let blueflame = (bf_reg_size > 0).then(|| map(BLUEFLAME_PAGE, libc::PROT_WRITE).ok());
        let blueflame = blueflame.flatten().map(|page| BlueFlame::new(page, bf_reg_size));
        let clock = clock_offset
            .and_then(|offset| Some((map(CLOCK_PAGE, libc::PROT_READ).ok()?, offset as usize)));

        // A cache line each, so that threads which post to different queues do not slow each other.
        let cells = u32::try_from(page_size() / 64).unwrap_or_default();
        let dbrecs =
            Pool::new(PoolRules { cell: 64, cells, is_descending: false, keeps_pages: false });
        let log_wq_range = 0.into();
        Ok((
            Self { uar, blueflame, clock, cqe_size, dbrecs, max_inl_recv_sz, log_wq_range },
            limits,
        ))
    }
}

impl Context<ConnectX> {
    fn new_dbrec(&'static self) -> Result<Dbrec> {
        let allocator = *lock_mutex(&self.allocator);
        let page = || Ok((Buffer::new(page_size(), allocator, Purpose::Pool)?, 0));
        Ok(Dbrec(self.family.dbrecs.lease(page, |_| ())?.0))
    }
}

impl Family for ConnectX {
    type Sq = send::Sq;
    type Rq = Counted<0>;
    type Srq = Counted<SEGMENT>;
    type Cq = cq::Cq;
    type RingKey = ();
    type QpMemory = ();
    type AhMemory = ();
    type PdState = ();
    type Wq = wq::WqState;
    type RegMrCommand = ();
    type QpOptions = qp::QpOptions;

    const QP_TYPES: &[QpType] = &[
        QpType::Rc,
        QpType::Uc,
        QpType::Ud,
        QpType::RawPacket,
        QpType::XrcSend,
        QpType::XrcReceive,
    ];
    const WC_FLAGS: u64 = CqInitAttrEx::STANDARD_FIELDS | CqInitAttrEx::TIMESTAMP;
    const FIRMWARE_DIGITS: usize = 3;

    fn query_device(
        kernel: &Kernel,
        input: Option<&Opaque>,
        attr: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails> {
        let (firmware, response) = kernel.query_device(input, attr)?;
        let DeviceResponse { hash_fields, hash_function, tso, .. } = response.into();
        Ok(DeviceDetails {
            firmware,
            rx_hash_fields: hash_fields,
            rx_hash_function: hash_function,
            tso,
        })
    }

    #[inline(always)]
    fn create_av(pd: &'static Pd<Self>, port: Port, attr: &AhAttr) -> Result<(AddressVector, ())> {
        match port.is_ethernet() {
            true => Ok((
                av::ethernet(pd.pdn, attr, find_neighbour(&pd.context.kernel, port, attr)?),
                (),
            )),
            false => Ok((av::infiniband(pd.pdn, attr), ())),
        }
    }

    fn new_cq_ring(
        context: &'static Context<Self>,
        placement: &Placement,
        count: u32,
    ) -> Result<(DmaRing<CQE_BYTES>, ())> {
        Ok((cq::new_ring(&context.family, placement, count)?, ()))
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<c::Cq>,
        attr: &CqInitAttrEx,
        (ring, ()): (&DmaRing<CQE_BYTES>, &()),
    ) -> Result<cq::Cq> {
        cq::Cq::create(context, raw, attr, ring)
    }

    fn resize_cq(
        kernel: &Kernel,
        (raw, cq): (&Raw<c::Cq>, &cq::Cq),
        old: &Consumer,
        (new, ()): (&DmaRing<CQE_BYTES>, &()),
    ) -> Result<u32> {
        cq.resize(kernel, raw, old, new)
    }

    fn create_srq(
        pd: &'static Pd<Self>,
        placement: &Placement,
        raw: &Raw<c::Srq>,
        attr: &mut SrqInitAttrEx,
    ) -> Result<NewSrq<Self>> {
        let (max_sge, geometry) =
            (attr.attr.max_sge, sizing::srq_ring(attr.attr.max_wr, attr.attr.max_sge)?);
        let (buffer, dbrec) =
            (placement.allocate(geometry.end(), Purpose::Srq)?, pd.context.new_dbrec()?);
        let list = FreeList::new::<Mlx4Cqe>(DmaRing::new(&buffer, geometry)?)?;
        let command = abi::CreateRing { buf_addr: buffer.address(), db_addr: dbrec.0.address() };
        let srqn = pd.context.kernel.create_srq(raw, attr, command)?;
        Ok(NewSrq { srqn, queue: SharedQueue::new(list, max_sge, Counted(dbrec)), key: () })
    }

    fn create_qp(new: &NewQp<Self>, attr: &mut QpInitAttrEx) -> Result<Queues<Self>> {
        qp::create(new, attr)
    }
}

#[inline(never)]
fn find_neighbour(kernel: &Kernel, port: Port, attr: &AhAttr) -> Result<Neighbour> {
    if port.has_ip_based_gids() {
        let (mac, vlan_id) = kernel.resolve_ethernet(attr)?;
        return Ok(Neighbour { mac, vlan_id, is_derived_multicast: false });
    }
    let is_multicast = attr.grh.dgid[0] == 0xff;
    let sgid =
        if is_multicast { kernel.query_gid(attr.port_num, attr.grh.sgid_index)? } else { [0; 16] };
    let rule = "on this port grh.dgid must be link-local or multicast";
    Neighbour::in_gid(attr.grh.dgid, sgid).ok_or(Error::Misuse { rule })
}
