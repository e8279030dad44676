//! The kinds of send request that are common enough for a posting path of their own.
//!
//! Each type is a request that is known to be of its kind, so its path need not look again.

use std::hint::assert_unchecked;

use super::{EntryLimit, InlineData, PostedSend, entries, plain_entry};
use crate::Result;
use crate::error::unlikely;
use crate::request::{Opcode, SendFlags, Sge};

pub enum Class<'a> {
    Single(Single<'a>),
    Inlined(Inlined<'a>),
    Gathered(Gathered<'a>),
    Other,
}

const LAST_SEND_OR_WRITE: u32 = Opcode::SendImmediate as u32;
const LAST_TRANSFER: u32 = Opcode::FetchAdd as u32;

impl PostedSend {
    #[inline(always)]
    pub fn class(&self) -> Class<'_> {
        let request = &self.0;
        let is_inline = request.send_flags.has(SendFlags::INLINE);
        // Marking the exits as unlikely keeps each test a branch of its own, which is cheapest.
        let other = || {
            unlikely();
            if !is_inline && request.opcode <= LAST_TRANSFER {
                Class::Gathered(Gathered(self))
            } else {
                Class::Other
            }
        };
        if request.num_sge != 1 {
            return other();
        }
        if request.opcode > LAST_SEND_OR_WRITE {
            return other();
        }
        // SAFETY: the list is null, or has the one entry.
        match unsafe { plain_entry(request.sg_list) } {
            Some(_) if is_inline => Class::Inlined(Inlined(self)),
            Some(_) => Class::Single(Single(self)),
            None => Class::Other,
        }
    }
}

macro_rules! classes {
    ($($(#[$doc:meta])* $name:ident: $last_opcode:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<'a>(&'a PostedSend);

        impl<'a> $name<'a> {
            #[inline(always)]
            pub fn posted(self) -> &'a PostedSend {
                self.0
            }

            #[inline(always)]
            pub fn raw_opcode(self) -> u32 {
                let opcode = self.0.0.opcode;
                // SAFETY: `class` checked it.
                unsafe { assert_unchecked(opcode <= $last_opcode) };
                opcode
            }
        }
    )*};
}

classes! {
    /// A send or a write of one plain entry.
    Single: LAST_SEND_OR_WRITE;
    /// A send or a write of one piece of inline data, which is not empty.
    Inlined: LAST_SEND_OR_WRITE;
    /// Any other send, write, read or atomic without inline data.
    Gathered: LAST_TRANSFER;
}

impl<'a> Single<'a> {
    #[inline(always)]
    pub fn entry(self) -> &'a Sge {
        // SAFETY: `class` found it.
        unsafe { &*self.0.0.sg_list }
    }
}

impl<'a> Inlined<'a> {
    #[inline(always)]
    pub fn piece(self) -> InlineData<'a> {
        // SAFETY: `class` found it, not empty and in a request that is marked inline.
        unsafe {
            let piece = *self.0.0.sg_list.cast::<InlineData>();
            assert_unchecked(piece.len() > 0);
            piece
        }
    }
}

impl<'a> Gathered<'a> {
    #[inline(always)]
    pub fn entries(self, limit: EntryLimit) -> Result<&'a [Sge]> {
        // SAFETY: the list is null, or as long as the request says.
        unsafe { entries(self.0.0.sg_list, self.0.0.num_sge, limit) }
    }
}
