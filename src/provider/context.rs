//! An open device, and questions about it.
#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};

use memoffset::offset_of;

use super::pd::Td;
use super::{Cq, Family, Opened, Pd, Srq};
use crate::dma::Allocator;
use crate::error::{Error, Result};
use crate::heap::boxed;
use crate::ibv::ops::{self, ContextOps, Installed};
use crate::ibv::refusal::{self, explain, status};
use crate::ibv::verbs::{self, DeviceAttr, DeviceAttrEx, Opaque, PortAttr, Ptr};
use crate::ibv::{Kernel, Object};
use crate::log;
use crate::sync::lock_mutex;

pub struct Context<F: Family> {
    pub family: F,
    pub driver_id: u32,
    pub limits: DeviceAttr,
    pub allocator: Mutex<Allocator>,
    /// The last answer for each port, since address handles are made too often to ask each time.
    ports: [AtomicU32; 2],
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

/// What address handles and QPs need to know of a port: some flags, then the rate. It is never 0.
#[derive(Clone, Copy)]
pub struct Port(u32);

impl Port {
    fn new(attr: &PortAttr) -> Self {
        let flags = [true, attr.is_ethernet(), attr.requires_grh(), attr.has_ip_based_gids()];
        Self(flags.iter().rfold(attr.rate(), |bits, &flag| bits << 1 | u32::from(flag)))
    }

    pub fn is_ethernet(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn requires_grh(self) -> bool {
        self.0 & 4 != 0
    }

    pub fn has_ip_based_gids(self) -> bool {
        self.0 & 8 != 0
    }

    /// In units of 2.5 Gb/s, up to QDR.
    pub fn rate(self) -> u32 {
        self.0 >> 4
    }
}

/// Makes a context that the family has set up ready for the program.
pub fn install<F: Family>(
    kernel: Kernel,
    driver_id: u32,
    (family, limits): (F, DeviceAttr),
    ops: &ContextOps<F>,
) -> Result<Installed> {
    refusal::prepare_thread();
    Ok(ops::install(boxed(Context::new(kernel, driver_id, family, limits))?, ops))
}

macro_rules! lookups {
    ($($name:ident: $header:ident => $object:ty),*) => {$(
        /// The object that the program named in `field` of its attributes, if it named one.
        pub fn $name(
            &self,
            pointer: Ptr<verbs::$header>,
            field: &'static str,
        ) -> Result<Option<&'static $object>> {
            // SAFETY: the context's table of functions makes no other type of object of this kind.
            unsafe { Object::named(&self.kernel, pointer, field) }
        }
    )*};
}

impl<F: Family> Context<F> {
    pub fn new(kernel: Kernel, driver_id: u32, family: F, limits: DeviceAttr) -> Self {
        let (allocator, ports, qp_numbers, xrc_srq_numbers, room_in_qp_tables) = Default::default();
        Self {
            family,
            driver_id,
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

    /// The same for creating, which also keeps to itself the room that it reserves in CQs' tables.
    pub fn lock_to_create(&self, series: Series) -> [MutexGuard<'_, ()>; 2] {
        [self.lock_to_destroy(series), lock_mutex(&self.room_in_qp_tables)]
    }

    fn check_port(&self, port_num: u8) -> Result<()> {
        if port_num == 0 {
            return Err(Error::invalid("port_num", port_num, "ports are numbered from 1"));
        }
        Error::at_most(
            "port_num",
            port_num.into(),
            "phys_port_cnt",
            self.limits.phys_port_cnt.into(),
        )
    }

    /// Asks the kernel, since a port can change between InfiniBand and Ethernet.
    #[inline(never)]
    pub fn refresh_port(&self, port_num: u8) -> Result<Port> {
        self.check_port(port_num)?;
        let port = Port::new(&self.kernel.query_port(port_num)?);
        self.ports
            .get(usize::from(port_num - 1))
            .inspect(|cached| cached.store(port.0, Ordering::Relaxed));
        Ok(port)
    }

    #[inline(always)]
    pub fn port(&self, port_num: u8) -> Result<Port> {
        let cached = self.ports.get(usize::from(port_num).wrapping_sub(1));
        match cached.map(|cached| cached.load(Ordering::Relaxed)) {
            Some(packed @ 1..) => Ok(Port(packed)),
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
    context: &'static Opened<F>,
    input: Option<&Opaque>,
    attr: *mut MaybeUninit<u8>,
    size: usize,
) -> c_int {
    // SAFETY: libibverbs passes as much of `struct ibv_device_attr_ex` as the program knows.
    let attr = unsafe { slice::from_raw_parts_mut(attr, size) };
    let result = F::query_device(&context.kernel, input, attr).map(|details| {
        let mut set = |offset: usize, bytes: &[u8]| {
            if let Some(field) = attr.get_mut(offset..offset + bytes.len()) {
                field.write_copy_of_slice(bytes);
            }
        };
        let [major, minor, patch] = [32, 16, 0].map(|shift| details.firmware >> shift & 0xffff);
        let (mut version, digits) = ([0; 64], F::FIRMWARE_DIGITS);
        log::format_into(&mut version, format_args!("{major}.{minor}.{patch:0digits$}"));
        set(offset_of!(DeviceAttr, fw_ver), &version);
        set(offset_of!(DeviceAttrEx, tso_caps), details.tso.map(u32::to_ne_bytes).as_flattened());
        set(offset_of!(DeviceAttrEx, rx_hash_fields_mask), &details.rx_hash_fields.to_ne_bytes());
        set(offset_of!(DeviceAttrEx, rx_hash_function), &[details.rx_hash_function]);
    });
    status("ibv_query_device", result)
}

pub unsafe extern "C" fn query_port<F: Family>(
    context: &'static Opened<F>,
    port_num: u8,
    attr: *mut c_void,
) -> c_int {
    // SAFETY: libibverbs passes a structure of its own release.
    let result = unsafe { context.kernel.query_port_into(port_num, attr) };
    result.map_or_else(
        |error| explain("ibv_query_port", error, || context.check_port(port_num)),
        |()| 0,
    )
}
