//! An open InfiniHost, and how it makes each kind of object.

use std::mem::MaybeUninit;

use super::address::{self, VectorPool};
use super::cq::CqControl;
use super::qp::Queues;
use super::records::{self, Kind};
use super::srq::Srq;
use super::{Generation, abi};
use crate::Result;
use crate::family::{DeviceDetails, Family, NewQp};
use crate::mem::{Buffer, DevicePage, Lease};
use crate::object::{Destroy, KernelObject, Mr, Pd, Placement};
use crate::request::{Opcodes, Path, QpType};
use crate::sys::attributes::{self, Opaque, QpInit, SrqInit};
use crate::sys::{Kernel, Raw, Registration, objects};
use crate::wqe::Address;

pub struct InfiniHost {
    pub(super) uar: DevicePage,
    /// Tavor has none.
    records: Option<records::Table>,
    pub(super) cq_domain: CqDomain,
}

impl InfiniHost {
    pub(super) fn generation(&self) -> Generation {
        if self.records.is_some() { Generation::Arbel } else { Generation::Tavor }
    }

    pub(super) fn new_record(&self, kind: Kind) -> Result<records::Entry> {
        self.records.as_ref().map_or(Ok(records::Entry::default()), |table| table.allocate(kind))
    }
}

impl Family for InfiniHost {
    type Domain = VectorPool;
    type AddressMemory = Option<Lease<Key>>;
    type RegionCommand = abi::CreateRegion;
    type QpOptions = ();
    type Cq = CqControl;
    type Srq = Srq;
    type Qp = Queues;

    const QP_TYPES: &[QpType] = &[QpType::Rc, QpType::Uc, QpType::Ud];
    const OPCODES: Opcodes = super::wqe::OPCODES;
    const FIRMWARE_DIGITS: usize = 1;

    fn open(kernel: Kernel, _kernel_abi: u32) -> Result<(Self, attributes::Device)> {
        // The table's size is 0 exactly when the card runs in Tavor mode.
        let [_qp_table_size, table_bytes] = kernel.get_context()?;
        let records = (table_bytes > 0).then(|| records::Table::new(table_bytes)).transpose()?;
        let (limits, []) = kernel.limits()?;
        let uar = DevicePage::map(kernel.descriptor(), 0, libc::PROT_WRITE)?;
        Ok((Self { uar, records, cq_domain: CqDomain::new(kernel)? }, limits))
    }

    fn query_device(
        kernel: Kernel,
        input: Option<&Opaque>,
        attributes: &mut [MaybeUninit<u8>],
    ) -> Result<DeviceDetails> {
        // This driver refuses the query if there is room for an answer of its own.
        let (firmware, []) = kernel.query_device(input, attributes)?;
        Ok(DeviceDetails { firmware, ..DeviceDetails::default() })
    }

    fn new_domain() -> Result<VectorPool> {
        address::new_pool()
    }

    fn new_address(pd: &Pd<Self>, path: &Path) -> Result<(Address, Option<Lease<Key>>)> {
        address::create(pd, path)
    }

    fn create_srq(
        pd: &Pd<Self>,
        placement: &Placement,
        raw: &Raw<objects::Srq>,
        attributes: &mut SrqInit,
    ) -> Result<Srq> {
        Srq::create(pd, placement, raw, attributes)
    }

    fn create_qp(new: NewQp<Self>, attributes: &mut QpInit) -> Result<Queues> {
        Queues::create(&new, attributes)
    }
}

/// The PD in which CQ rings are registered, since a CQ belongs to none of the program's.
pub struct CqDomain {
    pub pd: Box<KernelObject<objects::Pd>>,
    pub number: u32,
}

impl CqDomain {
    fn new(kernel: Kernel) -> Result<Self> {
        let mut number = 0;
        let pd =
            KernelObject::create(kernel, |pd| kernel.alloc_pd(pd).map(|given| number = given))?;
        Ok(Self { pd, number })
    }
}

impl Drop for CqDomain {
    fn drop(&mut self) {
        // If a CQ was left open this fails, and closing the device frees both.
        let _ = self.pd.dealloc_pd(&self.pd.raw);
    }
}

/// What the card does with a buffer.
#[derive(Clone, Copy)]
pub enum Use {
    Read,
    Completions,
}

/// The registration through which the card reaches a buffer of ours.
pub struct Key(Box<Mr>);

impl Key {
    /// The card will know the buffer's start as `iova`.
    pub(super) fn new(
        kernel: Kernel,
        pd: &Raw<objects::Pd>,
        buffer: &Buffer,
        iova: u64,
        purpose: Use,
    ) -> Result<Self> {
        let (access, flags) = match purpose {
            Use::Read => (0, 0),
            Use::Completions => (attributes::access::LOCAL_WRITE, abi::CreateRegion::ORDERS_DMA),
        };
        let range =
            Registration { start: buffer.start().addr().get(), length: buffer.len(), iova, access };
        Mr::create(kernel, |mr| kernel.reg_mr(mr, pd, range, abi::CreateRegion { flags, zero: 0 }))
            .map(Self)
    }

    /// For a ring of WQEs, which links name by their offset.
    pub(super) fn for_ring(pd: &Pd<InfiniHost>, buffer: &Buffer) -> Result<Self> {
        Self::new(pd.context.kernel, &pd.raw, buffer, 0, Use::Read)
    }

    pub(super) fn lkey(&self) -> u32 {
        self.0.raw.lkey()
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // Only a dead device refuses, and then the region has gone with it.
        let _ = self.0.destroy();
    }
}
