//! `ferrule doctor` and `try`, with the software card standing in for a real one.

use crate::support::*;

/// The tool loads libibverbs privately, out of the witness's sight; it names the provider itself.
pub fn on_card<'a>(fabric: &'a Fabric, words: &[&str]) -> Job<'a> {
    fabric.job(fabric.ferrule()).args(words).served_by(None)
}

pub fn stock(card: Card) -> Fabric {
    Fabric::new(card, Provider::Stock)
}

#[test]
fn doctor_names_the_release_the_device_and_its_provider() {
    for (provider, name) in
        [(Provider::Stock, "the stock provider"), (Provider::Ferrule, "Ferrule")]
    {
        let fabric = Fabric::new(Card::ConnectX3, provider);
        let report = on_card(&fabric, &["doctor"]).passes().stdout_has("libibverbs   release ");
        let report = report.stdout_has("mlx4_0").stdout_has("part 4099, firmware 2.42.5000");
        let report = report.stdout_has("perftest     its 2026").stdout_has("with either provider");
        report.stdout_has(&format!("served by {name}")).stdout_has("memlock");
    }
}

#[test]
fn doctor_says_how_to_bring_ports_up_and_lock_more_memory() {
    let fabric = stock(Card::ConnectX3);
    let script = "./ferrule fault port-down 1; ./ferrule fault port-down 2; ulimit -l 64
        exec ./ferrule doctor";
    let report = fabric.job("sh").args(["-ec", script]).served_by(None).run().exited_with(1);
    let report = report.stdout_has("no port is active").stdout_has("subnet manager");
    report.stdout_has("memlock      64 KiB").stdout_has("limits.conf");
}

#[test]
fn doctor_works_without_a_usable_libibverbs() {
    let fabric = stock(Card::ConnectX3);
    std::fs::write(fabric.home().join("libibverbs.so.1"), "").unwrap();
    let job = fabric.plain(fabric.ferrule()).args(["doctor"]).env("LD_LIBRARY_PATH", fabric.home());
    job.run()
        .exited_with(1)
        .stdout_has("cannot load libibverbs.so.1")
        .stdout_has("install libibverbs1");
}

#[test]
fn try_puts_ours_ahead_of_stock_even_after_its_cache_is_cleaned() {
    for fabric in fabrics(FORMATS, &[Provider::Stock]) {
        let devinfo = on_card(&fabric, &["try", "ibv_devinfo", "-v"]);
        let devinfo = devinfo.served_by(Some(Provider::Ferrule));
        devinfo.clone().passes().stderr_is_empty();
        fabric.plain("sh").args(["-c", "rm .cache/ferrule-*/*/libferrule.so"]).passes();
        devinfo.passes().stderr_is_empty();
    }
}

#[test]
fn try_ends_as_its_command_does() {
    let fabric = stock(Card::ConnectX3);
    let tool = || fabric.plain(fabric.ferrule()).args(["try", "--"]);
    tool().args(["sh", "-c", "exit 7"]).run().exited_with(7);
    tool().args(["./missing"]).run().exited_with(127).stderr_has("cannot run ./missing");
}
