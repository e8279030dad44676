//! Attaching UD QPs to multicast groups.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, btree_map};

use ferrule_transport::Gid;

use crate::abi::object::ObjectType;
use crate::abi::qp::QpType;
use crate::abi::uverbs::Multicast;
use crate::port::MULTICAST_LIDS;
use crate::refusal::Refusal;
use crate::state::{Call, Device, Object, ObjectData, Objects};

/// A QP's number and its groups.
fn groups_of(
    objects: &mut Objects,
    handle: u32,
) -> Result<(u32, &mut BTreeMap<Gid, u16>), Refusal> {
    match objects.get(ObjectType::Qp, handle)? {
        Object { number, detail: ObjectData::Groups(groups), .. } => Ok((*number, groups)),
        _ => Err(Refusal::UnknownHandle { kind: ObjectType::Qp, handle }),
    }
}

impl Device {
    fn count_member(&mut self, gid: Gid) -> Result<(), Refusal> {
        let limits = &self.model.limits;
        let (what, used, limit) = match self.groups.get(&gid) {
            Some(&members) => (
                "places in the group (max_mcast_qp_attach)",
                members.into(),
                limits.max_mcast_qp_attach,
            ),
            None => {
                ("multicast groups (max_mcast_grp)", self.groups.len() as u64, limits.max_mcast_grp)
            }
        };
        if used == u64::from(limit) {
            return Err(Refusal::Exhausted { what, limit: used });
        }
        *self.groups.entry(gid).or_default() += 1;
        Ok(())
    }

    pub fn uncount_member(&mut self, gid: Gid) {
        match self.groups.entry(gid) {
            Entry::Occupied(members) if *members.get() == 1 => drop(members.remove()),
            members => drop(members.and_modify(|members| *members -= 1)),
        }
    }
}

impl Call<'_> {
    pub fn attach_mcast(
        &mut self,
        Multicast { gid, qp, mlid, .. }: Multicast,
    ) -> Result<(), Refusal> {
        let (gid, (qpn, groups)) = (Gid(gid), groups_of(&mut self.context.objects, qp)?);
        self.qp = Some(self.device.qp(qpn));
        if self.device.qps.get(&qpn).is_none_or(|qp| qp.qp_type != QpType::Ud) {
            return Err(Refusal::Invalid("only a UD QP can be attached to a multicast group"));
        }
        if !gid.is_multicast() {
            return Err(Refusal::NotMulticast(gid));
        }
        if !self.device.model.is_ethernet() {
            Refusal::unless_in(
                "the multicast LID",
                mlid,
                MULTICAST_LIDS.start..=MULTICAST_LIDS.end - 1,
            )?;
        }
        if let btree_map::Entry::Vacant(membership) = groups.entry(gid) {
            self.device.count_member(gid)?;
            self.fabric.attach_multicast(self.device.qp(qpn), gid);
            membership.insert(mlid);
        }
        Ok(())
    }

    pub fn detach_mcast(
        &mut self,
        Multicast { gid, qp, mlid, .. }: Multicast,
    ) -> Result<(), Refusal> {
        let (gid, (qpn, groups)) = (Gid(gid), groups_of(&mut self.context.objects, qp)?);
        if let Some(&attached) = groups.get(&gid) {
            Refusal::unless_in("the multicast LID", mlid, attached..=attached)?;
        }
        self.fabric.detach_multicast(self.device.qp(qpn), gid)?;
        self.device.uncount_member(gid);
        groups.remove(&gid);
        Ok(())
    }
}
