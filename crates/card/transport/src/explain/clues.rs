//! Recognises a wrong value as a right one that was mangled, or taken from the wrong side.
//!
//! It searches whole tables, but only while a finding is written, and each is written once.

use std::fmt::{self, Display};

use super::Attempt;
use super::mangling::Mangling;
use crate::cause::{Address, Discard, DiscardReason, LocalFault, Nak, ResponderFault};
use crate::network::Network;
use crate::protection::{KeyFault, Keys, Place, Violation};
use crate::queues::{QpContext, Qps};
use crate::{DeviceId, PortSpec, QpId, RegionSpec};

/// QP numbers and PSNs have this many bits.
const WIRE_BITS: u32 = 24;

#[derive(Clone, Copy)]
pub(super) struct Clues<'a> {
    pub network: &'a Network,
    pub keys: &'a Keys,
    pub qps: &'a Qps,
}

pub(super) trait Cause {
    fn words(&self) -> &dyn Display;
    fn clue(&self, clues: Clues<'_>, from: &QpContext) -> Option<String>;
}

impl Cause for LocalFault {
    fn words(&self) -> &dyn Display {
        self
    }

    fn clue(&self, clues: Clues<'_>, from: &QpContext) -> Option<String> {
        let Self::Protection(violation) = self else { return None };
        clues.mangled_memory(from.id.device, violation)
    }
}

impl Cause for Nak {
    fn words(&self) -> &dyn Display {
        &self.fault
    }

    fn clue(&self, clues: Clues<'_>, from: &QpContext) -> Option<String> {
        let to = clues.qps.context(self.responder.qp)?;
        match &self.fault {
            ResponderFault::Scatter(violation) => clues.mangled_memory(to.id.device, violation),
            ResponderFault::Target(violation) => (clues.mangled_memory(to.id.device, violation))
                .or_else(|| clues.own_memory(from, to, violation)),
            _ => None,
        }
    }
}

impl Cause for Discard {
    fn words(&self) -> &dyn Display {
        self
    }

    fn clue(&self, clues: Clues<'_>, from: &QpContext) -> Option<String> {
        let to = self.at.as_ref().and_then(|at| clues.qps.context(at.qp));
        let either = |name, one: u32, other: u32, bits| {
            mangled(name, one, other, bits).or_else(|| mangled(name, other, one, bits))
        };
        match self.reason {
            DiscardReason::NoSuchPort { address } => clues.mangled_address(address),
            DiscardReason::WrongGid { gid, .. } => clues.mangled_address(Address::Gid(gid)),
            DiscardReason::NoSuchQp { qp, destroyed: None, .. } => clues.missing_qp(from, qp),
            DiscardReason::ConnectedElsewhere { dest_qpn, .. } if to?.id.number == dest_qpn => {
                Some("that QP's dest_qp_num is its own qp_num, not its peer's".to_owned())
            }
            DiscardReason::ConnectedElsewhere { dest_qpn, requester } => {
                mangled("QP number", dest_qpn, requester, WIRE_BITS)
            }
            DiscardReason::AnswersElsewhere { address, .. } => {
                let is_own =
                    addresses(clues.network.port_spec(to?.port())?).any(|own| own == address);
                let own = is_own.then(|| format!("{address} is that QP's own, not its peer's"));
                own.or_else(|| clues.mangled_address(address))
            }
            DiscardReason::Psn { sent, expected } => either("PSN", sent, expected, WIRE_BITS)
                .or_else(|| {
                    let both_own =
                        to?.attributes.sq_psn == expected && from.attributes.rq_psn == sent;
                    both_own.then(|| {
                        "each side has its own sq_psn as its rq_psn, not its peer's".to_owned()
                    })
                }),
            DiscardReason::QKey { sent, expected } => either("Q_Key", sent, expected, u32::BITS),
            _ => None,
        }
    }
}

fn mangled(name: &str, wrong: impl Into<u64>, right: impl Into<u64>, bits: u32) -> Option<String> {
    let (wrong, right) = (wrong.into(), right.into());
    Mangling::between(wrong, right, bits)
        .map(|how| format!("{name} {wrong:#x} is {right:#x} {how}"))
}

fn addresses(port: &PortSpec) -> impl Iterator<Item = Address> {
    [Address::Lid(port.lid)].into_iter().chain(port.gids.iter().copied().map(Address::Gid))
}

fn covers(region: &RegionSpec, address: u64) -> bool {
    address.checked_sub(region.iova).is_some_and(|offset| offset < region.length)
}

impl<'a> Clues<'a> {
    /// The words of a cause, and a clue if there is one.
    pub fn about(self, attempt: Attempt<'a>, cause: &'a dyn Cause) -> impl Display + Copy + 'a {
        WithClue { clues: self, from: attempt.from, cause }
    }

    fn mangled_address(self, wrong: Address) -> Option<String> {
        let mut known = self.network.ports().flat_map(|(_, port)| addresses(&port.spec));
        known.find_map(|right| {
            let how = match (wrong, right) {
                (Address::Lid(wrong), Address::Lid(right)) => {
                    Mangling::between(wrong.into(), right.into(), u16::BITS)
                }
                (Address::Gid(wrong), Address::Gid(right)) => Mangling::between_gids(wrong, right),
                _ => None,
            };
            Some(format!("{wrong} is {right} {}", how?))
        })
    }

    fn missing_qp(self, from: &QpContext, wanted: QpId) -> Option<String> {
        if wanted.number == from.id.number {
            return Some("that number is the sender's own qp_num, not its peer's".to_owned());
        }
        let mut candidates: Vec<_> = (self.qps.iter().map(|qp| &qp.context))
            .filter(|qp| qp.service == from.service && qp.id != from.id)
            .collect();
        // A swap loses the low bits of a QP number, so several may fit. One that awaits the sender comes first.
        candidates.sort_by_key(|qp| (qp.attributes.dest_qpn != from.id.number, qp.id));
        candidates.into_iter().find_map(|qp| match qp.id.device == wanted.device {
            true => mangled("QP number", wanted.number, qp.id.number, WIRE_BITS),
            false if qp.id.number == wanted.number => {
                let whose = if wanted.device == from.id.device {
                    "the sender's own card"
                } else {
                    "another card"
                };
                Some(format!(
                    "there is {}, but the address in ah_attr is that of {whose}",
                    qp.name()
                ))
            }
            false => None,
        })
    }

    fn mangled_memory(self, device: DeviceId, violation: &Violation) -> Option<String> {
        let &Violation { place, key, address, length: used, fault } = violation;
        // What is left of a key may well be another region's.
        if let KeyFault::Unknown
        | KeyFault::Released(_)
        | KeyFault::OtherDomain { .. }
        | KeyFault::Bounds { .. } = fault
        {
            let mut covering =
                self.keys.regions(device).filter(|(.., region)| covers(region, address));
            if let Some(clue) =
                covering.find_map(|(right, ..)| mangled("key", key, right, u32::BITS))
            {
                return Some(clue);
            }
        }
        match fault {
            KeyFault::Bounds { start, length }
                if (start..start.saturating_add(length)).contains(&address) =>
            {
                let Place::Entry { length: wrong, .. } = place else { return None };
                let fits = u64::from(wrong.swap_bytes()) <= length - (address - start);
                mangled("length", wrong, wrong.swap_bytes(), u32::BITS)
                    .filter(|_| fits && wrong >> 24 != 0)
            }
            KeyFault::Bounds { start, length }
                if address.saturating_add(used) <= length && length <= start =>
            {
                Some(format!(
                    "{address:#x} would fit as an offset in the region, but verbs takes an address: add {start:#x}"
                ))
            }
            KeyFault::Bounds { start, length } => Mangling::addresses_behind(address, start)
                .filter(|right| right.checked_sub(start).is_some_and(|offset| offset < length))
                .find_map(|right| mangled("address", address, right, u64::BITS)),
            _ => None,
        }
    }

    /// A key or an address of the requester's, where the responder's belongs.
    fn own_memory(self, from: &QpContext, to: &QpContext, violation: &Violation) -> Option<String> {
        if (from.process(), from.pd) == (to.process(), to.pd) {
            return None;
        }
        let mut own = (self.keys.regions(from.id.device))
            .filter(|(_, owner, region)| owner.id == from.process() && region.pd == from.pd);
        let what = match violation.fault {
            KeyFault::Bounds { .. } => {
                own.any(|(.., region)| covers(region, violation.address)).then_some("address")
            }
            _ => own.any(|(key, ..)| key == violation.key).then_some("rkey"),
        };
        Some(format!("that {} is of the requester's own region, not of its peer's", what?))
    }
}

#[derive(Clone, Copy)]
struct WithClue<'a> {
    clues: Clues<'a>,
    from: &'a QpContext,
    cause: &'a dyn Cause,
}

impl Display for WithClue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.words().fmt(f)?;
        self.cause.clue(self.clues, self.from).map_or(Ok(()), |clue| write!(f, "\n{clue}"))
    }
}
