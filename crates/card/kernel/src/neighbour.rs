//! From a RoCE GID to a MAC, which Linux learns from ARP and neighbour discovery.

use std::net::Ipv6Addr;

use ferrule_transport::{Fabric, Gid, PortId};

use crate::port::mac_in;
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub mac: [u8; 6],
    pub vlan: Option<u16>,
}

fn is_ipv4(gid: Gid) -> bool {
    Ipv6Addr::from(gid.0).to_ipv4_mapped().is_some()
}

/// Gives the source GID of a route, if it can lead to `dgid`.
pub(crate) fn source_gid(
    fabric: &Fabric,
    port: PortId,
    index: u8,
    dgid: Gid,
) -> Result<Gid, Refusal> {
    let gids = fabric.port_spec(port).map_or(&[][..], |spec| &spec.gids);
    let is_set = |gid: &Gid| *gid != Gid::default();
    let sgid = gids.get(usize::from(index)).copied().filter(is_set);
    let sgid = sgid.ok_or(Refusal::EmptyGid { port: port.number, index })?;
    let is_routed = !dgid.is_multicast() && mac_in(dgid).is_none();
    if !is_routed || is_ipv4(sgid) == is_ipv4(dgid) {
        return Ok(sgid);
    }
    let advice = match gids.iter().position(|gid| is_set(gid) && is_ipv4(*gid) == is_ipv4(dgid)) {
        Some(index) => format!("set grh.sgid_index to {index}, which is {}", gids[index]),
        None => {
            format!("port {} has no GID of that family; ibv_devinfo -v lists the GIDs", port.number)
        }
    };
    let families = if is_ipv4(dgid) { "IPv6 and IPv4" } else { "IPv4 and IPv6" };
    Err(Refusal::GidFamilies { index, sgid, dgid, families, advice })
}

pub(crate) fn resolve(
    fabric: &Fabric,
    port: PortId,
    sgid_index: u8,
    dgid: Gid,
) -> Result<Neighbour, Refusal> {
    let sgid = source_gid(fabric, port, sgid_index, dgid)?;
    let own_vlan = mac_in(sgid).and_then(|(_, vlan)| vlan);
    let [.., a, b, c, d] = dgid.0;
    let (mac, vlan) = match mac_in(dgid) {
        Some(found) => found,
        None if dgid.is_multicast() && is_ipv4(dgid) => {
            ([0x01, 0x00, 0x5e, b & 0x7f, c, d], own_vlan)
        }
        None if dgid.is_multicast() => ([0x33, 0x33, a, b, c, d], own_vlan),
        None => (fabric.port_with_gid(dgid).ok_or(Refusal::NoNeighbour(dgid))?.mac, None),
    };
    Ok(Neighbour { mac, vlan })
}
