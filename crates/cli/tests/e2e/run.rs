//! `ferrule run` itself: exit statuses, signals, fabrics, and the life of the card.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::process::{Signal, kill_process};

use crate::support::*;

const OWN_FAILURE: i32 = 125;

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

/// `ferrule run` with exactly these words.
fn run<'a>(fabric: &'a Fabric, words: &[&str]) -> Job<'a> {
    fabric.plain(fabric.ferrule()).args(["run"]).args(words)
}

#[test]
fn the_commands_status_input_and_arguments_pass_through() {
    let fabric = fabric();
    let script = "read line; echo \"$line $0 $1\"; exit 42";
    let job = shell(&fabric, script).flags(["--quiet"]);
    let mut process = job.args(["--strict", "$(two words)"]).spawn();
    process.say("typed");
    process.wait().exited_with(42).stdout_has("typed --strict $(two words)\n").stderr_is_empty();
    assert_eq!(leftovers(&fabric), [] as [&Path; 0]);
}

#[test]
fn a_command_that_cannot_start_gets_a_shells_status() {
    let fabric = fabric();
    run(&fabric, &["no-such-program"])
        .run()
        .exited_with(127)
        .stderr_has("cannot run no-such-program");
    run(&fabric, &["/etc/passwd"]).run().exited_with(126).stderr_has("Permission denied");
    assert_eq!(leftovers(&fabric), [] as [&Path; 0]);
}

#[test]
fn signals_reach_the_command_and_its_death_by_one_is_the_runs() {
    let fabric = fabric();
    let process =
        shell(&fabric, "trap 'exit 7' USR1; echo up; while :; do sleep 0.01; done").spawn();
    process.wait_for("up");
    kill_process(process.pid(), Signal::USR1).unwrap();
    process.wait().exited_with(7);

    assert_eq!(shell(&fabric, "kill -TERM $$").run().status.signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn killing_the_run_kills_the_command_and_ends_the_card() {
    let fabric = fabric();
    let bystander = fabric.plain("cat").spawn();
    let process = shell(&fabric, "echo up; exec sleep 1000").spawn();
    process.wait_for("up");
    kill_process(process.pid(), Signal::KILL).unwrap();
    bystander.wait_until("the card to end", || leftovers(&fabric).is_empty());
}

#[test]
fn a_child_that_outlives_the_command_still_finds_the_device() {
    let fabric = fabric();
    let bystander = fabric.plain("cat").spawn();
    let script = "(until [ -e go ]; do sleep 0.01; done; ibv_devinfo) &";
    let process = shell(&fabric, script).spawn();
    process.wait_until("the run to end", || process.has_ended());
    fs::write(fabric.home().join("go"), "").unwrap();
    bystander.wait_until("the card to end", || leftovers(&fabric).is_empty());
    assert!(process.stdout().contains("PORT_ACTIVE"), "{}", process.stderr());
}

#[test]
fn the_card_holds_none_of_the_first_runs_descriptors() {
    let fabric = fabric();
    // `cat` ends only when nothing has the pipe, as standard output or as descriptor 7.
    let script = "./ferrule run -- sh -c 'sleep 1000 >/dev/null 2>&1 7>&- &' 2>&1 7>&1 | cat";
    fabric.ferrule();
    fabric.plain("sh").args(["-c", script]).passes();
}

#[test]
fn runs_that_start_and_end_together_never_miss_the_card() {
    let fabric = fabric();
    let script = "for i in 1 2 3 4 5 6 7 8; do ./ferrule run ibv_devinfo -d mlx4_0 || exit; done";
    fabric.ferrule();
    let loops: Vec<_> = (0..4).map(|_| fabric.plain("sh").args(["-c", script]).spawn()).collect();
    for process in loops {
        process.wait().passed().stderr_is_empty();
    }
    assert_eq!(leftovers(&fabric), [] as [&Path; 0]);
}

#[test]
fn fabrics_are_apart_and_a_run_can_start_inside_another() {
    let fabric = fabric();
    let script =
        "./ferrule run --fabric ' Inner ' --card TAVOR ibv_devices; ./ferrule run ibv_devices";
    let output = shell(&fabric, script).passes().stderr_is_empty();
    let devices: Vec<_> =
        output.stdout.split_whitespace().filter(|word| word.starts_with('m')).collect();
    assert_eq!(devices, ["mthca0", "mlx4_0"]);
}

#[test]
fn a_run_joins_a_fabric_only_on_its_terms() {
    let fabric = Fabric::new(Card::Arbel, Provider::Ferrule);
    let _observer = Observer::new(&fabric);
    let join = |words: &[&str]| run(&fabric, &["--fabric", fabric.name()]).args(words).run();
    join(&["ibv_devices"]).passed().stdout_has("mthca0");
    join(&["--card", "tavor", "true"])
        .exited_with(OWN_FAILURE)
        .stderr_has("--card arbel, not tavor");
    join(&["--commands", "write", "true"]).exited_with(OWN_FAILURE).stderr_has("ioctl, not write");
}

#[test]
fn a_card_of_another_build_is_refused() {
    let fabric = fabric();
    let _observer = Observer::new(&fabric);
    let mut tool = fs::read(fabric.ferrule()).unwrap();
    let build = env!("FERRULE_BUILD").as_bytes();
    let starts: Vec<_> =
        (0..tool.len()).filter(|&start| tool[start..].starts_with(build)).collect();
    starts.into_iter().for_each(|start| tool[start] = b'x');
    fs::write(fabric.home().join("patched"), tool).unwrap();

    let script = "install patched other && ./other run --fabric \"$0\" true";
    let output = fabric.plain("sh").args(["-c", script, fabric.name()]).run();
    output.exited_with(OWN_FAILURE).stderr_has("another build of ferrule");
}

#[test]
fn a_folder_that_others_can_open_is_refused_and_left_alone() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let folder = observer.folder();
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    observer.end().passed();

    fs::create_dir_all(folder.join("precious")).unwrap();
    shell(&fabric, "true").run().exited_with(OWN_FAILURE).stderr_has("only you can open");
    assert!(folder.join("precious").exists());
}

#[test]
fn bad_options_name_their_fault() {
    let fabric = fabric();
    let long = "n".repeat(41);
    for name in ["../up", "", &long] {
        run(&fabric, &["--fabric", name, "true"])
            .run()
            .exited_with(2)
            .stderr_has("1 to 40 letters");
    }
    run(&fabric, &["--card", "mlx5", "true"]).run().exited_with(2).stderr_has("connectx3-roce");
    let refused = |words: &[&str]| run(&fabric, words).run().exited_with(OWN_FAILURE);
    refused(&["--card", "tavor", "--cqe-size", "64", "true"])
        .stderr_has("tavor has no 64-byte CQEs");
    refused(&["--trace", "missing/trace", "true"])
        .stderr_has("cannot write the trace to missing/trace");
    let elsewhere = run(&fabric, &["true"]).env("FERRULE_TMPDIR", "/proc").run();
    elsewhere.exited_with(OWN_FAILURE).stderr_has("/proc");
    fabric.tool("status").run().exited_with(1).stderr_has("is not running");
}

#[test]
fn sysfs_and_dev_show_the_card_at_their_real_paths() {
    let script = "cat /sys/class/infiniband/mlx4_0/ports/1/state; ls /sys/class/infiniband_verbs \
        /dev/infiniband; test -c /dev/infiniband/uverbs0";
    let output = shell(&fabric(), script).passes().stderr_is_empty();
    output.stdout_has("4: ACTIVE").stdout_has("abi_version").stdout_has("rdma_cm\nuverbs0");
}

#[test]
fn a_run_says_so_if_nothing_looked_for_the_device() {
    const NOTE: &str = "the run ended and nothing opened the device";
    let fabric = fabric();
    let lost = shell(&fabric, "LD_PRELOAD=libm.so.6 ibv_devinfo -d mlx4_0; true");
    lost.clone().flags(["--strict"]).passes().stderr_has(NOTE).stderr_has("LD_PRELOAD must add");
    lost.flags(["--quiet"]).passes().stderr.lines().for_each(|line| assert!(!line.contains(NOTE)));
    // The fabric's folder is as closed to another user.
    let another_user =
        shell(&fabric, "chmod 0 $FERRULE_FOLDER; ibv_devinfo; chmod 700 $FERRULE_FOLDER");
    another_user.passes().stderr_has(NOTE).stderr_has("only as the run's own user");
    shell(&fabric, "ibv_devices").passes().stderr_is_empty();
}
