//! Protection domains, thread domains, and the parent domains that combine them.

use super::{Context, Destroy};
use crate::family::Family;
use crate::mem::{Allocator, Buffer, Purpose, Shared, SpareMapping};
use crate::sync::Threading;
use crate::sys::domain::ParentDomainInit;
use crate::sys::{Blank, Object, objects};
use crate::{Error, Result};

/// Each object that depends on a domain, unknown to the kernel, keeps a clone.
type Users = Shared<()>;

pub type Td = Object<objects::Td, ThreadDomain>;

pub struct ThreadDomain {
    threading: Threading,
    users: Users,
}

impl Td {
    pub fn create<F: Family>(context: &Context<F>, threading: Threading) -> Result<Box<Self>> {
        let td = Blank::new()?;
        context.kernel.adopt_td(td.raw());
        Ok(td.finish(ThreadDomain { threading, users: Shared::new(())? }))
    }
}

impl Destroy for Td {
    fn destroy(&self) -> Result<()> {
        match self.users.has_other_owners() {
            true => Err(Error::InUse { by: "a parent domain" }),
            false => Ok(()),
        }
    }
}

pub type Pd<F> = Object<objects::Pd, ProtectionDomain<F>>;

pub struct ProtectionDomain<F: Family> {
    pub context: &'static Context<F>,
    pub number: u32,
    pub family: Shared<F::Domain>,
    users: Users,
    parent: Option<Parent>,
}

/// What a parent domain adds to the PD that it stands for.
struct Parent {
    threading: Threading,
    allocator: Option<Allocator>,
    _uses: (Users, Option<Users>),
}

impl<F: Family> Pd<F> {
    pub fn create(context: &'static Context<F>) -> Result<Box<Self>> {
        let (pd, family, users) = (Blank::new()?, Shared::new(F::new_domain()?)?, Shared::new(())?);
        let number = context.kernel.alloc_pd(pd.raw())?;
        Ok(pd.finish(ProtectionDomain { context, number, family, users, parent: None }))
    }

    pub fn create_parent(
        context: &'static Context<F>,
        init: &ParentDomainInit,
    ) -> Result<Box<Self>> {
        let known = ParentDomainInit::HAS_ALLOCATORS | ParentDomainInit::HAS_PD_CONTEXT;
        Error::only_bits("comp_mask", init.comp_mask, known)?;
        let base = context.pd(init.pd, "pd")?.ok_or(Error::Missing { field: "pd" })?;
        if base.parent.is_some() {
            return Err(Error::Misuse { rule: "pd is itself a parent domain" });
        }
        let td = context.td(init.td, "td")?;
        let pd = Blank::new()?;
        let allocator = match init.comp_mask & ParentDomainInit::HAS_ALLOCATORS {
            0 => None,
            _ => {
                let allocator = init.allocator(pd.raw(), context.driver_id);
                Some(Allocator::Domain(allocator.ok_or(Error::Missing { field: "alloc or free" })?))
            }
        };
        let parent = Parent {
            threading: td.map_or(Threading::SHARED, |td| td.threading),
            allocator,
            _uses: (base.users.clone(), td.map(|td| td.users.clone())),
        };
        context.kernel.alias_pd(pd.raw(), &base.raw);
        Ok(pd.finish(ProtectionDomain {
            context,
            number: base.number,
            family: base.family.clone(),
            users: Shared::new(())?,
            parent: Some(parent),
        }))
    }
}

impl<F: Family> Destroy for Pd<F> {
    fn destroy(&self) -> Result<()> {
        match (&self.parent, self.users.has_other_owners()) {
            (Some(_), true) => Err(Error::InUse { by: "a QP, SRQ, WQ or CQ" }),
            (Some(_), false) => Ok(()),
            (None, true) => Err(Error::InUse { by: "a parent domain" }),
            (None, false) => self.context.kernel.dealloc_pd(&self.raw),
        }
    }
}

/// Where a queue's memory comes from, and whether it needs locks. A queue keeps its placement, and
/// drops it after its memory.
pub struct Placement {
    pub threading: Threading,
    allocator: Allocator,
    _uses: Option<Users>,
}

impl Placement {
    pub fn new<F: Family>(context: &Context<F>, pd: Option<&Pd<F>>) -> Self {
        let parent = pd.and_then(|pd| pd.parent.as_ref());
        Self {
            threading: parent.map_or(Threading::SHARED, |parent| parent.threading),
            allocator: parent.and_then(|parent| parent.allocator).unwrap_or(context.allocator()),
            _uses: parent.and(pd).map(|pd| pd.users.clone()),
        }
    }

    /// A program's own allocator still gets every request.
    pub fn reusing(mut self, spare: &'static SpareMapping) -> Self {
        if matches!(self.allocator, Allocator::System) {
            self.allocator = Allocator::Reusing(spare);
        }
        self
    }

    pub fn allocate(&self, bytes: usize, purpose: Purpose) -> Result<Shared<Buffer>> {
        Shared::new(Buffer::new(bytes, self.allocator, purpose)?)
    }
}
