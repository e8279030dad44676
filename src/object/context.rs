//! An open device.

use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};

use memoffset::offset_of;

use super::Qp;
use super::qp::QueuePair;
use crate::family::Family;
use crate::mem::{Allocator, Runs, SpareMapping};
use crate::sync::lock_mutex;
use crate::sys::attributes::{self, ExtendedDevice, Opaque};
use crate::sys::{Blank, Kernel, objects};
use crate::{Error, Result, log};

pub struct Context<F: Family> {
    pub family: F,
    pub kernel: Kernel,
    pub driver_id: u32,
    pub limits: attributes::Device,
    allocator: Mutex<Allocator>,
    pub spare_rings: SpareMapping,
    qp_blocks: Mutex<Runs<Qp<F>>>,
    locks: Locks,
    /// The last answer for each port, since address handles are made too often to ask each time.
    ports: Mutex<[Option<attributes::Port>; 2]>,
}

/// The kernel numbers these kinds of queue apart. Work queues count as QPs.
#[derive(Clone, Copy)]
pub enum Series {
    Qp,
    XrcSrq,
}

#[derive(Default)]
struct Locks {
    qp_numbers: Mutex<()>,
    xrc_srq_numbers: Mutex<()>,
    reserved_routes: Mutex<()>,
}

impl<F: Family> Context<F> {
    pub fn open(kernel: Kernel, driver_id: u32, kernel_abi: u32) -> Result<Self> {
        let (family, limits) = F::open(kernel, kernel_abi)?;
        let (allocator, spare_rings, qp_blocks, locks, ports) = Default::default();
        Ok(Self {
            family,
            kernel,
            driver_id,
            limits,
            allocator,
            spare_rings,
            qp_blocks,
            locks,
            ports,
        })
    }

    pub fn allocator(&self) -> Allocator {
        *lock_mutex(&self.allocator)
    }

    pub fn set_allocator(&self, allocator: Allocator) {
        *lock_mutex(&self.allocator) = allocator;
    }

    pub fn blank_qp(&self) -> Result<Blank<objects::Qp, QueuePair<F>>> {
        Blank::take_from(&mut lock_mutex(&self.qp_blocks))
    }

    /// Held from the kernel's destroying a queue until its CQs know. Otherwise a new queue could get
    /// the number of one that is still being removed, and lose its completions.
    ///
    /// Destroying waits until the queue's events are acknowledged, so it must hold up little else.
    pub fn lock_to_destroy(&self, series: Series) -> MutexGuard<'_, ()> {
        lock_mutex(match series {
            Series::Qp => &self.locks.qp_numbers,
            Series::XrcSrq => &self.locks.xrc_srq_numbers,
        })
    }

    /// The same for creating, which also keeps to itself the room that it reserves in CQs' routes.
    pub fn lock_to_create(&self, series: Series) -> [MutexGuard<'_, ()>; 2] {
        [self.lock_to_destroy(series), lock_mutex(&self.locks.reserved_routes)]
    }

    pub fn check_port(&self, port: u8) -> Result<()> {
        if port == 0 {
            return Err(Error::invalid("port_num", port, "ports are numbered from 1"));
        }
        Error::at_most("port_num", port.into(), "phys_port_cnt", self.limits.phys_port_cnt.into())
    }

    /// Asks the kernel, since a port can change between InfiniBand and Ethernet.
    pub fn refresh_port(&self, port: u8) -> Result<attributes::Port> {
        self.check_port(port)?;
        let attributes = self.kernel.query_port(port)?;
        if let Some(cached) = lock_mutex(&self.ports).get_mut(usize::from(port - 1)) {
            *cached = Some(attributes);
        }
        Ok(attributes)
    }

    pub fn port(&self, port: u8) -> Result<attributes::Port> {
        let cached = lock_mutex(&self.ports).get(usize::from(port).wrapping_sub(1)).copied();
        cached.flatten().map_or_else(|| self.refresh_port(port), Ok)
    }

    /// `attributes` is as much of `struct ibv_device_attr_ex` as the program knows.
    pub fn query(&self, input: Option<&Opaque>, attributes: &mut [MaybeUninit<u8>]) -> Result<()> {
        let details = F::query_device(self.kernel, input, attributes)?;
        let mut set = |offset: usize, bytes: &[u8]| {
            if let Some(field) = attributes.get_mut(offset..offset + bytes.len()) {
                field.write_copy_of_slice(bytes);
            }
        };
        let [major, minor, patch] = [32, 16, 0].map(|shift| details.firmware >> shift & 0xffff);
        let (mut version, digits) = ([0; 64], F::FIRMWARE_DIGITS);
        log::format_into(&mut version, format_args!("{major}.{minor}.{patch:0digits$}"));
        set(offset_of!(attributes::Device, fw_ver), &version);
        set(offset_of!(ExtendedDevice, tso_caps), details.tso.map(u32::to_ne_bytes).as_flattened());
        set(offset_of!(ExtendedDevice, rx_hash_fields_mask), &details.rx_hash_fields.to_ne_bytes());
        set(offset_of!(ExtendedDevice, rx_hash_function), &[details.rx_hash_function]);
        Ok(())
    }
}
