//! The harness notices what it is there to notice.

use std::time::Duration;

use crate::support::*;

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Stock)
}

fn plain_case<'a>(fabric: &'a Fabric, case: &str) -> Job<'a> {
    fabric.plain(fabric.stage(program("harness"))).args([case])
}

cases! { "harness", elsewhere [wrong_byte, no_device, hang]: }

#[test]
fn commands_never_run_as_root() {
    assert_ne!(fabric().plain("id").args(["-u"]).passes().stdout, "0\n");
}

#[test]
fn a_failed_check_names_its_line() {
    plain_case(&fabric(), "wrong_byte").run().exited_with(1).stderr_has("harness.c:12: byte 299");
}

#[test]
#[should_panic(expected = "the device was served by {}")]
fn a_run_that_never_used_the_provider_fails() {
    let fabric = fabric();
    plain_case(&fabric, "no_device").preload("witness").served_by(Some(Provider::Stock)).passes();
}

#[test]
#[should_panic(expected = "waited in vain for the end")]
fn a_hang_ends_at_the_time_limit() {
    plain_case(&fabric(), "hang").limit(Duration::from_millis(50)).run();
}
