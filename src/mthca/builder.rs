//! For library users: InfiniHost's send WQEs and address handles, as values.

use std::fmt;

use super::dialect::{Mthca, encoder};
use super::sizing::QpLayout;
use super::wqe::Link;
use super::{Generation, av};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::Slot;
use crate::request::{AddressHandle, AddressVector, AhAttr, SendRequest};
use crate::wqe::Wqe;
use crate::wqe::builder::{self, check_ah_attr};
use crate::wqe::control::{FENCE, Head, SIZE_MASK};

impl From<Generation> for Format {
    fn from(generation: Generation) -> Self {
        match generation {
            Generation::Tavor => Self::Tavor,
            Generation::Arbel => Self::Arbel,
        }
    }
}

impl Generation {
    pub(crate) fn of(format: Format) -> Option<Self> {
        [Self::Tavor, Self::Arbel].into_iter().find(|&generation| format == generation.into())
    }
}

/// Writes the WQE's body, and returns the head that its link will hold.
pub(crate) fn encode(layout: &QpLayout, slot: Slot, request: &SendRequest) -> Result<Head> {
    let encoder = encoder(layout.qp_type(), layout.send_limits());
    Ok(builder::encode::<Mthca>(layout.generation().into(), &encoder, slot, request)?.head)
}

/// The WQE for `request`, with an empty link of its own, and the link that leads to it. `position`
/// counts the requests that the queue has had before, which decides the WQE's offset.
pub fn build(layout: &QpLayout, request: &SendRequest, position: u32) -> Result<(Wqe, Link)> {
    let (mut link, ring) = (Link::default(), layout.sq());
    let no_ring = Error::invalid("max_send_wr", 0, "a QP that sends needs at least 1");
    let offset = ring.offset_of(position.checked_rem(ring.count).ok_or(no_ring)?);
    let wqe = Wqe::build(|slot| {
        let head = encode(layout, slot, request)?;
        link = Link::to(head, offset);
        Ok(head.segments())
    })?;
    Ok((wqe, link))
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [address, size] = self.0.words().map(Be32::get);
        f.debug_struct("Link")
            .field("offset", &format_args!("{:#x}", address & !u32::from(SIZE_MASK)))
            .field("opcode", &format_args!("{:#04x}", address & 0x1f))
            .field("segments", &Head(self.0).segments())
            .field("fence", &(size & u32::from(FENCE) != 0))
            .finish()
    }
}

fn vector(
    generation: Generation,
    pdn: u32,
    attr: &AhAttr,
    port_rate: u32,
) -> Result<AddressVector> {
    check_ah_attr(pdn, attr, 15)?;
    let last_gid = u32::from(av::GIDS_PER_PORT) - 1;
    Error::at_most("sgid_index", attr.grh.sgid_index.into(), "a port's last", last_gid)?;
    Ok(av::vector(pdn, attr, av::rate_code(generation, attr.static_rate, port_rate)))
}

impl AddressHandle {
    /// For an Arbel, in the PD numbered `pdn`. The port runs at `port_rate` times 2.5 Gb/s, which
    /// matters only if `attr` has a `static_rate`.
    pub fn arbel(pdn: u32, attr: &AhAttr, port_rate: u32) -> Result<Self> {
        Ok(Self { format: Format::Arbel, vector: vector(Generation::Arbel, pdn, attr, port_rate)? })
    }

    /// For a Tavor, which fetches the bytes of [`AddressHandle::tavor_vector`] from `address` in the
    /// region that has `lkey`. They must stay there until the request completes.
    pub fn tavor(lkey: u32, address: u64) -> Self {
        Self { format: Format::Tavor, vector: av::stored_at(lkey, address) }
    }

    /// The address vector to store for a Tavor. The arguments are those of [`AddressHandle::arbel`].
    pub fn tavor_vector(pdn: u32, attr: &AhAttr, port_rate: u32) -> Result<[u8; 32]> {
        let [[a, b], [c, d]] = vector(Generation::Tavor, pdn, attr, port_rate)?.words;
        let mut bytes = [0; 32];
        bytes.copy_from_slice([a, b, c, d].map(Be64::to_bytes).as_flattened());
        Ok(bytes)
    }
}
