//! The harness inside a guest of `scripts/vm`, where `tests/guest` runs the conformance cases on
//! Linux's own driver. There the guest's card takes the place of `ferrule run`.

use std::env;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::OnceLock;

use super::{Card, Provider};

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

/// Runs `program` as `ferrule try` would. The tool is asked only once for what it sets, since an
/// emulated CPU takes as long to start it as to run a case.
pub fn command(provider: Provider, program: &OsStr) -> Command {
    static SETTINGS: [OnceLock<String>; 2] = [const { OnceLock::new() }; 2];
    let settings = SETTINGS[provider as usize].get_or_init(|| {
        let inherited = ["PATH", "XDG_CACHE_HOME", "GID_INDEX", "VLAN_GID_INDEX"];
        let mut ask = Command::new("ferrule");
        ask.env_clear().envs(env::vars().filter(|(name, _)| inherited.contains(&name.as_str())));
        ask.args(["try", "--provider", provider.name(), "--", "env", "--null"]);
        let answer = ask.output().unwrap();
        assert!(answer.status.success(), "{answer:?}");
        String::from_utf8(answer.stdout).unwrap()
    });
    // These lines are counted, because a test for another card passes here without a run.
    println!("run on {}", provider.name());
    let mut command = Command::new(program);
    command.env_clear().envs(settings.split('\0').filter_map(|setting| setting.split_once('=')));
    command
}
