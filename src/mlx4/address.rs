//! Address handles. The kernel has no command for them: the provider builds the address vector.

use super::ConnectX;
use crate::endian::Be64;
use crate::object::Pd;
use crate::request::Path;
use crate::wqe::{Address, VectorFields, address_vector};
use crate::{Error, Result};

// Beside the port and the PD.
const HAS_VLAN: u32 = 1 << 29;
const IS_MULTICAST: u32 = 1 << 31;

const MULTICAST_LID: u16 = 0xc000;
const LARGEST_VLAN_ID: u16 = 0xfff;

/// The address of `path` from an InfiniBand port, for the PD numbered `domain`.
pub fn infiniband(domain: u32, path: &Path) -> Address {
    let fields = VectorFields {
        source_bits: path.src_path_bits,
        dlid: path.dlid,
        service_level: u32::from(path.sl) << 28,
        ..common_fields(domain, path)
    };
    Address { vector: address_vector(path, &fields), ethernet: Be64::ZERO }
}

/// Where a path leads on Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub mac: [u8; 6],
    /// Above 0xfff for none.
    pub vlan_id: u16,
    /// The MAC address was made from a multicast GID, as old kernels have it.
    pub is_derived_multicast: bool,
}

/// The address of `path` from an Ethernet port.
pub fn ethernet(domain: u32, path: &Path, station: Station) -> Address {
    let priority = path.sl & 7;
    let mut fields =
        VectorFields { service_level: u32::from(priority) << 29, ..common_fields(domain, path) };
    let mut tag = 0;
    if station.vlan_id <= LARGEST_VLAN_ID {
        fields.domain |= HAS_VLAN;
        tag = u16::from(priority) << 13 | station.vlan_id;
    }
    if station.is_derived_multicast {
        fields.domain |= IS_MULTICAST;
        fields.dlid = MULTICAST_LID;
    }
    let ([t0, t1], [m0, m1, m2, m3, m4, m5]) = (tag.to_be_bytes(), station.mac);
    let ethernet = Be64::from_bytes([t0, t1, m0, m1, m2, m3, m4, m5]);
    Address { vector: address_vector(path, &fields), ethernet }
}

fn common_fields(domain: u32, path: &Path) -> VectorFields {
    // The card's codes are those of verbs plus 5, except that 0 stays "full rate".
    let rate = if path.static_rate == 0 { 0 } else { path.static_rate.wrapping_add(5) };
    VectorFields {
        domain,
        source_bits: 0,
        dlid: 0,
        gid_index: path.grh.sgid_index,
        rate,
        service_level: 0,
    }
}

pub(super) fn resolve(pd: &Pd<ConnectX>, path: &Path) -> Result<Address> {
    let (port, kernel) = (pd.context.port(path.port_num)?, pd.context.kernel);
    if !port.is_ethernet() {
        return Ok(infiniband(pd.number, path));
    }
    let station = if port.has_ip_based_gids() {
        let (mac, vlan_id) = kernel.resolve_ethernet(path)?;
        Station { mac, vlan_id, is_derived_multicast: false }
    } else {
        station_in_gid(path.grh.dgid, || kernel.query_gid(path.port_num, path.grh.sgid_index))?
    };
    Ok(ethernet(pd.number, path, station))
}

/// Before GIDs were IP addresses, they spelled out a MAC address and a VLAN.
fn station_in_gid(gid: [u8; 16], source: impl FnOnce() -> Result<[u8; 16]>) -> Result<Station> {
    let vlan_of = |gid: [u8; 16]| u16::from_be_bytes([gid[11], gid[12]]);
    match gid {
        [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a, b, c, _, _, d, e, f] => {
            // An EUI-64 has the "universal" bit inverted.
            Ok(Station {
                mac: [a ^ 2, b, c, d, e, f],
                vlan_id: vlan_of(gid),
                is_derived_multicast: false,
            })
        }
        [0xff, .., a, b, c, d] => Ok(Station {
            mac: [0x33, 0x33, a, b, c, d],
            vlan_id: vlan_of(source()?),
            is_derived_multicast: true,
        }),
        _ => Err(Error::Misuse { rule: "on this port grh.dgid must be link-local or multicast" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_VLAN_5: [u8; 16] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 2, 0xc9, 0, 5, 7, 8, 9];

    #[test]
    fn a_link_local_gid_spells_out_its_station() {
        let station = station_in_gid(ON_VLAN_5, || unreachable!()).unwrap();
        assert_eq!((station.mac, station.vlan_id), ([0, 2, 0xc9, 7, 8, 9], 5));
    }

    #[test]
    fn a_multicast_gid_takes_the_vlan_of_the_source() {
        let group = [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4];
        let station = station_in_gid(group, || Ok(ON_VLAN_5)).unwrap();
        let path = Path { port_num: 1, sl: 3, ..Path::default() };
        let address = ethernet(7, &path, station);
        assert_eq!(address.ethernet.to_bytes(), [0x60, 5, 0x33, 0x33, 1, 2, 3, 4]);
        assert_eq!(address.vector[0].head.get(), 0xa100_0007_0000_c000);
    }

    #[test]
    fn any_other_gid_is_refused() {
        assert!(matches!(station_in_gid([0x20; 16], || Ok(ON_VLAN_5)), Err(Error::Misuse { .. })));
    }
}
