//! Which QPs get a group's datagrams and a port's frames.
//!
//! The driver says so in one of two ways: by editing a hash table of multicast groups and MACs
//! (the MGM table), or with flow rules. Both name QPs by number, even QPs in RESET: that is how
//! DPDK and ethtool drop frames. The transport forgets a QP's rules with the QP, so they are kept
//! here too.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ferrule_transport::{FlowId, FlowKind, FlowSpec, Gid, QpId};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::call::Call;
use super::command::{MAILBOX_SIZE, Outcome, Reply, Status, check_vacancy, low24};
use super::flow_rule::{self, Traffic};

/// The MGM table has as many entries for collisions as for hashes.
const LOG_MAX_HASHES: u8 = 15;
const PROTOCOL_ETHERNET: u32 = 1;
const BLOCK_LOOPBACK: u32 = 1 << 30;
/// With this variant WRITE_MCG lists a port's promiscuous QPs.
const PROMISCUOUS: u32 = 1;
const UNICAST: u32 = 1 << 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Mgm {
    /// The next entry with the same hash, from bit 6 up.
    next: U32,
    protocol_and_count: U32,
    _reserved: [u8; 8],
    /// On Ethernet, the port is in byte 5 and the MAC in the last six.
    gid: [u8; 16],
    members: [U32; 1016],
}

const _: () = assert!(size_of::<Mgm>() == MAILBOX_SIZE);

impl Mgm {
    fn members(&self) -> Outcome<&[U32]> {
        let members = self.members.get(..low24(self.protocol_and_count) as usize);
        members.ok_or_else(|| Status::BadParameter.because("the group has too many members"))
    }

    fn traffic(&self, member: U32) -> Traffic {
        match (self.protocol_and_count.get() >> 30, self.gid) {
            (PROTOCOL_ETHERNET, [_, _, _, _, _, port, _, _, _, _, mac @ ..]) => {
                Traffic::to_mac(port, mac)
            }
            (_, gid) => {
                Traffic::Group { gid: Gid(gid), block_loopback: member.get() & BLOCK_LOOPBACK != 0 }
            }
        }
    }
}

/// What the driver replaces or removes as a whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Source {
    Mgm(u32),
    Promiscuous { port: u8, unicast: bool },
    Flow(u64),
}

struct Rule {
    traffic: Traffic,
    flow: Option<FlowId>,
}

impl Rule {
    fn apply(&mut self, call: &mut Call<'_>, qpn: u32) {
        let qp = QpId { device: call.device, number: qpn };
        match self.traffic.clone() {
            Traffic::Group { gid, block_loopback } if call.fabric.qp_attributes(qp).is_some() => {
                call.fabric.attach_multicast(qp, gid);
                call.fabric.set_block_loopback(qp, block_loopback);
            }
            Traffic::Frames { port, kind, dont_trap } => {
                let flow = call.fabric.create_flow(FlowSpec { qp, port, kind, dont_trap });
                self.flow.replace(flow).into_iter().for_each(|old| call.fabric.destroy_flow(old));
            }
            Traffic::Group { .. } | Traffic::Nothing => {}
        }
    }

    fn withdraw(self, call: &mut Call<'_>, qpn: u32) {
        if let Traffic::Group { gid, .. } = self.traffic {
            // A QP that has been reset has left its groups already.
            let _ = call.fabric.detach_multicast(QpId { device: call.device, number: qpn }, gid);
        }
        self.flow.into_iter().for_each(|flow| call.fabric.destroy_flow(flow));
    }
}

#[derive(Default)]
pub(super) struct Steering {
    log_hashes: u8,
    /// Each entry of the MGM table, up to its last member.
    mgm_table: HashMap<u32, Vec<u8>>,
    rules: BTreeMap<(u32, Source), Rule>,
    qpns: HashMap<Source, Vec<u32>>,
    flows_attached: u64,
}

impl Steering {
    pub fn new(log_hashes: u8) -> Self {
        Self { log_hashes: log_hashes.min(LOG_MAX_HASHES), ..Self::default() }
    }

    pub fn hash(&self, call: &Call<'_>) -> Outcome<Reply> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(call.inbox::<[u8; 16]>()?);
        Ok(Reply::Value(hash % (1 << self.log_hashes)))
    }

    pub fn read_mgm(&self, call: &Call<'_>) -> Outcome<Reply> {
        Ok(Reply::mailbox(self.mgm_table.get(&mgm_index(call)?).map_or(&[][..], Vec::as_slice)))
    }

    pub fn write_mgm(&mut self, call: &mut Call<'_>) -> Outcome {
        let mgm = call.inbox::<Mgm>()?;
        let members = mgm.members()?;
        if call.hcr.variant() == PROMISCUOUS {
            let modifier = call.hcr.modifier;
            let (port, unicast) = (modifier.to_bytes()[1], modifier.get() & UNICAST != 0);
            let kind = if unicast { FlowKind::AllDefault } else { FlowKind::MulticastDefault };
            let traffic = Traffic::Frames { port, kind, dont_trap: false };
            let rules = members.iter().map(|&member| (low24(member), traffic.clone()));
            return self.replace(call, Source::Promiscuous { port, unicast }, rules.collect());
        }
        let index = mgm_index(call)?;
        // The driver takes an entry out of its chain without clearing it.
        let linked = self.mgm_table.get(&index).and_then(|old| U32::read_from_prefix(old).ok());
        if let Some((next, _)) = linked.filter(|&(next, _)| next != 0 && next != mgm.next) {
            self.remove(call, Source::Mgm(next.get() >> 6));
        }
        let rules = members.iter().map(|&member| (low24(member), mgm.traffic(member)));
        self.replace(call, Source::Mgm(index), rules.collect())?;
        let length = std::mem::offset_of!(Mgm, members) + size_of_val(members);
        self.mgm_table.insert(index, mgm.as_bytes()[..length].to_vec());
        Ok(())
    }

    pub fn attach_flow(&mut self, call: &mut Call<'_>) -> Outcome<Reply> {
        let mailbox = call.inbox::<[u8; MAILBOX_SIZE]>()?;
        let rule = mailbox.get(..call.hcr.number() as usize * size_of::<U32>());
        let rule = flow_rule::decode(rule.unwrap_or_default())?;
        self.flows_attached += 1;
        self.replace(call, Source::Flow(self.flows_attached), vec![rule])?;
        Ok(Reply::Value(self.flows_attached))
    }

    pub fn detach_flow(&mut self, call: &mut Call<'_>) -> Outcome {
        let source = Source::Flow(call.hcr.input.get());
        if !self.qpns.contains_key(&source) {
            return Err(Status::BadParameter.because("the card has no such flow rule"));
        }
        self.remove(call, source);
        Ok(())
    }

    /// Applies the rules of a QP that has just entered or left RESET.
    pub fn restore(&mut self, call: &mut Call<'_>, qpn: u32) {
        let rules = self.rules.range_mut((qpn, Source::Mgm(0))..=(qpn, Source::Flow(u64::MAX)));
        rules.for_each(|(_, rule)| rule.apply(call, qpn));
    }

    pub fn withdraw_all(self, call: &mut Call<'_>) {
        self.rules.into_iter().for_each(|((qpn, _), rule)| rule.withdraw(call, qpn));
    }

    fn replace(
        &mut self,
        call: &mut Call<'_>,
        source: Source,
        new: Vec<(u32, Traffic)>,
    ) -> Outcome {
        let held = self.qpns.get(&source).map_or(0, Vec::len);
        check_vacancy("steering rule", false, (self.rules.len() + new.len()).saturating_sub(held))?;
        self.remove(call, source);
        for (qpn, traffic) in new {
            if let Entry::Vacant(vacant) = self.rules.entry((qpn, source)) {
                vacant.insert(Rule { traffic, flow: None }).apply(call, qpn);
                self.qpns.entry(source).or_default().push(qpn);
            }
        }
        Ok(())
    }

    fn remove(&mut self, call: &mut Call<'_>, source: Source) {
        for qpn in self.qpns.remove(&source).unwrap_or_default() {
            self.rules.remove(&(qpn, source)).into_iter().for_each(|rule| rule.withdraw(call, qpn));
        }
    }
}

fn mgm_index(call: &Call<'_>) -> Outcome<u32> {
    let index = Some(call.hcr.modifier.get()).filter(|index| index >> (LOG_MAX_HASHES + 1) == 0);
    index.ok_or_else(|| Status::BadIndex.because("the MGM table has no such entry"))
}
