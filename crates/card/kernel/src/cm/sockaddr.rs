//! Socket addresses as commands carry them.

use std::net::{SocketAddr, SocketAddrV6};

use rustix::net::AddressFamily;
use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::abi::cm::RawAddress;
use crate::refusal::CmRefusal;

/// `sockaddr_in6`, whose flow label is where `sockaddr_in` has its address.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Sockaddr {
    family: u16,
    port: U16,
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

pub fn decode(raw: RawAddress) -> Result<SocketAddr, CmRefusal> {
    let Sockaddr { family, port, ipv4, ipv6, scope } = transmute!(raw);
    match AddressFamily::from_raw(family) {
        AddressFamily::INET => Ok((ipv4, port.get()).into()),
        AddressFamily::INET6 => Ok(SocketAddrV6::new(ipv6.into(), port.get(), 0, scope).into()),
        _ => Err(CmRefusal::Family(family)),
    }
}

pub fn encode(address: Option<SocketAddr>) -> RawAddress {
    let of = |family: AddressFamily, port: u16| Sockaddr {
        family: family.as_raw(),
        port: port.into(),
        ..<_>::default()
    };
    transmute!(match address {
        None => Sockaddr::default(),
        Some(SocketAddr::V4(v4)) =>
            Sockaddr { ipv4: v4.ip().octets(), ..of(AddressFamily::INET, v4.port()) },
        Some(SocketAddr::V6(v6)) => {
            Sockaddr {
                ipv6: v6.ip().octets(),
                scope: v6.scope_id(),
                ..of(AddressFamily::INET6, v6.port())
            }
        }
    })
}
