//! The harness: builds test programs and runs them under `ferrule run`. The tests of the tool and
//! of the software card, in `crates/cli/tests`, use it too.

mod compile;
mod fabric;
mod guest;
mod observer;
mod pair;
mod process;
mod release;
mod rounds;

pub use compile::{case_names, library, program, source, standalone};
pub use fabric::{Card, Fabric, Job, Provider};
pub use observer::{Observer, card_of, leftovers, shell};
pub use pair::{PollingLock, listens_on};
pub use process::{Output, Process};

/// The provider as the tool carries it, for tests that load it by themselves.
pub const PROVIDER_LIBRARY: &str = concat!(env!("OUT_DIR"), "/libferrule.so");

/// One card for each ring format.
pub const FORMATS: &[Card] = &[Card::ConnectX3, Card::Arbel, Card::Tavor];
pub const ALL_CARDS: &[Card] =
    &[Card::ConnectX3, Card::ConnectX2, Card::Roce, Card::Arbel, Card::Tavor];
pub const MLX4: &[Card] = &[Card::ConnectX3, Card::ConnectX2, Card::Roce];
pub const MTHCA: &[Card] = &[Card::Arbel, Card::Tavor];
pub const CONNECTX3: &[Card] = &[Card::ConnectX3];
pub const ROCE: &[Card] = &[Card::Roce];

/// Stock comes first: if it fails too, suspect the card or the test.
pub const BOTH: &[Provider] = &[Provider::Stock, Provider::Ferrule];
pub const OURS: &[Provider] = &[Provider::Ferrule];

/// A new fabric for each card with each provider.
pub fn fabrics(cards: &[Card], providers: &[Provider]) -> impl Iterator<Item = Fabric> {
    let (cards, providers) = rounds::share(guest::cards_for(cards), providers);
    providers.iter().flat_map(move |&provider| {
        cards.clone().into_iter().map(move |card| Fabric::new(card, provider))
    })
}

/// Makes a test of each `CASE` of a C program, and one more that no case is left out.
///
/// `cases! { "traffic": FORMATS, BOTH => [send, write]; CONNECTX3, OURS => [bind]; }`
///
/// Cases that other tests run in their own way are named first: `"traffic", elsewhere [read]: ...`
macro_rules! cases {
    ($program:literal: $($cards:expr, $providers:expr => [$($case:ident),+ $(,)?];)*) => {
        cases! { $program, elsewhere [] : $($cards, $providers => [$($case),+];)* }
    };
    (
        $program:literal, elsewhere [$($other:ident),* $(,)?]:
        $($cards:expr, $providers:expr => [$($case:ident),+ $(,)?];)*
    ) => {
        $($(
            #[test]
            fn $case() {
                for fabric in $crate::support::fabrics($cards, $providers) {
                    fabric.case($program, stringify!($case)).conforms();
                }
            }
        )+)*

        #[test]
        fn every_case_is_run() {
            let listed = [$($(stringify!($case),)+)* $(stringify!($other),)*];
            assert_eq!($crate::support::case_names($program), listed.map(String::from).into());
        }
    };
}
