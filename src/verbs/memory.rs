//! Domains, regions and address handles.

use std::ffi::c_int;

use super::context::Opened;
use super::outcome::{Returned, created};
use crate::Error;
use crate::family::Family;
use crate::object::{Ah, Mr, Pd, Td};
use crate::request::Path;
use crate::sync::Threading;
use crate::sys::Registration;
use crate::sys::domain::ParentDomainInit;

pub extern "C" fn alloc_pd<F: Family>(opened: &Opened<F>) -> Option<Box<Pd<F>>> {
    created("ibv_alloc_pd", Pd::create(opened.get()))
}

pub extern "C" fn alloc_parent_domain<F: Family>(
    opened: &Opened<F>,
    init: &ParentDomainInit,
) -> Option<Box<Pd<F>>> {
    created("ibv_alloc_parent_domain", Pd::create_parent(opened.get(), init))
}

pub extern "C" fn dealloc_pd<F: Family>(pd: Returned<Pd<F>>) -> c_int {
    pd.destroy("ibv_dealloc_pd")
}

pub extern "C" fn alloc_td<F: Family>(opened: &Opened<F>, comp_mask: &u32) -> Option<Box<Td>> {
    // SAFETY: a thread domain is the program's promise to use its objects one call at a time.
    let threading = unsafe { Threading::exclusive() };
    let td = Error::only_bits("comp_mask", *comp_mask, 0u32)
        .and_then(|()| Td::create(opened.get(), threading));
    created("ibv_alloc_td", td)
}

pub extern "C" fn dealloc_td(td: Returned<Td>) -> c_int {
    td.destroy("ibv_dealloc_td")
}

pub extern "C" fn reg_mr<F: Family>(
    pd: &Pd<F>,
    start: usize,
    length: usize,
    iova: u64,
    access: u32,
) -> Option<Box<Mr>> {
    created("ibv_reg_mr", Mr::register(pd, Registration { start, length, iova, access }))
}

pub extern "C" fn dereg_mr(mr: Returned<Mr>) -> c_int {
    mr.destroy("ibv_dereg_mr")
}

pub extern "C" fn create_ah<F: Family>(pd: &Pd<F>, path: &Path) -> Option<Box<Ah<F>>> {
    created("ibv_create_ah", Ah::create(pd, path))
}

pub extern "C" fn destroy_ah<F: Family>(ah: Returned<Ah<F>>) -> c_int {
    ah.destroy("ibv_destroy_ah")
}
