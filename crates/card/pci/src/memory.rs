//! The guest's RAM, the card's context memory (ICM) in it, and translation through MTTs.
//!
//! The transport knows one flat address space for each program. Here an address whose top six bits
//! are 0 is a bus address. In any other they are a page shift, and the rest is an offset in the
//! buffer that the whole MTT table would describe with pages of that size.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};
use std::sync::atomic::{Ordering, fence};

use ferrule_rings::{Fault, Memory};
use rustix::io::{self, Errno};
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

const SHIFT_POSITION: u32 = 58;
const OFFSET_MASK: u64 = (1 << SHIFT_POSITION) - 1;
const MTT_SIZE: u64 = 8;
const MTT_PRESENT: u64 = 1;
// These bound what a guest can make the card hold.
const MOST_RANGES: usize = 1 << 20;
const MOST_FILES: usize = 256;

/// The address of the buffer whose first MTT is `mtt_offset` bytes into the table, if a card has
/// pages of that size.
pub(crate) fn mtt_buffer(mtt_offset: u64, page_shift: u32) -> Option<u64> {
    let page_size = (9..=32).contains(&page_shift).then(|| 1 << page_shift)?;
    let offset = (mtt_offset / MTT_SIZE).checked_mul(page_size)?;
    (offset <= OFFSET_MASK).then_some(u64::from(page_shift) << SHIFT_POSITION | offset)
}

/// The part of a file that the card may use.
struct Ram {
    file: Rc<MmapRegion>,
    bytes: Range<u64>,
    writable: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    device: u64,
    inode: u64,
    length: u64,
    writable: bool,
}

#[derive(Default)]
pub(crate) struct GuestMemory {
    /// By bus address.
    ram: RefCell<BTreeMap<u64, Ram>>,
    /// Behind an IOMMU, RAM comes page by page. A mapping and a descriptor for each page would
    /// soon pass the process's limits, so each file is mapped once, whole.
    files: RefCell<HashMap<FileKey, Weak<MmapRegion>>>,
    /// The bus addresses behind each range of ICM, by its ICM address.
    icm: RefCell<BTreeMap<u64, Range<u64>>>,
    /// The ICM address of the MTT table.
    pub mtt_base: Cell<u64>,
}

impl GuestMemory {
    pub fn map_ram(
        &self,
        address: u64,
        size: u64,
        file: File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let file = self.map_file(file, writable)?;
        // An access beyond the end of the file would be a SIGBUS.
        let end = offset.checked_add(size).filter(|&end| end <= file.len() as u64);
        let bytes = offset..end.ok_or(Errno::INVAL)?;
        let mut ram = self.ram.borrow_mut();
        if ram.len() >= MOST_RANGES {
            return Err(Errno::NOSPC);
        }
        ram.insert(address, Ram { file, bytes, writable });
        Ok(())
    }

    fn map_file(&self, file: File, writable: bool) -> io::Result<Rc<MmapRegion>> {
        let found = file.metadata().or(Err(Errno::INVAL))?;
        let key =
            FileKey { device: found.dev(), inode: found.ino(), length: found.len(), writable };
        let mut files = self.files.borrow_mut();
        if let Some(mapping) = files.get(&key).and_then(Weak::upgrade) {
            return Ok(mapping);
        }
        files.retain(|_, mapping| mapping.strong_count() > 0);
        if files.len() >= MOST_FILES {
            return Err(Errno::NOSPC);
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, writable);
        let mapping = MmapRegion::build(
            Some(FileOffset::new(file, 0)),
            usize::try_from(key.length).or(Err(Errno::INVAL))?,
            protection.bits().cast_signed(),
            MapFlags::SHARED.bits().cast_signed(),
        );
        let mapping = Rc::new(mapping.or(Err(Errno::INVAL))?);
        files.insert(key, Rc::downgrade(&mapping));
        Ok(mapping)
    }

    pub fn unmap_ram(&self, address: u64, size: u64) {
        remove_range(&mut self.ram.borrow_mut(), address, size);
    }

    /// Says whether there was room to note the range.
    pub fn map_icm(&self, address: u64, bus_addresses: Range<u64>) -> bool {
        let mut icm = self.icm.borrow_mut();
        let has_room = icm.len() < MOST_RANGES;
        if has_room {
            icm.insert(address, bus_addresses);
        }
        has_room
    }

    pub fn unmap_icm(&self, address: u64, size: u64) {
        remove_range(&mut self.icm.borrow_mut(), address, size);
    }

    /// The bus address behind an ICM address.
    pub fn icm_to_bus(&self, address: u64) -> Option<u64> {
        let icm = self.icm.borrow();
        let (start, bus_addresses) = icm.range(..=address).next_back()?;
        bus_addresses.start.checked_add(address - start).filter(|bus| bus_addresses.contains(bus))
    }

    pub fn get<T: FromBytes + IntoBytes>(&self, address: u64) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes()).map(|()| value)
    }

    /// The bus address for `address`, and how many bytes follow it in its page. No command
    /// announces a change to an MTT, so each access reads its own.
    fn translate(&self, address: u64) -> Option<(u64, u64)> {
        let (shift, offset) = (address >> SHIFT_POSITION, address & OFFSET_MASK);
        if shift == 0 {
            return Some((address, u64::MAX));
        }
        let entry = self.mtt_base.get().checked_add((offset >> shift) * MTT_SIZE)?;
        let entry = self.icm_to_bus(entry).filter(|&bus| bus <= OFFSET_MASK - MTT_SIZE)?;
        let mtt = self.get::<U64>(entry).ok()?.get();
        let (page_size, within) = (1 << shift, offset % (1 << shift));
        let bus_address = (mtt & !(MTT_SIZE - 1)).checked_add(within)?;
        (mtt & MTT_PRESENT != 0).then_some((bus_address, page_size - within))
    }

    /// Calls `copy` for each contiguous piece of RAM, with the piece's place in the whole access.
    fn access(
        &self,
        address: u64,
        length: usize,
        writes: bool,
        mut copy: impl FnMut(VolatileSlice<'_>, Range<usize>),
    ) -> Option<()> {
        let ram = self.ram.borrow();
        let mut done = 0;
        while done < length {
            let (bus_address, in_page) = self.translate(address.checked_add(done as u64)?)?;
            let (start, range) = ram.range(..=bus_address).next_back()?;
            let offset = range.bytes.start.checked_add(bus_address - start)?;
            let contiguous = in_page.min(range.bytes.end.saturating_sub(offset));
            let piece = (length - done).min(usize::try_from(contiguous).ok()?);
            if piece == 0 || writes && !range.writable {
                return None;
            }
            let slice = range.file.get_slice(usize::try_from(offset).ok()?, piece).ok()?;
            copy(slice, done..done + piece);
            done += piece;
        }
        // The guest runs meanwhile, and must see an entry before the owner bit that hands it over.
        fence(Ordering::SeqCst);
        Some(())
    }
}

fn remove_range<T>(ranges: &mut BTreeMap<u64, T>, address: u64, size: u64) {
    ranges.extract_if(address..address.saturating_add(size), |_, _| true).for_each(drop);
}

impl Memory for GuestMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let length = into.len();
        self.access(address, length, false, |ram, piece| {
            ram.copy_to(&mut into[piece]);
        })
        .ok_or(Fault { address, length })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.access(address, bytes.len(), true, |ram, piece| ram.copy_from(&bytes[piece]))
            .ok_or(Fault { address, length: bytes.len() })
    }
}
