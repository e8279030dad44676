//! The objects of one context, by the handles that the program knows them by.

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_transport::{FlowId, Gid};
use slab::Slab;

use super::qp::WqTable;
use crate::abi::object::ObjectType;
use crate::abi::uverbs::SrqAttributes;
use crate::events::Subscription;
use crate::memlock::Charge;
use crate::refusal::Refusal;

/// What the kernel keeps about an object besides its number.
pub enum ObjectData {
    None,
    /// Whether the pages were pinned for writing.
    Region {
        writable: bool,
    },
    /// The region that holds an InfiniHost CQ.
    CqRing,
    /// The multicast groups of a QP, each with its LID.
    Groups(BTreeMap<Gid, u16>),
    Srq(SrqAttributes),
    CqEntries(u32),
    Table(WqTable),
    Flow(FlowId),
}

pub struct Object {
    pub kind: ObjectType,
    /// Its number or key on the card.
    pub number: u32,
    pub detail: ObjectData,
    pub subscriptions: Vec<Subscription>,
    /// Its pinned pages, those of its ring first.
    pub charges: Vec<Rc<Charge>>,
    /// The handles of the objects that it needs.
    uses: Vec<u32>,
    /// How many objects of each kind need it, and how many of those are the rings of CQs.
    users: BTreeMap<ObjectType, usize>,
    cq_rings: usize,
}

#[derive(Default)]
pub struct Objects(Slab<Object>);

impl Objects {
    pub fn add(
        &mut self,
        kind: ObjectType,
        number: u32,
        detail: ObjectData,
        uses: Vec<u32>,
        charges: Vec<Rc<Charge>>,
    ) -> u32 {
        let object = Object {
            kind,
            number,
            detail,
            subscriptions: Vec::new(),
            charges,
            uses: Vec::new(),
            users: BTreeMap::new(),
            cq_rings: 0,
        };
        let handle = u32::try_from(self.0.insert(object)).unwrap_or(u32::MAX);
        self.set_uses(handle, uses);
        handle
    }

    pub fn set_uses(&mut self, handle: u32, mut uses: Vec<u32>) {
        // One CQ can serve both queues of a QP.
        uses.dedup();
        let object = &mut self.0[handle as usize];
        let (kind, is_cq_ring) = (object.kind, matches!(object.detail, ObjectData::CqRing));
        let before = std::mem::replace(&mut object.uses, uses.clone());
        for used in uses {
            let used = &mut self.0[used as usize];
            *used.users.entry(kind).or_default() += 1;
            used.cq_rings += usize::from(is_cq_ring);
        }
        for used in before {
            let used = &mut self.0[used as usize];
            used.users.entry(kind).and_modify(|count| *count -= 1);
            used.users.retain(|_, count| *count > 0);
            used.cq_rings -= usize::from(is_cq_ring);
        }
    }

    pub fn get(&mut self, kind: ObjectType, handle: u32) -> Result<&mut Object, Refusal> {
        match self.0.get_mut(handle as usize) {
            Some(object) if object.kind == kind => Ok(object),
            Some(_) => Err(Refusal::UnknownHandle { kind, handle }),
            None => Err(Refusal::UnusedHandle { kind, handle }),
        }
    }

    pub fn number(&mut self, kind: ObjectType, handle: u32) -> Result<u32, Refusal> {
        Ok(self.get(kind, handle)?.number)
    }

    pub fn attach_subscription(&mut self, handle: u32, subscription: Subscription) {
        self.0[handle as usize].subscriptions.push(subscription);
    }

    pub fn uses_any(&self, handle: u32, kind: ObjectType) -> bool {
        self.0[handle as usize].uses.iter().any(|&used| self.0[used as usize].kind == kind)
    }

    /// An object that no other uses.
    pub fn unused(&mut self, kind: ObjectType, handle: u32) -> Result<&Object, Refusal> {
        let object = self.get(kind, handle)?;
        if object.users.is_empty() {
            return Ok(object);
        }
        if object.users.values().sum::<usize>() == object.cq_rings {
            return Err(Refusal::HoldsCqRings);
        }
        let users = object
            .users
            .iter()
            .map(|(kind, &count)| format!("{count} {kind}{}", if count == 1 { "" } else { "s" }));
        Err(Refusal::Busy { kind, users: users.collect::<Vec<_>>().join(" and ") })
    }

    /// Takes out an object that [`Self::unused`] has given.
    pub fn remove(&mut self, handle: u32) -> Object {
        self.set_uses(handle, Vec::new());
        self.0.remove(handle as usize)
    }

    /// All of them, users first.
    pub fn into_teardown_order(mut self) -> Vec<Object> {
        let mut objects: Vec<_> = self.0.drain().collect();
        objects.sort_by_key(|object| object.kind);
        objects
    }
}
