//! A send queue, as the card sees it.

use crate::doorbell::Announcement;
use crate::ring::Cursor;
use crate::{
    Format, Malformed, Memory, Posted, SendDoorbell, SendRequest, Service, Slot, WqBuffer, WqeId,
    mlx4, mthca,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendGeometry {
    pub format: Format,
    pub service: Service,
    pub qpn: u32,
    pub extent: WqBuffer,
    /// The address of the doorbell record, on Arbel.
    pub record: Option<u64>,
    /// InfiniHost keeps `sq_sig_all` in the card. On mlx4 the provider applies it, so pass `false`.
    pub signal_all: bool,
    /// Whether an mlx4 card reads ahead, and so needs headroom and stamps.
    pub prefetch: bool,
    /// Whether address vectors carry a MAC and a VLAN.
    pub ethernet: bool,
}

/// How an mlx4 send queue's WQEs are laid out. A provider writes only the first kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqeLayout {
    /// One WQE in each slot, with the segments of the QP's service.
    Verbs,
    /// Raw-packet WQEs as `mlx4_en` and DPDK write them, which may fill several slots and may ask
    /// for a VLAN tag or for segmentation.
    Frames,
    /// The WQEs of QP0 and QP1, which hold finished packet headers. `pd` is the QP's.
    Mlx { pd: u32 },
}

#[derive(Debug)]
pub struct SendRing {
    pub(crate) geometry: SendGeometry,
    pub(crate) layout: WqeLayout,
    pub(crate) cursor: Cursor,
    /// A missing stamp is reported once, since it stays missing for many doorbells.
    pub(crate) reported_stamp: bool,
}

impl SendRing {
    pub fn new(geometry: SendGeometry) -> Self {
        Self::with_layout(geometry, WqeLayout::Verbs)
    }

    pub fn with_layout(geometry: SendGeometry, layout: WqeLayout) -> Self {
        Self { geometry, layout, cursor: Cursor::default(), reported_stamp: false }
    }

    pub fn geometry(&self) -> &SendGeometry {
        &self.geometry
    }

    /// How many WQEs no CQE has given back yet.
    pub fn outstanding(&self) -> u32 {
        self.cursor.outstanding
    }

    /// Goes back to the first WQE, as a QP's move to RESET does.
    pub fn reset(&mut self) {
        *self = Self::with_layout(self.geometry, self.layout);
    }

    /// Adds the WQEs that `doorbell` announces to `out`.
    ///
    /// An error is about the doorbell or the ring as a whole, and what was added still counts.
    pub fn ring(
        &mut self,
        memory: &dyn Memory,
        doorbell: &SendDoorbell,
        out: &mut impl Extend<Posted<SendRequest>>,
    ) -> Result<(), Malformed> {
        let out = &mut |posted| out.extend([posted]);
        match (self.geometry.format, &doorbell.announces) {
            (Format::Mlx4, Announcement::Mlx4) => mlx4::send::fetch(self, memory, None, out),
            (Format::Mlx4, Announcement::Posted) => mlx4::send::take_owned(self, memory, out),
            (Format::Mlx4, Announcement::BlueFlame { copy }) => {
                mlx4::send::fetch(self, memory, Some(copy), out)
            }
            (Format::Tavor, &Announcement::Tavor { offset, first }) => {
                mthca::send::follow_chain(self, memory, offset, first, out)
            }
            (Format::Arbel, &Announcement::Arbel { head, count, first }) => {
                mthca::send::follow_count(self, memory, head, count, first, out)
            }
            _ => Err(Malformed::ForeignDoorbell),
        }
    }

    /// Gives back `slot` and the unsignalled WQEs before it, for a CQE that is about to be written.
    ///
    /// `failed` says that this WQE and all behind it end in error. Tavor reports them all in one
    /// CQE, so the later ones then give `None`, and get no CQE of their own.
    pub fn retire(&mut self, slot: Slot, failed: bool) -> Option<WqeId> {
        self.cursor.retire(self.geometry.format, slot, true, failed)
    }
}
