//! The libibverbs releases whose private layout we know, from `providers.toml`.

use std::fmt;

include!(concat!(env!("OUT_DIR"), "/releases.rs"));

/// The two symbol versions that tell the layouts apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abi {
    /// The N of `IBVERBS_PRIVATE_N`.
    pub private: u32,
    /// The N of the newest `IBVERBS_1.N`.
    pub public: u32,
}

impl Abi {
    pub fn from_versions<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        names.fold(Self::default(), |abi, name| {
            let number = |prefix| name.strip_prefix(prefix)?.parse().ok();
            Self {
                private: number("IBVERBS_PRIVATE_").unwrap_or(abi.private),
                public: abi.public.max(number("IBVERBS_1.").unwrap_or(0)),
            }
        })
    }
}

pub struct Release {
    first: u32,
    last: u32,
    pub abi: Abi,
    /// Where `ibv_context` starts in `verbs_context`.
    pub context_offset: usize,
    /// The members of `verbs_context_ops`, in order.
    pub verbs: &'static [Verb],
}

impl Release {
    /// Only an exact match will do: releases have moved table slots and kept the private number.
    pub fn find(abi: Abi) -> Result<&'static Self, impl fmt::Display> {
        let (Abi { private, public }, [oldest, .., newest]) = (abi, &RELEASES);
        RELEASES.iter().find(|release| release.abi == abi).ok_or(fmt::from_fn(move |f| {
            write!(
                f,
                "this libibverbs (IBVERBS_PRIVATE_{private}, IBVERBS_1.{public}) is not a release \
                 that Ferrule knows ({} to {})",
                oldest.first, newest.last
            )
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(names: &[&str]) -> Result<&'static Release, String> {
        Release::find(Abi::from_versions(names.iter().copied())).map_err(|error| error.to_string())
    }

    #[test]
    fn each_release_has_its_table_length_and_post_send_slot() {
        let shapes = RELEASES.each_ref().map(|release| {
            let slot = release.verbs.iter().position(|&verb| verb == Verb::post_send).unwrap();
            (release.first, release.verbs.len(), slot)
        });
        let expected =
            [(36, 76, 55), (57, 76, 55), (59, 79, 57), (62, 81, 58), (64, 83, 60), (65, 93, 64)];
        assert_eq!(shapes, expected);
    }

    #[test]
    fn the_newest_public_version_tells_releases_of_one_private_abi_apart() {
        let older = find(&["IBVERBS_1.15", "IBVERBS_1.9", "IBVERBS_PRIVATE_59"]).unwrap();
        let newer = find(&["IBVERBS_PRIVATE_59", "IBVERBS_1.16", "IBVERBS_1.9"]).unwrap();
        assert_eq!((older.first, newer.first), (59, 62));
    }

    #[test]
    fn a_release_that_may_have_moved_slots_is_refused() {
        for public in ["IBVERBS_1.13", "IBVERBS_1.19"] {
            let reason = find(&[public, "IBVERBS_PRIVATE_34"]).err().unwrap();
            assert!(reason.contains(public) && reason.contains("36 to 65"), "{reason}");
        }
    }
}
