//! The releases of libibverbs that the provider serves, from the table that it generates.

#[allow(dead_code, reason = "the provider uses the rest")]
#[path = "../../../src/ibv/release.rs"]
mod release;

use std::ops::RangeInclusive;

use self::release::{Abi, RELEASES, Release};

/// A private ABI is numbered after the release that brings it, so this is some twenty years.
const FUTURE_ABIS: u32 = 100;

/// The private ABIs for which libibverbs must find our provider, including those still to come.
///
/// libibverbs warns of every line of its configuration that it cannot load. Our provider, once
/// loaded, says in one line that it does not know the release, and leaves the devices to stock.
pub fn loadable_abis() -> RangeInclusive<u32> {
    let [oldest, .., newest] = &RELEASES;
    oldest.abi.private..=newest.abi.private + FUTURE_ABIS
}

#[derive(Debug, thiserror::Error)]
#[error("{0}, so programs use the stock provider")]
pub struct Unserved(String);

/// Judges the contents of a libibverbs as the provider will: by the names of its symbol versions.
pub fn check(library: &[u8]) -> Result<(), Unserved> {
    let names = library.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
    Release::find(Abi::from_versions(names)).map(drop).map_err(|why| Unserved(why.to_string()))
}
