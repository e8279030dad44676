//! `ferrule up` and `ferrule env`: programs that join a fabric without `ferrule run`.

use std::fs;

use rustix::process::{Signal, kill_process};

use crate::support::*;

fn fabric() -> Fabric {
    Fabric::new(Card::Arbel, Provider::Ferrule)
}

fn up<'a>(fabric: &'a Fabric, flags: &[&str]) -> Process<'a> {
    let up = fabric.tool("up").args(["--card", "arbel"]).args(flags).spawn();
    up.wait_for("is up");
    up
}

/// A script in a shell that has evaluated `ferrule env`.
fn joined<'a>(fabric: &'a Fabric, script: &str) -> Job<'a> {
    let script = format!("eval \"$(./ferrule env --fabric \"$0\")\" && {script}");
    fabric.plain("sh").args(["-c", &script, fabric.name()]).preload("witness")
}

#[test]
fn a_fabric_outlives_its_programs_and_hears_their_findings_until_it_is_stopped() {
    let fabric = fabric();
    let up = up(&fabric, &["--strict"]);
    fabric.stage(program("process"));
    let faulty = joined(&fabric, "./process a_context_lives_until_its_last_descriptor_closes");
    faulty.served_by(Some(Provider::Ferrule)).passes().stderr_is_empty();
    fabric.job("ibv_devinfo").passes();
    joined(&fabric, "./ferrule status").passes().stdout_has("card arbel");

    kill_process(up.pid(), Signal::TERM).unwrap();
    up.wait().exited_with(3).stderr_has("[peer-gone]").stderr_has("had 1 finding");
    assert!(leftovers(&fabric).is_empty());
    fabric.tool("env").run().exited_with(1).stderr_has("`ferrule up` starts it");
}

#[test]
fn plain_settings_still_serve_after_the_fabric_has_been_restarted() {
    let fabric = fabric();
    let first = up(&fabric, &[]);
    let settings = fabric.tool("env").args(["--plain", "--provider", "stock"]).passes().stdout;
    first.signal(Signal::INT);
    first.wait().passed().stderr_is_empty();

    let _second = up(&fabric, &[]);
    let job = fabric.plain("env").args(["-i"]).args(settings.lines()).args(["ibv_devinfo"]);
    job.passes().stdout_has("mthca0").stdout_has("PORT_ACTIVE");
}

#[test]
fn the_users_own_settings_stay_text() {
    let fabric = fabric();
    let _up = up(&fabric, &[]);
    let odd = "a b'\"$(touch ran)`touch ran`\n;";
    let output = joined(&fabric, "printf %s \"$ASAN_OPTIONS\"").env("ASAN_OPTIONS", odd).passes();
    assert!(output.stdout.ends_with(odd) && !fabric.home().join("ran").exists(), "{output}");
}

#[test]
fn up_ends_when_its_card_dies() {
    let fabric = fabric();
    let up = up(&fabric, &[]);
    Observer::new(&fabric).kill_card();
    up.wait().exited_with(125).stderr_has("the card has died");
}

#[test]
fn a_card_whose_last_user_has_gone_does_not_turn_away_a_run_with_other_options() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let up = up(&fabric, &[]);
    let card = card_of(&fabric);
    // The card then learns of the departure and of the newcomer at once.
    kill_process(card, Signal::STOP).unwrap();
    drop(up);
    let run = fabric.job("ibv_devinfo").spawn();
    let is_unaccepted = |socket: &str| {
        socket.contains(fabric.home().to_str().unwrap())
            && socket.split_whitespace().nth(6) == Some("0")
    };
    let sockets = || fs::read_to_string("/proc/net/unix").unwrap();
    run.wait_until("it to connect", || sockets().lines().any(is_unaccepted));
    kill_process(card, Signal::CONT).unwrap();
    run.wait().passed().stdout_has("mlx4_0");
}
