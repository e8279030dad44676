//! Several nodes on one fabric, with loopback addresses.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use crate::explanations::introduce;
use crate::support::*;

pub const A: [&str; 4] = ["--node", "a", "--address", "127.0.0.2"];
pub const B: [&str; 4] = ["--node", "b", "--address", "127.0.0.3"];
const C: [&str; 4] = ["--node", "c", "--address", "127.0.0.4"];

/// What sends Open MPI's messages through the card.
pub const MPI_SETTINGS: [(&str, &str); 7] = [
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_osc", "ucx"),
    ("OMPI_MCA_btl", "self"),
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
    ("UCX_TLS", "rc_verbs,ud_verbs,self"),
    ("UCX_NET_DEVICES", "mlx4_0:1"),
];

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

fn on<'a>(fabric: &'a Fabric, node: &[&str], command: &str) -> Job<'a> {
    let mut words = command.split(' ');
    fabric.job(words.next().unwrap()).args(words).flags(node)
}

pub fn wait_for_rdma_listen(fabric: &Fabric, server: &Process, trace: &str) {
    let listens = || {
        fs::read_to_string(fabric.home().join(trace))
            .is_ok_and(|trace| trace.contains("rdma_listen"))
    };
    server.wait_until("the server to listen", listens);
    fs::remove_file(fabric.home().join(trace)).unwrap();
}

fn listening<'a>(fabric: &'a Fabric, node: &[&str], command: &str) -> Process<'a> {
    let server = on(fabric, node, command).flags(["--trace", "server.jsonl"]).spawn();
    wait_for_rdma_listen(fabric, &server, "server.jsonl");
    server
}

/// A script that prints how many bytes a port of its node has received.
pub fn print_bytes_received(port: u8) -> String {
    format!("echo $((4 * $(cat /sys/class/infiniband/*/ports/{port}/counters/port_rcv_data)))")
}

fn bytes_received(fabric: &Fabric, node: &str, port: u8) -> u64 {
    let job = shell(fabric, &print_bytes_received(port)).flags(["--node", node]);
    job.passes().stdout.trim().parse().unwrap()
}

#[test]
fn each_node_has_addresses_of_its_own_and_keeps_them() {
    let fabric = fabric();
    let _observer = Observer::new(&fabric);
    let addresses = |flags: &[&str]| -> BTreeSet<String> {
        let info = on(&fabric, flags, "ibv_devinfo -v").passes().stdout;
        let is_address =
            |line: &&str| ["_guid:", "port_lid:", "GID["].iter().any(|label| line.contains(label));
        info.lines().filter(is_address).map(str::to_owned).collect()
    };
    let [default, a, b] = [&[][..], &["--node", "a"], &["--node", "b"]].map(addresses);
    assert_eq!([default.len(), a.len(), b.len()], [6; 3]);
    assert!(default.is_disjoint(&a) && default.is_disjoint(&b) && a.is_disjoint(&b), "{a:?} {b:?}");
    assert_eq!(addresses(&["--node", " A "]), a);
    assert_eq!(addresses(&["--node", "default"]), default);

    let by_env =
        format!("eval \"$(./ferrule env --fabric {} --node b)\"; ibv_devinfo", fabric.name());
    fabric.plain("sh").args(["-c", &by_env]).passes().stdout_has("0002:c903:00fe:0020");
}

#[test]
fn two_nodes_listen_on_one_port_and_rping_reaches_each_by_its_address() {
    for fabric in fabrics(&[Card::ConnectX3, Card::Roce, Card::Tavor], OURS) {
        let _observer = Observer::new(&fabric);
        let servers = [A, B].map(|node| listening(&fabric, &node, "rping -s -V -C 5 -S 1000"));
        for (node, server) in [A, B].into_iter().zip(servers) {
            assert_eq!(bytes_received(&fabric, node[1], 1), 0);
            on(&fabric, &C, &format!("rping -c -V -C 5 -S 1000 -a {}", node[3]))
                .flags(["--strict"])
                .passes();
            server.wait().passed();
            assert!(bytes_received(&fabric, node[1], 1) >= 5 * 1000);
        }
    }
}

#[test]
fn nodes_without_an_address_share_those_of_their_namespace() {
    let fabric = fabric();
    let _observer = Observer::new(&fabric);
    let server = listening(&fabric, &["--node", "a"], "rping -s -V -C 5");
    on(&fabric, &["--node", "b"], "rping -c -V -C 5 -a 127.0.0.1").passes();
    server.wait().passed();
    assert!(bytes_received(&fabric, "a", 1) > 0 && bytes_received(&fabric, "default", 1) == 0);
}

#[test]
fn ib_write_bw_connects_two_nodes() {
    let _lock = PollingLock::take();
    for fabric in fabrics(&[Card::ConnectX3, Card::Roce], OURS) {
        let _observer = Observer::new(&fabric);
        let server = listening(&fabric, &A, "ib_write_bw -R -F -n 50 -s 65536");
        on(&fabric, &B, "ib_write_bw -R -F -n 50 -s 65536 127.0.0.2").passes();
        server.wait().passed();
        assert!(bytes_received(&fabric, "a", 1) >= 50 * 65536);
    }
}

#[test]
fn an_mpi_job_has_a_node_for_each_of_four_ranks() {
    let (fabric, _lock) = (fabric(), PollingLock::take());
    let _observer = Observer::new(&fabric);
    let rank =
        r#"n=$OMPI_COMM_WORLD_RANK; exec ./ferrule run --node n$n --address 127.0.1.1$n -- "$@""#;
    let launcher = ["mpirun.openmpi", "--oversubscribe", "-n", "4", "sh", "-c", rank, "rank"];
    let job = fabric
        .case("mpi_job", "check_results")
        .under(launcher)
        .env("OMPI_MCA_oob_tcp_if_include", "lo");
    let output =
        MPI_SETTINGS.into_iter().fold(job, |job, (name, value)| job.env(name, value)).passes();
    assert_eq!(output.stdout.matches("of 4 is right").count(), 4, "{output}");
    for node in ["n0", "n1", "n2", "n3"] {
        assert!(bytes_received(&fabric, node, 1) >= 512 * 1024, "{node}");
    }
}

#[test]
fn rdma_cm_takes_port_2_when_port_1_is_down() {
    for fabric in fabrics(&[Card::ConnectX3, Card::Roce], OURS) {
        let _observer = Observer::new(&fabric);
        for (down, ports) in [("a", [2, 1]), ("b", [2, 2])] {
            let server = listening(&fabric, &A, "rping -s -V -C 5");
            let received = || {
                [("a", ports[0]), ("b", ports[1])]
                    .map(|(node, port)| bytes_received(&fabric, node, port))
            };
            let before = received();
            fabric.tool("fault").args(["--node", down, "port-down", "1"]).passes();
            on(&fabric, &B, "rping -c -V -C 5 -a 127.0.0.2").passes();
            server.wait().passed();
            assert!(received().into_iter().zip(before).all(|(after, before)| after > before));
        }
        shell(&fabric, "cat /sys/class/infiniband/*/ports/1/state")
            .flags(A)
            .passes()
            .stdout_has("DOWN");
    }
}

#[test]
fn rdma_cm_says_which_node_stands_in_the_way() {
    let fabric = fabric();
    let _server = listening(&fabric, &A, "rping -s");
    shell(&fabric, "true").flags(C).passes();
    let fails = |command: &str, reason| {
        let output =
            on(&fabric, &B, command).run().stderr_has("ferrule: node b, pid ").stderr_has(reason);
        assert!(!output.status.success(), "{output}");
    };
    fails(
        "rping -c -a 127.0.0.4",
        "that address leads to node c, and the listener on that port is on node a",
    );
    fails("rping -c -a 198.51.100.1", "no node of this fabric has the address 198.51.100.1");
    fails("rping -s -a 127.0.0.2", "127.0.0.2 belongs to node a");
    fabric.tool("fault").args(["partition", "--between", "a", "b"]).passes();
    fails("rping -c -a 127.0.0.2", "has cut the path from node b to node a");
}

#[test]
fn the_status_and_a_finding_name_the_nodes() {
    let fabric = fabric();
    let sides = [("own_lid_for_a_peer_on_another_node", A), ("idle", B)];
    let [sender, _peer] =
        introduce(sides.map(|(case, node)| fabric.case("sides", case).flags(node).spawn()));
    let status = fabric.tool("status").passes().stdout;
    let has_row =
        |start: &str, fact| status.lines().any(|row| row.starts_with(start) && row.contains(fact));
    assert!(has_row("a ", "127.0.0.2") && has_row("a ", "RTS") && has_row("b ", "RTS"), "{status}");

    let output = sender.wait().passed().stderr_has("ferrule: node a, pid ");
    output.stderr_has("on node b, but the address in ah_attr is that of the sender's own card");
}

#[test]
fn a_guest_is_a_node_that_another_guest_can_take_over() {
    let fabric = fabric();
    let observer = Observer::new(&fabric);
    let guest = |socket: &str, flags: &[&str]| {
        let server = fabric.tool("pci").args([socket]).args(flags).spawn();
        server.wait_until("the socket", || fabric.home().join(socket).exists());
        server
    };
    let (named, _unnamed) = (guest("one", &["--node", "vm"]), guest("two", &[]));
    let refusal = |node| fabric.tool("pci").args(["three", "--node", node]).run().exited_with(125);
    refusal("vm").stderr_has("another `ferrule pci` is serving node vm");
    refusal("default").stderr_has("belongs to `ferrule run`");
    shell(&fabric, "true")
        .flags(["--node", "vm"])
        .run()
        .exited_with(125)
        .stderr_has("node vm is a guest");
    named.signal(Signal::TERM);
    named.wait().passed();

    let _next = guest("one", &["--node", "vm"]);
    let status = observer.status();
    let names: Vec<_> =
        status["nodes"].as_array().unwrap().iter().map(|node| &node["name"]).collect();
    assert_eq!(names, ["default", "vm", "guest1"]);
}

#[test]
fn a_bad_name_or_address_is_refused_before_the_command_starts() {
    let fabric = fabric();
    let refused = |flags: &[&str], status, reason| {
        shell(&fabric, "touch started").flags(flags).run().exited_with(status).stderr_has(reason);
        assert!(!fabric.home().join("started").exists());
    };
    refused(&["--node", "../a"], 2, "a node's name is 1 to 63 letters");
    refused(&["--node", "a", "--address", "10.0.0.1/24"], 2, "without a port or a prefix length");
    refused(&["--node", "a", "--address", "224.0.0.1"], 2, "is a multicast address");
    refused(&["--address", "127.0.0.2"], 125, "--address needs --node");
    assert!(leftovers(&fabric).is_empty());

    let _holder = listening(&fabric, &A, "rping -s");
    refused(&["--node", "b", "--address", "127.0.0.2"], 125, "127.0.0.2 already belongs to node a");
}
