//! Memory regions.

use super::ops::Mr;
use super::{Family, Pd};
use crate::dma::page_size;
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::refusal::explain;
use crate::request::Access;

pub extern "C" fn reg_mr<F: Family>(
    pd: &'static Pd<F>,
    start: usize,
    length: usize,
    iova: u64,
    access: Access,
) -> Option<Box<Mr>> {
    let mr = Mr::new(&pd.context.kernel, |kernel, mr| {
        kernel.reg_mr(&pd.raw, start, length, iova, access, mr, F::RegMrCommand::default())
    });
    mr.map_err(|error| explain("ibv_reg_mr", error, || check(start, length, iova, access))).ok()
}

/// The rules of a registration that we can see. The kernel enforces them, and answers only EINVAL.
fn check(start: usize, length: usize, iova: u64, access: Access) -> Result<()> {
    if access.has(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) && !access.has(Access::LOCAL_WRITE)
    {
        let rule = "remote write and atomic access also need IBV_ACCESS_LOCAL_WRITE";
        Err(Error::invalid("access", access.0, rule))
    } else if access.has(Access::ON_DEMAND) {
        Err(Error::invalid("access", access.0, "these cards have no on-demand paging"))
    } else if length == 0 {
        Err(Error::invalid("length", 0, "a region cannot be empty"))
    } else if !(start as u64 ^ iova).is_multiple_of(page_size() as u64) {
        Err(Error::Misuse { rule: "addr and iova must have the same offset in their page" })
    } else {
        Ok(())
    }
}
