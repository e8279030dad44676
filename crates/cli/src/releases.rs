//! The releases of libibverbs that the provider serves, from its own `providers.toml`.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::Deserialize;

/// A private ABI is numbered after the release that brings it, so this is some twenty years.
const FUTURE_ABIS: u32 = 100;

#[derive(Deserialize)]
struct Release {
    versions: [u32; 2],
    private_abi: u32,
    public_abi: u32,
}

/// Oldest first.
static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Tables {
        release: Vec<Release>,
    }
    let tables = toml::from_str::<Tables>(include_str!("../../../providers.toml"));
    tables.expect("the provider was built from this file").release
});

fn oldest_and_newest() -> (&'static Release, &'static Release) {
    (&RELEASES[0], &RELEASES[RELEASES.len() - 1])
}

/// The private ABIs for which libibverbs must find our provider, including those still to come.
///
/// libibverbs warns of every line of its configuration that it cannot load. Our provider, once
/// loaded, says in one line that it does not know the release, and leaves the devices to stock.
pub fn loadable_abis() -> RangeInclusive<u32> {
    let (oldest, newest) = oldest_and_newest();
    oldest.private_abi..=newest.private_abi + FUTURE_ABIS
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this libibverbs (IBVERBS_PRIVATE_{private}, IBVERBS_1.{public}) is not a release that \
     Ferrule can serve ({} to {}), so programs use the stock provider",
    oldest_and_newest().0.versions[0],
    oldest_and_newest().1.versions[1]
)]
pub struct Unserved {
    private: u32,
    public: u32,
}

/// Judges the contents of a libibverbs as the provider will: by the names of its symbol versions.
pub fn check(library: &[u8]) -> Result<(), Unserved> {
    let newest = |prefix: &str| {
        let names = library.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
        names.filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).max().unwrap_or(0)
    };
    let (private, public) = (newest("IBVERBS_PRIVATE_"), newest("IBVERBS_1."));
    let is_this = |known: &Release| (known.private_abi, known.public_abi) == (private, public);
    if RELEASES.iter().any(is_this) { Ok(()) } else { Err(Unserved { private, public }) }
}
