//! The PCI function: its registers, and what a read or write of each does.

use std::rc::Rc;
use std::time::Instant;

use ferrule_transport::Fabric;
use zerocopy::IntoBytes;

use crate::board::{Board, bar0, bar2};
use crate::config_space::ConfigSpace;
use crate::hca::{Hca, Hcr};
use crate::interrupts::Interrupts;
use crate::memory::GuestMemory;

/// One of the function's address spaces.
#[derive(Clone, Copy)]
pub(crate) enum Region {
    Registers,
    Doorbells,
    Config,
}

impl Region {
    pub fn size(self) -> u64 {
        match self {
            Self::Registers => bar0::SIZE,
            Self::Doorbells => bar2::SIZE,
            Self::Config => size_of::<ConfigSpace>() as u64,
        }
    }
}

/// A card that a VMM can plug into its guest.
pub struct Function {
    config: ConfigSpace,
    hcr: Hcr,
    /// A semaphore, by which a driver makes sure that no other is running the card.
    owned: bool,
    hca: Hca,
    pub(crate) memory: Rc<GuestMemory>,
    pub(crate) interrupts: Interrupts,
}

impl Function {
    /// Takes over `board.device`, or gives `None` if the fabric has no such card with two ports.
    pub fn new(fabric: &mut Fabric, board: Board) -> Option<Self> {
        let memory = Rc::<GuestMemory>::default();
        Some(Self {
            config: ConfigSpace::new(&board),
            hcr: Hcr::default(),
            owned: false,
            hca: Hca::new(fabric, board, Rc::clone(&memory))?,
            memory,
            interrupts: Interrupts::default(),
        })
    }

    /// Tells the guest what has happened on the fabric since the last call.
    pub fn serve_interrupts(&mut self, fabric: &mut Fabric) {
        self.hca.take_vectors(fabric).into_iter().for_each(|vector| self.interrupts.raise(vector));
    }

    /// Frees all that the guest had, and lets go of its RAM. The next VMM finds a fresh card.
    pub fn unplug(&mut self, fabric: &mut Fabric) {
        self.reset(fabric);
        self.memory.unmap_ram(0, u64::MAX);
        self.interrupts = Interrupts::default();
    }

    /// Takes the card out of the fabric for good.
    pub fn remove(mut self, fabric: &mut Fabric) {
        self.unplug(fabric);
        fabric.remove_process(self.hca.driver());
    }

    /// A reset of the bus, as at a reboot.
    pub(crate) fn reset(&mut self, fabric: &mut Fabric) {
        self.owned = false;
        self.reset_firmware(fabric);
    }

    fn reset_firmware(&mut self, fabric: &mut Fabric) {
        self.hca.close(fabric);
        self.memory.unmap_icm(0, u64::MAX);
        self.hcr = Hcr::default();
        self.interrupts.clear_line();
    }

    /// Fills `into`, which starts as zeros, from an access that lies inside the region.
    pub(crate) fn read(&mut self, fabric: &Fabric, region: Region, offset: u64, into: &mut [u8]) {
        match region {
            Region::Config => read_register(0, self.config.as_bytes(), offset, into),
            Region::Doorbells => {}
            Region::Registers if offset == bar0::OWNER => {
                into.fill(std::mem::replace(&mut self.owned, true).into());
            }
            Region::Registers => {
                let clock = fabric.clock(self.hca.device(), Instant::now());
                read_register(bar0::CLOCK, &clock.to_be_bytes(), offset, into);
                read_register(bar0::HCR, self.hcr.as_bytes(), offset, into);
            }
        }
    }

    /// `posted` says that the guest has not waited for this write.
    pub(crate) fn write(
        &mut self,
        fabric: &mut Fabric,
        region: Region,
        offset: u64,
        bytes: &[u8],
        posted: bool,
    ) {
        match (region, offset) {
            (Region::Config, _) => {
                self.config.write(usize::try_from(offset).unwrap_or_default(), bytes);
            }
            (Region::Doorbells, _) => self.hca.store(fabric, offset, bytes, posted),
            (Region::Registers, bar0::OWNER) => self.owned = false,
            (Region::Registers, bar0::RESET) => self.reset_firmware(fabric),
            (Region::Registers, bar0::HCR..bar0::OWNER) => {
                let register = self.hcr.as_mut_bytes().iter_mut().zip(bar0::HCR..);
                let written = register.skip_while(|&(_, at)| at < offset).zip(bytes);
                written.for_each(|((byte, _), &new)| *byte = new);
                if self.hcr.is_posted() {
                    self.hca.execute(fabric, &mut self.hcr);
                }
            }
            // The register has 64 bits, of which the driver writes one half.
            (Region::Registers, _) if offset & !4 == bar0::CLEAR_INTERRUPT => {
                self.interrupts.clear_line();
            }
            (Region::Registers, _) => {}
        }
        self.serve_interrupts(fabric);
    }
}

/// Answers a read that starts inside the register at `base`.
fn read_register(base: u64, register: &[u8], offset: u64, into: &mut [u8]) {
    let skipped = offset.checked_sub(base).and_then(|skipped| usize::try_from(skipped).ok());
    let bytes = skipped.and_then(|skipped| register.get(skipped..)).unwrap_or_default();
    into.iter_mut().zip(bytes).for_each(|(byte, &found)| *byte = found);
}
