//! Programs under valgrind, gdb and ThreadSanitizer.

use crate::support::*;

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

#[test]
fn valgrind_reports_nothing() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        let job = fabric.case("process", "inline_and_gathered_sends");
        let output = job.under(["valgrind", "--error-exitcode=9"]).passes().stdout_has("all sent");
        assert!(!output.stderr.contains("Warning"), "{output}");
    }
}

/// Types `commands` into the gdb of a case. Returns all that it printed, and each place where it stopped.
fn debug(case: &str, commands: &[&str]) -> (Output, Vec<String>) {
    let fabric = fabric();
    let mut gdb = fabric.case("crashes", case).flags(["--gdb"]).spawn();
    commands.iter().for_each(|command| gdb.say(command));
    let output = gdb.wait().passed();
    let is_stop = |line: &&str| line.contains("point ") && line.contains(", ");
    let stops = output.stdout.lines().filter(|line| is_stop(line) && !line.contains(": file"));
    let stops = stops.map(str::to_owned).collect();
    (output, stops)
}

#[test]
fn gdb_stops_at_a_breakpoint_and_steps_over_doorbells() {
    let commands = ["break between_messages", "run", "next", "next", "continue"];
    let (output, stops) = debug("no_crash", &commands);
    assert!(matches!(&stops[..], [stop] if stop.contains("between_messages")), "{output}");
    output.stdout_has("exited normally");
}

#[test]
fn gdb_stops_at_each_kind_of_crash_and_not_before() {
    for case in ["null_pointer", "write_to_read_only_memory", "read_of_a_guard_page"] {
        let (output, stops) = debug(case, &["run"]);
        let is_crash = |stop: &String| stop.contains("SIGSEGV") && stop.contains(case);
        assert!(matches!(&stops[..], [stop] if is_crash(stop)), "{output}");
    }
}

/// The sanitizer's older releases cannot start under the widest address randomisation.
fn sanitized<'a>(fabric: &'a Fabric, case: &str) -> Job<'a> {
    fabric.case("races", case).under(["setarch", "--addr-no-randomize"])
}

#[test]
fn thread_sanitizer_reports_nothing_when_threads_share_a_qp() {
    for fabric in fabrics(FORMATS, BOTH) {
        sanitized(&fabric, "threads_share_a_qp").passes().stderr_is_empty();
    }
}

#[test]
fn thread_sanitizer_reports_the_programs_own_race() {
    let output = sanitized(&fabric(), "threads_race_on_a_counter").run().exited_with(66);
    output.stderr_has("global 'counter'").stderr_has("reported 1 warnings");
}
