//! The faults that users ask for: loss, delay, partitions and requests that fail.

use std::fmt;
use std::mem::discriminant;
use std::time::Duration;

use ferrule_rings::Syndrome;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{DeviceId, QpId, RunId};

/// The traffic that an impairment applies to, in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Fabric,
    Node(DeviceId),
    Pair(DeviceId, DeviceId),
    Run(RunId),
    Qp(QpId),
}

/// One end of a path.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub qp: QpId,
    pub run: Option<RunId>,
}

impl Endpoint {
    fn scopes(self) -> [Option<Scope>; 3] {
        [Some(Scope::Node(self.qp.device)), self.run.map(Scope::Run), Some(Scope::Qp(self.qp))]
    }
}

impl Scope {
    fn ordered(self) -> Self {
        match self {
            Self::Pair(one, other) => Self::Pair(one.min(other), one.max(other)),
            scope => scope,
        }
    }

    /// The scopes that cover what one end sends to the other.
    fn of_sender(from: Endpoint, to: Option<Endpoint>) -> impl Iterator<Item = Self> {
        let pair = to.map(|to| Self::Pair(from.qp.device, to.qp.device).ordered());
        [Some(Self::Fabric), pair].into_iter().chain(from.scopes()).flatten()
    }

    /// Each scope that covers either end, once.
    fn of_both(from: Endpoint, to: Option<Endpoint>) -> impl Iterator<Item = Self> {
        let of_receiver = to.into_iter().flat_map(Endpoint::scopes);
        let of_receiver = of_receiver.filter(move |scope| !from.scopes().contains(scope));
        Self::of_sender(from, to).chain(of_receiver.flatten())
    }
}

/// Each replaces an earlier one of its kind in the same scope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

impl Impairment {
    fn has_effect(self) -> bool {
        match self {
            Self::Loss { probability, .. } => probability > 0.0,
            Self::Delay(delay) => !delay.is_zero(),
            Self::Partition => true,
            Self::FailRequest { nth, .. } => nth > 0,
        }
    }
}

impl fmt::Display for Impairment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Loss { probability, reliable_only } => {
                // Rounded, or 7% would come back as 7.000000000000001%.
                let percent = (probability * 1e12).round() / 1e10;
                write!(f, "loss {percent}%{}", if reliable_only { " on reliable QPs" } else { "" })
            }
            Self::Delay(delay) => write!(f, "delay {delay:?}"),
            Self::Partition => write!(f, "partition"),
            Self::FailRequest { nth, syndrome } => {
                write!(f, "request {nth} from now fails: {syndrome}")
            }
        }
    }
}

/// What all the impairments make of the path between two QPs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub loss: f64,
    pub delay: Duration,
    pub partitioned: bool,
}

/// A scope is listed only while it has an impairment, so that a healthy fabric skips all of this.
#[derive(Default)]
pub(crate) struct Faults(FxHashMap<Scope, Vec<Impairment>>);

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Scope, Impairment)> {
        self.0.iter().flat_map(|(&scope, all)| all.iter().map(move |&one| (scope, one)))
    }

    fn of(&self, scope: Scope) -> impl Iterator<Item = Impairment> {
        self.0.get(&scope).into_iter().flatten().copied()
    }

    pub fn impair(&mut self, scope: Scope, impairment: Impairment) {
        let all = self.0.entry(scope.ordered()).or_default();
        all.retain(|earlier| discriminant(earlier) != discriminant(&impairment));
        all.extend(impairment.has_effect().then_some(impairment));
        if all.is_empty() {
            self.0.remove(&scope.ordered());
        }
    }

    /// Ends the faults of a scope, and of the narrower ones inside it.
    pub fn heal(&mut self, scope: Scope) {
        match scope {
            Scope::Fabric => self.0.clear(),
            Scope::Node(node) => self.0.retain(|scope, _| match *scope {
                Scope::Fabric | Scope::Run(_) => true,
                Scope::Node(device) | Scope::Qp(QpId { device, .. }) => device != node,
                Scope::Pair(one, other) => one != node && other != node,
            }),
            Scope::Pair(..) | Scope::Run(_) | Scope::Qp(_) => drop(self.0.remove(&scope.ordered())),
        }
    }

    pub fn link(&self, from: Endpoint, to: Option<Endpoint>, reliable: bool) -> Link {
        let mut link = Link::default();
        let leaves_node = to.is_some_and(|to| to.qp.device != from.qp.device);
        for scope in Scope::of_both(from, to) {
            for impairment in self.of(scope) {
                match impairment {
                    Impairment::Loss { probability, reliable_only } => {
                        if reliable || !reliable_only {
                            link.loss += (1.0 - link.loss) * probability;
                        }
                    }
                    Impairment::Delay(delay) => link.delay += delay,
                    Impairment::Partition => {
                        link.partitioned |= leaves_node || !matches!(scope, Scope::Node(_));
                    }
                    Impairment::FailRequest { .. } => {}
                }
            }
        }
        link
    }

    /// Counts a new request, and gives the status with which it is to fail. A countdown counts
    /// only what its scope sends, and only requests that can end with its status.
    pub fn count_request(
        &mut self,
        from: Endpoint,
        to: Option<Endpoint>,
        reliable: bool,
    ) -> Option<Syndrome> {
        let mut chosen = None;
        for scope in Scope::of_sender(from, to) {
            let countdown = self.of(scope).find_map(|impairment| match impairment {
                Impairment::FailRequest { nth, syndrome } => Some((nth, syndrome)),
                _ => None,
            });
            let Some((nth, syndrome)) = countdown else { continue };
            if reliable || !syndrome.needs_acknowledgements() {
                self.impair(scope, Impairment::FailRequest { nth: nth - 1, syndrome });
                chosen = (nth == 1).then_some(syndrome).or(chosen);
            }
        }
        chosen
    }
}
