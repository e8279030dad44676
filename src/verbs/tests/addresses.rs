//! Address handles on a RoCE port whose GIDs are IP addresses, which the software card lacks.

use super::rig::{Card, Rig};
use crate::Error;
use crate::family::Family;
use crate::mlx4::ConnectX;
use crate::request::{GlobalRoute, Path};
use crate::sys::stand_in::STATE;

#[test]
fn the_ip_stack_gives_the_mac_address_and_the_vlan() {
    const MAC: [u8; 6] = [2, 3, 4, 5, 6, 7];
    let dgid = std::net::Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets();
    let grh = GlobalRoute { dgid, ..GlobalRoute::default() };
    let path = Path { grh, sl: 3, is_global: 1, port_num: 1, ..Path::default() };
    let rig = Rig::<ConnectX>::open(Card::ConnectX);
    let resolve = |neighbour| {
        STATE.with_borrow_mut(|state| (state.is_ethernet, state.neighbour) = (true, neighbour));
        let (address, ()) = ConnectX::new_address(rig.pd, &path)?;
        assert_eq!(address.vector[1].to_bytes(), dgid);
        Ok((address.vector[0].head.get(), address.ethernet.get()))
    };
    assert_eq!(resolve(Some((MAC, u16::MAX))), Ok((0x0100_0000_0080_0000, 0x0203_0405_0607)));
    assert_eq!(resolve(Some((MAC, 100))), Ok((0x2100_0000_0080_0000, 0x6064_0203_0405_0607)));
    assert!(matches!(resolve(None), Err(Error::Kernel { errno: libc::EINVAL, .. })));
}
