//! What must hold after every instruction of a post, because the card may read at any moment.

use std::collections::BTreeSet;
use std::ops::Range;

use super::stepping::{Memory, Step};
use super::trace::{Queue, Wqe};
use crate::support::Card;

const CHUNK: usize = 64;
const STAMP: u32 = u32::MAX;
const OWNER: u8 = 0x80;
const READ_AHEAD: u64 = 2048;
/// The bytes of a control segment that a BlueFlame post may fill in after the owner bit.
const BLUE_FLAME_BYTES: [usize; 5] = [1, 2, 4, 5, 6];
const LINK_BYTES: usize = 8;
const LINK_SIZE: u32 = 0x3f;
const LINK_DBD: u32 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// An mlx4 WQE is complete once its owner bit is right.
    BodyBeforeOwner,
    /// Within an mlx4 card's reach, a chunk is stamped or has its final contents.
    ChunkStampedOrFinal,
    /// An mlx4 post writes only its own WQEs, and stamps in those that enter the headroom.
    HeadroomUntouched,
    /// An InfiniHost WQE, and the address and opcode in its link, are complete once the link is live.
    BodyBeforeLink,
    /// On Tavor, the last WQE that links lead to has no live link.
    ChainEnds,
    /// WQEs and their links are complete once a record counts them.
    BodyBeforeRecord,
    /// A call that posts nothing changes no word that makes anything valid.
    NothingPostedNothingValid,
}

#[derive(Clone, Copy)]
pub struct Ring {
    pub start: u64,
    pub stride: u64,
    pub entries: u64,
}

impl Ring {
    fn slot(&self, index: u64) -> u64 {
        self.start + index % self.entries * self.stride
    }

    fn bytes(&self) -> Range<u64> {
        self.start..self.start + self.entries * self.stride
    }
}

/// One call of a post function.
pub struct Call<'a> {
    pub card: Card,
    pub queue: Queue,
    pub ring: Ring,
    /// The WQE that was posted last before the call.
    pub previous: Option<&'a Wqe>,
    pub wqes: &'a [&'a Wqe],
    /// How many requests had no fault. A batch that fails or is aborted posts none of them.
    pub built: u64,
    pub before: &'a Memory,
    pub steps: &'a [Step],
}

/// A call, as far as one of its instructions.
struct Moment<'a> {
    call: &'a Call<'a>,
    now: &'a Memory,
    after: &'a Memory,
}

pub fn check(call: &Call<'_>) -> BTreeSet<Rule> {
    let (mut now, mut after) = (call.before.clone(), call.before.clone());
    call.steps.iter().for_each(|step| after.apply(step));
    let mut broken = BTreeSet::new();
    // Besides the ring only its record changes, and the CQ once a doorbell has rung.
    let leaves_ring =
        |step: &Step| step.iter().any(|(address, _)| !call.ring.bytes().contains(address));
    let has_record = call.card == Card::Arbel
        || (call.card != Card::Tavor && !matches!(call.queue, Queue::Send(_)));
    assert!(
        !has_record || call.wqes.is_empty() || call.steps.iter().any(leaves_ring),
        "the record was not watched"
    );
    for step in call.steps {
        now.apply(step);
        let moment = Moment { call, now: &now, after: &after };
        let mut require = |rule, holds: bool| broken.extend((!holds).then_some(rule));
        match (call.card, call.queue) {
            (Card::Tavor, _) => {
                require(Rule::BodyBeforeLink, moment.live_links_lead_to_whole_wqes());
                require(Rule::ChainEnds, moment.chain_ends());
            }
            (Card::Arbel, Queue::Send(_)) => {
                require(Rule::BodyBeforeLink, moment.new_links_lead_to_whole_wqes())
            }
            (_, Queue::Send(_)) => {
                require(Rule::BodyBeforeOwner, moment.owned().all(|wqe| moment.is_whole(wqe)));
                require(Rule::ChunkStampedOrFinal, moment.reach_is_stamped_or_final());
                require(
                    Rule::HeadroomUntouched,
                    step.iter().all(|&(address, _)| moment.may_write(address)),
                );
            }
            _ => {}
        }
        if call.wqes.is_empty() {
            let is_harmless = |&(address, _): &(u64, u64)| !moment.changes_validity(address);
            require(Rule::NothingPostedNothingValid, step.iter().all(is_harmless));
        }
        if leaves_ring(step) {
            require(Rule::BodyBeforeRecord, moment.all_is_whole());
        }
    }
    broken
}

impl Moment<'_> {
    fn is_infinihost(&self) -> bool {
        matches!(self.call.card, Card::Tavor | Card::Arbel)
    }

    /// Whether the bytes of `wqe` in `range` that the card acts on have their final values.
    fn is_final(&self, wqe: &Wqe, range: Range<usize>) -> bool {
        let is_send = matches!(wqe.queue, Queue::Send(_));
        range.into_iter().all(|offset| {
            let address = wqe.address + offset as u64;
            let last = self.after.byte(address);
            let ignored = match offset {
                ..LINK_BYTES if self.is_infinihost() => true,
                _ => {
                    is_send
                        && (BLUE_FLAME_BYTES.contains(&offset)
                            || (wqe.bytes[offset] == 0 && last != 0))
                }
            };
            ignored || self.now.byte(address) == last
        })
    }

    /// A receive's whole slot counts, for the entry that ends its list.
    fn is_whole(&self, wqe: &Wqe) -> bool {
        let stride = usize::try_from(self.call.ring.stride).unwrap();
        self.is_final(
            wqe,
            0..if matches!(wqe.queue, Queue::Send(_)) { wqe.bytes.len() } else { stride },
        )
    }

    fn all_is_whole(&self) -> bool {
        let links_are_final =
            || self.links().all(|(link, _)| self.is_settled(link) && self.is_settled(link + 4));
        self.call.wqes.iter().all(|wqe| self.is_whole(wqe))
            && (!self.is_infinihost() || links_are_final())
    }

    fn is_settled(&self, address: u64) -> bool {
        self.now.be32(address) == self.after.be32(address)
    }

    fn is_owned(&self, wqe: &Wqe) -> bool {
        (self.now.byte(wqe.address) ^ wqe.bytes[0]) & OWNER == 0
    }

    /// The call's WQEs that the card may start. It stops at the first that it does not own.
    fn owned(&self) -> impl Iterator<Item = &Wqe> {
        self.call.wqes.iter().copied().take_while(|wqe| self.is_owned(wqe))
    }

    fn first_index(&self) -> u64 {
        self.call.previous.map_or(0, |wqe| wqe.index + 1)
    }

    fn reach_is_stamped_or_final(&self) -> bool {
        let (ring, owned) = (self.call.ring, self.owned().count());
        (owned..owned + usize::try_from(READ_AHEAD / ring.stride).unwrap()).all(|position| {
            let slot = ring.slot(self.first_index() + position as u64);
            (CHUNK..usize::try_from(ring.stride).unwrap()).step_by(CHUNK).all(|offset| {
                let is_final =
                    |wqe: &&Wqe| self.is_final(wqe, offset..wqe.bytes.len().min(offset + CHUNK));
                self.now.be32(slot + offset as u64) == STAMP
                    || self.call.wqes.get(position).is_some_and(is_final)
            })
        })
    }

    /// Whether the word at `address` is a record, a head or a link, or has lost a stamp.
    fn changes_validity(&self, address: u64) -> bool {
        let ring = self.call.ring;
        let starts_chunk = !self.is_infinihost() && address.is_multiple_of(CHUNK as u64);
        !ring.bytes().contains(&address)
            || (address - ring.start).is_multiple_of(ring.stride)
            || starts_chunk && self.now.be32(address) != self.call.before.be32(address)
    }

    fn may_write(&self, address: u64) -> bool {
        let (ring, before) = (self.call.ring, self.call.before);
        if !ring.bytes().contains(&address) {
            return true;
        }
        let (index, offset) =
            ((address - ring.start) / ring.stride, (address - ring.start) % ring.stride);
        let position = (index + ring.entries - self.first_index() % ring.entries) % ring.entries;
        let (count, headroom) = (self.call.wqes.len() as u64, READ_AHEAD / ring.stride + 1);
        let is_stamp =
            offset != 0 && offset.is_multiple_of(CHUNK as u64) && self.now.be32(address) == STAMP;
        // A refused request may leave something in its slot, but not the owner bit.
        let keeps_owner =
            offset != 0 || (self.now.byte(address) ^ before.byte(address)) & OWNER == 0;
        position < count
            || (position <= self.call.built && keeps_owner)
            || (is_stamp && position < count + headroom)
    }

    /// Each WQE of the call, with the address of the link that leads to it.
    fn links(&self) -> impl Iterator<Item = (u64, &Wqe)> {
        let ring = self.call.ring;
        let first = self.call.previous.map_or(ring.slot(ring.entries - 1), |wqe| wqe.address);
        std::iter::once(first)
            .chain(self.call.wqes.iter().map(|wqe| wqe.address))
            .zip(self.call.wqes.iter().copied())
    }

    /// An SRQ's links have no size.
    fn is_live(&self, link: u64) -> bool {
        self.now.be32(link + 4)
            & if matches!(self.call.queue, Queue::Shared(_)) { LINK_DBD } else { LINK_SIZE }
            != 0
    }

    fn reached(&self) -> impl Iterator<Item = (u64, &Wqe)> {
        self.links().take_while(|&(link, _)| self.is_live(link))
    }

    fn leads_to_whole(&self, link: u64, wqe: &Wqe) -> bool {
        self.is_settled(link) && self.is_settled(link + 4) && self.is_whole(wqe)
    }

    fn live_links_lead_to_whole_wqes(&self) -> bool {
        self.reached().all(|(link, wqe)| self.leads_to_whole(link, wqe))
    }

    fn chain_ends(&self) -> bool {
        self.reached().count() < self.call.wqes.len()
            || self.call.wqes.last().is_none_or(|wqe| !self.is_live(wqe.address))
    }

    /// Arbel never clears a link, so only a change to its size word shows that it is new.
    fn new_links_lead_to_whole_wqes(&self) -> bool {
        let is_new = |link: u64| self.now.be32(link + 4) != self.call.before.be32(link + 4);
        self.links().all(|(link, wqe)| !is_new(link) || self.leads_to_whole(link, wqe))
    }
}
