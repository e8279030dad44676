//! A program as the kernel sees it: its memory, its mappings and its descriptors.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferrule_rings::{Fault, Memory};
use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::file::Inode;
use crate::mappings::{self, Listing};
use crate::refusal::Refusal;

pub(crate) const PAGE: u64 = 4096;

pub struct Program {
    pub pid: u32,
    pub memory: Rc<dyn Memory>,
    /// The calling thread's `/proc/thread-self`, which names it in any PID namespace.
    pub proc_dir: OwnedFd,
}

/// Room for a response in a program's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UserBuffer {
    pub address: u64,
    pub len: usize,
}

impl UserBuffer {
    pub fn split_at(self, len: usize) -> (UserBuffer, UserBuffer) {
        let len = len.min(self.len);
        (
            UserBuffer { len, ..self },
            UserBuffer { address: self.address.wrapping_add(len as u64), len: self.len - len },
        )
    }
}

/// Reads a `T` from `bytes`, cut or extended with zeros to fit.
pub(crate) fn zero_extend<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

/// How the pages of a range are to be pinned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pin {
    Read,
    Write,
    /// For writing, unless the range lies in one read-only mapping. mlx4 pins a region without write access so, to let
    /// a re-registration add that access.
    WriteUnlessReadOnly,
}

impl Program {
    pub(crate) fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        self.memory.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub(crate) fn read_bytes(&self, address: u64, len: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; len];
        self.memory.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn write(
        &self,
        address: u64,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result<(), Fault> {
        self.memory.write(address, value.as_bytes())
    }

    /// Fills `room` with `value`, cut or extended with zeros to fit.
    pub(crate) fn fill(
        &self,
        room: UserBuffer,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result<(), Fault> {
        let mut bytes = value.as_bytes().to_vec();
        bytes.resize(room.len, 0);
        if bytes.is_empty() { Ok(()) } else { self.memory.write(room.address, &bytes) }
    }

    /// A file in the program's `/proc` folder.
    fn proc_file(&self, path: &str) -> Result<File, Refusal> {
        Ok(openat(&self.proc_dir, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub(crate) fn proc_lines(
        &self,
        path: &str,
    ) -> Result<impl Iterator<Item = String> + use<>, Refusal> {
        let file = self.proc_file(path)?;
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        Ok(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
    }

    /// The addresses of the interfaces in the program's network namespace.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        let lines = |path| self.proc_lines(path).into_iter().flatten();
        // Each IPv4 address has a line, and below it one for each of its routes.
        let mut leaf = None;
        let ipv4 = lines("net/fib_trie").filter_map(|line| {
            if let Some((_, address)) = line.split_once("|-- ") {
                leaf = address.parse().ok();
            }
            leaf.filter(|_| line.ends_with("/32 host LOCAL"))
        });
        let ipv6 = lines("net/if_inet6").filter_map(|line| {
            let bits = u128::from_str_radix(line.split(' ').next()?, 16).ok()?;
            Some(Ipv6Addr::from_bits(bits).into())
        });
        ipv4.chain(ipv6).collect()
    }

    /// The file behind one of the program's descriptors.
    pub(crate) fn inode(&self, descriptor: i32) -> Option<Inode> {
        self.proc_inode(&format!("fd/{descriptor}"))
    }

    pub(crate) fn proc_inode(&self, path: &str) -> Option<Inode> {
        let stat = statat(&self.proc_dir, path, AtFlags::empty()).ok()?;
        Some((stat.st_dev, stat.st_ino))
    }

    /// A descriptor's file, with a descriptor of ours that keeps the file in being but gives no access to it.
    pub(crate) fn hold(&self, descriptor: i32) -> Option<(Inode, OwnedFd)> {
        let held = openat(
            &self.proc_dir,
            format!("fd/{descriptor}"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        );
        self.inode(descriptor).zip(held.ok())
    }

    /// Checks `what` as pinning it would, since DMA itself ignores page protection. Tells whether all is writable.
    pub(crate) fn pin(
        &self,
        what: &'static str,
        start: u64,
        length: u64,
        pin: Pin,
    ) -> Result<bool, Refusal> {
        let end = start.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE));
        let end = end.filter(|&end| end > start).ok_or(Refusal::NoPages { what, start, length })?;
        let refuse =
            |address, problem| Refusal::Unpinnable { what, start, length, address, problem };

        let maps = self.proc_file("maps")?;
        let mut listing = Listing::new(&maps);
        let (mut next, mut writable) = (start, true);
        while next < end {
            let mapping = mappings::query(&maps, next).unwrap_or_else(|_| listing.find(next));
            let mapping = mapping.ok_or_else(|| refuse(next, "is not mapped"))?;
            let holds_all = next == start && mapping.range.end >= end;
            let problem = match pin {
                _ if mapping.writable => None,
                _ if !mapping.readable => Some("is mapped with PROT_NONE"),
                Pin::Write => Some("is read-only, and the access asked for lets the card write"),
                Pin::WriteUnlessReadOnly if !holds_all => Some(
                    "is read-only\nmlx4 pins a region for writing unless one mapping holds all of it; register each mapping by itself",
                ),
                Pin::Read | Pin::WriteUnlessReadOnly => None,
            };
            if let Some(problem) = problem {
                return Err(refuse(next, problem));
            }
            (next, writable) = (mapping.range.end, writable && mapping.writable);
        }
        Ok(writable)
    }
}
