//! The installer beside other installers, when it is killed, and on what an older one left.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use crate::install::{STOCK_SYSTEM, Staging};
use crate::support::*;

/// The system calls that change which files there are.
const CHANGES: &str = "/^(mkdir|rename|symlink|unlink|rmdir)";

/// A system without `/var`, where the record needs folders of its own, and with a linked file.
const SPARSE_SYSTEM: &str = "mkdir -p root/etc/libibverbs.d root/site; cd root/etc/libibverbs.d
    echo driver mlx4 > ../../site/mlx4; ln -s ../../site/mlx4 mlx4.driver";

/// Runs `action`, and returns each of its steps as an order for strace to kill it there.
fn steps_of(staging: &Staging, action: &str) -> Vec<String> {
    let trace = staging.tool(&[action]).under(["strace", "-e", CHANGES]).passes().stderr;
    let (mut steps, mut counts) = (Vec::new(), BTreeMap::new());
    for line in trace.lines() {
        let Some((call, _)) = line.split_once('(') else { continue };
        let count = counts.entry(call).and_modify(|count| *count += 1).or_insert(1);
        // One of the many links stands for all.
        if !line.contains("-rdmav") || line.contains("-rdmav57") {
            steps.push(format!("--inject={call}:signal=KILL:when={count}"));
        }
    }
    assert!(steps.len() > 15, "{trace}");
    steps
}

fn kill_at(staging: &Staging, action: &str, step: &str) {
    let output = staging.tool(&[action]).under(["strace", "-e", CHANGES, step]).run();
    assert_eq!(output.status.signal(), Some(9), "{output}");
    for entry in fs::read_dir(staging.path("etc/libibverbs.d")).unwrap() {
        let path = entry.unwrap().path();
        let is_driver_file = path.extension().is_some_and(|extension| extension == "driver");
        assert!(is_driver_file || path.is_dir(), "{step}: libibverbs would read {path:?}");
    }
}

#[test]
fn an_install_killed_at_any_step_is_undone_or_finished() {
    let staging = Staging::new(Card::ConnectX3, SPARSE_SYSTEM);
    let before = staging.contents();
    let steps = steps_of(&staging, "install");
    let installed = staging.contents();
    staging.tool(&["uninstall"]).passes();
    for (index, step) in steps.iter().enumerate() {
        kill_at(&staging, "install", step);
        staging.tool(&["uninstall"]).passes();
        staging.expect(&before, step);
        if index % 4 == 0 {
            kill_at(&staging, "install", step);
            staging.tool(&["install"]).passes();
            staging.expect(&installed, step);
            staging.tool(&["uninstall"]).passes();
        }
    }
}

#[test]
fn an_uninstall_killed_at_any_step_is_finished() {
    let staging = Staging::new(Card::ConnectX3, SPARSE_SYSTEM);
    let before = staging.contents();
    staging.tool(&["install"]).passes();
    staging.shell("cp -a root installed");
    for step in steps_of(&staging, "uninstall") {
        staging.shell("rm -r root; cp -a installed root");
        kill_at(&staging, "uninstall", &step);
        staging.tool(&["uninstall"]).passes();
        staging.expect(&before, &step);
    }
}

#[test]
fn installers_take_turns() {
    let staging = Staging::stock();
    let before = staging.contents();
    let lock = fs::File::open(staging.path("")).unwrap();
    lock.lock().unwrap();
    let installers = ["/opt", "/usr", "/opt"]
        .map(|prefix| staging.tool(&["install", "--prefix", prefix]).spawn());
    installers.iter().for_each(|installer| installer.wait_for("waiting for another"));
    staging.expect(&before, "while another holds the lock");
    lock.unlock().unwrap();

    let outputs = installers.map(Process::wait);
    let said = |text| {
        outputs.iter().filter(|output| output.to_string().to_lowercase().contains(text)).count()
    };
    assert_eq!((said("installed.json"), said("already installed")), (1, 2));
    staging.tool(&["uninstall"]).passes();
    staging.expect(&before, "after three installs at once");
}

/// What version 0.1.0 made of `STOCK_SYSTEM`, but for its record and the libraries' contents.
const FIRST_VERSION: &str = "cd root; mkdir -p var/lib/ferrule usr/local/lib/ferrule
    echo /usr/local/lib/ferrule > etc/ld.so.conf.d/00-ferrule.conf
    ours='driver /usr/local/lib/ferrule/libferrule # added by ferrule install'
    echo \"$ours\" > etc/libibverbs.d/ferrule.driver
    for name in mlx4 mthca; do
        printf '%s\\n' \"$ours\" \"driver $name\" \"$ours\" > etc/libibverbs.d/$name.driver
    done
    cp ../installed-0.1.0.json var/lib/ferrule/installed.json
    cd usr/local/lib/ferrule; echo old > libferrule.so; echo old > libmlx4.so.1
    for abi in 34 57 59 64 65; do ln -s libmlx4.so.1 libferrule-rdmav$abi.so; done";

#[test]
fn what_the_first_version_installed_is_upgraded_and_uninstalled_whole() {
    let staging = Staging::stock();
    staging.0.stage(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/installed-0.1.0.json"));
    let before = staging.contents();
    staging.tool(&["install"]).passes();
    let installed = staging.contents();
    staging.tool(&["uninstall"]).passes();
    for upgraded in [false, true] {
        staging.shell(&format!("umask 022; {FIRST_VERSION}"));
        if upgraded {
            staging.tool(&["install"]).passes();
            staging.expect(&installed, "after the upgrade");
        }
        staging.tool(&["uninstall"]).passes();
        staging.expect(&before, "after uninstall");
    }
}

#[test]
fn on_a_new_private_abi_stock_takes_over_with_one_line() {
    for (card, abi) in [(Card::ConnectX3, 66), (Card::Tavor, 99)] {
        let staging = Staging::new(card, STOCK_SYSTEM);
        staging.tool(&["install"]).passes();
        staging.0.write_unknown_libibverbs(abi);
        let output = staging.choice(Provider::Stock, &["LD_LIBRARY_PATH=.", "ibv_devinfo"]);
        let output = output.stderr_has("ferrule: ").stderr_has("1.99");
        assert_eq!(output.stderr.lines().count(), 1, "{output}");
    }
}

#[test]
fn install_and_doctor_say_that_they_cannot_serve_a_release() {
    const UNSERVED: &str = "IBVERBS_1.99) is not a release that Ferrule knows";
    let staging = Staging::stock();
    staging.0.write_unknown_libibverbs(66);
    let on_it = |command| staging.inside(&["env", "LD_LIBRARY_PATH=.", "./ferrule", command]).run();
    on_it("install").exited_with(3).stderr_has(UNSERVED);
    assert!(staging.contents().keys().all(|path| !path.ends_with("ferrule")));
    on_it("doctor").exited_with(1).stdout_has(UNSERVED);

    let staging = Staging::stock();
    staging.0.write_unknown_libibverbs(66);
    staging.tool(&["install"]).passes();
    staging.shell("cp libibverbs.so.1 root/usr/local/lib; echo old > root/usr/local/lib/ferrule/libferrule.so");
    staging.tool(&["install"]).run().exited_with(3).stderr_has(UNSERVED).stdout_has("update ");
    staging.tool(&["uninstall"]).passes();
    let before = staging.contents();
    staging.tool(&["install"]).run().exited_with(3).stderr_has(UNSERVED);
    staging.expect(&before, "after a refusal");
}
