//! The harness under `scripts/test-faults`, which runs the suite in rounds, each on a late card or
//! a bad network.

use std::env;

use super::{Card, Provider};

/// This many rounds take turns with the cards.
const TURNS: usize = 3;

/// The options that this round adds to every `ferrule run`.
pub fn conditions() -> Vec<String> {
    let options = env::var("TEST_CONDITIONS").unwrap_or_default();
    options.split_whitespace().map(String::from).collect()
}

/// What this round runs of a test: its share of the cards, which is never none, on the last provider.
pub fn share(cards: Vec<Card>, providers: &[Provider]) -> (Vec<Card>, &[Provider]) {
    let Ok(round) = env::var("TEST_ROUND") else { return (cards, providers) };
    let round: usize = round.parse().expect("TEST_ROUND is a number");
    let first = round % cards.len().clamp(1, TURNS);
    (cards.into_iter().skip(first).step_by(TURNS).collect(), &providers[providers.len() - 1..])
}
