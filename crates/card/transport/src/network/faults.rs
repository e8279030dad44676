//! The faults that users ask for: loss, delay, partitions and requests that fail.

use std::time::Duration;

use ferrule_rings::Syndrome;
use rustc_hash::FxHashMap;

use crate::{DeviceId, QpId};

/// The traffic that an impairment applies to, in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Fabric,
    Node(DeviceId),
    Pair(DeviceId, DeviceId),
    Qp(QpId),
}

impl Scope {
    fn ordered(self) -> Self {
        match self {
            Self::Pair(one, other) => Self::Pair(one.min(other), one.max(other)),
            scope => scope,
        }
    }

    /// Each scope that covers traffic between two QPs, once.
    fn all_between(from: QpId, to: Option<QpId>) -> impl Iterator<Item = Self> {
        let of_receiver = to.into_iter().flat_map(move |to| {
            [
                (to.device != from.device).then_some(Self::Node(to.device)),
                (to != from).then_some(Self::Qp(to)),
                Some(Self::Pair(from.device, to.device).ordered()),
            ]
        });
        [Self::Fabric, Self::Node(from.device), Self::Qp(from)]
            .into_iter()
            .chain(of_receiver.flatten())
    }
}

/// Each replaces an earlier one of its kind in the same scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Impairment {
    /// Each message and each acknowledgement is lost with this probability.
    Loss { probability: f64, reliable_only: bool },
    /// Each way.
    Delay(Duration),
    /// Nothing gets through. A node can still reach itself, unless the scope is the whole fabric.
    Partition,
    /// The `nth` request that is sent from now on, counting from 1, fails.
    FailRequest { nth: u64, syndrome: Syndrome },
}

#[derive(Default)]
struct Rule {
    loss: f64,
    reliable_only: bool,
    delay: Duration,
    cut: bool,
    countdown: Option<(u64, Syndrome)>,
}

/// What all the rules make of the path between two QPs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub loss: f64,
    pub delay: Duration,
    pub cut: bool,
}

#[derive(Default)]
pub(crate) struct Faults(FxHashMap<Scope, Rule>);

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn impair(&mut self, scope: Scope, impairment: Impairment) {
        let rule = self.0.entry(scope.ordered()).or_default();
        match impairment {
            Impairment::Loss { probability, reliable_only } => {
                (rule.loss, rule.reliable_only) = (probability, reliable_only);
            }
            Impairment::Delay(delay) => rule.delay = delay,
            Impairment::Partition => rule.cut = true,
            Impairment::FailRequest { nth, syndrome } => rule.countdown = Some((nth, syndrome)),
        }
    }

    /// Ends the faults of a scope, and of the narrower ones inside it.
    pub fn heal(&mut self, scope: Scope) {
        match scope {
            Scope::Fabric => self.0.clear(),
            Scope::Node(node) => self.0.retain(|scope, _| match *scope {
                Scope::Fabric => true,
                Scope::Node(device) | Scope::Qp(QpId { device, .. }) => device != node,
                Scope::Pair(one, other) => one != node && other != node,
            }),
            Scope::Pair(..) | Scope::Qp(_) => drop(self.0.remove(&scope.ordered())),
        }
    }

    pub fn link(&self, from: QpId, to: Option<QpId>, reliable: bool) -> Link {
        let mut link = Link::default();
        if self.is_empty() {
            return link;
        }
        let leaves_node = to.is_some_and(|to| to.device != from.device);
        for scope in Scope::all_between(from, to) {
            let Some(rule) = self.0.get(&scope) else { continue };
            if reliable || !rule.reliable_only {
                link.loss += (1.0 - link.loss) * rule.loss;
            }
            link.delay += rule.delay;
            link.cut |= rule.cut && (leaves_node || !matches!(scope, Scope::Node(_)));
        }
        link
    }

    /// Counts a new request, and gives the status with which it is to fail. A node's or a QP's
    /// countdown counts only what that node or QP sends.
    pub fn count_request(&mut self, from: QpId, to: Option<QpId>) -> Option<Syndrome> {
        let pair = to.map(|to| Scope::Pair(from.device, to.device).ordered());
        let mut chosen = None;
        for scope in Scope::all_between(from, None).chain(pair) {
            let Some(rule) = self.0.get_mut(&scope) else { continue };
            match rule.countdown.take() {
                Some((0 | 1, syndrome)) => chosen = Some(syndrome),
                countdown => {
                    rule.countdown = countdown.map(|(left, syndrome)| (left - 1, syndrome))
                }
            }
        }
        chosen
    }
}
