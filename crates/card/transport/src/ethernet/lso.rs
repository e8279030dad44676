//! Large send offload: one long TCP payload, cut into frames.

use etherparse::{IpNumber, TcpHeader};
use ferrule_rings::Lso;

use super::Framing;

const IPV4_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV6_LENGTH: usize = 4;
const IPV6_HEADER: u16 = 40;
/// The least that Linux's TCP uses, which also bounds the number of frames.
const SMALLEST_MSS: u16 = 8;

/// The frames, with their checksums, or `None` if the headers are not those of TCP over IP.
pub(crate) fn segments(Lso { mss, headers }: &Lso, payload: &[u8]) -> Option<Vec<Vec<u8>>> {
    let ip = Framing::Ethernet.ip(headers).filter(|ip| ip.protocol == IpNumber::TCP)?;
    let (tcp, _) = TcpHeader::from_slice(headers.get(ip.payload_start..)?).ok()?;
    let (start, mss) = (ip.header.start, Some(*mss).filter(|&mss| mss >= SMALLEST_MSS)?);
    let count = payload.len().div_ceil(mss.into());

    let frames = (0..=u16::MAX).zip(payload.chunks(mss.into())).map(|(index, piece)| {
        let is_last = usize::from(index) + 1 == count;
        let tcp = TcpHeader {
            sequence_number: tcp.sequence_number.wrapping_add(u32::from(index) * u32::from(mss)),
            cwr: tcp.cwr && index == 0,
            psh: tcp.psh && is_last,
            fin: tcp.fin && is_last,
            ..tcp.clone()
        };
        let mut frame = [&headers[..ip.payload_start], &tcp.to_bytes(), piece].concat();
        let length = u16::try_from(frame.len() - start).ok()?;
        let mut change = |offset: usize, change: &dyn Fn(u16) -> u16| {
            let field = frame.get_mut(start + offset..)?.first_chunk_mut()?;
            *field = change(u16::from_be_bytes(*field)).to_be_bytes();
            Some(())
        };
        if ip.source.is_ipv4() {
            change(IPV4_LENGTH, &|_| length)?;
            change(IPV4_ID, &|id| id.wrapping_add(index))?;
        } else {
            change(IPV6_LENGTH, &|_| length - IPV6_HEADER)?;
        }
        Framing::Ethernet.fill(&mut frame, true, true);
        Some(frame)
    });
    frames.collect()
}

#[cfg(test)]
mod tests {
    use etherparse::{IpHeaders, Ipv4Header, PacketBuilder};

    use super::*;

    /// A segment as an independent builder makes it. The last of a message is pushed.
    fn frame(ipv4: bool, index: u16, is_last: bool, payload: &[u8]) -> Vec<u8> {
        let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let ip = if ipv4 {
            let header = Ipv4Header::new(0, 64, IpNumber::TCP, [1; 4], [2; 4]).unwrap();
            let header = Ipv4Header { identification: 7 + index, ..header };
            link.ip(IpHeaders::Ipv4(header, Default::default()))
        } else {
            link.ipv6([1; 16], [2; 16], 64)
        };
        let tcp = ip.tcp(1000, 2000, (u32::MAX - 150).wrapping_add(100 * u32::from(index)), 512);
        let mut frame = Vec::new();
        if is_last { tcp.psh() } else { tcp }.write(&mut frame, payload).unwrap();
        frame
    }

    #[test]
    fn each_segment_is_the_one_that_the_stack_would_have_sent() {
        let payload: Vec<u8> = (0..250).collect();
        for ipv4 in [true, false] {
            let mut headers = frame(ipv4, 0, true, &payload);
            headers.truncate(headers.len() - payload.len());
            let pieces = (0..).zip(payload.chunks(100));
            let expected = pieces.map(|(index, piece)| frame(ipv4, index, index == 2, piece));
            let lso = Lso { mss: 100, headers };
            assert_eq!(segments(&lso, &payload), Some(expected.collect()));

            for length in 0..lso.headers.len() {
                let cut = Lso { headers: lso.headers[..length].to_vec(), ..lso };
                assert_eq!(segments(&cut, &payload), None);
            }
            assert_eq!(segments(&Lso { mss: 0, ..lso }, &payload), None);
        }
    }
}
