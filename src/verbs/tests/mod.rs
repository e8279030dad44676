//! Posting and polling with no card and no libibverbs. The tests play the card: they read the rings
//! and the journal of stores, and write the CQEs.

/// Runs each function, which takes a `Rig`, as one test for each format.
macro_rules! on_each_card {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::verbs::tests::rig::{Card, Rig};

            #[test]
            fn connectx() {
                super::$name(Rig::<crate::mlx4::ConnectX>::open(Card::ConnectX));
            }

            #[test]
            fn tavor() {
                super::$name(Rig::<crate::mthca::InfiniHost>::open(Card::Tavor));
            }

            #[test]
            fn arbel() {
                super::$name(Rig::<crate::mthca::InfiniHost>::open(Card::Arbel));
            }
        }
    )*};
}

mod addresses;
mod card;
mod completions;
mod cq_ring;
mod geometry;
mod ordering;
mod receives;
mod refusals;
mod requests;
mod rig;
mod send_checker;
mod sends;
mod trace;
