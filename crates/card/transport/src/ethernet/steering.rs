//! Flow steering: the rules by which a port gives frames to QPs.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::frame::{Field, Headers};
use crate::{FlowId, PortId, QpId};

/// Matches a frame that has the field, with these values in the bits of `mask`.
#[derive(Clone, Copy, Debug)]
pub struct FieldMatch {
    pub field: Field,
    pub value: u64,
    pub mask: u64,
}

#[derive(Clone, Debug)]
pub enum FlowKind {
    /// Frames that match all of these, unless a rule of a lower priority number takes them.
    Normal { matches: Vec<FieldMatch>, priority: u16 },
    /// Frames that no normal rule takes.
    AllDefault,
    /// Multicast frames that no normal rule takes.
    MulticastDefault,
    /// A copy of every frame.
    Sniffer,
}

#[derive(Clone, Debug)]
pub struct FlowSpec {
    pub qp: QpId,
    pub port: u8,
    pub kind: FlowKind,
    /// Take a copy, and leave the frame to the other rules.
    pub dont_trap: bool,
}

impl FlowSpec {
    /// Where the rule stands among those that match the frame, first being least.
    fn rank(&self, headers: &Headers) -> Option<u32> {
        const LAST: u32 = u32::MAX;
        match &self.kind {
            FlowKind::Normal { matches, priority } => {
                let holds = |one: &FieldMatch| {
                    headers
                        .field(one.field)
                        .is_some_and(|value| (value ^ one.value) & one.mask == 0)
                };
                matches.iter().all(holds).then_some((*priority).into())
            }
            FlowKind::AllDefault => Some(LAST),
            FlowKind::MulticastDefault => headers.is_multicast().then_some(LAST),
            FlowKind::Sniffer => Some(0),
        }
    }

    fn port_id(&self) -> PortId {
        PortId { device: self.qp.device, number: self.port }
    }

    fn mac(&self) -> MacKey {
        const WHOLE: u64 = (1 << 48) - 1;
        let FlowKind::Normal { matches, .. } = &self.kind else { return None };
        let is_whole_mac = |one: &&FieldMatch| {
            matches!(one.field, Field::DestinationMac) && one.mask & WHOLE == WHOLE
        };
        matches.iter().find(is_whole_mac).map(|one| one.value & WHOLE)
    }

    fn traps(&self) -> bool {
        !self.dont_trap && !matches!(self.kind, FlowKind::Sniffer)
    }
}

/// The destination MAC that a rule insists on, if it names a whole one.
type MacKey = Option<u64>;

#[derive(Default)]
pub(crate) struct Flows {
    rules: FxHashMap<FlowId, FlowSpec>,
    /// So that a frame meets only the rules that can match it, and a QP's end only its own.
    by_mac: BTreeSet<(MacKey, FlowId)>,
    by_qp: BTreeSet<(QpId, FlowId)>,
    created: u64,
}

fn listed<K: Ord + Copy>(index: &BTreeSet<(K, FlowId)>, key: K) -> impl Iterator<Item = FlowId> {
    index.range((key, FlowId(0))..=(key, FlowId(u64::MAX))).map(|&(_, id)| id)
}

impl Flows {
    pub fn insert(&mut self, spec: FlowSpec) -> FlowId {
        self.created += 1;
        let id = FlowId(self.created);
        self.by_mac.insert((spec.mac(), id));
        self.by_qp.insert((spec.qp, id));
        self.rules.insert(id, spec);
        id
    }

    pub fn remove(&mut self, id: FlowId) {
        if let Some(spec) = self.rules.remove(&id) {
            self.by_mac.remove(&(spec.mac(), id));
            self.by_qp.remove(&(spec.qp, id));
        }
    }

    pub fn remove_for(&mut self, qp: QpId) {
        let own: Vec<FlowId> = listed(&self.by_qp, qp).collect();
        own.into_iter().for_each(|id| self.remove(id));
    }

    /// On each port but `skipped`, the QPs of the first rules that take the frame, and of those
    /// that copy it on its way there.
    pub fn steer(&self, headers: &Headers, skipped: Option<PortId>) -> BTreeSet<QpId> {
        let candidates = listed(&self.by_mac, None)
            .chain(listed(&self.by_mac, headers.field(Field::DestinationMac)));
        let matching: Vec<_> = (candidates.filter_map(|id| self.rules.get(&id)))
            .filter(|rule| Some(rule.port_id()) != skipped)
            .filter_map(|rule| Some((rule.rank(headers)?, rule)))
            .collect();
        let mut taken_at = FxHashMap::default();
        for &(rank, rule) in matching.iter().filter(|(_, rule)| rule.traps()) {
            let first = taken_at.entry(rule.port_id()).or_insert(rank);
            *first = rank.min(*first);
        }
        let reached = matching
            .iter()
            .filter(|(rank, rule)| taken_at.get(&rule.port_id()).is_none_or(|first| rank <= first));
        reached.map(|(_, rule)| rule.qp).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceId;

    const PORT: PortId = PortId { device: DeviceId(0), number: 1 };

    /// The positions of the rules that get a frame whose destination MAC starts with `first_byte`.
    fn steered(rules: &[(FlowKind, bool)], first_byte: u8) -> Vec<u32> {
        let mut flows = Flows::default();
        for (number, (kind, dont_trap)) in (0..).zip(rules.iter().cloned()) {
            let qp = QpId { device: PORT.device, number };
            flows.insert(FlowSpec { qp, port: PORT.number, kind, dont_trap });
        }
        let mut frame = [0; 14];
        frame[0] = first_byte;
        flows.steer(&Headers::parse(&frame), None).iter().map(|qp| qp.number).collect()
    }

    fn to_mac(first_byte: u64, priority: u16) -> FlowKind {
        let matches = vec![FieldMatch {
            field: Field::DestinationMac,
            value: first_byte << 40,
            mask: 0xff << 40,
        }];
        FlowKind::Normal { matches, priority }
    }

    #[test]
    fn the_first_rule_takes_a_frame_and_others_only_copy_it() {
        let rules = [
            (to_mac(2, 7), false),
            (to_mac(2, 5), false),
            (to_mac(2, 1), true),
            (FlowKind::Sniffer, false),
            (FlowKind::AllDefault, false),
            (FlowKind::MulticastDefault, false),
        ];
        assert_eq!(steered(&rules, 2), [1, 2, 3]);
        assert_eq!(steered(&rules, 4), [3, 4]);
        assert_eq!(steered(&rules, 1), [3, 4, 5]);
    }
}
