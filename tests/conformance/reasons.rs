//! The provider says why it refused a call, but only when it is asked.

use crate::support::*;

cases! {
    "reasons", elsewhere [version_and_ownership, context_of_the_stock_provider_is_not_ours, a_refusal_and_a_failed_write]:
    FORMATS, OURS => [
        limits_are_named,
        the_handler_hears_of_refusals_but_not_of_back_pressure,
        each_thread_keeps_its_last_reason,
    ];
}

#[test]
fn version_and_ownership() {
    for fabric in fabrics(FORMATS, OURS) {
        let output = fabric.case("reasons", "version_and_ownership").passes();
        assert_eq!(output.stdout.trim(), env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn context_of_the_stock_provider_is_not_ours() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Stock);
    let case = fabric.case("reasons", "context_of_the_stock_provider_is_not_ours");
    case.args([fabric.stage(PROVIDER_LIBRARY)]).passes();
}

fn failing_program(fabric: &Fabric) -> Job<'_> {
    fabric.case("reasons", "a_refusal_and_a_failed_write").flags(["--quiet"])
}

#[test]
fn silent_unless_asked() {
    for fabric in fabrics(FORMATS, OURS) {
        for job in [failing_program(&fabric), failing_program(&fabric).env("FERRULE_LOG", "0")] {
            assert_eq!(job.passes().stderr_is_empty().stdout, "");
        }
    }
}

#[test]
fn a_set_user_id_program_ignores_the_request_for_a_log() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let job = failing_program(&fabric).env("FERRULE_LOG", "1").env("AS_IF_SET_USER_ID", "1");
    job.passes().stderr_is_empty();
}

#[test]
fn the_log_has_each_refusal_and_each_failed_request() {
    for fabric in fabrics(FORMATS, OURS) {
        let output = failing_program(&fabric).env("FERRULE_LOG", "1").passes();
        let facts = ["num_sge is 99", "wr_id 777", "protection", "0xabc000", "4321", "0x5a5a5a00"];
        assert_eq!(facts.into_iter().fold(output, Output::stderr_has).stdout, "");
    }
}
