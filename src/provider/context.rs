//! An open device, and questions about it.
#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Mutex, MutexGuard};

use crossbeam_utils::atomic::AtomicCell;

use super::pd::Td;
use super::{Cq, Family, Opened, Pd, Srq};
use crate::dma::Allocator;
use crate::error::{Error, Result};
use crate::ibv::refusal::{Outcome, explain};
use crate::ibv::verbs::{self, DeviceAttr, Opaque, PortAttr, Ptr};
use crate::ibv::{DeviceAttrOut, Kernel, Object};
use crate::sync::lock_mutex;

pub struct Context<F: Family> {
    pub family: F,
    pub limits: DeviceAttr,
    pub allocator: Mutex<Allocator>,
    /// The last answer for each port, since address handles are made too often to ask each time.
    ports: [AtomicCell<Port>; 2],
    qp_numbers: Mutex<()>,
    xrc_srq_numbers: Mutex<()>,
    room_in_qp_tables: Mutex<()>,
    /// It is last, since dropping it closes the device.
    pub kernel: Kernel,
}

/// The kernel numbers these kinds of queue apart. Work queues count as QPs.
#[derive(Clone, Copy)]
pub enum Series {
    Qp,
    XrcSrq,
}

/// What address handles and QPs need to know of a port. It is one word, so its cell needs no lock.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub struct Port {
    is_known: bool,
    pub is_ethernet: bool,
    pub requires_grh: bool,
    pub has_ip_based_gids: bool,
    /// In units of 2.5 Gb/s, up to QDR.
    pub rate: u32,
}

macro_rules! lookups {
    ($($name:ident: $header:ident => $object:ty),*) => {$(
        /// The object that the program named in `field` of its attributes.
        pub fn $name(
            &self,
            named: Ptr<verbs::$header>,
            field: &'static str,
        ) -> Result<&'static $object> {
            // SAFETY: the context's table of functions makes no other type of object of this kind.
            unsafe { Object::named(&self.kernel, named, field) }
        }
    )*};
}

impl<F: Family> Context<F> {
    pub fn new(kernel: Kernel, family: F, limits: DeviceAttr) -> Self {
        let (allocator, ports, qp_numbers, xrc_srq_numbers, room_in_qp_tables) = Default::default();
        Self {
            family,
            limits,
            allocator,
            ports,
            qp_numbers,
            xrc_srq_numbers,
            room_in_qp_tables,
            kernel,
        }
    }

    lookups!(pd: Pd => Pd<F>, td: Td => Td, cq: Cq => Cq<F>, srq: Srq => Srq<F>);

    /// Held from the kernel's destroying a queue until its CQs know. Otherwise a new queue could get
    /// the number of one that is still being removed, and lose its completions.
    ///
    /// Destroying waits until the queue's events are acknowledged, so it must hold up little else.
    pub fn lock_to_destroy(&self, series: Series) -> MutexGuard<'_, ()> {
        lock_mutex(match series {
            Series::Qp => &self.qp_numbers,
            Series::XrcSrq => &self.xrc_srq_numbers,
        })
    }

    /// The same for creating. It also makes room in the tables of `cqs`, and keeps that to itself.
    pub fn lock_to_create(
        &self,
        series: Series,
        cqs: impl IntoIterator<Item = &'static Cq<F>>,
    ) -> Result<[MutexGuard<'_, ()>; 2]> {
        let locks = [self.lock_to_destroy(series), lock_mutex(&self.room_in_qp_tables)];
        cqs.into_iter().try_for_each(|cq| cq.queue.consumer.lock().qps.reserve())?;
        Ok(locks)
    }

    fn check_port(&self, port_num: u8) -> Result<()> {
        if port_num == 0 {
            return Err(Error::invalid("port_num", port_num, "ports are numbered from 1"));
        }
        let count = self.limits.phys_port_cnt;
        Error::at_most("port_num", port_num.into(), "phys_port_cnt", count.into())
    }

    /// Asks the kernel, since a port can change between InfiniBand and Ethernet.
    #[cold]
    pub fn refresh_port(&self, port_num: u8) -> Result<Port> {
        self.check_port(port_num)?;
        let attr = self.kernel.query_port(port_num)?;
        let port = Port {
            is_known: true,
            is_ethernet: attr.is_ethernet(),
            requires_grh: attr.is_ethernet() || attr.flags & PortAttr::GRH_REQUIRED != 0,
            has_ip_based_gids: attr.port_cap_flags & PortAttr::IP_BASED_GIDS != 0,
            rate: attr.lanes() * u32::from(attr.active_speed),
        };
        self.ports.get(usize::from(port_num - 1)).inspect(|cached| cached.store(port));
        Ok(port)
    }

    #[inline(always)]
    pub fn port(&self, port_num: u8) -> Result<Port> {
        match self.ports.get(usize::from(port_num).wrapping_sub(1)).map(AtomicCell::load) {
            Some(port) if port.is_known => Ok(port),
            _ => self.refresh_port(port_num),
        }
    }
}

impl<F: Family> AsRef<Kernel> for Context<F> {
    fn as_ref(&self) -> &Kernel {
        &self.kernel
    }
}

impl<F: Family> Drop for Context<F> {
    fn drop(&mut self) {
        self.family.close(&self.kernel);
    }
}

pub unsafe extern "C" fn query_device<F: Family>(
    context: &Opened<F>,
    input: Option<&Opaque>,
    attr: *mut MaybeUninit<u8>,
    size: usize,
) -> c_int {
    // SAFETY: libibverbs passes as much of `struct ibv_device_attr_ex` as the program knows.
    let attr = DeviceAttrOut(unsafe { slice::from_raw_parts_mut(attr, size) });
    F::query_device(&context.kernel, input, attr).into_c("ibv_query_device")
}

pub unsafe extern "C" fn query_port<F: Family>(
    context: &Opened<F>,
    port_num: u8,
    attr: *mut c_void,
) -> c_int {
    // SAFETY: libibverbs passes a structure of its own release.
    let Err(error) = (unsafe { context.kernel.query_port_into(port_num, attr) }) else { return 0 };
    explain("ibv_query_port", error, || context.check_port(port_num))
}
