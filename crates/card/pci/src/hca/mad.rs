//! The management agent. The driver passes it the datagrams (MADs) that are meant for the card,
//! both its own queries and those that a subnet manager sends to QP0.

use ferrule_transport::Fabric;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::port::{GUIDS, PKEYS, Port};
use crate::board::Board;

// Management classes.
const SUBNET_BY_LID: u8 = 0x01;
const PERFORMANCE: u8 = 0x04;
const SUBNET_BY_DIRECTED_ROUTE: u8 = 0x81;

// Methods.
const SET: u8 = 0x02;
const GET_RESPONSE: u8 = 0x81;

// Attributes of the subnet classes.
const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL_TABLE: u16 = 0x17;
const VL_ARBITRATION_TABLE: u16 = 0x18;
const EXTENDED_PORT_INFO: u16 = 0xff90;

// Attributes of the performance class.
const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const EXTENDED_PORT_COUNTERS: u16 = 0x1d;
/// The class has counters of 64 bits, which do not tell unicast from multicast.
const HAS_EXTENDED_COUNTERS: u16 = 1 << 10;
/// They come before the traffic's in PortCounters and in its selection.
const ERROR_COUNTERS: u32 = 12;

// Statuses.
const UNSUPPORTED_ATTRIBUTE: u16 = 0x0c;
const INVALID_VALUE: u16 = 0x1c;

const CHANNEL_ADAPTER: u8 = 1;
const IEEE_VENDOR: [u8; 3] = [0x00, 0x02, 0xc9];

pub(super) type Attribute = [u8; 64];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Mad {
    _base_version: u8,
    class: u8,
    _class_version: u8,
    method: u8,
    status: U16,
    _hops_and_transaction: [u8; 10],
    attribute_id: U16,
    _reserved_12: [u8; 2],
    attribute_modifier: U32,
    _key_and_lids: [u8; 40],
    data: Attribute,
    /// A directed route's paths, or more data.
    rest: [u8; 128],
}

const _: () = assert!(size_of::<Mad>() == 256);

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct NodeInfo {
    base_and_class_versions: [u8; 2],
    node_type: u8,
    ports: u8,
    system_guid: U64,
    node_guid: U64,
    port_guid: U64,
    pkeys: U16,
    part_id: U16,
    revision: U32,
    local_port: u8,
    vendor: [u8; 3],
    _unused: [u8; 24],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ClassPortInfo {
    base_and_class_versions: [u8; 2],
    capabilities: U16,
    _unused: [u8; 60],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PortCounters {
    _selection: [u8; 4],
    _errors: [u8; 20],
    traffic: [U32; 4],
    _unused: [u8; 24],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ExtendedPortCounters {
    _selection: [u8; 8],
    traffic: [U64; 4],
    _unused: [u8; 24],
}

pub(super) struct Agent<'a> {
    pub fabric: &'a mut Fabric,
    pub board: &'a Board,
    pub description: &'a Attribute,
    pub ports: &'a mut [Port; 2],
    /// The index of the port that the MAD came in by.
    pub arrival: usize,
}

impl Agent<'_> {
    /// Turns a request into its response.
    pub fn answer(mut self, mad: &mut Mad) {
        let answer = match mad.class {
            SUBNET_BY_LID | SUBNET_BY_DIRECTED_ROUTE => self.subnet_attribute(mad),
            PERFORMANCE => {
                mad.rest.fill(0);
                self.performance_attribute(mad)
            }
            _ => Err(UNSUPPORTED_ATTRIBUTE),
        };
        (mad.method, mad.status) = (GET_RESPONSE, answer.err().unwrap_or(0).into());
        mad.data = answer.unwrap_or([0; _]);
    }

    fn performance_attribute(&mut self, mad: &Mad) -> Result<Attribute, u16> {
        let [_, selected_port, high, low, ..] = mad.data;
        let index = self.ports.iter().position(|port| port.id.number == selected_port);
        let port = &mut self.ports[index.unwrap_or(self.arrival)];
        let to_clear = if mad.method == SET { u16::from_be_bytes([high, low]) } else { 0 };
        match mad.attribute_id.get() {
            CLASS_PORT_INFO => Ok(transmute!(ClassPortInfo {
                base_and_class_versions: [1, 1],
                capabilities: HAS_EXTENDED_COUNTERS.into(),
                _unused: [0; _],
            })),
            PORT_COUNTERS => {
                let traffic = port.counters(self.fabric, to_clear >> ERROR_COUNTERS);
                let traffic = traffic.map(|count| u32::try_from(count).unwrap_or(u32::MAX).into());
                Ok(transmute!(PortCounters { traffic, ..transmute!(mad.data) }))
            }
            EXTENDED_PORT_COUNTERS => {
                let traffic = port.counters(self.fabric, to_clear).map(U64::new);
                Ok(transmute!(ExtendedPortCounters { traffic, ..transmute!(mad.data) }))
            }
            _ => Err(UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn subnet_attribute(&mut self, mad: &Mad) -> Result<Attribute, u16> {
        let (sets, modifier) = (mad.method == SET, mad.attribute_modifier.get());
        let (board, arrival) = (self.board, &mut self.ports[self.arrival]);
        let local_port = arrival.id.number;
        match mad.attribute_id.get() {
            NODE_DESCRIPTION => Ok(*self.description),
            NODE_INFO => Ok(transmute!(NodeInfo {
                base_and_class_versions: [1, 1],
                node_type: CHANNEL_ADAPTER,
                ports: 2,
                // It follows the GUIDs of the two ports.
                system_guid: (board.node_guid + 3).into(),
                node_guid: board.node_guid.into(),
                port_guid: arrival.guid.into(),
                pkeys: u16::from(PKEYS).into(),
                part_id: board.part_id.into(),
                revision: board.revision.into(),
                local_port,
                vendor: IEEE_VENDOR,
                _unused: [0; _],
            })),
            GUID_INFO => {
                let mut guids = [U64::ZERO; GUIDS as usize];
                guids[0].set(if modifier == 0 { arrival.guid } else { 0 });
                Ok(transmute!(guids))
            }
            PORT_INFO => {
                // The modifier's upper bits say what the subnet manager understands.
                let index = (modifier as usize & 0xff).checked_sub(1).unwrap_or(self.arrival);
                let port = self.ports.get_mut(index).ok_or(INVALID_VALUE)?;
                if sets {
                    port.set_info(self.fabric, &transmute!(mad.data));
                }
                let mut info = port.info();
                info.local_port = local_port;
                Ok(transmute!(info))
            }
            PKEY_TABLE if modifier & 0xffff != 0 => Err(INVALID_VALUE),
            PKEY_TABLE => {
                if sets {
                    arrival.set_pkeys(self.fabric, transmute!(mad.data));
                }
                Ok(transmute!(arrival.pkeys()))
            }
            // The wire has no lanes, so any mapping will do.
            SL_TO_VL_TABLE | VL_ARBITRATION_TABLE if sets => Ok(mad.data),
            SL_TO_VL_TABLE | VL_ARBITRATION_TABLE | EXTENDED_PORT_INFO => Ok([0; _]),
            _ => Err(UNSUPPORTED_ATTRIBUTE),
        }
    }
}
