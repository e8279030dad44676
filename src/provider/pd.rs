//! Protection domains, thread domains, and the parent domains that combine them.
#![expect(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Context, Family};
use crate::dma::{Allocator, Buffer, Purpose};
use crate::error::{Error, Result};
use crate::heap::Arc;
use crate::ibv::verbs::{self, ParentDomainInitAttr};
use crate::ibv::{Kernel, Object};
use crate::sync::{Locking, lock_mutex};

pub type Pd<F> = Object<verbs::Pd, ProtectionDomain<F>>;
pub type Td = Object<verbs::Td, ThreadDomain>;

pub struct ProtectionDomain<F: Family> {
    pub context: &'static Context<F>,
    /// The number by which the card knows it.
    pub pdn: u32,
    family: F::PdState,
    users: Users,
    parent: Option<Parent<F>>,
}

/// What a parent domain adds to the PD that it stands for.
struct Parent<F: Family> {
    base: &'static Pd<F>,
    locking: Locking,
    allocator: Option<Allocator>,
    _uses: (Use, Option<Use>),
}

pub struct ThreadDomain {
    locking: Locking,
    users: Users,
}

/// Counts the objects that depend on a domain unknown to the kernel.
#[derive(Default)]
struct Users(AtomicUsize);

struct Use(&'static Users);

impl Users {
    fn add(&'static self) -> Use {
        self.0.fetch_add(1, Ordering::Relaxed);
        Use(self)
    }

    fn check_none(&self, by: &'static str) -> Result<()> {
        if self.0.load(Ordering::Acquire) > 0 { Err(Error::InUse { by }) } else { Ok(()) }
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl<F: Family> Pd<F> {
    pub fn new(context: &'static Context<F>) -> Result<Box<Self>> {
        Self::create(&context.kernel, |raw| {
            let (pdn, (family, users)) = (context.kernel.alloc_pd(raw)?, Default::default());
            Ok(ProtectionDomain { context, pdn, family, users, parent: None })
        })
    }

    pub fn new_parent(
        context: &'static Context<F>,
        attr: &ParentDomainInitAttr,
    ) -> Result<Box<Self>> {
        let known = ParentDomainInitAttr::HAS_ALLOCATORS | ParentDomainInitAttr::HAS_PD_CONTEXT;
        Error::only_bits("comp_mask", attr.comp_mask, known)?;
        let base = context.pd(attr.pd, "pd")?;
        if base.parent.is_some() {
            return Err(Error::Misuse { rule: "pd is itself a parent domain" });
        }
        let td = attr.td.non_null().map(|td| context.td(td, "td")).transpose()?;
        Self::create(&context.kernel, |raw| {
            // SAFETY: the attributes are the program's, and each queue keeps the domain in use.
            let allocator = unsafe { Allocator::of_domain(attr, raw, context.kernel.driver_id) }?;
            // SAFETY: the program has not seen the new domain yet, and the base never changes.
            // With the base's handle, the new one stands for it in commands.
            unsafe { (*raw.get()).handle = (*base.raw.get()).handle };
            let locking = td.map_or(Locking::BIASED, |td| td.locking);
            let _uses = (base.users.add(), td.map(|td| td.users.add()));
            let (parent, (family, users)) =
                (Parent { base, locking, allocator, _uses }, Default::default());
            Ok(ProtectionDomain { context, pdn: base.pdn, family, users, parent: Some(parent) })
        })
    }

    /// The family's state, which a parent domain shares with its PD.
    pub fn family(&'static self) -> &'static F::PdState {
        &self.parent.as_ref().map_or(self, |parent| parent.base).family
    }

    pub fn dealloc(&self) -> Result<()> {
        if self.parent.is_some() {
            return self.users.check_none("a QP, SRQ, WQ or CQ");
        }
        self.users.check_none("a parent domain")?;
        self.context.kernel.dealloc_pd(&self.raw)
    }
}

impl Td {
    pub fn new(kernel: &Kernel, comp_mask: u32) -> Result<Box<Self>> {
        Error::only_bits("comp_mask", comp_mask, 0u32)?;
        // SAFETY: a thread domain is the program's promise to use its queues one call at a time.
        let locking = unsafe { Locking::none() };
        Self::create(kernel, |_| Ok(ThreadDomain { locking, users: Users::default() }))
    }

    pub fn dealloc(&self) -> Result<()> {
        self.users.check_none("a parent domain")
    }
}

/// Where a queue's memory comes from, and whether posting to it needs a lock. A queue keeps its
/// placement, and drops it after its memory.
pub struct Placement {
    pub locking: Locking,
    allocator: Allocator,
    _use: Option<Use>,
}

impl Placement {
    pub fn new<F: Family>(context: &Context<F>, pd: Option<&'static Pd<F>>) -> Self {
        let parent = pd.and_then(|pd| pd.parent.as_ref());
        let allocator = parent.and_then(|parent| parent.allocator);
        Self {
            locking: parent.map_or(Locking::BIASED, |parent| parent.locking),
            allocator: allocator.unwrap_or_else(|| *lock_mutex(&context.allocator)),
            _use: parent.and(pd).map(|pd| pd.users.add()),
        }
    }

    pub fn allocate(&self, bytes: usize, purpose: Purpose) -> Result<Arc<Buffer>> {
        Arc::new(Buffer::new(bytes, self.allocator, purpose)?)
    }
}
