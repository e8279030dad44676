//! Attaching UD QPs to multicast groups.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, btree_map};
use std::ops::Range;

use ferrule_transport::Gid;

use super::objects::{Detail, Object, Objects};
use super::{Call, Device, Kind, QpType};
use crate::abi::uverbs::Multicast;
use crate::refusal::Refusal;

pub const MULTICAST_LIDS: Range<u16> = 0xc000..0xffff;

/// A QP's number and its groups.
fn groups_of(
    objects: &mut Objects,
    handle: u32,
) -> Result<(u32, &mut BTreeMap<Gid, u16>), Refusal> {
    match objects.get(Kind::Qp, handle)? {
        Object { number, detail: Detail::Groups(groups), .. } => Ok((*number, groups)),
        _ => Err(Refusal::UnknownHandle { kind: Kind::Qp, handle }),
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

    pub(super) fn uncount_member(&mut self, gid: Gid) {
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
        self.subject = Some(self.device.qp(qpn));
        if self.device.find_qp(qpn)?.0.qp_type != QpType::Ud {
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
            self.device.fabric.attach_multicast(self.device.qp(qpn), gid);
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
        self.device.fabric.detach_multicast(self.device.qp(qpn), gid)?;
        self.device.uncount_member(gid);
        groups.remove(&gid);
        Ok(())
    }
}
