//! The limits and the scheduling that a card inherits from its fabric's first run.

use std::fs;

use crate::support::*;

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

/// Starts the fabric from a shell, by `ferrule run` after these words.
fn first_run<'a>(fabric: &'a Fabric, before: &str) -> Process<'a> {
    let script = format!("{before} \"$0\" run --fabric \"$1\" -- sh -c 'echo up; exec cat'");
    let job = fabric.plain("sh").args(["-c", &script]).args([fabric.ferrule()]);
    let run = job.args([fabric.name()]).spawn();
    run.wait_for("up");
    run
}

#[test]
fn the_card_lifts_the_first_runs_soft_limits_and_scheduling() {
    let fabric = fabric();
    let _first = first_run(&fabric, "ulimit -S -v 900123; ulimit -S -d 800123; chrt --batch 0");
    let card = Observer::new(&fabric).card().as_raw_nonzero().to_string();
    let limits = fs::read_to_string(format!("/proc/{card}/limits")).unwrap();
    for kib in [900123, 800123] {
        assert!(!limits.contains(&(kib * 1024).to_string()), "{limits}");
    }
    fabric.plain("chrt").args(["--pid", &card]).passes().stdout_has("SCHED_OTHER");
    fabric.job("ibv_devinfo").passes().stderr_is_empty();
}

#[test]
fn later_runs_hear_of_what_the_card_may_not_lift() {
    let fabric = fabric();
    let first = first_run(&fabric, "ulimit -v 900123; prlimit --nice=0 nice -n 1");
    let later = fabric.job("ibv_devinfo").passes();
    later.stderr_has("the card runs under ulimit -v 900123, nice");
    Observer::new(&fabric).kill_card();
    first.wait().stderr_has("the card has died under ulimit -v 900123");
}

#[test]
fn a_card_without_descriptors_says_so_and_serves_those_that_it_has() {
    let fabric = fabric();
    let _first = first_run(&fabric, "ulimit -n 64;");
    let hog = fabric.case("descriptors", "take_all").spawn();
    hog.wait_for("full");
    let newcomer = fabric.job("ibv_devinfo").served_by(None).run();
    fabric.tool("status").passes();
    for output in [newcomer, hog.wait().passed()] {
        output.stderr_has("run out of file descriptors [card-limit]").stderr_has("`ulimit -Hn` 64");
    }
    fabric.job("ibv_devinfo").passes();
}
