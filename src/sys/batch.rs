//! The requests between `ibv_wr_start` and `ibv_wr_complete`, gathered into an ordinary list.
//!
//! They cannot be built in the ring: the card reads ahead, so it could keep part of a WQE that is
//! then aborted.

use std::ptr;

use super::Raw;
use super::objects::Ah;
use super::request::{PostedSend, SendRequest};
use crate::error::unlikely;
use crate::mem::reserve;
use crate::request::{Capabilities, SendFlags, Sge};
use crate::{Error, Result};

/// The vectors never grow, so the pointers between them stay good.
pub struct Batch {
    requests: Vec<SendRequest<'static>>,
    entries: Vec<Sge>,
    inline_bytes: Vec<u8>,
    limits: Capabilities,
    /// The first mistake, and the `wr_id` that it belongs to.
    mistake: Option<(u64, Error)>,
}

// SAFETY: it points at itself and at verbs objects, which belong to no thread.
unsafe impl Send for Batch {}

impl Batch {
    /// Room for a whole send queue. Pages that no batch reaches are never touched.
    pub fn new(limits: Capabilities) -> Result<Self> {
        let depth = limits.max_send_wr as usize;
        let (mut requests, mut entries, mut inline_bytes) = (Vec::new(), Vec::new(), Vec::new());
        reserve(&mut requests, depth)?;
        reserve(&mut entries, depth * limits.max_send_sge.max(1) as usize)?;
        reserve(&mut inline_bytes, depth * limits.max_inline_data as usize)?;
        Ok(Self { requests, entries, inline_bytes, limits, mistake: None })
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.requests.clear();
        self.entries.clear();
        self.inline_bytes.clear();
        self.mistake = None;
    }

    /// The first request and the length of the list, or the first mistake.
    #[inline(always)]
    pub fn list(&self) -> Result<Option<(&PostedSend, usize)>, (u64, Error)> {
        if let Some(mistake) = self.mistake {
            unlikely();
            return Err(mistake);
        }
        // SAFETY: every pointer in the list is the program's, or leads into this batch.
        let first = self.requests.first().map(|first| unsafe { &*ptr::from_ref(first).cast() });
        Ok(first.map(|first| (first, self.requests.len())))
    }

    #[cold]
    pub fn fail(&mut self, wr_id: u64, error: Error) {
        self.mistake.get_or_insert((wr_id, error));
    }

    /// Adds a request. Its flags are those of the QP's `wr_flags`, but only a setter makes it inline.
    #[inline(always)]
    pub fn push(&mut self, request: SendRequest<'static>, wr_id: u64, flags: SendFlags) {
        let count = self.requests.len();
        let Some(place) = self.requests.spare_capacity_mut().first_mut() else {
            return self.overflow(wr_id);
        };
        let added = place.write(request);
        (added.wr_id, added.send_flags) = (wr_id, SendFlags(flags.0 & !SendFlags::INLINE.0));
        let added = self.requests.as_ptr().wrapping_add(count);
        if let Some(previous) = self.requests.last_mut() {
            previous.next = added;
        }
        // SAFETY: the new request has just been written, within the capacity.
        unsafe { self.requests.set_len(count + 1) };
    }

    #[cold]
    #[inline(never)]
    fn overflow(&mut self, wr_id: u64) {
        let (requests, room) = (self.requests.len() + 1, self.limits.max_send_wr);
        self.fail(wr_id, Error::NoRoom { requests, room });
    }

    /// Applies a setter to the newest request.
    #[inline(always)]
    fn set(
        &mut self,
        setter: impl FnOnce(&mut SendRequest<'static>, &mut Vec<Sge>, &mut Vec<u8>) -> Result<()>,
    ) {
        let Some(request) = self.requests.last_mut() else {
            return self.fail(0, Error::Misuse { rule: "a setter came before any operation" });
        };
        if let Err(error) = setter(request, &mut self.entries, &mut self.inline_bytes) {
            let wr_id = request.wr_id;
            self.fail(wr_id, error);
        }
    }

    #[inline(always)]
    pub fn set_destination(&mut self, ah: Option<&Raw<Ah>>, qpn: u32, qkey: u32) {
        self.set(|request, _, _| {
            request.set_destination(ah.map_or(ptr::null(), |ah| ah.get()), qpn, qkey);
            Ok(())
        });
    }

    #[inline(always)]
    pub fn set_remote_srq(&mut self, number: u32) {
        self.set(|request, _, _| {
            request.qp_type = number;
            Ok(())
        });
    }

    #[inline(always)]
    pub fn set_entries(&mut self, list: &[Sge]) {
        let limit = self.limits.max_send_sge;
        self.set(|request, entries, _| {
            if list.len() > limit as usize {
                let count = list.len() as u64;
                return Err(Error::TooManyEntries { count, limit_name: "max_send_sge", limit });
            }
            request.set_entries(append(entries, list)?, list.len(), false);
            Ok(())
        });
    }

    /// Copies the pieces now, since the program may reuse them at once.
    #[inline(always)]
    pub fn set_inline<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]> + Clone) {
        let limit = self.limits.max_inline_data;
        self.set(|request, entries, inline_bytes| {
            let bytes = pieces.clone().fold(0u64, |sum, p| sum.saturating_add(p.len() as u64));
            let length = u32::try_from(bytes).ok().filter(|&length| length <= limit);
            let length = length.ok_or(Error::TooMuchInline { bytes, limit })?;
            let start = inline_bytes.as_ptr().wrapping_add(inline_bytes.len());
            for piece in pieces {
                append(inline_bytes, piece)?;
            }
            let entry = Sge { address: start.expose_provenance() as u64, length, lkey: 0 };
            request.set_entries(append(entries, &[entry])?, usize::from(length > 0), true);
            Ok(())
        });
    }
}

/// Appends within the vector's capacity, and says where.
#[inline(always)]
fn append<T: Copy>(vector: &mut Vec<T>, items: &[T]) -> Result<*const T> {
    if items.len() > vector.capacity() - vector.len() {
        return Err(Error::Misuse { rule: "the data of a request was set more than once" });
    }
    let start = vector.as_ptr().wrapping_add(vector.len());
    vector.extend_from_slice(items);
    Ok(start)
}
