//! Reads the process's own mappings without `malloc`, from inside which it may be called.

use std::ops::Range;

use rustix::fs::{Mode, OFlags};

pub struct Mapping {
    pub range: Range<usize>,
    pub is_shared: bool,
    /// Where the System V segment that it belongs to was attached.
    pub segment: Option<usize>,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.utf8_chunks().next()?.valid().split_ascii_whitespace();
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let (range, rights, offset) = (hex(start)?..hex(end)?, fields.next()?, fields.next()?);
        let is_segment = fields.nth(2).is_some_and(|path| path.starts_with("/SYSV"));
        let segment = range.start.checked_sub(hex(offset)?).filter(|_| is_segment);
        Some(Self { range, is_shared: rights.ends_with('s'), segment })
    }
}

pub fn for_each(mut visit: impl FnMut(Mapping)) {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let Ok(maps) = rustix::fs::open(c"/proc/thread-self/maps", flags, Mode::empty()) else {
        return;
    };
    // Only the start of a line matters.
    let (mut chunk, mut line, mut length) = ([0; 1024], [0; 96], 0);
    while let Ok(count @ 1..) = rustix::io::read(&maps, &mut chunk) {
        for &byte in &chunk[..count] {
            if byte == b'\n' {
                Mapping::parse(&line[..length]).into_iter().for_each(&mut visit);
                length = 0;
            } else if length < line.len() {
                line[length] = byte;
                length += 1;
            }
        }
    }
}
