//! Single-steps the release provider's posts, and checks after each instruction what a card that
//! reads at that moment would see.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::prefetch::{self, Call, Ring, Rule};
use super::trace::{Queue, Trace, Wqe};
use crate::support::*;

/// The memory that the card can see, by 8-byte words.
#[derive(Clone, Default)]
pub struct Memory(BTreeMap<u64, u64>);

impl Memory {
    pub fn byte(&self, address: u64) -> u8 {
        self.0.get(&(address & !7)).map_or(0, |word| word.to_le_bytes()[(address & 7) as usize])
    }

    pub fn be32(&self, address: u64) -> u32 {
        u32::from_be_bytes([0, 1, 2, 3].map(|offset| self.byte(address + offset)))
    }

    pub fn apply(&mut self, step: &Step) {
        self.0.extend(step.iter().copied());
    }
}

/// The words that one instruction changed, with their addresses.
pub type Step = Vec<(u64, u64)>;

/// The WQEs of one queue that no call has claimed yet.
struct Posted<'a> {
    ring: Ring,
    previous: Option<&'a Wqe>,
    waiting: VecDeque<&'a Wqe>,
}

impl<'a> Posted<'a> {
    /// Finds the ring's geometry from where its WQEs lay, since the program goes all the way round.
    fn new(waiting: VecDeque<&'a Wqe>) -> Self {
        let entries = waiting.iter().map(|wqe| wqe.index).max().unwrap() + 1;
        assert!(waiting.len() as u64 > entries, "{:?} did not wrap", waiting[0].queue);
        let ring = Ring {
            start: waiting[0].address,
            stride: waiting[1].address - waiting[0].address,
            entries,
        };
        Self { ring, previous: None, waiting }
    }
}

/// The run's queues, oldest first. Numbers are used again, but each queue starts at sequence 0.
fn queues(trace: &Trace) -> Vec<Posted<'_>> {
    let mut queues: Vec<VecDeque<&Wqe>> = Vec::new();
    for wqe in &trace.wqes {
        match queues.iter_mut().rfind(|wqes| wqes[0].queue == wqe.queue) {
            Some(wqes) if wqe.sequence != 0 => wqes.push_back(wqe),
            _ => queues.push([wqe].into()),
        }
    }
    queues.into_iter().map(Posted::new).collect()
}

/// Whether a line such as `sent QPN POSTED BUILT` is about `queue`. The program has one SRQ at a time.
fn names(verb: &str, qpn: u64, queue: Queue) -> bool {
    match queue {
        Queue::Send(number) => verb == "sent" && number == qpn,
        Queue::Receive(number) => verb == "received" && number == qpn,
        Queue::Shared(_) => verb == "shared",
        Queue::Completion(_) => false,
    }
}

/// Replays a run, and gives the rules that it broke with the strides at which it did.
fn broken_rules(fabric: &Fabric, job: Job<'_>) -> BTreeSet<(Rule, u64)> {
    let (card, trace) = (fabric.card, Trace::of(fabric, job));
    let mut queues = queues(&trace);
    let (mut memory, mut steps, mut step) = (Memory::default(), Vec::new(), Step::new());
    let (mut broken, mut strides) = (BTreeSet::new(), BTreeSet::new());
    for line in trace.stdout.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        let number = |position: usize| u64::from_str_radix(fields[position], 16).unwrap();
        match fields[0] {
            "fresh" => {
                memory.0.retain(|address, _| !(number(1)..number(1) + number(2)).contains(address))
            }
            "word" => step.push((number(1), number(2))),
            "step" => steps.push(std::mem::take(&mut step)),
            "call" => steps.drain(..).for_each(|step| memory.apply(&step)),
            verb => {
                let is_meant = |wqe: &&Wqe| names(verb, number(1), wqe.queue);
                let posted = queues
                    .iter_mut()
                    .find(|posted| posted.waiting.front().is_some_and(is_meant))
                    .unwrap();
                let (queue, ring, previous) =
                    (posted.waiting[0].queue, posted.ring, posted.previous);
                let wqes: Vec<_> =
                    posted.waiting.drain(..usize::try_from(number(2)).unwrap()).collect();
                assert!(
                    wqes.is_empty() || steps.len() > 1,
                    "the stores of {line} were not seen one by one"
                );
                let call = Call {
                    card,
                    queue,
                    ring,
                    previous,
                    wqes: &wqes,
                    built: number(3),
                    before: &memory,
                    steps: &steps,
                };
                broken.extend(prefetch::check(&call).into_iter().map(|rule| (rule, ring.stride)));
                strides.extend((verb == "sent").then_some(ring.stride));
                posted.previous = wqes.last().copied().or(previous);
                steps.drain(..).for_each(|step| memory.apply(&step));
            }
        }
    }
    let every_stride = [64, 128, 256, 512].into_iter().chain((card != Card::Arbel).then_some(1024));
    assert_eq!(strides, every_stride.collect());
    broken
}

fn run(card: Card, provider: Provider, case: &str) -> BTreeSet<(Rule, u64)> {
    let fabric = Fabric::new(card, provider);
    broken_rules(&fabric, fabric.case("stepping", case))
}

#[test]
fn ours_never_shows_a_half_written_wqe() {
    for &card in FORMATS {
        assert_eq!(run(card, Provider::Ferrule, "refused"), [].into(), "{card:?}");
    }
}

#[test]
fn nor_do_its_batches_whether_completed_refused_or_aborted() {
    for fabric in fabrics(FORMATS, OURS) {
        let job = fabric.case("stepping", "refused").env("EXTENDED_QPS", "1");
        assert_eq!(broken_rules(&fabric, job), [].into(), "{:?}", fabric.card);
    }
}

/// This also shows that the check can fail.
#[test]
fn stock_is_sound_on_valid_requests_but_for_its_first_lap_at_a_stride_of_1024() {
    assert_eq!(
        run(Card::ConnectX3, Provider::Stock, "valid"),
        [(Rule::ChunkStampedOrFinal, 1024)].into()
    );
    for &card in MTHCA {
        assert_eq!(run(card, Provider::Stock, "valid"), [].into(), "{card:?}");
    }
}

#[test]
fn stock_breaks_its_rings_when_it_refuses_a_request() {
    let strides = [128, 256, 512, 1024];
    for &card in MTHCA {
        let broken = run(card, Provider::Stock, "refused");
        assert!(broken.contains(&(Rule::BodyBeforeLink, 64)), "{card:?}: {broken:?}");
    }
    assert_eq!(
        run(Card::ConnectX3, Provider::Stock, "refused"),
        strides.map(|stride| (Rule::ChunkStampedOrFinal, stride)).into()
    );
}
