//! For library users: ConnectX's ring layouts, send WQEs and address handles, as values.

use super::av::{self, Neighbour};
use super::dialect::{Mlx4, encoder};
use super::sizing::{LARGEST_STRIDE, ReceiveLayout, SendLayout, headroom};
use super::wqe::{ODD_LAP, blueflame_marks, doorbell, publish};
use crate::endian::Be64;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::Slot;
use crate::request::{AddressHandle, AhAttr, QpCap, QpType, SendRequest};
use crate::wqe::builder::{self, check_ah_attr, check_number};
use crate::wqe::control::Head;
use crate::wqe::payload::CHUNK;
use crate::wqe::send::Encoded;
use crate::wqe::{Geometry, PortFeatures, Wqe};

impl SendLayout {
    /// The ring that a QP gets when it asks for these capabilities. [`SendLayout::for_qp`] takes
    /// them by name.
    pub fn new(
        qp_type: QpType,
        max_send_wr: u32,
        max_send_sge: u32,
        max_inline_data: u32,
    ) -> Result<Self> {
        let cap = QpCap { max_send_wr, max_send_sge, max_inline_data, ..QpCap::default() };
        Self::for_qp(qp_type, &cap)
    }

    /// The ring that a QP gets when it asks for `cap`.
    pub fn for_qp(qp_type: QpType, cap: &QpCap) -> Result<Self> {
        Self::with_reserve(qp_type, cap, 0)
    }

    /// The layout of a ring that already exists, such as one that `mlx4dv_init_obj` describes.
    pub fn of_ring(qp_type: QpType, ring: Geometry) -> Result<Self> {
        let Geometry { stride, count: slots, .. } = ring;
        if !stride.is_power_of_two() || !(CHUNK..=LARGEST_STRIDE).contains(&stride) {
            let rule = "it must be a power of two from 64 to 1024";
            return Err(Error::invalid("the send ring's stride", stride, rule));
        }
        if !slots.is_power_of_two() || !(headroom(stride)..=1 << 16).contains(&slots) {
            let rule = "it must be a power of two up to 65536, of slots that take more than 2 KiB";
            return Err(Error::invalid("the send ring's count", slots, rule));
        }
        Ok(Self::of_slots(qp_type, stride, slots))
    }
}

impl ReceiveLayout {
    /// The ring that a QP gets when it asks for `cap`, and for no inline receives.
    pub fn for_qp(cap: &QpCap) -> Result<Self> {
        Self::new(cap.max_recv_wr, cap.max_recv_sge, 0)
    }
}

/// What the builders need to know of a send queue. `Sender::from(layout)` makes one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    qp_type: QpType,
    pub(crate) layout: SendLayout,
    sq_sig_all: bool,
    has_checksums: bool,
}

impl From<SendLayout> for Sender {
    fn from(layout: SendLayout) -> Self {
        Self::new(layout.qp_type(), &layout)
    }
}

impl Sender {
    /// A queue of this type and layout. Building fails if the layout is for another type.
    pub fn new(qp_type: QpType, layout: &SendLayout) -> Self {
        Self { qp_type, layout: *layout, sq_sig_all: false, has_checksums: false }
    }

    /// Every request is signalled, as with `sq_sig_all`.
    #[must_use]
    pub fn signal_all(self) -> Self {
        Self { sq_sig_all: true, ..self }
    }

    /// The QP's port computes IP checksums, so requests may ask for them.
    #[must_use]
    pub fn with_checksums(self) -> Self {
        Self { has_checksums: true, ..self }
    }

    /// Writes the WQE's body, and returns its head for `position`.
    pub(crate) fn encode(
        &self,
        slot: Slot,
        request: &SendRequest,
        position: u32,
    ) -> Result<Encoded> {
        if self.qp_type != self.layout.qp_type() {
            return Err(Error::Misuse { rule: "the layout was made for another type of QP" });
        }
        let mut encoder = encoder(&self.layout, self.sq_sig_all);
        // The link layer matters only to a raw packet, and those are Ethernet frames.
        encoder.port = PortFeatures { is_ethernet: true, has_checksums: self.has_checksums };
        let wqe = builder::encode::<Mlx4>(Format::ConnectX, &encoder, slot, request)?;
        let owner = if position & self.layout.slots() != 0 { ODD_LAP } else { Be64::ZERO };
        Ok(Encoded { head: Head(wqe.head.0 | owner), ..wqe })
    }
}

/// The WQE for `request`, when a doorbell announces it. `position` counts the requests that the
/// queue has had before, which decides the owner bit.
pub fn build(sender: &Sender, request: &SendRequest, position: u32) -> Result<Wqe> {
    Wqe::build(|slot| {
        let head = sender.encode(slot, request, position)?.head;
        publish(slot, head.0);
        Ok(head.segments())
    })
}

/// The same WQE as it is copied to the BlueFlame register, or `None` if the stock provider would
/// ring the doorbell for it. The copy must also fit in half of the register, usually 256 bytes.
pub fn build_for_blueflame(
    sender: &Sender,
    request: &SendRequest,
    position: u32,
    qp_num: u32,
) -> Result<Option<Wqe>> {
    check_number("qp_num", qp_num)?;
    let mut suits = false;
    let wqe = Wqe::build(|slot| {
        let Encoded { head, suits_blueflame } = sender.encode(slot, request, position)?;
        publish(slot, head.0 | blueflame_marks(position, doorbell(qp_num)));
        suits = suits_blueflame;
        Ok(head.segments())
    })?;
    Ok(suits.then_some(wqe))
}

impl AddressHandle {
    /// For an InfiniBand port of a ConnectX, in the PD numbered `pdn`.
    pub fn connectx(pdn: u32, attr: &AhAttr) -> Result<Self> {
        check_ah_attr(pdn, attr, 15)?;
        Ok(Self { format: Format::ConnectX, vector: av::infiniband(pdn, attr) })
    }

    /// For an Ethernet port of a ConnectX, where the destination's GID resolves to `mac`.
    pub fn connectx_ethernet(
        pdn: u32,
        attr: &AhAttr,
        mac: [u8; 6],
        vlan_id: Option<u16>,
    ) -> Result<Self> {
        check_ah_attr(pdn, attr, 7)?;
        Error::at_most("vlan_id", vlan_id.unwrap_or(0).into(), "the largest VLAN id", 0xfff)?;
        if attr.is_global == 0 {
            return Err(Error::invalid("is_global", 0, "every RoCE packet has a GRH"));
        }
        let vlan_id = vlan_id.unwrap_or(u16::MAX);
        let neighbour = Neighbour { mac, vlan_id, is_derived_multicast: false };
        Ok(Self { format: Format::ConnectX, vector: av::ethernet(pdn, attr, neighbour) })
    }
}
