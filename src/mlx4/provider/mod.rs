//! The provider for ConnectX: an open device, and how it makes each kind of object.

mod abi;
mod blueflame;
mod cq;
mod mlx4dv;
mod qp;
mod recv;
mod send;
mod verbs;
mod wq;

use std::sync::atomic::AtomicU8;

use memoffset::offset_of;

use self::blueflame::BlueFlame;
use self::recv::Counted;
use super::av::{self, Neighbour};
use super::sizing;
use crate::dma::{Buffer, Dbrec, DevicePage, Pool, PoolRules, Purpose, page_size};
use crate::error::{Error, Result};
use crate::ibv::verbs::{
    self as c, CqInitAttrEx, DeviceAttrEx, Opaque, QpInitAttrEx, SrqInitAttrEx,
};
use crate::ibv::{DeviceAttrOut, Installed, Kernel, Raw};
use crate::mem::Geometry;
use crate::provider::ops::ContextOps;
use crate::provider::{self, Context, Cq, CqRing, Family, Pd, Port, QueuePair, Queues};
use crate::queue::Consumer;
use crate::request::{AddressVector, AhAttr, QpType};
use crate::sync::lock_mutex;
use crate::wqe::SEGMENT;

const UAR_PAGE: u8 = 0;
const BLUEFLAME_PAGE: u8 = 1;
const CLOCK_PAGE: u8 = 3;

pub struct ConnectX {
    uar: DevicePage,
    blueflame: Option<BlueFlame>,
    /// The page, and the clock's offset in it.
    clock: Option<(DevicePage, usize)>,
    cqe_size: u32,
    dbrecs: Pool,
    max_inl_recv_sz: u32,
    /// The next work queue opens a range of 2^n numbers.
    log_wq_range: AtomicU8,
}

pub fn open(kernel: Kernel) -> Result<Installed> {
    provider::install(ConnectX::open(kernel)?)
}

impl ConnectX {
    #[expect(clippy::cast_possible_truncation, reason = "only 64-bit targets compile")]
    pub fn open(kernel: Kernel) -> Result<Context<Self>> {
        let abi::GetContext { bf_reg_size, cqe_size } = abi::get_context(&kernel)?;
        let (limits, device) = kernel.limits::<abi::QueryDevice>()?;
        let has_clock = device.comp_mask & abi::QueryDevice::HAS_CLOCK != 0;

        let map = |page, protection| DevicePage::map(&kernel, page, protection);
        let uar = map(UAR_PAGE, libc::PROT_WRITE)?;
        // The card works without these two.
        let blueflame = (bf_reg_size > 0).then(|| map(BLUEFLAME_PAGE, libc::PROT_WRITE).ok());
        let clock = has_clock.then(|| map(CLOCK_PAGE, libc::PROT_READ).ok());
        let card = Self {
            uar,
            blueflame: blueflame.flatten().map(|page| BlueFlame::new(page, bf_reg_size)),
            clock: clock.flatten().map(|page| (page, device.hca_core_clock_offset as usize)),
            cqe_size,
            // A cache line each, so that threads on different queues do not slow each other.
            dbrecs: Pool::new(PoolRules::cells_of(64)),
            max_inl_recv_sz: device.max_inl_recv_sz,
            log_wq_range: 0.into(),
        };
        Ok(Context::new(kernel, card, limits))
    }
}

impl Context<ConnectX> {
    fn new_dbrec(&'static self) -> Result<Dbrec> {
        let allocator = *lock_mutex(&self.allocator);
        let page = || Ok((Buffer::new(page_size(), allocator, Purpose::Pool)?, 0));
        Ok(Dbrec(self.family.dbrecs.lease(page)?.0))
    }
}

impl Family for ConnectX {
    type Sq = send::Sq;
    type Rq = Counted<0>;
    type Srq = Counted<SEGMENT>;
    type Cq = cq::Cq;
    type QpMemory = ();
    type AhMemory = ();
    type PdState = ();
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
    const OPS: ContextOps<Self> = verbs::OPS;

    fn query_device(
        kernel: &Kernel,
        input: Option<&Opaque>,
        mut attr: DeviceAttrOut,
    ) -> Result<()> {
        let device: abi::QueryDevice = kernel.query_device(input, &mut attr, 3)?;
        let hash_fields = device.rx_hash_fields_mask.to_ne_bytes();
        attr.set(offset_of!(DeviceAttrEx, rx_hash_fields_mask), &hash_fields);
        attr.set(offset_of!(DeviceAttrEx, rx_hash_function), &[device.rx_hash_function]);
        attr.set(offset_of!(DeviceAttrEx, tso_caps), &device.tso_caps);
        Ok(())
    }

    #[inline(always)]
    fn create_av(pd: &'static Pd<Self>, port: Port, attr: &AhAttr) -> Result<(AddressVector, ())> {
        let av = if port.is_ethernet {
            ethernet_av(pd, port, attr)?
        } else {
            av::infiniband(pd.pdn, attr)
        };
        Ok((av, ()))
    }

    fn cqe_size(&self) -> u32 {
        self.cqe_size
    }

    fn create_cq(
        context: &'static Context<Self>,
        raw: &Raw<c::Cq>,
        attr: &CqInitAttrEx,
        ring: &CqRing,
    ) -> Result<cq::Cq> {
        let (buf_addr, dbrec) = (ring.buffer().address(), context.new_dbrec()?);
        let command = abi::CreateRing { buf_addr, db_addr: dbrec.0.address() };
        let cqn = context.kernel.create_cq(raw, attr, command)?;
        Ok(cq::Cq::new(&context.family.uar, dbrec, cqn))
    }

    fn resize_cq(cq: &Cq<Self>, old: &Consumer, new: &CqRing) -> Result<u32> {
        let command = abi::ResizeCq { buf_addr: new.buffer().address() };
        cq.context.kernel.resize_cq(&cq.raw, new.count() - 1, command)?;
        Ok(cq.queue.format.carry_over(&old.ring, new, old.index))
    }

    fn srq_ring(max_wr: u32, max_sge: u32) -> Result<Geometry> {
        sizing::srq_ring(max_wr, max_sge)
    }

    fn create_srq(
        pd: &'static Pd<Self>,
        raw: &Raw<c::Srq>,
        attr: &mut SrqInitAttrEx,
        ring: &Buffer,
    ) -> Result<(u32, Self::Srq)> {
        let dbrec = pd.context.new_dbrec()?;
        let command = abi::CreateRing { buf_addr: ring.address(), db_addr: dbrec.0.address() };
        Ok((pd.context.kernel.create_srq(raw, attr, command)?, Counted(dbrec)))
    }

    fn create_qp(
        qp: &mut QueuePair<Self>,
        raw: &Raw<c::Qp>,
        attr: &mut QpInitAttrEx,
        options: qp::QpOptions,
    ) -> Result<Queues<Self>> {
        qp::create(qp, raw, attr, options)
    }
}

#[cold]
fn ethernet_av(pd: &Pd<ConnectX>, port: Port, attr: &AhAttr) -> Result<AddressVector> {
    let (kernel, grh) = (&pd.context.kernel, &attr.grh);
    let neighbour = if port.has_ip_based_gids {
        let (mac, vlan_id) = kernel.resolve_ethernet(attr)?;
        Neighbour { mac, vlan_id, is_derived_multicast: false }
    } else {
        let is_multicast = grh.dgid[0] == 0xff;
        let sgid =
            is_multicast.then(|| kernel.query_gid(attr.port_num, grh.sgid_index)).transpose()?;
        let rule = "on this port grh.dgid must be link-local or multicast";
        Neighbour::in_gid(grh.dgid, sgid.unwrap_or_default()).ok_or(Error::Misuse { rule })?
    };
    Ok(av::ethernet(pd.pdn, attr, neighbour))
}
