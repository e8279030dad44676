//! The process that runs the checks on one provider.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Args;
use super::checks::{self, LARGEST_MESSAGE, Outcome};
use super::host::Host;
use super::pair::Rig;
use super::peer::Peer;
use super::{soak, timing};
use crate::libraries::Provider;

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// Something about the machine, for the report's heading.
    Fact(String, String),
    Result(String, Outcome),
    /// Why the rest could not run.
    Stopped(String),
}

fn print(line: &Line) {
    println!("{}", serde_json::to_string(line).expect("a line holds only text and numbers"));
}

pub fn main(args: &Args, provider: Provider) {
    if let Err(error) = args.choice.with_host(provider, |host| run(args, provider, host)) {
        print(&Line::Stopped(format!("{error:#}")));
    }
}

fn run(args: &Args, provider: Provider, host: &Host) -> Result<()> {
    let start = |command| Peer::start(command, provider, args.peer_choice(), &host.info);
    let peer = args.peer.as_deref().map(start).transpose()?;
    let far_facts = peer.iter().flat_map(|peer| &peer.info.facts);
    let far_facts = far_facts.map(|(name, value)| (format!("peer's {name}"), value.clone()));
    for (name, value) in host.info.facts.iter().cloned().chain(far_facts) {
        print(&Line::Fact(name, value));
    }

    let rig = Rig::new(host, peer.as_ref());
    let record = |title: &str, outcome| {
        print(&Line::Result(title.to_owned(), outcome));
        peer.as_ref().map_or(Ok(()), Peer::check)
    };
    let mut passed = Vec::new();
    for check in checks::all() {
        let outcome = match check.obstacle(&rig) {
            Some(obstacle) => Outcome::Skipped(obstacle.to_owned()),
            None => Outcome::of(check.run(&rig, LARGEST_MESSAGE).map(u64::from), Outcome::Passed),
        };
        let has_passed = matches!(outcome, Outcome::Passed(_));
        record(&check.title, outcome)?;
        passed.extend(has_passed.then_some(check));
    }
    if let Some(seconds) = args.seconds.filter(|_| !passed.is_empty()) {
        let title = format!("soak of {seconds} s in {} threads", soak::THREADS);
        record(&title, soak::run(&rig, &passed, seconds, provider.name()))?;
    }
    timing::all(&rig).try_for_each(|(title, outcome)| record(title, outcome))
}
