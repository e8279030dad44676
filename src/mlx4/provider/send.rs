//! Hands send WQEs to the card: the owner bit, the stamps, and the doorbell or BlueFlame.

use super::ConnectX;
use super::blueflame::BlueFlame;
use crate::dma::Register;
use crate::endian::Be32;
use crate::error::likely;
use crate::mem::{Ring, Slot, barrier};
use crate::mlx4::dialect::Mlx4;
use crate::mlx4::wqe;
use crate::queue::{Cursor, FreeSlots, SendFormat};
use crate::wqe::SEGMENT;
use crate::wqe::send::Encoded;

pub struct Sq {
    doorbell: Register<Be32>,
    pub doorbell_qpn: Be32,
    /// From the position after a WQE to the slot that posting it lets the card read ahead into.
    stamp_distance: u32,
    blueflame: Option<&'static BlueFlame>,
}

impl Sq {
    pub fn new(card: &'static ConnectX, qp_num: u32, headroom: u32) -> Self {
        let (doorbell, blueflame) =
            (card.uar.register(wqe::SEND_DOORBELL), card.blueflame.as_ref());
        Self {
            doorbell,
            doorbell_qpn: wqe::doorbell(qp_num),
            stamp_distance: headroom - 1,
            blueflame,
        }
    }

    #[inline(always)]
    fn stamp_ahead(&self, cursor: &Cursor<64>) {
        wqe::stamp_used(
            cursor.stride(),
            #[inline(always)]
            || cursor.ahead(self.stamp_distance),
        );
    }
}

impl SendFormat for Sq {
    type Dialect = Mlx4;
    /// The register and the size of the WQE, if it goes by BlueFlame.
    type Chain = Option<(&'static BlueFlame, u32)>;

    #[inline(always)]
    fn append(
        &self,
        chain: &mut Self::Chain,
        cursor: &Cursor<64>,
        slot: Slot,
        Encoded { head, suits_blueflame }: Encoded,
        is_alone: bool,
    ) {
        let (mut word, bytes) = (head.0 | cursor.owner_bit(), head.segments() * SEGMENT);
        if is_alone
            && suits_blueflame
            && let Some(register) = self.blueflame
            && likely(bytes <= register.half).is_some()
        {
            word = word | wqe::blueflame_marks(cursor.position(), self.doorbell_qpn);
            *chain = Some((register, bytes));
        }
        wqe::publish(slot, word);
    }

    #[inline(always)]
    fn proceed(&self, _: &mut Self::Chain, cursor: &Cursor<64>) {
        self.stamp_ahead(cursor);
    }

    /// The last stamp waits until the card has been told, so that it adds nothing to the latency.
    #[inline(always)]
    fn ring(&self, chain: Self::Chain, cursor: &Cursor<64>) {
        match chain {
            Some((register, bytes)) => register.push(cursor.previous(), bytes),
            None => {
                // The card must find the owner bits when it comes to look.
                barrier::to_device();
                self.doorbell.write(self.doorbell_qpn);
            }
        }
        self.stamp_ahead(cursor);
    }

    /// Takes every WQE away from the card, which is about to start at the first one.
    fn prepare(&self, ring: &Ring<64>) -> bool {
        ring.slots().for_each(|(_, slot)| wqe::disown(slot));
        true
    }
}
