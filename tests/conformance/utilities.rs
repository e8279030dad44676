//! rdma-core's example programs and perftest, as Debian packages them.

use crate::support::*;

#[test]
fn ibv_devinfo_prints_the_same_on_both_providers() {
    let cards = [
        (Card::ConnectX3, ["mlx4_0", "2.42.5000", "4099", "16351"]),
        (Card::Roce, ["mlx4_0", "2.42.5000", "4099", "Ethernet"]),
        (Card::Tavor, ["mthca0", "4.8.200", "25208", "65535"]),
        (Card::Arbel, ["mthca0", "5.1.400", "25218", "16384"]),
    ];
    for (card, facts) in cards {
        let [stock, ours] = [Provider::Stock, Provider::Ferrule].map(|provider| {
            let output = Fabric::new(card, provider).job("ibv_devinfo").args(["-v"]).passes();
            let output = facts.into_iter().fold(output.stderr_is_empty(), Output::stdout_has);
            output.stdout_has("PORT_ACTIVE").stdout
        });
        assert_eq!(stock, ours);
    }
}

/// These programs post all their receives on one buffer. Any other finding is a false one.
const STRICT: [&str; 3] = ["--strict", "--allow", "overlapping-receives"];

fn pingpong_job<'a>(fabric: &'a Fabric, program: &str) -> Job<'a> {
    let job = fabric.job(program).flags(STRICT).args(["-n", "50"]);
    let gid_index = std::env::var("GID_INDEX").unwrap_or("0".into());
    if fabric.card == Card::Roce { job.args(["-g", &gid_index]) } else { job }
}

fn pingpong(fabric: &Fabric, program: &str, args: &[&str]) -> [Output; 2] {
    let outputs = pingpong_job(fabric, program).args(args).pair_passes();
    outputs.map(|output| {
        // This is all that -c does about wrong data.
        assert!(!output.stdout.contains("invalid data"), "{output}");
        output.stdout_has("50 iters")
    })
}

fn pingpong_on_each_card(program: &str) {
    for fabric in fabrics(ALL_CARDS, BOTH) {
        pingpong(&fabric, program, &["-c"]);
        pingpong(&fabric, program, &["-c", "-e"]);
    }
}

#[test]
fn ibv_rc_pingpong() {
    pingpong_on_each_card("ibv_rc_pingpong");
}

#[test]
fn ibv_uc_pingpong() {
    pingpong_on_each_card("ibv_uc_pingpong");
}

#[test]
fn ibv_ud_pingpong() {
    pingpong_on_each_card("ibv_ud_pingpong");
}

#[test]
fn ibv_srq_pingpong() {
    pingpong_on_each_card("ibv_srq_pingpong");
}

#[test]
fn ibv_rc_pingpong_with_the_new_send_api() {
    for fabric in fabrics(MLX4, OURS) {
        pingpong(&fabric, "ibv_rc_pingpong", &["-c", "-N"]);
    }
}

#[test]
fn ibv_rc_pingpong_with_timestamps() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        for output in pingpong(&fabric, "ibv_rc_pingpong", &["-c", "-t"]) {
            output.stdout_has("Average receive completion clock cycles");
        }
    }
}

#[test]
fn ibv_xsrq_pingpong() {
    for fabric in fabrics(CONNECTX3, BOTH) {
        for waiting in [&[][..], &["-e"]] {
            for output in pingpong_job(&fabric, "ibv_xsrq_pingpong").args(waiting).pair_passes() {
                output.stdout_has("success");
            }
        }
    }
}

fn perftest(program: &str, flags: &[&str], args: &[&str]) {
    for fabric in fabrics(FORMATS, BOTH) {
        // -F: the CPU's frequency may change.
        let job = fabric.job(program).flags(STRICT).flags(flags).args(["-F", "-n", "200"]);
        let [_, client] = job.args(args).pair_passes();
        let is_result = |line: &str| line.split_whitespace().nth(1) == Some("200");
        assert!(client.stdout.lines().any(is_result), "no row for 200 iterations: {client}");
    }
}

macro_rules! perftests {
    ($($program:ident),+) => {$(
        #[test]
        fn $program() {
            perftest(stringify!($program), &[], &[]);
        }
    )+};
}

perftests!(ib_send_bw, ib_write_bw, ib_read_bw, ib_atomic_bw);
perftests!(ib_send_lat, ib_write_lat, ib_read_lat, ib_atomic_lat);

#[test]
fn ib_send_bw_on_ud_with_an_srq() {
    // Debian 13's perftest posts receives that run past the end of their region.
    perftest("ib_send_bw", &["--allow", "overhanging-receive"], &["-c", "UD", "--use-srq"]);
}
