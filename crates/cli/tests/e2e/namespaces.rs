//! Two nodes that have no `--address`, each in a network namespace of the test's own.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::nodes::{MPI_SETTINGS, print_bytes_received, wait_for_rdma_listen};
use crate::support::*;

const NODES: [(&str, &str); 2] = [("a", "192.0.2.1"), ("b", "192.0.2.2")];

/// Two hosts with names of their own, joined by a veth pair. They share one user namespace, and so a fabric.
struct Hosts<'a> {
    fabric: &'a Fabric,
    /// They keep the namespaces, and the last keeps the card.
    keepers: Vec<Process<'a>>,
}

impl<'a> Hosts<'a> {
    fn new(fabric: &'a Fabric) -> Self {
        let keep = |job: Job<'a>| {
            let keeper =
                job.args(["sh", "-c", "test -e /dev/infiniband; echo ready; exec cat"]).spawn();
            keeper.wait_for("ready");
            keeper
        };
        let first = keep(fabric.plain("unshare").args(["--map-root-user", "--net", "--uts"]));
        let mut hosts = Self { fabric, keepers: vec![first] };
        hosts.keepers.push(keep(hosts.enter(0).args(["unshare", "--net", "--uts"])));
        let cable =
            format!("ip link add name cable type veth peer name cable netns {}", hosts.pid(1));
        hosts.enter(0).args(cable.split(' ')).passes();
        for (host, (name, address)) in NODES.into_iter().enumerate() {
            let script = format!(
                "hostname {name}; ip address add {address}/24 dev cable; ip link set lo up; ip link set cable up"
            );
            hosts.enter(host).args(["sh", "-ec", &script]).passes();
        }
        hosts.keepers.push(keep(hosts.run(0, &[])));
        hosts
    }

    fn pid(&self, host: usize) -> String {
        self.keepers[host].pid().as_raw_nonzero().to_string()
    }

    fn enter(&self, host: usize) -> Job<'a> {
        let words =
            ["--preserve-credentials", "--user", "--net", "--uts", "--target", &self.pid(host)];
        self.fabric.plain("nsenter").args(words)
    }

    /// `ferrule run` on a host's node, up to the command.
    fn run(&self, host: usize, flags: &[&str]) -> Job<'a> {
        let words = ["run", "--card", self.fabric.card.name(), "--node", NODES[host].0];
        self.enter(host).args([self.fabric.ferrule()]).args(words).args(flags).args(["--"])
    }

    fn bytes_received(&self, host: usize) -> u64 {
        self.run(host, &[])
            .args(["sh", "-c", &print_bytes_received(1)])
            .passes()
            .stdout
            .trim()
            .parse()
            .unwrap()
    }

    fn listening(&self, host: usize, command: &str) -> Process<'a> {
        let server = self.run(host, &["--trace", "server.jsonl"]).args(command.split(' ')).spawn();
        wait_for_rdma_listen(self.fabric, &server, "server.jsonl");
        server
    }
}

#[test]
fn both_listen_on_one_port_and_rping_reaches_the_other() {
    for fabric in fabrics(&[Card::ConnectX3, Card::Roce], OURS) {
        let hosts = Hosts::new(&fabric);
        let servers = [0, 1].map(|host| hosts.listening(host, "rping -s -V -C 5 -S 1000"));
        for (host, server) in servers.into_iter().enumerate() {
            hosts
                .run(1 - host, &["--strict"])
                .args("rping -c -V -C 5 -S 1000 -a".split(' '))
                .args([NODES[host].1])
                .passes();
            server.wait().passed();
            assert!(hosts.bytes_received(host) >= 5 * 1000);
        }
    }
}

#[test]
fn ib_write_bw_reaches_the_other() {
    let (fabric, _lock) = (Fabric::new(Card::Roce, Provider::Ferrule), PollingLock::take());
    let hosts = Hosts::new(&fabric);
    let command = "ib_write_bw -R -F -n 50 -s 65536";
    let server = hosts.listening(1, command);
    hosts.run(0, &[]).args(command.split(' ')).args([NODES[1].1]).passes();
    server.wait().passed();
    assert!(hosts.bytes_received(1) >= 50 * 65536);
}

#[test]
fn a_namespaces_address_is_a_gid_of_its_interface() {
    let fabric = Fabric::new(Card::Roce, Provider::Ferrule);
    let hosts = Hosts::new(&fabric);
    let list = hosts.run(1, &[]).args([fabric.stage(program("sysfs"))]);
    list.args(["every_gid_has_a_type_and_an_interface"])
        .passes()
        .stdout_has("1 2 cable 192.0.2.2\n");
}

#[test]
fn an_mpi_job_has_two_ranks_on_each() {
    let (fabric, _lock) = (Fabric::new(Card::ConnectX3, Provider::Ferrule), PollingLock::take());
    let hosts = Hosts::new(&fabric);
    // It stands in for ssh, and so gets a host and a command.
    let agent = fabric.home().join("agent");
    let enter = format!("nsenter --net --uts --target {}", hosts.pid(1));
    fs::write(
        &agent,
        format!("#!/bin/sh\nshift\nexec {enter} ./ferrule run --node b -- sh -c \"$*\"\n"),
    )
    .unwrap();
    fs::set_permissions(&agent, PermissionsExt::from_mode(0o755)).unwrap();

    let job = hosts.run(0, &[]).args([
        "mpirun.openmpi",
        "--allow-run-as-root",
        "--leave-session-attached",
        "--bind-to",
        "none",
    ]);
    let job =
        job.args(["--host", "a:2,192.0.2.2:2", "-n", "4"]).args([fabric.stage(program("mpi_job"))]);
    let job = job
        .args(["check_results"])
        .env("OMPI_MCA_plm_rsh_agent", &agent)
        // Open MPI 5's name for it.
        .env("PRTE_MCA_plm_ssh_agent", &agent)
        .env("OMPI_MCA_mpi_yield_when_idle", "1");
    let output =
        MPI_SETTINGS.into_iter().fold(job, |job, (name, value)| job.env(name, value)).passes();
    assert_eq!(output.stdout.matches("of 4 is right").count(), 4, "{output}");
    assert!(hosts.bytes_received(0).min(hosts.bytes_received(1)) >= 2 * 512 * 1024);
}
