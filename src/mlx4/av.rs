//! Address vectors, for InfiniBand and for Ethernet.

use crate::endian::Be64;
use crate::request::{AddressVector, AhAttr};
use crate::wqe::{AvFields, address_vector};

// Beside the port and the PD.
const HAS_VLAN: u32 = 1 << 29;
const IS_MULTICAST: u32 = 1 << 31;

const MULTICAST_LID: u16 = 0xc000;
const LARGEST_VLAN_ID: u16 = 0xfff;

/// The vector for `attr` from an InfiniBand port, in the PD numbered `pdn`.
#[inline(always)]
pub fn infiniband(pdn: u32, attr: &AhAttr) -> AddressVector {
    let (src_path_bits, dlid, sl) = (attr.src_path_bits, attr.dlid, u32::from(attr.sl) << 28);
    address_vector(attr, &AvFields { src_path_bits, dlid, sl, ..common_fields(pdn, attr) })
}

/// Where a GID leads on Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// The destination's MAC address.
    pub mac: [u8; 6],
    /// Above 0xfff for none.
    pub vlan_id: u16,
    /// The MAC address was made from a multicast GID, as old kernels have it.
    pub is_derived_multicast: bool,
}

impl Neighbour {
    /// Before GIDs were IP addresses, a link-local one spelled out a MAC address and a VLAN. A
    /// multicast GID takes the VLAN of the source's. No other kind had a meaning.
    pub fn in_gid(dgid: [u8; 16], sgid: [u8; 16]) -> Option<Self> {
        let (mac, gid_with_vlan, is_derived_multicast) = match dgid {
            // An EUI-64 has the "universal" bit inverted.
            [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a, b, c, _, _, d, e, f] => {
                ([a ^ 2, b, c, d, e, f], dgid, false)
            }
            [0xff, .., a, b, c, d] => ([0x33, 0x33, a, b, c, d], sgid, true),
            _ => return None,
        };
        let vlan_id = u16::from_be_bytes([gid_with_vlan[11], gid_with_vlan[12]]);
        Some(Self { mac, vlan_id, is_derived_multicast })
    }
}

/// The vector for `attr` from an Ethernet port, in the PD numbered `pdn`.
pub fn ethernet(pdn: u32, attr: &AhAttr, neighbour: Neighbour) -> AddressVector {
    let priority = attr.sl & 7;
    let mut fields = AvFields { sl: u32::from(priority) << 29, ..common_fields(pdn, attr) };
    let mut tag = 0;
    if neighbour.vlan_id <= LARGEST_VLAN_ID {
        fields.pdn |= HAS_VLAN;
        tag = u16::from(priority) << 13 | neighbour.vlan_id;
    }
    if neighbour.is_derived_multicast {
        fields.pdn |= IS_MULTICAST;
        fields.dlid = MULTICAST_LID;
    }
    let ([t0, t1], [m0, m1, m2, m3, m4, m5]) = (tag.to_be_bytes(), neighbour.mac);
    let ethernet = Be64::from_bytes([t0, t1, m0, m1, m2, m3, m4, m5]);
    AddressVector { ethernet, ..address_vector(attr, &fields) }
}

#[inline(always)]
fn common_fields(pdn: u32, attr: &AhAttr) -> AvFields {
    // The card's codes are those of verbs plus 5, except that 0 stays "full rate".
    let rate = if attr.static_rate == 0 { 0 } else { attr.static_rate.wrapping_add(5) };
    AvFields { pdn, src_path_bits: 0, dlid: 0, gid_index: attr.grh.sgid_index, rate, sl: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_VLAN_5: [u8; 16] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 2, 0xc9, 0, 5, 7, 8, 9];

    #[test]
    fn a_link_local_gid_spells_out_its_neighbour() {
        let neighbour = Neighbour::in_gid(ON_VLAN_5, [0; 16]).unwrap();
        assert_eq!((neighbour.mac, neighbour.vlan_id), ([0, 2, 0xc9, 7, 8, 9], 5));
    }

    #[test]
    fn a_multicast_gid_takes_the_vlan_of_the_source() {
        let group = [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4];
        let attr = AhAttr { port_num: 1, sl: 3, ..AhAttr::default() };
        let av = ethernet(7, &attr, Neighbour::in_gid(group, ON_VLAN_5).unwrap());
        assert_eq!(av.ethernet.to_bytes(), [0x60, 5, 0x33, 0x33, 1, 2, 3, 4]);
        assert_eq!(av.words[0][0].get(), 0xa100_0007_0000_c000);
    }

    #[test]
    fn any_other_gid_has_none() {
        assert_eq!(Neighbour::in_gid([0x20; 16], ON_VLAN_5), None);
    }
}
