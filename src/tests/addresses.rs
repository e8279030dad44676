//! Address handles on a RoCE port whose GIDs are IP addresses.

use super::rig::Rig;
use crate::error::Error;
use crate::ibv::stand_in::STATE;
use crate::mlx4::provider::ConnectX;
use crate::provider::Family;
use crate::request::{AhAttr, GlobalRoute};

#[test]
fn the_ip_stack_gives_the_mac_address_and_the_vlan() {
    const MAC: [u8; 6] = [2, 3, 4, 5, 6, 7];
    let dgid = std::net::Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets();
    let grh = GlobalRoute { dgid, ..GlobalRoute::default() };
    let path = AhAttr { grh, sl: 3, is_global: 1, port_num: 1, ..AhAttr::default() };
    let rig = Rig::connectx();
    let resolve = |neighbour| {
        STATE.with_borrow_mut(|state| (state.is_ethernet, state.neighbour) = (true, neighbour));
        let (av, ()) = ConnectX::create_av(rig.pd, rig.context.port(1)?, &path)?;
        assert_eq!(av.words[1].map(|half| half.to_bytes()).as_flattened(), dgid);
        Ok((av.words[0][0].get(), av.ethernet.get()))
    };
    assert_eq!(resolve(Some((MAC, u16::MAX))), Ok((0x0100_0000_0080_0000, 0x0203_0405_0607)));
    assert_eq!(resolve(Some((MAC, 100))), Ok((0x2100_0000_0080_0000, 0x6064_0203_0405_0607)));
    assert!(matches!(resolve(None), Err(Error::Kernel { errno: libc::ENODEV, .. })));
}
