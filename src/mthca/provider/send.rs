//! Hands send WQEs to the card: it links each one to the one before, and rings for the chain.

use super::doorbell::Doorbell;
use crate::error::unlikely;
use crate::mem::{Slot, barrier};
use crate::mthca::Generation;
use crate::mthca::dialect::Mthca;
use crate::mthca::wqe::{LONGEST_SEND_CHAIN, Link};
use crate::queue::{Cursor, FreeSlots, SendFormat};
use crate::wqe::send::Encoded;

/// The WQEs that have been linked since the last doorbell.
#[derive(Default)]
pub struct Chain {
    first: Link,
    count: u32,
}

/// One implementation for both generations, so that their posting functions are compiled once.
impl SendFormat for Doorbell {
    type Dialect = Mthca;
    type Chain = Chain;

    #[inline(always)]
    fn append(&self, chain: &mut Chain, cursor: &Cursor<64>, slot: Slot, wqe: Encoded, _: bool) {
        let (link, slots) = (Link::to(wqe.head, cursor.offset()), [cursor.previous(), slot]);
        let store = {
            #[inline(always)]
            |starts_doorbell| match self.dbrec {
                Some(_) => link.store(Generation::Arbel, slots, true),
                None => link.store(Generation::Tavor, slots, starts_doorbell),
            }
        };
        if chain.count == 0 {
            chain.first = link;
            store(true);
        } else {
            store(false);
        }
        chain.count += 1;
    }

    /// The count in Arbel's doorbell has eight bits. Tavor's has no count, so one serves any chain.
    #[inline(always)]
    fn proceed(&self, chain: &mut Chain, cursor: &Cursor<64>) {
        if chain.count == LONGEST_SEND_CHAIN {
            unlikely();
            self.dbrec.is_some().then(|| self.ring(std::mem::take(chain), cursor));
        }
    }

    #[inline(always)]
    fn ring(&self, Chain { first, count }: Chain, cursor: &Cursor<64>) {
        match &self.dbrec {
            _ if count == 0 => {}
            None => {
                // The card must find the chain when it comes to look.
                barrier::to_device();
                self.register.write(first.tavor_doorbell(self.queue_num));
            }
            Some(dbrec) => {
                let end = cursor.position();
                dbrec.set_posted(end);
                // If the card drops the doorbell it reads the record, which must be there by then.
                barrier::flush();
                let position = end.wrapping_sub(count);
                self.register.write(first.arbel_doorbell(self.queue_num, position, count));
            }
        }
    }

    fn reset(&self) {
        self.restart();
    }
}
