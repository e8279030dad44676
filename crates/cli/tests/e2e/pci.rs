//! `ferrule pci` as a command: its socket, its refusals and its end. No guest runs here.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::support::*;

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

fn serve<'a>(fabric: &'a Fabric, socket: &str, flags: &[&str]) -> Process<'a> {
    let server = fabric.tool("pci").args([socket]).args(flags).spawn();
    // The file is there a moment before it listens. The card turns a VMM away until the one before
    // has gone, so this one waits to be dismissed.
    let answers = |mut vmm: UnixStream| vmm.write_all(&[0; 16]).and_then(|()| vmm.read(&mut [0]));
    let path = fabric.home().join(socket);
    server.wait_until("the socket", || UnixStream::connect(&path).and_then(answers).is_ok());
    server
}

fn connect(fabric: &Fabric, socket: &str) -> UnixStream {
    UnixStream::connect(fabric.home().join(socket)).unwrap()
}

/// A vfio-user access of 4 bytes: a write if there is a `word`. Gives the last 4 bytes of the reply.
fn access(mut vmm: &UnixStream, region: u32, offset: u32, word: Option<[u8; 4]>) -> [u8; 4] {
    let (command, size, reply_size) = if word.is_some() { (10, 36, 32) } else { (9, 32, 36) };
    let header = [command << 16, size, 0, 0, offset, 0, region, 4].map(u32::to_le_bytes);
    vmm.write_all(&[header.as_flattened(), word.as_slice().as_flattened()].concat()).unwrap();
    let mut reply = vec![0; reply_size];
    vmm.read_exact(&mut reply).unwrap();
    *reply.last_chunk().unwrap()
}

fn pci_id(vmm: &UnixStream) -> u32 {
    u32::from_le_bytes(access(vmm, 7, 0, None))
}

#[test]
fn one_vmm_follows_another_and_findings_and_trace_come_out() {
    let fabric = fabric();
    let server = serve(&fabric, "card", &["--trace", "trace.jsonl", "--strict"]);
    let first = connect(&fabric, "card");
    assert_eq!(pci_id(&first), 0x1003_15b3);
    assert_eq!(connect(&fabric, "card").read(&mut [0]).unwrap(), 0, "a second VMM at once");
    (&first).write_all(&[0xff; 16]).unwrap();
    assert_eq!((&first).read(&mut [0]).unwrap(), 0, "a message of 4 GiB");

    let second = connect(&fabric, "card");
    access(&second, 0, 0x8_0698, Some([0, 0x80, 0x07, 0x77]));
    assert_eq!(access(&second, 0, 0x8_0698, None), [0x02, 0, 0, 0], "an unknown command's status");

    server.signal(Signal::TERM);
    server.wait().exited_with(3).stderr_has("command 0x777 failed").stderr_has("[refused-command]");
    let trace = fs::read_to_string(fabric.home().join("trace.jsonl")).unwrap();
    assert!(trace.contains(r#""command":"command 0x777""#), "{trace}");
    assert!(!fabric.home().join("card").exists() && leftovers(&fabric).is_empty());
}

#[test]
fn a_lone_guest_gets_the_faults_that_name_no_node() {
    let fabric = fabric();
    let server = serve(&fabric, "card", &[]);
    fabric.tool("fault").args(["port-down", "2"]).run().passed();
    let status = fabric.tool("status").run().passed().stdout;
    let rows: Vec<Vec<_>> = status.lines().map(|line| line.split_whitespace().collect()).collect();
    let down = rows.iter().filter(|row| row.last() == Some(&"down"));
    assert_eq!(down.map(|row| (row[0], row[2])).collect::<Vec<_>>(), [("guest1", "2")]);
    assert!(rows.contains(&vec!["guest1", "guest", "0", "0"]), "{status}");
    server.signal(Signal::INT);
    server.wait().passed();
}

#[test]
fn only_a_dead_servers_socket_is_replaced() {
    let fabric = fabric();
    let path = |name| fabric.home().join(name);
    let refusal = |name| fabric.tool("pci").args([name]).run().exited_with(125);
    fs::write(path("notes"), "mine").unwrap();
    refusal("notes").stderr_has("is not a socket");
    assert_eq!(fs::read_to_string(path("notes")).unwrap(), "mine");
    refusal("missing/card").stderr_has("cannot create the socket missing/card");

    let keeper = serve(&fabric, "other", &[]);
    let killed = serve(&fabric, "card", &[]);
    refusal("card").stderr_has("another program is listening there");
    killed.signal(Signal::KILL);
    killed.wait();
    keeper.wait_until("the end of the killed server's card", || {
        UnixStream::connect(path("card")).is_err()
    });
    let server = serve(&fabric, "card", &[]);
    for server in [server, keeper] {
        server.signal(Signal::INT);
        server.wait().passed().stderr_is_empty();
    }
}

#[test]
fn a_card_that_no_guest_can_drive_is_refused() {
    let fabric = fabric();
    let refusal = |flags| fabric.tool("pci").args(["card"]).args(flags).run().exited_with(125);
    refusal(["--card", "tavor"]).stderr_has("tavor is no ConnectX");
    refusal(["--cqe-size", "128"]).stderr_has("32 or 64 bytes");
    assert!(!fabric.home().join("card").exists());
}
