//! Flow steering: the rules by which a port gives frames to QPs.

use std::collections::BTreeMap;

use super::frame::{Field, Headers};
use crate::{Fabric, FlowId, PortId, QpId};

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

    fn traps(&self) -> bool {
        !self.dont_trap && !matches!(self.kind, FlowKind::Sniffer)
    }
}

#[derive(Default)]
pub(crate) struct Flows {
    rules: BTreeMap<FlowId, FlowSpec>,
    created: u64,
}

impl Flows {
    /// The QPs of the first rules that take the frame, and of those that copy it on its way there.
    pub(super) fn steer(&self, port: PortId, headers: &Headers) -> Vec<QpId> {
        let on_port = self
            .rules
            .values()
            .filter(|rule| rule.qp.device == port.device && rule.port == port.number);
        let matching: Vec<_> =
            on_port.filter_map(|rule| Some((rule.rank(headers)?, rule))).collect();
        let taken_at =
            matching.iter().filter(|(_, rule)| rule.traps()).map(|&(rank, _)| rank).min();
        let reached =
            matching.iter().filter(|&&(rank, _)| taken_at.is_none_or(|taken_at| rank <= taken_at));
        reached.map(|(_, rule)| rule.qp).collect()
    }

    pub fn remove_for(&mut self, qp: QpId) {
        self.rules.retain(|_, rule| rule.qp != qp);
    }
}

impl Fabric {
    pub fn create_flow(&mut self, spec: FlowSpec) -> FlowId {
        self.flows.created += 1;
        let id = FlowId(self.flows.created);
        self.flows.rules.insert(id, spec);
        id
    }

    pub fn destroy_flow(&mut self, id: FlowId) {
        self.flows.rules.remove(&id);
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
            flows
                .rules
                .insert(FlowId(number.into()), FlowSpec { qp, port: PORT.number, kind, dont_trap });
        }
        let mut frame = [0; 14];
        frame[0] = first_byte;
        flows.steer(PORT, &Headers::parse(&frame)).iter().map(|qp| qp.number).collect()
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
