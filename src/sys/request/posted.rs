//! Requests as programs post them: in lists, and with addresses that are their own.

use super::{EntryLimit, InlineData, SendRequest, entries, plain_entry};
use crate::error::{refuse, unlikely};
use crate::request::Sge;
use crate::{Error, Result};

/// A request that a program posted, as opposed to one that was only built. Its entries are known
/// to be addresses in this process.
#[repr(transparent)]
pub struct PostedSend(pub(super) SendRequest<'static>);

impl PostedSend {
    /// # Safety
    /// All that the request points at comes from the program, and outlives the result.
    pub unsafe fn new(request: SendRequest<'static>) -> Self {
        Self(request)
    }

    #[inline(always)]
    pub fn request(&self) -> &SendRequest<'_> {
        &self.0
    }

    /// The destination address that starts an Ethernet frame, however the frame is split up.
    #[inline(always)]
    pub fn destination_mac(&self, limit: EntryLimit) -> Result<[u8; 6]> {
        // SAFETY: the list is null, or as long as the request says.
        let entries = unsafe { entries(self.0.sg_list, self.0.num_sge, limit) }?;
        // SAFETY: like the stock provider, we require a raw packet's memory to be registered at its
        // own address. It can then be read like inline data.
        let mut pieces =
            entries.iter().map(|&entry| unsafe { InlineData::from_entry(entry) }.bytes());
        if let Some(&mac) = pieces.clone().next().and_then(|piece| piece.first_chunk()) {
            return Ok(mac);
        }
        let mut mac = [0; 6];
        match mac.iter_mut().zip(pieces.by_ref().flatten()).map(|(to, from)| *to = *from).count() {
            6 => Ok(mac),
            length => {
                let rule = "an Ethernet frame starts with a 6-byte address";
                refuse(Error::invalid("the length", i64::try_from(length).unwrap_or(0), rule))
            }
        }
    }
}

/// `struct ibv_recv_wr`.
#[repr(C)]
pub struct PostedReceive {
    pub(in crate::sys) wr_id: u64,
    pub(in crate::sys) next: *const PostedReceive,
    pub(in crate::sys) sg_list: *const Sge,
    pub(in crate::sys) num_sge: i32,
}

impl PostedReceive {
    /// The entry, if the request has exactly one and it is plain.
    #[inline(always)]
    pub fn only_entry(&self) -> Option<&Sge> {
        if self.num_sge != 1 {
            unlikely();
            return None;
        }
        // SAFETY: the list is null, or has the one entry.
        unsafe { plain_entry(self.sg_list) }
    }

    #[inline(always)]
    pub fn entries(&self, limit: EntryLimit) -> Result<&[Sge]> {
        // SAFETY: the list is null, or as long as the request says.
        unsafe { entries(self.sg_list, self.num_sge, limit) }
    }
}

/// A request in a list.
pub trait Posted {
    fn wr_id(&self) -> u64;
    fn next(&self) -> Option<&Self>;
}

impl Posted for PostedSend {
    #[inline(always)]
    fn wr_id(&self) -> u64 {
        self.0.wr_id
    }

    #[inline(always)]
    fn next(&self) -> Option<&Self> {
        // SAFETY: the link is null, or leads to another posted request.
        unsafe { self.0.next.cast::<Self>().as_ref() }
    }
}

impl Posted for PostedReceive {
    #[inline(always)]
    fn wr_id(&self) -> u64 {
        self.wr_id
    }

    #[inline(always)]
    fn next(&self) -> Option<&Self> {
        // SAFETY: the link is null, or leads to another posted request.
        unsafe { self.next.as_ref() }
    }
}
