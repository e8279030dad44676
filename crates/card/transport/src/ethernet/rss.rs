//! Receive-side scaling: spreads frames over work queues by the Toeplitz hash of their headers.

use etherparse::IpNumber;

use super::frame::{Headers, octets};
use crate::QpId;

const KEY_LENGTH: usize = 40;

/// The pairs of source and destination fields that go into the hash.
#[derive(Clone, Copy, Debug, Default)]
pub struct HashFields {
    pub ipv4: bool,
    pub ipv6: bool,
    pub tcp: bool,
    pub udp: bool,
}

#[derive(Clone, Debug)]
pub struct Rss {
    /// The work queues.
    pub table: Vec<QpId>,
    pub key: [u8; KEY_LENGTH],
    pub fields: HashFields,
}

impl Rss {
    /// The frame's hash, and the work queue that it chooses.
    pub(crate) fn choose(&self, headers: &Headers) -> Option<(u32, QpId)> {
        let hash = toeplitz(&self.key, &self.input(headers));
        Some((hash, self.table[(hash as usize).checked_rem(self.table.len())?]))
    }

    fn input(&self, headers: &Headers) -> Vec<u8> {
        let HashFields { ipv4, ipv6, tcp, udp } = self.fields;
        let Some(addresses) =
            headers.addresses.filter(|[source, _]| if source.is_ipv4() { ipv4 } else { ipv6 })
        else {
            return Vec::new();
        };
        let ports = headers
            .ports
            .filter(|_| if headers.protocol == Some(IpNumber::TCP) { tcp } else { udp });
        addresses
            .into_iter()
            .flat_map(octets)
            .chain(ports.into_iter().flatten().flat_map(u16::to_be_bytes))
            .collect()
    }
}

/// Each set bit of the input adds in the 32 bits of the key that start at its position.
fn toeplitz(key: &[u8; KEY_LENGTH], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.iter().zip(key.windows(5)) {
        let (first, next) = (
            u32::from_be_bytes([window[0], window[1], window[2], window[3]]),
            u32::from(window[4]),
        );
        for bit in (0..u8::BITS).filter(|bit| byte & (0x80 >> bit) != 0) {
            hash ^= first << bit | next >> (u8::BITS - bit);
        }
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first example of Microsoft's RSS verification suite.
    #[test]
    fn toeplitz_gives_the_published_hashes() {
        let key = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
                     \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
        let addresses = [66, 9, 149, 187, 161, 142, 100, 80];
        assert_eq!(toeplitz(&key, &addresses), 0x323e_8fc2);
        let with_ports = [&addresses[..], &2794u16.to_be_bytes(), &1766u16.to_be_bytes()].concat();
        assert_eq!(toeplitz(&key, &with_ports), 0x51cc_c178);
    }
}
