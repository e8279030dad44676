//! `struct ibv_send_wr` and `struct ibv_recv_wr`. The posting paths read the program's own
//! structures, field by field, as each is needed.

mod class;
mod posted;
mod send;

use std::ptr::NonNull;
use std::slice;

pub use class::{Class, Gathered, Inlined, Single};
pub use posted::{Posted, PostedReceive, PostedSend};
pub use send::{BindInfo, InlineData, Payload, Region, SendRequest, TypeOneBind, Window};

use crate::error::{refuse, unlikely};
use crate::request::Sge;
use crate::{Error, Result};

/// The most entries that a request may have, and what the program knows that number as.
#[derive(Clone, Copy)]
pub struct EntryLimit {
    pub most: u32,
    pub name: &'static str,
}

/// # Safety
/// `first` is null, or the start of `count` entries that live for `'a`.
#[inline(always)]
unsafe fn entries<'a>(first: *const Sge, count: i32, limit: EntryLimit) -> Result<&'a [Sge]> {
    // A negative count is caught as a huge one.
    if count.cast_unsigned() > limit.most {
        return refuse(match u64::try_from(count) {
            Ok(count) => Error::TooManyEntries { count, limit_name: limit.name, limit: limit.most },
            Err(_) => Error::invalid("num_sge", count, "it cannot be negative"),
        });
    }
    match NonNull::new(first.cast_mut()) {
        Some(first) => {
            // SAFETY: the caller's promise.
            Ok(unsafe { slice::from_raw_parts(first.as_ptr(), count.cast_unsigned() as usize) })
        }
        None if count == 0 => Ok(&[]),
        None => refuse(Error::Missing { field: "sg_list" }),
    }
}

/// The entry, unless it is missing, empty or too long.
///
/// # Safety
/// `entry` is null, or lives for `'a`.
#[inline(always)]
unsafe fn plain_entry<'a>(entry: *const Sge) -> Option<&'a Sge> {
    // SAFETY: the caller's promise.
    match unsafe { entry.as_ref() } {
        Some(entry) if entry.is_plain() => Some(entry),
        _ => {
            unlikely();
            None
        }
    }
}
