//! Finding the mappings behind a range of a program's addresses.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{BufRead, BufReader, Split};
use std::ops::Range;

use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
}

/// `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct ProcmapQuery {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    vma_start: u64,
    vma_end: u64,
    vma_flags: u64,
    /// The mapping's file, and buffers for its name and build id, which stay null.
    rest: [u64; 7],
}

const PROCMAP_QUERY: Opcode = opcode::read_write::<ProcmapQuery>(b'f', 17);
const VMA_READABLE: u64 = 1;
const VMA_WRITABLE: u64 = 2;

/// Asks an open `/proc/PID/maps` for the mapping at `address`. Before Linux 6.11 this fails.
pub fn query(maps: &File, address: u64) -> Result<Option<Mapping>, Errno> {
    let size = size_of::<ProcmapQuery>() as u64;
    let mut query = ProcmapQuery { size, query_addr: address, ..ProcmapQuery::default() };
    // SAFETY: the structure is the one that this ioctl takes, and names no buffer.
    match unsafe { ioctl(maps, Updater::<PROCMAP_QUERY, _>::new(&mut query)) } {
        Ok(()) => Ok(Some(Mapping {
            range: query.vma_start..query.vma_end,
            readable: query.vma_flags & VMA_READABLE != 0,
            writable: query.vma_flags & VMA_WRITABLE != 0,
        })),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// The text of `/proc/PID/maps`, which can only be read from its start.
pub struct Listing<'a>(Split<BufReader<&'a File>>);

impl<'a> Listing<'a> {
    pub fn new(maps: &'a File) -> Self {
        Self(BufReader::new(maps).split(b'\n'))
    }

    /// The mapping at `address`, which lies behind those found before.
    pub fn find(&mut self, address: u64) -> Option<Mapping> {
        let lines = self.0.by_ref().map_while(Result::ok);
        let mut mappings = lines.filter_map(|line| parse(&String::from_utf8_lossy(&line)));
        mappings.find(|mapping| mapping.range.end > address).filter(|it| it.range.start <= address)
    }
}

fn parse(line: &str) -> Option<Mapping> {
    let (start, rest) = line.split_once('-')?;
    let (end, rights) = rest.split_once(' ')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some(Mapping { range, readable: rights.starts_with('r'), writable: rights.get(1..2)? == "w" })
}
