//! An open ConnectX: its pages, and how it makes each kind of object.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU8;

use super::abi::{ContextResponse, DeviceResponse};
use super::address;
use super::blue_flame::BlueFlame;
use super::cq::CqControl;
use super::qp::{QpOptions, Queues};
use super::srq::Srq;
use crate::endian::Be32;
use crate::family::{DeviceDetails, Family, NewQp};
use crate::mem::{Buffer, DevicePage, Pool, PoolRules, Purpose, Record, page_size};
use crate::object::{Context, Pd, Placement};
use crate::request::{Opcodes, Path, QpType};
use crate::sys::attributes::{self, Opaque, QpInit, SrqInit};
use crate::sys::{self, Kernel, Raw, objects};
use crate::verbs::Verbs;
use crate::wqe::Address;
use crate::{Error, Result};

const UAR_PAGE: u8 = 0;
const BLUE_FLAME_PAGE: u8 = 1;
const CLOCK_PAGE: u8 = 3;

pub struct ConnectX {
    pub(super) uar: DevicePage,
    pub(super) blue_flame: Option<BlueFlame>,
    /// The page, and the clock's offset in it.
    clock: Option<(DevicePage, usize)>,
    pub(super) cqe_bytes: u32,
    records: Pool<u32>,
    pub max_inline_receive: u32,
    /// The next work queue opens a range of 2^n numbers.
    pub log_wq_range: AtomicU8,
}

impl Family for ConnectX {
    type Domain = ();
    type AddressMemory = ();
    type RegionCommand = ();
    type QpOptions = QpOptions;
    type Cq = CqControl;
    type Srq = Srq;
    type Qp = Queues;

    const QP_TYPES: &[QpType] = &[
        QpType::Rc,
        QpType::Uc,
        QpType::Ud,
        QpType::RawPacket,
        QpType::XrcSend,
        QpType::XrcReceive,
    ];
    const OPCODES: Opcodes = Opcodes::ALL;
    const FIRMWARE_DIGITS: usize = 3;

    fn open(kernel: Kernel, kernel_abi: u32) -> Result<(Self, attributes::Device)> {
        let ContextResponse { blue_flame_bytes, cqe_bytes } = match kernel_abi {
            ..=ContextResponse::OLD_ABI => ContextResponse::from_old(kernel.get_context()?),
            _ => ContextResponse::from_new(kernel.get_context()?),
        };
        let (limits, response) = kernel.limits()?;
        let DeviceResponse { clock_offset, max_inline_receive, .. } = response.into();

        let map = |page, protection| DevicePage::map(kernel.descriptor(), page, protection);
        let uar = map(UAR_PAGE, libc::PROT_WRITE)?;
        // The card works without these two.
        let blue_flame =
            (blue_flame_bytes > 0).then(|| map(BLUE_FLAME_PAGE, libc::PROT_WRITE).ok());
        let blue_flame = blue_flame.flatten().map(|page| BlueFlame::new(page, blue_flame_bytes));
        let clock = clock_offset
            .and_then(|offset| Some((map(CLOCK_PAGE, libc::PROT_READ).ok()?, offset as usize)));

        // A cache line each, so that threads which post to different queues do not slow each other.
        let rules =
            PoolRules { cell: 64, page: page_size(), is_descending: false, keeps_pages: false };
        let (records, log_wq_range) = (Pool::new(rules)?, AtomicU8::new(0));
        Ok((
            Self { uar, blue_flame, clock, cqe_bytes, records, max_inline_receive, log_wq_range },
            limits,
        ))
    }

    fn add_verbs(verbs: &mut Verbs) {
        verbs.add_connectx();
    }

    fn query_device(
        kernel: Kernel,
        input: Option<&Opaque>,
        attributes: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails> {
        let (firmware, response) = kernel.query_device(input, attributes)?;
        let DeviceResponse { hash_fields, hash_function, tso, .. } = response.into();
        // The stock provider never emits a TSO WQE, so we do not either. Only a program that builds
        // its own WQEs, as DPDK does, has any use for the feature.
        let tso = if sys::is_linked_as_libmlx4() { tso } else { [0; 2] };
        Ok(DeviceDetails {
            firmware,
            rx_hash_fields: hash_fields,
            rx_hash_function: hash_function,
            tso,
        })
    }

    fn new_domain() -> Result<()> {
        Ok(())
    }

    fn new_address(pd: &Pd<Self>, path: &Path) -> Result<(Address, ())> {
        Ok((address::resolve(pd, path)?, ()))
    }

    fn create_srq(
        pd: &Pd<Self>,
        placement: &Placement,
        raw: &Raw<objects::Srq>,
        attributes: &mut SrqInit,
    ) -> Result<Srq> {
        Srq::create(pd.context, placement, raw, attributes)
    }

    fn create_qp(new: NewQp<Self>, attributes: &mut QpInit) -> Result<Queues> {
        Queues::create(&new, attributes)
    }
}

impl Context<ConnectX> {
    pub(super) fn new_record(&self) -> Result<Record> {
        let page = || Ok((Buffer::new(page_size(), self.allocator(), Purpose::Records)?, 0));
        Ok(Record::new(self.family.records.lease(page, |_| ())?.0))
    }

    /// The count of the clock that timestamps completions.
    pub fn read_clock(&'static self) -> Result<u64> {
        let (page, offset) = self.family.clock.as_ref().ok_or(Error::Lacks { feature: "clock" })?;
        let [high, low] = [0, 4].map(|word| page.register::<Be32>(offset + word));
        let (before, mut ticks, after) = (high.read(), low.read(), high.read());
        // The low word wrapped at some point, and will not again for seconds.
        if before != after {
            ticks = low.read();
        }
        Ok(u64::from(after.get()) << 32 | u64::from(ticks.get()))
    }
}
