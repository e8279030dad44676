//! What `FERRULE_LOG=1` prints. Nothing here allocates.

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
    let line = c_string::<6144>(format_args!("ferrule: {message}\n"));
    // If stderr is closed there is nobody to tell.
    let _ = io::stderr().write_all(line.split(|&byte| byte == 0).next().unwrap_or_default());
}

/// `text`, cut to fit, then at least one zero.
pub fn c_string<const N: usize>(text: fmt::Arguments) -> [u8; N] {
    let mut buffer = [0; N];
    // The only possible error is that the text was cut.
    let _ = buffer.get_mut(..N - 1).unwrap_or_default().write_fmt(text);
    buffer
}
