//! Who belongs to each multicast group, and whom a packet for many can reach.

use crate::qp::Endpoint;
use crate::{Error, Fabric, Gid, LinkLayer, QpId};

impl Fabric {
    /// Makes a UD QP a member of a group. Attaching twice is attaching once.
    pub fn attach_multicast(&mut self, qp: QpId, group: Gid) {
        let members = self.groups.entry(group).or_default();
        if !members.contains(&qp) {
            members.push(qp);
        }
    }

    pub fn detach_multicast(&mut self, qp: QpId, group: Gid) -> Result<(), Error> {
        let members = self.groups.get_mut(&group).filter(|members| members.contains(&qp));
        let members = members.ok_or(Error::NotAttached(qp, group))?;
        members.retain(|&member| member != qp);
        if members.is_empty() {
            self.groups.remove(&group);
        }
        Ok(())
    }

    pub(crate) fn leave_groups(&mut self, qp: QpId) {
        self.groups.retain(|_, members| {
            members.retain(|&member| member != qp);
            !members.is_empty()
        });
    }

    /// Whether a packet that goes to every port of a link layer gets as far as this QP.
    pub(crate) fn hears(&self, from: &Endpoint, to: &Endpoint, link_layer: LinkLayer) -> bool {
        let connected =
            self.port(to.port()).is_some_and(|port| port.up && port.spec.link_layer == link_layer);
        connected && !(from.block_loopback && from.id == to.id)
    }
}
