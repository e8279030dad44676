//! Progress lines, for commands whose work must go on when nobody reads them.

use std::fmt::Display;
use std::io::{self, Write};

/// Unlike `println!`, it does not panic on a closed pipe.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
