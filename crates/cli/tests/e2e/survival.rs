//! Killed and stopped programs, a card that dies, garbage, threads, and faults on demand.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::support::*;

cases! {
    "survival", elsewhere [kill_rounds, card_death, card_death_unnoticed, faults_on_demand, many_writes]:
    CONNECTX3, OURS => [
        a_stopped_program_holds_up_nobody,
        a_child_does_not_keep_its_dead_parents_queues,
        garbage_on_the_sockets,
    ];
}

mod garbage {
    use crate::support::*;

    #[test]
    fn broken_rings_and_doorbells_harm_nobody_else() {
        for case in case_names("garbage") {
            for fabric in fabrics(FORMATS, &[Provider::Stock]) {
                fabric.case("garbage", &case).passes();
            }
        }
    }
}

mod threads {
    use crate::support::*;

    cases! { "threads": CONNECTX3, OURS => [eight_threads_lose_and_repeat_no_completion_in_a_million]; }
}

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

#[test]
fn two_hundred_kills_leave_nothing_in_the_card() {
    // The card remembers a bounded number of departed QPs and keys, to explain later failures.
    const ALLOWED_GROWTH_KIB: u64 = 256;
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let mut rounds = fabric.case("survival", "kill_rounds").flags(["--quiet"]).spawn();
    rounds.wait_for("warmed up");
    let (descriptors, memory) = observer.footprint();
    rounds.say("");
    rounds.wait_for("all rounds played");

    let (descriptors_after, memory_after) = observer.footprint();
    // The connection of the `ferrule status` that found the card may still be closing.
    assert!(
        descriptors_after <= descriptors + 1,
        "{descriptors} descriptors, then {descriptors_after}"
    );
    assert!(memory_after <= memory + ALLOWED_GROWTH_KIB, "{memory} KiB, then {memory_after}");
    assert_eq!(observer.status()["processes"], serde_json::json!([]));
    assert!(observer.counter("messages_sent") > 0);
    rounds.wait().passed();
}

#[test]
fn when_the_card_dies_programs_get_a_fatal_event_and_errors() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        let observer = Observer::new(&fabric);
        let program = fabric.case("survival", "card_death").spawn();
        program.wait_for("waiting");
        observer.kill_card();
        program
            .wait()
            .exited_with(125)
            .stdout_has("saw the fatal event")
            .stderr_has("card has died");
        observer.end().exited_with(125);
        assert!(leftovers(&fabric).is_empty());
    }
}

#[test]
fn a_program_that_polls_a_dead_card_is_ended() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let program = fabric.case("survival", "card_death_unnoticed").spawn();
    program.wait_for("waiting");
    observer.kill_card();
    let output = program.wait().stderr_has("still has the device open");
    assert_eq!(output.status.signal(), Some(Signal::TERM.as_raw()), "{output}");
}

#[test]
fn a_new_card_clears_out_what_a_killed_one_left() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    // A stopped run cannot clean up after the card.
    observer.run.signal(Signal::STOP);
    observer.kill_card();
    fabric.job("ibv_devinfo").passes().stderr_is_empty();
    assert!(leftovers(&fabric).is_empty());
}

#[test]
fn faults_on_demand_reach_the_program_and_show_in_the_status() {
    for fabric in fabrics(FORMATS, OURS) {
        let fault = |words: [&str; 2]| fabric.tool("fault").args(words).run();
        let port_state =
            || shell(&fabric, "cd /sys/class/infiniband; cat */ports/1/state").passes();
        let mut program = fabric.case("survival", "faults_on_demand").spawn();
        program.wait_for("take the port down");
        let qp = program.stdout().split_whitespace().nth(1).unwrap().to_owned();
        fabric.tool("status").passes().stdout_has(&qp).stdout_has("RTS");
        fault(["port-down", "3"]).exited_with(1).stderr_has("port 3");
        fault(["fail-qp", "0xFFFFFF"]).exited_with(1).stderr_has("QP 0xffffff");

        fault(["port-down", "1"]).passed();
        port_state().stdout_has("DOWN");
        fabric.tool("status").passes().stdout_has("down");
        program.say("");
        program.wait_for("bring the port up");
        fault(["port-up", "1"]).passed();
        port_state().stdout_has("ACTIVE");
        program.say("");
        program.wait_for("fail the QP");
        fault(["fail-qp", &qp]).passed();
        program.wait().passed();
    }
}
