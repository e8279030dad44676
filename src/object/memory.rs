//! Address handles, regions, and the other objects that exist only in the kernel.

use super::{Destroy, Pd};
use crate::family::Family;
use crate::request::Path;
use crate::sys::attributes::access;
use crate::sys::{Blank, Header, Kernel, Object, Raw, Registration, objects};
use crate::wqe::Address;
use crate::{Error, Result};

pub type Ah<F> = Object<objects::Ah, AddressHandle<F>>;

/// Posting expects the address directly after the `ibv_ah`.
#[repr(C)]
pub struct AddressHandle<F: Family> {
    address: Address,
    memory: F::AddressMemory,
}

impl<F: Family> Ah<F> {
    pub fn create(pd: &Pd<F>, path: &Path) -> Result<Box<Self>> {
        const { assert!(align_of::<AddressHandle<F>>() == align_of::<objects::Ah>()) };
        super::transition::check_path(pd.context, path)?;
        let (address, memory) = F::new_address(pd, path)?;
        Ok(Blank::new()?.finish(AddressHandle { address, memory }))
    }
}

impl<F: Family> Destroy for Ah<F> {
    fn destroy(&self) -> Result<()> {
        Ok(())
    }
}

/// An object of which we keep nothing but the way to the kernel.
pub type KernelObject<H> = Object<H, Kernel>;

impl<H: Header> KernelObject<H> {
    pub fn create(
        kernel: Kernel,
        command: impl FnOnce(&Raw<H>) -> Result<()>,
    ) -> Result<Box<Self>> {
        let object = Blank::new()?;
        command(object.raw())?;
        Ok(object.finish(kernel))
    }
}

macro_rules! destroyed_by {
    ($($header:ident: $command:ident),*) => {$(
        impl Destroy for KernelObject<objects::$header> {
            fn destroy(&self) -> Result<()> {
                self.$command(&self.raw)
            }
        }
    )*};
}
destroyed_by!(
    Mr: dereg_mr,
    Mw: dealloc_mw,
    Xrcd: close_xrcd,
    Flow: destroy_flow,
    IndirectionTable: destroy_table
);

pub type Mr = KernelObject<objects::Mr>;

impl Mr {
    pub fn register<F: Family>(pd: &Pd<F>, range: Registration) -> Result<Box<Self>> {
        let kernel = pd.context.kernel;
        Self::create(kernel, |mr| kernel.reg_mr(mr, &pd.raw, range, F::RegionCommand::default()))
            .map_err(|error| error.explained_by(|| explain_registration(range)))
    }
}

/// The rule that a refused registration broke, if it is one that we can see.
fn explain_registration(range: Registration) -> Option<Error> {
    let is_written_remotely = range.access & (access::REMOTE_WRITE | access::REMOTE_ATOMIC) != 0;
    if is_written_remotely && range.access & access::LOCAL_WRITE == 0 {
        let rule = "remote write and atomic access also need IBV_ACCESS_LOCAL_WRITE";
        Some(Error::invalid("access", range.access, rule))
    } else if range.access & access::ON_DEMAND != 0 {
        Some(Error::invalid("access", range.access, "these cards have no on-demand paging"))
    } else if range.length == 0 {
        Some(Error::invalid("length", 0, "a region cannot be empty"))
    } else if !(range.start as u64 ^ range.iova).is_multiple_of(crate::mem::page_size() as u64) {
        Some(Error::Misuse { rule: "addr and iova must have the same offset in their page" })
    } else {
        None
    }
}
