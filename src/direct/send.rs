//! A send queue.

use super::layout::Family;
use super::memory::OwnedRing;
use super::window::Window;
use super::{Cqe, Doorbell, Layout, Memory};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mthca::wqe::{LONGEST_SEND_CHAIN, Link};
use crate::request::SendRequest;
use crate::wqe::builder::check_number;
use crate::wqe::{SEGMENT, Wqe};
use crate::{mlx4, mthca};

/// The send queue of a QP. It never uses BlueFlame.
#[derive(Debug)]
pub struct SendQueue<'a> {
    layout: Layout,
    qp_num: u32,
    ring: OwnedRing<'a, 64>,
    window: Window,
    /// How many requests it has ever had.
    posted: u32,
    /// How many of those no doorbell has announced.
    unannounced: u32,
    /// On InfiniHost, the link to the first of them.
    first: Link,
}

impl<'a> SendQueue<'a> {
    /// Sets up the send ring in `memory`, which is the whole buffer of a QP that has had no sends
    /// since it was created or reset.
    pub fn new(layout: &Layout, qp_num: u32, memory: Memory<'a>) -> Result<Self> {
        check_number("qp_num", qp_num)?;
        let (geometry, depth) = (layout.sq(), layout.cap().max_send_wr);
        if depth == 0 {
            return Err(Error::invalid("max_send_wr", 0, "a QP that sends needs at least 1"));
        }
        let ring = match layout.0 {
            // The card may be reading ahead already, and would take a zeroed slot for a WQE.
            Family::ConnectX { .. } => {
                let ring = OwnedRing::new(memory, geometry)?;
                ring.slots().for_each(|(_, slot)| mlx4::wqe::disown(slot));
                ring
            }
            Family::InfiniHost { layout, .. } => {
                let ring = OwnedRing::zeroed(memory, geometry)?;
                mthca::wqe::prepare_sq(layout.generation(), &ring);
                ring
            }
        };
        let (window, first) = (Window::new(geometry.count, depth), Link::default());
        Ok(Self { layout: *layout, qp_num, ring, window, posted: 0, unannounced: 0, first })
    }

    /// Writes the request's WQE, and returns its index in the ring. A card that is at work may start
    /// it at once; an idle one waits for the [doorbell](Self::doorbell).
    ///
    /// A refused request is not posted. Arbel needs a doorbell for every 255 requests.
    pub fn post(&mut self, request: &SendRequest) -> Result<u32> {
        let index = self.window.claim("send queue")?;
        if self.layout.format() == Format::Arbel && self.unannounced == LONGEST_SEND_CHAIN {
            let rule = "Arbel's doorbell announces at most 255 sends: ring it before posting more";
            return Err(Error::Misuse { rule });
        }
        let (ring, slot) = (&*self.ring, self.ring.at(index));
        let head = match &self.layout.0 {
            Family::ConnectX { sender, .. } => {
                let head = sender.encode(slot, request, self.posted)?.head;
                mlx4::wqe::publish(slot, head.0);
                let ahead = ring.wrapping(index + sender.layout.headroom());
                mlx4::wqe::stamp_used(ahead.len(), || ahead);
                head
            }
            Family::InfiniHost { layout, .. } => {
                let head = mthca::builder::encode(layout, slot, request)?;
                let link = Link::to(head, ring.geometry().offset_of(index));
                let is_first = self.unannounced == 0;
                link.store(layout.generation(), [ring.at(ring.before(index)), slot], is_first);
                if is_first {
                    self.first = link;
                }
                head
            }
        };
        self.window.advance(head.segments() * SEGMENT);
        self.posted = self.posted.wrapping_add(1);
        self.unannounced = self.unannounced.saturating_add(1);
        Ok(index)
    }

    /// The doorbell for the requests that were posted since the last one, if there are any.
    #[must_use = "the card learns nothing until the doorbell is rung"]
    pub fn doorbell(&mut self) -> Option<Doorbell> {
        let (count, qp_num) = (std::mem::take(&mut self.unannounced), self.qp_num);
        let infinihost = |value| Doorbell::for_double_word(mthca::wqe::SEND_DOORBELL, value);
        (count > 0).then(|| match self.layout.format() {
            Format::ConnectX => {
                Doorbell::for_word(mlx4::wqe::SEND_DOORBELL, mlx4::wqe::doorbell(qp_num))
            }
            Format::Tavor => infinihost(self.first.tavor_doorbell(qp_num)),
            Format::Arbel => infinihost(self.first.arbel_doorbell(
                qp_num,
                self.posted.wrapping_sub(count),
                count,
            ))
            .after(Doorbell::for_posted(self.posted)),
        })
    }

    /// Frees the slot of the request that `cqe` completes, and those of the requests before it.
    /// Returns the index that [`SendQueue::post`] gave for it.
    ///
    /// After an error every outstanding request fails, but Tavor does not write a CQE for each.
    pub fn retire(&mut self, cqe: &Cqe) -> Result<u32> {
        cqe.check_queue(self.layout.format(), true, Some(self.qp_num))?;
        self.window.retire(cqe.index_in(&self.ring))
    }

    /// How many requests have been posted and not retired.
    pub fn outstanding(&self) -> u32 {
        self.window.outstanding()
    }

    /// A copy of the WQE at `index`, if it is outstanding.
    pub fn wqe(&self, index: u32) -> Option<Wqe> {
        self.window.length(index).map(|length| Wqe::copy_of(self.ring.at(index), length))
    }

    /// The buffer that the ring is in.
    pub fn memory(&self) -> &Memory<'a> {
        self.ring.memory()
    }
}
