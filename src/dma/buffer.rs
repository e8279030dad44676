//! Zeroed, page-aligned memory for the kernel to pin, kept from forked children.

use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::heap::{Arc, Box};
use crate::ibv::verbs::{DomainAlloc, DomainFree, Mr, ParentDomainInitAttr, Pd};
use crate::ibv::{Kernel, KernelObject, Library, Raw};
use crate::mem::{Geometry, Ring};
use crate::request::Access;

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(size).unwrap_or_default()
}

/// What a buffer is for: the low half of the `resource_type` that a parent domain's allocator gets.
#[derive(Clone, Copy)]
pub enum Purpose {
    Qp = 1,
    Wq,
    /// Doorbell records or address vectors.
    Pool,
    Srq,
    Cq,
}

pub type ContextAlloc = unsafe extern "C" fn(usize, *mut c_void) -> *mut c_void;
pub type ContextFree = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// Where buffers come from. The default is the kernel.
#[derive(Clone, Copy, Default)]
pub struct Allocator(Option<Custom>);

#[derive(Clone, Copy)]
enum Custom {
    Context { alloc: ContextAlloc, free: ContextFree, data: *mut c_void },
    Domain { alloc: DomainAlloc, free: DomainFree, pd: *mut Pd, data: *mut c_void, driver_id: u32 },
}

// SAFETY: the program's functions must serve whichever thread it creates objects on.
unsafe impl Send for Allocator {}
// SAFETY: it never changes, and verbs lets threads create objects at the same time.
unsafe impl Sync for Allocator {}

impl Allocator {
    /// # Safety
    /// They are the program's, as `struct mlx4dv_ctx_allocators` describes them.
    pub unsafe fn of_context(alloc: ContextAlloc, free: ContextFree, data: *mut c_void) -> Self {
        Self(Some(Custom::Context { alloc, free, data }))
    }

    /// The allocator of a parent domain, if it has one.
    ///
    /// # Safety
    /// `attr` is the program's, and `pd` outlives the buffers.
    pub unsafe fn of_domain(
        attr: &ParentDomainInitAttr,
        pd: &Raw<Pd>,
        driver_id: u32,
    ) -> Result<Option<Self>> {
        let has = |field| attr.comp_mask & field != 0;
        if !has(ParentDomainInitAttr::HAS_ALLOCATORS) {
            return Ok(None);
        }
        let data = attr.pd_context.only_if(has(ParentDomainInitAttr::HAS_PD_CONTEXT)).get();
        let (alloc, free) =
            attr.alloc.zip(attr.free).ok_or(Error::Missing { field: "alloc or free" })?;
        Ok(Some(Self(Some(Custom::Domain { alloc, free, pd: pd.get(), data, driver_id }))))
    }
}

fn resource_type(driver_id: u32, purpose: Purpose) -> u64 {
    u64::from(driver_id) << 32 | purpose as u64
}

pub struct Buffer {
    start: NonNull<u8>,
    length: usize,
    /// The allocator that gave the memory, whichever one is installed by now.
    source: Allocator,
    purpose: Purpose,
    is_hidden_from_children: bool,
    region: OnceLock<Box<KernelObject<Mr>>>,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Buffer {}
// SAFETY: a buffer hands out only its address.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// At least `bytes`, in whole pages, since a child process loses whole pages.
    pub fn new(bytes: usize, mut source: Allocator, purpose: Purpose) -> Result<Self> {
        const USE_DEFAULT: usize = usize::MAX;
        let (page, length) = (page_size(), bytes.max(1).next_multiple_of(page_size()));
        // SAFETY: the program gave each function with these arguments.
        let given = source.0.map(|custom| unsafe {
            match custom {
                Custom::Context { alloc, data, .. } => alloc(length, data),
                Custom::Domain { alloc, pd, data, driver_id, .. } => {
                    alloc(pd, data, length, page, resource_type(driver_id, purpose))
                }
            }
        });
        let start = given.filter(|start| start.addr() != USE_DEFAULT).unwrap_or_else(|| {
            source = Allocator::default();
            // Pinning would fault the pages in one by one anyway.
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: a new anonymous mapping disturbs nothing.
            unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) }
        });
        let start = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED);
        let start = start.ok_or(Error::NoMemory { bytes: length })?;
        let (is_hidden_from_children, region) = (false, OnceLock::new());
        let mut buffer = Self { start, length, source, purpose, is_hidden_from_children, region };

        if source.0.is_some() {
            if !start.addr().get().is_multiple_of(page) {
                let rule = "the custom allocator returned memory that is not page-aligned";
                return Err(Error::Misuse { rule });
            }
            // SAFETY: the allocator gave us `length` bytes.
            unsafe { start.write_bytes(0, length) };
        }
        if let Some(library) = Library::loaded() {
            library.hide_from_children(start.as_ptr().cast(), length)?;
            buffer.is_hidden_from_children = true;
        }
        Ok(buffer)
    }

    /// Makes the buffer a memory region until it is dropped, for a card that reaches even our own
    /// memory through those. The card will know its start as `iova`. Returns the key.
    pub fn register(
        &self,
        kernel: &'static Kernel,
        pd: &Raw<Pd>,
        iova: u64,
        access: Access,
        driver: impl Sized,
    ) -> Result<u32> {
        let (start, length) = (self.start.as_ptr().expose_provenance(), self.length);
        let reg_mr = |_: &_, mr: &_| kernel.reg_mr(pd, start, length, iova, access, mr, driver);
        let mr = KernelObject::new(kernel, reg_mr)?;
        Ok(self.region.get_or_init(|| mr).raw.lkey())
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The address, as kernel commands take it.
    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    pub fn len(&self) -> usize {
        self.length
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Only a dead device refuses, and then the region has gone with it.
        self.region.take().inspect(|mr| _ = mr.dereg_mr(&mr.raw));
        let start = self.start.as_ptr().cast();
        if let Some(library) = Library::loaded().filter(|_| self.is_hidden_from_children) {
            library.show_to_children(start, self.length);
        }
        // SAFETY: the memory came from this source, and rings and leases keep their buffer alive.
        unsafe {
            match self.source.0 {
                None => _ = libc::munmap(start, self.length),
                Some(Custom::Context { free, data, .. }) => free(start, data),
                Some(Custom::Domain { free, pd, data, driver_id, .. }) => {
                    free(pd, data, start, resource_type(driver_id, self.purpose));
                }
            }
        }
    }
}

/// A ring that keeps its buffer alive.
#[repr(C)]
pub struct DmaRing<const MIN: u32> {
    /// It lends its slots for no longer than it is borrowed itself, and cannot be copied out.
    ring: Ring<'static, MIN>,
    buffer: Arc<Buffer>,
}

impl<const MIN: u32> DmaRing<MIN> {
    pub fn new(buffer: &Arc<Buffer>, geometry: Geometry) -> Result<Self> {
        // SAFETY: the buffer lives as long as the ring, and is only ever reached by raw pointers.
        let ring = unsafe { Ring::new(buffer.start, buffer.length, geometry) }?;
        Ok(Self { ring, buffer: buffer.clone() })
    }

    pub fn skip(self) -> Self {
        Self { ring: self.ring.skip(), ..self }
    }

    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }
}

impl<const MIN: u32> Deref for DmaRing<MIN> {
    type Target = Ring<'static, MIN>;

    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}
