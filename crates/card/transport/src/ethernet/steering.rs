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
