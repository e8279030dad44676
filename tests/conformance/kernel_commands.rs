//! Our provider sends the kernel the commands that stock sends, so a driver that serves stock
//! serves ours. `erase_listed_differences` in the program has the exceptions and their reasons.

use std::collections::BTreeSet;

use crate::support::*;

/// Each call of the program, followed by a line for each command or mapping that it made.
fn transcript(card: Card, provider: Provider) -> String {
    let fabric = Fabric::new(card, provider);
    let life = fabric.case("kernel_commands", "life_of_every_object");
    life.flags(["--commands", "write"]).conforms().stdout
}

fn kinds_of_command(transcript: &str) -> usize {
    let commands = transcript.lines().filter_map(|line| line.strip_prefix("\tcommand "));
    commands.filter_map(|command| command.split(' ').next()).collect::<BTreeSet<_>>().len()
}

#[test]
fn are_the_same_as_stocks_over_the_life_of_every_object() {
    for &card in ALL_CARDS {
        let [stock, ours] = [Provider::Stock, Provider::Ferrule].map(|it| transcript(card, it));
        let least = match card {
            Card::Arbel | Card::Tavor => 22,
            Card::ConnectX2 | Card::ConnectX3 => 31,
            Card::Roce => 38,
        };
        assert!(kinds_of_command(&stock) >= least, "{card:?} saw too few commands:\n{stock}");

        let mut call = "";
        for (expected, found) in stock.lines().zip(ours.lines()) {
            assert_eq!(found, expected, "on {card:?}, ours (left) is not stock in {call}");
            if !found.starts_with('\t') {
                call = found;
            }
        }
        assert_eq!(ours.lines().count(), stock.lines().count(), "on {card:?}, in {call}");
    }
}
