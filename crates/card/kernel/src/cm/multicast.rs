//! Joining multicast groups by IP address. librdmacm itself attaches the QP once it has the group's GID.

use std::net::{IpAddr, Ipv6Addr};

use ferrule_transport::{Gid, LinkLayer};

use super::event::{EventType, Owner, name_of};
use super::id::{PortSpace, State};
use super::manager::Membership;
use super::request::Request;
use super::sockaddr::decode;
use crate::abi::cm::{DatagramParameters, Event, IdQuery, Join};
use crate::abi::qp::{QpType, TWENTY_FOUR_BITS};
use crate::acknowledgement::{Awaited, Wait};
use crate::port::MULTICAST_LIDS;
use crate::refusal::{CmRefusal, Refusal};

/// Offsets in librdmacm's `struct cma_multicast`, which a membership's `uid` points to.
const EVENTS_COMPLETED: u64 = 24;
const HANDLE: u64 = 80;

/// The GID of the group with this address. The wildcard address asks for a new group, which `serial` names.
fn group_gid(ip: IpAddr, link_layer: LinkLayer, space: PortSpace, serial: u32) -> Gid {
    // IP over InfiniBand (RFC 4391) gives a signature, the P_Key and the address's low bits.
    const IPV4_GROUP: u128 = 0xff12_401b_ffff << 80;
    const IPV6_GROUP: u128 = 0xff12_601b_ffff << 80;
    const ASSIGNED_GROUP: u128 = 0xff12_a01b_ffff << 80;
    const ROCE_GROUP: u128 = 0xff0e << 112;
    // This keeps rdma_cm's own groups apart from those of the IP stack.
    let apart = u128::from(space == PortSpace::Udp) << 64;
    let is_assigned = |ip: Ipv6Addr| ip.is_multicast() && ip.segments()[1] == 0xa01b;

    let gid = match (ip, link_layer) {
        _ if ip.is_unspecified() => ASSIGNED_GROUP | u128::from(serial),
        (IpAddr::V6(ip), _) if link_layer == LinkLayer::Ethernet || is_assigned(ip) => ip.to_bits(),
        (IpAddr::V6(ip), _) => IPV6_GROUP | ip.to_bits() & ((1 << 80) - 1) | apart,
        (IpAddr::V4(ip), LinkLayer::Ethernet) => ROCE_GROUP | ip.to_ipv6_mapped().to_bits(),
        (IpAddr::V4(ip), LinkLayer::InfiniBand) => {
            IPV4_GROUP | u128::from(ip.to_bits() & ((1 << 28) - 1)) | apart
        }
    };
    Gid(gid.to_be_bytes())
}

impl Request<'_> {
    pub(super) fn join(&mut self, request: Join) -> Result<(), Refusal> {
        let group = decode(request.address)?.ip();
        let id = self.id(request.id)?;
        if !id.has_device() || !matches!(id.state, State::Bound | State::AddressResolved) {
            return Err(id.state.refuse("is bound to one address or has just resolved one").into());
        }
        if id.qp_type != QpType::Ud {
            return Err(Refusal::Invalid(
                "only an id for UD, such as one in RDMA_PS_UDP, can join a group",
            ));
        }
        let (space, tos, local) = (id.space, id.options.tos, id.local);
        let handle = self.cm.fresh_handle()?;
        self.program.write(request.response, &handle)?;
        self.cm.joined.insert((request.id, handle));
        self.cm
            .memberships
            .insert(handle, Membership { id: request.id, uid: request.uid, reported: 0 });

        let gid = group_gid(group, self.port_spec(local)?.link_layer, space, handle);
        let lid = MULTICAST_LIDS.start + u16::from(gid.0[15]);
        let parameters = DatagramParameters {
            qp_num: TWENTY_FOUR_BITS,
            qkey: space.qkey(),
            address: self.ah_attr_to(local, gid, lid, tos)?,
            ..DatagramParameters::default()
        };
        let event = Event { uid: request.uid, ..EventType::MulticastJoin.with(&parameters) };
        self.cm.post_for(request.id, Owner::Membership(handle), event);
        Ok(())
    }

    pub(super) fn leave(
        &mut self,
        IdQuery { response, id: handle, .. }: IdQuery,
    ) -> Result<(), Refusal> {
        let &Membership { id, uid, reported } =
            self.cm.memberships.get(&handle).ok_or(CmRefusal::UnknownId(handle))?;
        self.id(id)?;
        self.cm.joined.remove(&(id, handle));
        self.cm.memberships.remove(&handle);
        let key = (id, Owner::Membership(handle));
        self.cm.events.remove(self.file, key..=key);
        let wait = Wait {
            verb: self.verb,
            awaited: Awaited::Cm(vec![name_of(&EventType::MulticastJoin.plain())]),
            reported,
            counter_at: uid.wrapping_add(EVENTS_COMPLETED),
            identity_at: uid.wrapping_add(HANDLE),
        };
        self.waits.begin(self.process, self.program, wait);
        Ok(self.program.write(response, &reported)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn group_addresses_map_as_in_ip_over_infiniband() {
        let gid = |ip: &str, link_layer, space| {
            group_gid(ip.parse().unwrap(), link_layer, space, 1).to_string()
        };
        assert_eq!(gid("224.0.0.2", LinkLayer::InfiniBand, PortSpace::Ipoib), "ff12:401b:ffff::2");
        assert_eq!(
            gid("239.1.2.3", LinkLayer::InfiniBand, PortSpace::Udp),
            "ff12:401b:ffff:1::f01:203"
        );
        assert_eq!(gid("ff02::2", LinkLayer::InfiniBand, PortSpace::Ipoib), "ff12:601b:ffff::2");
        assert_eq!(gid("239.1.2.3", LinkLayer::Ethernet, PortSpace::Udp), "ff0e::ffff:ef01:203");
    }
}
