//! The posting loop. Send queues, receive queues and SRQs of every family all go through it.

use crate::error::{Error, Result};
use crate::ibv::wr::{Kind, Posted};
use crate::mem::Shuffle;

/// One call's work on a locked queue.
pub trait Pass {
    type Wr: Posted;

    /// Writes the request's WQE into the next free slot. A refused request changes nothing.
    fn append(&mut self, wr: &Self::Wr, is_alone: bool) -> Result<()>;

    /// The same for the common requests whose data is of one `kind`, with far fewer instructions and
    /// registers. It leaves any other request to [`Pass::append`].
    fn append_common(&mut self, wr: &Self::Wr, kind: Kind, is_alone: bool) -> Option<()>;

    /// It grows with each WQE. On Tavor it may also grow without one.
    fn position(&self) -> u32;

    fn shuffle(&self) -> Option<Shuffle>;

    /// Another request follows the one that was appended last.
    fn proceed(&mut self);

    /// Tells the card of the WQEs that were appended.
    fn ring(self);
}

/// The request at which a list stopped, and why. Those before it were posted.
pub struct Refused<'a, Wr> {
    pub wr: &'a Wr,
    pub error: Error,
}

/// Posts each request of a list in turn, up to the first that is refused.
#[inline(always)]
pub fn post_list<P: Pass>(mut pass: P, mut wr: &P::Wr) -> Result<(), Refused<'_, P::Wr>> {
    let (start, shuffle) = (pass.position(), pass.shuffle());
    let result = 'list: loop {
        macro_rules! go_on {
            () => {{
                let Some(next) = wr.next() else { break 'list Ok(()) };
                pass.proceed();
                wr = next;
            }};
        }
        // Each run of like requests gets a loop that keeps all that it needs in registers.
        macro_rules! run {
            ($kind:expr) => {
                while pass.append_common(wr, $kind, false).is_some() {
                    go_on!();
                }
            };
        }
        let first = std::ptr::from_ref(wr);
        match wr.kind() {
            Kind::One(_) if shuffle.is_some() => run!(Kind::One(shuffle)),
            Kind::One(_) => {}
            Kind::Few => run!(Kind::Few),
            Kind::Inline => run!(Kind::Inline),
        }
        if std::ptr::eq(wr, first) {
            match pass.append(wr, false) {
                Ok(()) => go_on!(),
                Err(error) => break Err(Refused { wr, error }),
            }
        }
    };
    if result.is_ok() || pass.position() != start {
        pass.ring();
    }
    result
}

/// Posts a request that is alone in its list.
#[inline(always)]
pub fn post_alone<P: Pass>(mut pass: P, wr: &P::Wr) -> Result<()> {
    pass.append(wr, true).map(|()| pass.ring())
}

#[inline(always)]
pub fn post_common<P: Pass>(mut pass: P, wr: &P::Wr, kind: Kind) -> Option<()> {
    pass.append_common(wr, kind, true).map(|()| pass.ring())
}
