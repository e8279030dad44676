//! The two ports: what the driver and a subnet manager set on them, and what they report.

use std::mem::offset_of;

use ferrule_transport::{Fabric, Gid, LinkLayer, PortCounters, PortFilter, PortId, PortSpec};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::call::Call;
use super::command::{Outcome, Reply, Status};
use crate::board::Board;

pub(super) const GUIDS: u8 = 8;
pub(super) const PKEYS: u8 = 32;
const ROCE_GIDS: u8 = 128;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

// A port's logical states.
const DOWN: u8 = 1;
const INIT: u8 = 2;
const ACTIVE: u8 = 4;
// Its physical ones.
const POLLING: u8 = 2;
const LINK_UP: u8 = 5;

const MTU_4096: u8 = 5;
const EXTENDED_SPEEDS: u32 = 1 << 14;
/// Traps, SL mapping, a system image GUID, connection management, vendor classes, notices and
/// re-registration.
const MANAGEMENT: u32 = 0x0251_0868;

// SET_PORT's variants, and on Ethernet the tables that its modifier names.
const SET_INFINIBAND: u32 = 0;
const GENERAL: u8 = 0;
const MAC_TABLE: u8 = 2;
const GID_TABLE: u8 = 5;
const MAC_IS_VALID: u8 = 0x80;
const MTU_IS_VALID: u8 = 1;
const FCS_LENGTH: u16 = 4;

/// The PortInfo attribute. Where a name has two parts, the first is in the byte's upper half.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct PortInfo {
    _m_key: U64,
    gid_prefix: U64,
    lid: U16,
    sm_lid: U16,
    capabilities: U32,
    _diagnostics_and_lease: [u8; 4],
    pub local_port: u8,
    widths_enabled: u8,
    widths_supported: u8,
    width: u8,
    speeds_and_state: u8,
    physical_and_default_state: u8,
    _lmc: u8,
    speed_and_speeds_enabled: u8,
    mtu_and_sm_sl: u8,
    vl_capacity_high: u8,
    _vl_high_limit: u8,
    vl_arbitration_sizes: [u8; 2],
    max_mtu: u8,
    _stall_count: u8,
    operational_vls_high: u8,
    _violations: [u8; 6],
    guids: u8,
    subnet_timeout: u8,
    response_time: u8,
    _thresholds: [u8; 9],
    extended_speed_and_speeds: u8,
    extended_speeds_enabled: u8,
}

const _: () = assert!(size_of::<PortInfo>() == 64 && offset_of!(PortInfo, guids) == 50);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PortCapabilities {
    link_and_types: u8,
    ib_mtu: u8,
    ethernet_mtu: U16,
    _reserved_04: u8,
    ethernet_speed: u8,
    widths: u8,
    log_gids_and_pkeys: u8,
    _reserved_08: [u8; 2],
    log_vlans_and_macs: u8,
    vls: u8,
    _reserved_0c: [u8; 6],
    mac: [u8; 6],
}

const _: () = assert!(offset_of!(PortCapabilities, mac) == 0x12);

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct SetInfiniband {
    _flags: U32,
    capabilities: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct SetGeneral {
    _reserved_00: [u8; 3],
    valid: u8,
    _reserved_04: [u8; 2],
    /// The longest frame, with its header, two tags and its check sequence.
    frame_length: U16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct MacEntry {
    valid: u8,
    _reserved: u8,
    mac: [u8; 6],
}

pub(super) struct Port {
    pub id: PortId,
    pub guid: u64,
    /// The addresses that the node gave the port.
    factory: PortSpec,
    spec: PortSpec,
    filter: PortFilter,
    info: PortInfo,
    /// The logical state that the port takes when its link comes up.
    first_state: u8,
    state: u8,
    /// What the fabric had counted when each of the port's counters was last cleared.
    cleared_at: Traffic,
}

/// Words sent, words received, packets sent and packets received.
pub(super) type Traffic = [u64; 4];

fn traffic(fabric: &Fabric, id: PortId) -> Traffic {
    let PortCounters { bytes_sent, bytes_received, packets_sent, packets_received, .. } =
        fabric.port_counters(id).unwrap_or_default();
    [bytes_sent / 4, bytes_received / 4, packets_sent, packets_received]
}

impl Port {
    /// The port as it is at power-on.
    pub fn new(fabric: &mut Fabric, board: &Board, number: u8, factory: PortSpec) -> Self {
        let guid = board.node_guid + u64::from(number);
        let mut spec = factory.clone();
        spec.pkeys.resize(PKEYS.into(), 0);
        // An Ethernet port's GIDs are the IP addresses that its guest gives it.
        spec.gids = Vec::from_iter(spec.gids.first().copied().filter(|_| spec.lid != 0));
        let info = PortInfo {
            gid_prefix: LINK_LOCAL_PREFIX.into(),
            lid: spec.lid.into(),
            sm_lid: u16::from(!board.subnet_manager).into(),
            capabilities: (MANAGEMENT | if board.fdr { EXTENDED_SPEEDS } else { 0 }).into(),
            // Links have four lanes, and can run at SDR, DDR and QDR.
            widths_enabled: 0b11,
            widths_supported: 0b11,
            width: 0b10,
            speed_and_speeds_enabled: 0b100 << 4 | 0b111,
            extended_speed_and_speeds: if board.fdr { 1 << 4 | 1 } else { 0 },
            extended_speeds_enabled: board.fdr.into(),
            mtu_and_sm_sl: MTU_4096 << 4,
            max_mtu: MTU_4096,
            vl_capacity_high: 4 << 4,
            vl_arbitration_sizes: [8, 8],
            operational_vls_high: 4 << 4,
            guids: GUIDS,
            subnet_timeout: 18,
            response_time: 16,
            ..PortInfo::new_zeroed()
        };
        let waits = board.subnet_manager && spec.link_layer == LinkLayer::InfiniBand;
        let (id, first_state) =
            (PortId { device: board.device, number }, if waits { INIT } else { ACTIVE });
        let state = if fabric.port_is_up(id) { first_state } else { DOWN };
        let (filter, cleared_at) = (PortFilter::default(), traffic(fabric, id));
        let port = Self { id, guid, factory, spec, filter, info, first_state, state, cleared_at };
        port.publish(fabric);
        port
    }

    pub fn reset(&mut self, fabric: &mut Fabric, board: &Board) {
        *self = Self::new(fabric, board, self.id.number, self.factory.clone());
    }

    pub fn is_ethernet(&self) -> bool {
        self.spec.link_layer == LinkLayer::Ethernet
    }

    pub fn is_active(&self) -> bool {
        self.state == ACTIVE
    }

    pub fn set_link(&mut self, up: bool) {
        self.state = if up { self.first_state } else { DOWN };
    }

    pub fn query(&self) -> Reply {
        const LINK_IS_UP: u8 = 0x80;
        const FORTY_GIGABITS: u8 = 0x40;
        let (link_type, gids) = if self.is_ethernet() { (2, ROCE_GIDS) } else { (1, GUIDS) };
        let log = |count: u8| count.ilog2().to_le_bytes()[0];
        Reply::mailbox(&PortCapabilities {
            link_and_types: link_type | if self.state == DOWN { 0 } else { LINK_IS_UP },
            ib_mtu: MTU_4096,
            ethernet_mtu: 9900.into(),
            ethernet_speed: FORTY_GIGABITS,
            widths: self.info.widths_supported,
            log_gids_and_pkeys: log(gids) << 4 | log(PKEYS),
            log_vlans_and_macs: 7 << 4 | 7,
            vls: 8,
            mac: self.factory.mac,
            ..PortCapabilities::new_zeroed()
        })
    }

    /// SET_PORT. Pauses, priorities and VLAN filters make no difference on the card's wire.
    pub fn set(&mut self, call: &mut Call<'_>) -> Outcome {
        let [.., table, _port] = call.hcr.modifier.to_bytes();
        if call.hcr.variant() == SET_INFINIBAND {
            self.info.capabilities = call.inbox::<SetInfiniband>()?.capabilities;
            return Ok(());
        }
        if !self.is_ethernet() {
            return Err(Status::BadParameter.because("the port is no Ethernet port"));
        }
        match table {
            GENERAL => {
                let general = call.inbox::<SetGeneral>()?;
                if general.valid & MTU_IS_VALID != 0 {
                    self.spec.mtu = roce_mtu(general.frame_length.get());
                    // A receive has room for this length less 4, and must hold the check sequence.
                    let longest = general.frame_length.get().saturating_sub(2 * FCS_LENGTH);
                    self.filter.longest_frame = Some(longest.into());
                }
            }
            MAC_TABLE => {
                let table = call.inbox::<[MacEntry; 128]>()?;
                let valid = table.iter().filter(|entry| entry.valid & MAC_IS_VALID != 0);
                self.filter.macs = valid.map(|entry| entry.mac).collect();
                self.spec.mac = self.filter.macs.first().copied().unwrap_or(self.factory.mac);
            }
            GID_TABLE => {
                self.spec.gids = call.inbox::<[[u8; 16]; ROCE_GIDS as usize]>()?.map(Gid).into();
            }
            _ => {}
        }
        self.publish(call.fabric);
        Ok(())
    }

    pub fn info(&self) -> PortInfo {
        let physical_state = if self.state == DOWN { POLLING } else { LINK_UP };
        PortInfo {
            speeds_and_state: 0b111 << 4 | self.state,
            physical_and_default_state: physical_state << 4 | POLLING,
            ..self.info
        }
    }

    /// Takes what a subnet manager may set.
    pub fn set_info(&mut self, fabric: &mut Fabric, given: &PortInfo) {
        const CLIENT_REREGISTER: u8 = 0x80;
        self.info = PortInfo {
            gid_prefix: given.gid_prefix,
            lid: given.lid,
            sm_lid: given.sm_lid,
            mtu_and_sm_sl: given.mtu_and_sm_sl,
            operational_vls_high: given.operational_vls_high,
            subnet_timeout: given.subnet_timeout & !CLIENT_REREGISTER,
            ..self.info
        };
        match given.speeds_and_state & 0xf {
            _ if self.state == DOWN => {}
            // A link that is taken down trains again at once.
            DOWN => self.state = INIT,
            state @ INIT..=ACTIVE => self.state = state,
            _ => {}
        }
        if !self.is_ethernet() {
            let gid = u128::from(given.gid_prefix.get()) << u64::BITS | u128::from(self.guid);
            (self.spec.lid, self.spec.gids) = (given.lid.get(), vec![Gid(gid.to_be_bytes())]);
            self.publish(fabric);
        }
    }

    /// Reads the counters, after clearing those that have their bit in `to_clear`.
    pub fn counters(&mut self, fabric: &Fabric, to_clear: u16) -> Traffic {
        let now = traffic(fabric, self.id);
        std::array::from_fn(|index| {
            if to_clear >> index & 1 != 0 {
                self.cleared_at[index] = now[index];
            }
            now[index].saturating_sub(self.cleared_at[index])
        })
    }

    pub fn pkeys(&self) -> [U16; PKEYS as usize] {
        std::array::from_fn(|index| self.spec.pkeys[index].into())
    }

    pub fn set_pkeys(&mut self, fabric: &mut Fabric, pkeys: [U16; PKEYS as usize]) {
        self.spec.pkeys = pkeys.map(U16::get).into();
        self.publish(fabric);
    }

    fn publish(&self, fabric: &mut Fabric) {
        // `factory` was read from this very port, so the fabric has it.
        let _ = fabric.set_port_spec(self.id, self.spec.clone());
        fabric.set_port_filter(self.id, self.filter.clone());
    }
}

/// The largest InfiniBand MTU that fits into a frame, as Linux works it out.
fn roce_mtu(frame_length: u16) -> u32 {
    const ETHERNET_OVERHEAD: u32 = 14 + 2 * 4 + 4;
    const ROCE_OVERHEAD: u32 = 96;
    let room = u32::from(frame_length).saturating_sub(ETHERNET_OVERHEAD + ROCE_OVERHEAD);
    1 << room.clamp(256, 4096).ilog2()
}
