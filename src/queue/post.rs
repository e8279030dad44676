//! The posting loop. Send queues, receive queues and SRQs of every family all go through it.

use crate::error::{Error, Result};
use crate::ibv::wr::Posted;
use crate::request::Sge;

/// One call's work on a locked queue.
pub trait Pass {
    type Wr: Posted;

    /// Writes the request's WQE into the next free slot. A refused request changes nothing.
    ///
    /// `only_sge` is what [`Posted::only_sge`] found, if the caller looked. With that known, most of
    /// the builder is left out when compiling.
    fn append(&mut self, wr: &Self::Wr, only_sge: Option<&Sge>, is_alone: bool) -> Result<()>;

    /// Another request follows the one that was appended last.
    fn proceed(&mut self);

    /// Tells the card of the WQEs that were appended. There is at least one.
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
    let mut has_appended = false;
    let result = loop {
        let appended = match wr.only_sge() {
            Some(sge) => pass.append(wr, Some(sge), false),
            None => pass.append(wr, None, false),
        };
        if let Err(error) = appended {
            break Err(Refused { wr, error });
        }
        has_appended = true;
        let Some(next) = wr.next() else { break Ok(()) };
        pass.proceed();
        wr = next;
    };
    if has_appended {
        pass.ring();
    }
    result
}

/// Posts a request that is alone in its list.
#[inline(always)]
pub fn post_alone<P: Pass>(mut pass: P, wr: &P::Wr, only_sge: Option<&Sge>) -> Result<()> {
    pass.append(wr, only_sge, true)?;
    pass.ring();
    Ok(())
}
