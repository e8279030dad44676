//! Protection domains, thread domains, and the parent domains that combine them.
#![expect(unsafe_code)]

use super::{Context, Family};
use crate::dma::{Allocator, Buffer, Purpose};
use crate::error::{Error, Result};
use crate::heap::{Arc, Box};
use crate::ibv::verbs::{self, ParentDomainInitAttr};
use crate::ibv::{Kernel, Object};
use crate::sync::{Locking, lock_mutex};

pub type Pd<F> = Object<verbs::Pd, ProtectionDomain<F>>;
pub type Td = Object<verbs::Td, Arc<Locking>>;

/// The kernel knows nothing of thread domains and parent domains. So whatever depends on a domain
/// shares an `Arc` with it, and the domain is in use while that has other owners.
pub struct ProtectionDomain<F: Family> {
    pub context: &'static Context<F>,
    /// The number by which the card knows it.
    pub pdn: u32,
    /// A parent domain shares it with its PD.
    pub family: Arc<F::PdState>,
    parent: Option<Arc<Parent>>,
}

/// What a parent domain adds to the PD that it stands for.
struct Parent {
    td: Option<Arc<Locking>>,
    allocator: Option<Allocator>,
}

fn check_unused<T>(shared: &Arc<T>, by: &'static str) -> Result<()> {
    if shared.has_other_owners() { Err(Error::InUse { by }) } else { Ok(()) }
}

impl<F: Family> Pd<F> {
    pub fn new(context: &'static Context<F>) -> Result<Box<Self>> {
        Self::create(&context.kernel, |raw| {
            let family = Arc::new(Default::default())?;
            let pdn = context.kernel.alloc_pd(raw)?;
            Ok(ProtectionDomain { context, pdn, family, parent: None })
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
            let parent = Some(Arc::new(Parent { td: td.map(|td| Arc::clone(td)), allocator })?);
            Ok(ProtectionDomain { context, pdn: base.pdn, family: base.family.clone(), parent })
        })
    }

    pub fn dealloc(&self) -> Result<()> {
        if let Some(parent) = &self.parent {
            return check_unused(parent, "a QP, SRQ, WQ or CQ");
        }
        check_unused(&self.family, "a parent domain")?;
        self.context.kernel.dealloc_pd(&self.raw)
    }
}

impl Td {
    pub fn new(kernel: &Kernel, comp_mask: u32) -> Result<Box<Self>> {
        Error::only_bits("comp_mask", comp_mask, 0u32)?;
        // SAFETY: a thread domain is the program's promise to use its queues one call at a time.
        Self::create(kernel, |_| Arc::new(unsafe { Locking::none() }))
    }

    pub fn dealloc(&self) -> Result<()> {
        check_unused(self, "a parent domain")
    }
}

/// Where a queue's memory comes from, and whether posting to it needs a lock. A queue keeps its
/// placement, and drops it after its memory.
pub struct Placement {
    pub locking: Locking,
    allocator: Allocator,
    _parent: Option<Arc<Parent>>,
}

impl Placement {
    pub fn new<F: Family>(context: &Context<F>, pd: Option<&Pd<F>>) -> Self {
        let parent = pd.and_then(|pd| pd.parent.as_ref());
        let allocator = parent.and_then(|parent| parent.allocator);
        Self {
            locking: parent
                .and_then(|parent| parent.td.as_deref())
                .map_or(Locking::BIASED, |td| *td),
            allocator: allocator.unwrap_or_else(|| *lock_mutex(&context.allocator)),
            _parent: parent.cloned(),
        }
    }

    pub fn allocate(&self, bytes: usize, purpose: Purpose) -> Result<Arc<Buffer>> {
        Arc::new(Buffer::new(bytes, self.allocator, purpose)?)
    }
}
