//! Decodes a WQE of the MLX transport, which QP0 and QP1 use. The driver builds the packet's
//! headers itself and posts them inline, so the request is read back out of them.

use super::wqe::units;
use crate::segments::{self, OPCODE_MASK, Reader, SIGNALED, UNIT};
use crate::words::{array, be16, be32, low8, low24};
use crate::{
    AddressVector, AvSource, Datagram, Format, GlobalRoute, Malformed, Opcode, Operation,
    SendRequest, Service,
};

const LRH_LENGTH: usize = 8;
const ETHERNET_LENGTH: usize = 14;
const VLAN_LENGTH: usize = 4;
const GRH_LENGTH: usize = 40;
const BTH_LENGTH: usize = 12;
const DETH_LENGTH: usize = 8;

/// The LRH's "next header" for a GRH.
const NEXT_IS_GRH: u8 = 3;
const ETHER_TYPE_VLAN: u16 = 0x8100;
const BTH_SOLICITED: u8 = 0x80;
const BTH_SEND_WITH_IMMEDIATE: u8 = 0x65;

/// The headers of a packet, used up from the front.
struct Headers<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Headers<'_> {
    fn next(&mut self, segment: &'static str, length: usize) -> Result<&[u8], Malformed> {
        let (start, needed, size) = (self.position, self.position + length, self.bytes.len());
        self.position = needed;
        self.bytes.get(start..needed).ok_or(Malformed::MissingSegment { segment, size, needed })
    }

    /// Reads the link's header and the GRH.
    fn address_vector(&mut self, pd: u32, ethernet: bool) -> Result<AddressVector, Malformed> {
        let mut vector = AddressVector { pd, ..AddressVector::default() };
        let has_grh = if ethernet {
            let header = self.next("Ethernet header", ETHERNET_LENGTH)?;
            vector.mac = Some(array(header, 0));
            if be16(header, 12) == ETHER_TYPE_VLAN {
                vector.vlan = Some(be16(self.next("VLAN tag", VLAN_LENGTH)?, 0));
            }
            true
        } else {
            let lrh = self.next("LRH", LRH_LENGTH)?;
            (vector.service_level, vector.dlid) = (lrh[1] >> 4, be16(lrh, 2));
            lrh[1] & 0x3 == NEXT_IS_GRH
        };
        if has_grh {
            let grh = self.next("GRH", GRH_LENGTH)?;
            vector.global = Some(GlobalRoute {
                dgid: array(grh, 24),
                sgid_index: 0,
                sgid: Some(array(grh, 8)),
                hop_limit: grh[7],
                traffic_class: low8(be32(grh, 0) >> 20),
                flow_label: be32(grh, 0) & 0xf_ffff,
            });
        }
        Ok(vector)
    }
}

/// Gives the request, and the bytes that the card acts on. `slot` holds at least one unit.
pub(crate) fn decode(
    slot: &[u8],
    pd: u32,
    ethernet: bool,
) -> Result<(SendRequest, Vec<u8>), Malformed> {
    segments::opcode(Format::Mlx4, Service::Ud, be32(slot, 0) & OPCODE_MASK)?;
    // The last unit is an inline piece that only keeps room for the ICRC.
    let mut reader = Reader::new(Format::Mlx4, slot, units(slot).saturating_sub(1))?;
    let flags = be32(reader.segment("control", UNIT)?, 8);
    let mut headers = Headers { bytes: &reader.inline_pieces()?, position: 0 };

    let route = AvSource::Vector(headers.address_vector(pd, ethernet)?);
    let bth: [u8; BTH_LENGTH] = array(headers.next("BTH", BTH_LENGTH)?, 0);
    let qkey = be32(headers.next("DETH", DETH_LENGTH)?, 0);
    let operation = match bth[0] {
        BTH_SEND_WITH_IMMEDIATE => {
            Operation::SendWithImmediate { immediate: be32(headers.next("immediate", 4)?, 0) }
        }
        _ => Operation::Send,
    };
    let request = SendRequest {
        operation,
        payload: reader.payload(Opcode::Send)?,
        signaled: flags & SIGNALED != 0,
        solicited: bth[1] & BTH_SOLICITED != 0,
        fence: false,
        ip_checksum: false,
        transport_checksum: false,
        datagram: Some(Datagram { route, qpn: low24(be32(&bth, 4)), qkey }),
        remote_srq: None,
        loopback_mac: None,
        insert_vlan: None,
        lso: None,
    };
    Ok((request, reader.into_bytes()))
}
