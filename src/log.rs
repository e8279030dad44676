//! What `FERRULE_LOG=1` prints. Nothing here allocates.

use std::ffi::CStr;
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static ENABLED: AtomicBool = AtomicBool::new(false);

pub fn enable(is_on: bool) {
    ENABLED.store(is_on, Ordering::Relaxed);
}

#[inline]
pub fn is_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}

/// Prints to stderr in one write, so that threads do not interleave.
pub fn print(message: fmt::Arguments) {
    // Room for a WQE with the most entries.
    let mut buffer = [0; 6144];
    let length = format_into(&mut buffer, format_args!("ferrule: {message}\n"));
    // If stderr is closed there is nobody to tell.
    let _ = io::stderr().write_all(buffer.get(..length).unwrap_or_default());
}

/// Writes `text` as a C string, cut to fit, and returns its length.
pub fn format_into<const N: usize>(buffer: &mut [u8; N], text: fmt::Arguments) -> usize {
    let mut cursor = io::Cursor::new(buffer.get_mut(..N - 1).unwrap_or_default());
    // The only possible error is that the text was cut.
    let _ = cursor.write_fmt(text);
    let length = usize::try_from(cursor.position()).unwrap_or_default();
    if let Some(end) = buffer.get_mut(length) {
        *end = 0;
    }
    length
}

/// Like [`format_into`], for a text that is handed to C at once.
pub fn c_string<'a, const N: usize>(buffer: &'a mut [u8; N], text: fmt::Arguments) -> &'a CStr {
    format_into(buffer, text);
    CStr::from_bytes_until_nul(buffer).unwrap_or_default()
}
