//! What the provider writes in its rings, and what it makes of a faulty card's CQEs.

use crate::support::*;

cases! {
    "rings", elsewhere [local_qp_operation_error]:
    FORMATS, OURS => [
        good_completions_before_an_unknown_qp_are_reported,
        garbage_cqes_harm_no_other_queue,
    ];
    MTHCA, OURS => [static_rate_is_a_card_code];
}

#[test]
fn only_stock_prints_a_local_qp_operation_error() {
    for fabric in fabrics(FORMATS, BOTH) {
        let output = fabric.case("rings", "local_qp_operation_error").passes().stderr_is_empty();
        assert_eq!(output.stdout.is_empty(), fabric.provider == Provider::Ferrule, "{output}");
    }
}
