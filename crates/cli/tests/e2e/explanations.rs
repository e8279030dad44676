//! What Ferrule says about programs' mistakes. Each C case checks its statuses, and prints the
//! findings and facts that it expects, with its own addresses and numbers in them.

use rustix::process::Signal;

use crate::support::*;

/// The exit status of a `--strict` run that had findings.
const FOUND: i32 = 3;

fn announced<'a>(output: &'a Output, verb: &'a str) -> impl Iterator<Item = &'a str> {
    output.stdout.lines().filter_map(move |line| line.strip_prefix(verb))
}

#[track_caller]
fn assert_facts(output: &Output) {
    for fact in announced(output, "says ").chain(announced(output, "finds ")) {
        assert!(output.stderr.contains(fact), "stderr lacks {fact:?}: {output}");
    }
}

/// Asserts that a strict run had exactly the findings that its case announced.
#[track_caller]
fn assert_findings(output: Output) {
    let expected = announced(&output, "finds ").count();
    let output = output.exited_with(if expected == 0 { 0 } else { FOUND });
    assert_facts(&output);
    let found = output.stderr.lines().filter(|line| line.starts_with("ferrule: pid")).count();
    assert_eq!(found, expected, "{output}");
}

fn strict<'a>(fabric: &'a Fabric, program: &str, case: &str) -> Job<'a> {
    fabric.case(program, case).flags(["--strict"])
}

fn by_card(fabric: &Fabric, program: &str, case: &str) {
    assert_findings(strict(fabric, program, case).run());
}

/// For a case that is held up until the warning has been printed.
fn while_waiting(fabric: &Fabric, program: &str, case: &str) {
    let process = strict(fabric, program, case).spawn();
    process.wait_for("warning");
    assert_findings(process.wait());
}

/// For our provider's own reasons, which the card reports and the provider prints only when asked to.
fn by_provider(fabric: &Fabric, program: &str, case: &str) {
    by_card(fabric, program, case);
    let job = fabric.case(program, case).flags(["--quiet"]);
    job.clone().passes().stderr_is_empty();
    let logged = job.env("FERRULE_LOG", "1").passes();
    announced(&logged, "says ").for_each(|fact| assert!(logged.stderr.contains(fact), "{logged}"));
}

/// A full queue is no finding, though the provider has a reason for it.
fn by_log_alone(fabric: &Fabric, program: &str, case: &str) {
    let job = strict(fabric, program, case);
    job.clone().passes().stderr_is_empty();
    assert_facts(&job.env("FERRULE_LOG", "1").passes());
}

/// Makes a module of a C program, with a test for each case and one that none is left out.
macro_rules! explained {
    ($program:ident: $($check:ident, $cards:expr, $providers:expr => [$($case:ident),+ $(,)?];)*) => {
        mod $program {
            use super::*;

            $($(
                #[test]
                fn $case() {
                    for fabric in fabrics($cards, $providers) {
                        $check(&fabric, stringify!($program), stringify!($case));
                    }
                }
            )+)*

            #[test]
            fn every_case_is_run() {
                let listed = [$($(stringify!($case),)+)*];
                assert_eq!(case_names(stringify!($program)), listed.map(String::from).into());
            }
        }
    };
}

explained! { mistakes:
    by_card, FORMATS, BOTH => [
        one_byte_past_the_region,
        receive_with_an_unknown_lkey,
        cq_overrun,
        datagram_above_the_mtu,
        wrong_qkey,
        flushes_are_tied_to_the_first_failure,
        wr_ids_are_found_after_the_rings_wrap,
    ];
    by_card, CONNECTX3, BOTH => [
        rkey_in_the_wrong_byte_order,
        wrong_destination_qp,
        wrong_lid,
        wrong_psn,
        peer_not_in_rtr,
        no_room_for_the_grh,
        rkey_that_was_deregistered,
        write_before_the_region,
        region_without_the_right,
        qp_without_the_right,
        lkey_of_another_domain,
        memory_unmapped_under_its_region,
        receive_too_small,
        path_mtus_that_differ,
        no_receive_and_no_retries,
        peer_connected_elsewhere,
        peer_that_was_destroyed,
        repeats_are_counted,
    ];
}

explained! { warnings:
    by_card, FORMATS, BOTH => [
        entry_overhangs_its_region,
        receives_on_the_same_bytes,
        wrong_buffer_posted_again,
        send_before_the_qp_is_ready,
        read_depths_that_differ,
        draining_a_qp_is_no_finding,
        buffer_of_a_reset_qp_is_free_again,
    ];
    by_card, CONNECTX3, BOTH => [
        many_receives_on_one_buffer_are_counted,
        multicast_sender_without_receives_is_no_finding,
        datagram_for_a_peer_that_has_just_finished_is_no_finding,
        datagram_for_a_peer_that_never_took_part,
        longest_rnr_timer,
        lost_send_without_a_timeout,
        acknowledged_events_are_no_finding,
        buffers_used_in_turn_are_no_finding,
        one_place_for_every_grh_is_no_finding,
        one_buffer_for_empty_messages_is_no_finding,
    ];
    // Stock mlx4 goes on behind such a send, where the card never looks.
    by_card, FORMATS, OURS => [send_in_reset];
    while_waiting, CONNECTX3, BOTH => [cq_with_an_unacknowledged_event];
    while_waiting, CONNECTX3, OURS => [send_that_stays_stuck];
}

explained! { calls:
    by_provider, FORMATS, OURS => [
        send_queue_fills_with_unsignalled_sends,
        one_entry_too_many,
        one_inline_byte_too_many,
    ];
    by_provider, CONNECTX3, OURS => [send_queue_sized_from_the_srq_limit];
    by_card, FORMATS, OURS => [qp_with_too_much_inline_data, search_for_the_inline_limit_is_no_finding];
    by_log_alone, FORMATS, OURS => [send_queue_fills_when_never_polled];
    by_card, CONNECTX3, OURS => [
        refusals_that_differ_in_numbers_are_told_once,
        a_programs_own_handler_is_not_displaced,
    ];
    by_card, CONNECTX3, BOTH => [srq_deeper_than_its_limit];
    by_card, ROCE, BOTH => [roce_without_a_grh];
    by_card, FORMATS, BOTH => [missing_attribute, forbidden_attribute, illegal_transition];
}

explained! { manglings:
    by_card, CONNECTX3, OURS => [
        address_in_the_wrong_byte_order,
        address_in_32_bits,
        address_through_htonl,
        offset_for_an_address,
        rkey_in_16_bits,
        length_in_the_wrong_byte_order,
        qp_number_in_the_wrong_byte_order,
        qp_number_in_the_wrong_base,
        lid_in_the_wrong_byte_order,
        psn_in_the_wrong_byte_order,
        own_psn_for_the_peers,
        own_qp_number_for_the_peers,
        qkey_in_the_wrong_byte_order,
        mtu_in_bytes,
    ];
    by_card, &[Card::ConnectX3, Card::Roce], OURS => [gid_in_host_byte_order];
    by_card, ROCE, BOTH => [gids_of_different_families];
}

explained! { cm_mistakes:
    by_card, CONNECTX3, OURS => [
        read_without_responder_resources,
        read_with_zeroed_parameters,
        read_after_the_cure_is_no_finding,
        send_without_rnr_retries,
        calls_out_of_order,
        qp_before_the_address_is_resolved,
        qp_in_a_pd_of_another_context_or_a_second_one,
        parameters_that_librdmacm_refuses,
        port_without_htons,
        address_without_htonl,
        listener_in_another_port_space,
        server_that_only_binds,
        server_that_drops_the_request,
    ];
    while_waiting, CONNECTX3, OURS => [id_with_an_unacknowledged_event];
}

fn under_memlock(fabric: &Fabric, program: &str, case: &str) {
    assert_findings(strict(fabric, program, case).flags(["--memlock"]).run());
}

explained! { memlock:
    under_memlock, FORMATS, BOTH => [
        region_above_the_limit,
        pages_count_for_each_registration_until_it_ends,
        limit_of_zero_forbids_all,
    ];
    under_memlock, CONNECTX3, BOTH => [queues_count_and_give_their_pages_back];
    by_card, CONNECTX3, OURS => [limit_binds_only_on_request];
}

explained! { forks:
    by_card, FORMATS, BOTH => [
        child_posts_on_its_parents_qp,
        child_polls_its_parents_cq,
        child_posts_a_receive_on_its_parents_qp,
        grandchild_posts_on_an_inherited_srq,
        child_with_a_context_of_its_own_is_no_finding,
    ];
    by_card, CONNECTX3, BOTH => [
        child_of_clone_arms_its_parents_cq,
        child_destroys_its_parents_qp,
        child_waits_on_its_parents_channel,
        daemon_uses_the_context_of_a_parent_that_has_ended,
        child_touches_a_page_that_fork_init_withholds,
        part_of_a_huge_page_is_registered_after_fork_init,
        child_that_leaves_the_device_alone_is_no_finding,
    ];
}

explained! { unmapping:
    by_card, FORMATS, BOTH => [munmap_of_part_of_a_region, free_of_a_large_block];
    by_card, CONNECTX3, OURS => [
        munmap_by_syscall,
        file_mapped_over_a_region,
        mapping_after_an_unseen_munmap,
        mremap_that_shrinks,
        mremap_that_moves_away,
        mremap_onto_a_region,
        madvise_that_discards_private_pages,
        shmdt_of_a_segment_in_several_mappings,
        realloc_that_moves,
        trimming_of_the_main_heap,
        trimming_of_a_threads_heap,
        malloc_trim_inside_the_heap,
        brk_that_shrinks,
        stale_lkey_sends_nothing,
        receive_that_was_posted_before,
        window_that_was_bound_before,
        a_new_registration_does_not_revive_the_old_key,
        calls_that_keep_the_pages_are_no_finding,
        threads_that_reuse_addresses_rightly_are_no_finding,
    ];
}

/// The cases take seconds to be found out, so they all run at once.
#[test]
fn endless_waits_are_explained_and_no_others() {
    let cases = case_names("waits");
    let fabrics =
        Vec::from_iter(cases.iter().map(|_| Fabric::new(Card::ConnectX3, Provider::Ferrule)));
    let start = |(case, fabric): (&String, _)| strict(fabric, "waits", case).spawn();
    let runs = Vec::from_iter(cases.iter().zip(&fabrics).map(start));
    for (case, run) in cases.iter().zip(runs) {
        if !case.ends_with("is_no_finding") {
            run.wait_until("the warning", || run.stderr().contains("[endless-wait]"));
            run.signal(Signal::USR1);
        }
        assert_findings(run.wait());
    }
}

#[test]
fn peers_that_both_wait_to_receive_are_both_told() {
    let fabric = Fabric::new(Card::Tavor, Provider::Stock);
    let sides = [(); 2].map(|()| strict(&fabric, "sides", "waits_to_receive").spawn());
    for side in &introduce(sides) {
        side.wait_for("has no send under way and is waiting too");
    }
}

/// Starts a case and an idle peer in runs of their own. The case acts once its input is closed.
fn connect<'a>(fabric: &'a Fabric, case: &str) -> [Process<'a>; 2] {
    introduce([case, "idle"].map(|case| strict(fabric, "sides", case).spawn()))
}

/// Gives each of two cases of `sides.c` the other's address.
pub fn introduce(mut sides: [Process<'_>; 2]) -> [Process<'_>; 2] {
    let [first, second] = sides.each_ref().map(|side| {
        side.wait_for("address");
        side.stdout()
    });
    sides[0].say(&second);
    sides[1].say(&first);
    sides.iter().for_each(|side| side.wait_for("connected"));
    sides
}

#[test]
fn both_sides_hear_on_the_stderr_of_their_own_run() {
    let cases = [
        ("write_past_the_end", "refused RDMA write wr_id 31 from QP", "ends 3 bytes too soon"),
        ("own_rkey_for_the_peers", "refused RDMA write wr_id 35 from QP", "requester's own region"),
        ("send_to_no_receive", "turned away send wr_id 32 from QP", "has no receive posted"),
    ];
    for fabric in fabrics(CONNECTX3, BOTH) {
        for (case, headline, fact) in cases {
            let [requester, responder] = connect(&fabric, case);
            assert_findings(requester.wait());
            responder.wait().exited_with(FOUND).stderr_has(headline).stderr_has(fact);
        }
    }
}

#[test]
fn the_owner_of_an_xrc_srq_hears_of_a_refusal() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        by_card(&fabric, "xrc", "write_is_refused_by_the_srq_of_another_process");
    }
}

#[test]
fn a_requester_hears_that_its_peer_has_exited() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        let [requester, responder] = connect(&fabric, "send_to_the_departed");
        responder.wait().passed().stderr_is_empty();
        assert_findings(requester.wait());
    }
}

#[test]
fn findings_fail_only_a_strict_run_and_a_quiet_one_prints_none() {
    let fabric = Fabric::new(Card::ConnectX3, Provider::Ferrule);
    let job = fabric.case("warnings", "receives_on_the_same_bytes");
    assert_facts(&job.clone().passes());
    job.clone().flags(["--quiet"]).passes().stderr_is_empty();
    let both = job.flags(["--quiet", "--strict"]).run().exited_with(FOUND);
    assert!(!both.stderr.contains("overlaps"), "{both}");
}

#[test]
fn the_status_shows_each_cqs_arming_and_unpolled_completions() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        let program = fabric.case("sides", "unpolled_completions").spawn();
        program.wait_for("connected");
        program.wait_until("the CQs' rows", || {
            let status = fabric.tool("status").passes().stdout;
            let rows = status.lines().skip_while(|line| !line.ends_with("ARMED      UNPOLLED"));
            let cells = |row: &str| Vec::from_iter(row.split_whitespace().skip(2)).join(" ");
            let mut rows = Vec::from_iter(rows.skip(1).take(4).map(cells));
            rows.sort();
            rows == ["no 0", "no 2", "solicited 0", "yes 0"]
        });
        program.wait().passed();
    }
}
