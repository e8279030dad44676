//! The harness inside a guest of `scripts/vm`, where `tests/guest` runs the conformance cases on
//! Linux's own driver. There the guest's card takes the place of `ferrule run`.

use std::env;

use super::Card;

/// The guest's card, if this is a guest.
pub fn card() -> Option<Card> {
    let name = env::var("GUEST_CARD").ok()?;
    let card = [Card::ConnectX3, Card::Roce].into_iter().find(|card| card.name() == name);
    Some(card.expect("GUEST_CARD names a card that `ferrule pci` serves"))
}

/// The cards on which a test for `cards` runs here. A RoCE guest also runs ConnectX-3's tests.
pub fn cards_for(cards: &[Card]) -> Vec<Card> {
    match card() {
        None => cards.to_vec(),
        Some(card) if cards.contains(&card) || cards.contains(&Card::ConnectX3) => vec![card],
        Some(_) => Vec::new(),
    }
}

/// The settings that programs inherit in a guest: which GIDs to use, and where our provider is.
pub fn settings() -> impl Iterator<Item = (String, String)> {
    let names = ["GID_INDEX", "VLAN_GID_INDEX", "XDG_CACHE_HOME"];
    env::vars().filter(move |(name, _)| card().is_some() && names.contains(&name.as_str()))
}
