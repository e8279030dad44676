//! Posting and polling with no card and no libibverbs. The tests play the card: they read the rings
//! and the journal of stores, and write the CQEs.
#![expect(unsafe_code)]

/// Runs each function, which takes a `Rig`, as one test for each format.
macro_rules! on_each_card {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::tests::rig::Rig;

            #[test]
            fn connectx() {
                super::$name(Rig::connectx());
            }

            #[test]
            fn tavor() {
                super::$name(Rig::tavor());
            }

            #[test]
            fn arbel() {
                super::$name(Rig::arbel());
            }
        }
    )*};
}

mod addresses;
mod batches;
mod card;
mod completions;
mod cq_ring;
mod direct;
mod geometry;
mod ordering;
mod program;
mod receives;
mod refusals;
mod requests;
mod rig;
mod send_checker;
mod sends;
mod trace;
