//! What `ferrule status` prints.

use ferrule_kernel::{NodeName, NodeStatus};
use ferrule_rings::Armed;
use ferrule_transport::{CqStatus, NO_PID, PortStatus, ProcessStatus, QpStatus, Status};
use serde::Serialize;

use crate::control::Setup;
use crate::event_loop::Server;

#[derive(Serialize)]
struct Report<'a> {
    /// The card's own process.
    pid: u32,
    #[serde(flatten)]
    setup: &'a Setup,
    nodes: Vec<NodeStatus>,
    #[serde(flatten)]
    status: Status,
}

impl Server {
    pub fn status(&self, json: bool) -> String {
        let status = self.kernel.fabric().status();
        let report = Report {
            pid: std::process::id(),
            setup: &self.setup,
            nodes: self.kernel.node_status(),
            status,
        };
        if json { format!("{}\n", serde_json::json!(report)) } else { report.tables() }
    }
}

impl Report<'_> {
    fn tables(&self) -> String {
        let Self { pid, setup: Setup { card, commands, cqe_size, .. }, nodes, status } = self;
        let Status { ports, processes, qps, cqs, completion_queues, srqs, keys, counters, .. } =
            status;
        let heading = format!(
            "card {card} (pid {pid}), commands by {commands}, {cqe_size}-byte CQEs\n\
             QPs {}, CQs {cqs}, SRQs {srqs}, memory keys {keys}\n",
            qps.len()
        );
        let counters = serde_json::json!(counters);
        let counters = counters.as_object().into_iter().flatten();
        let counters = counters.map(|(name, count)| [name.replace('_', " "), count.to_string()]);
        let qp_columns = [
            "QP", "PID", "TYPE", "STATE", "PORT", "PEER", "SENT", "RECEIVED", "WAITING", "FAILURE",
        ];
        let named = nodes.len() > 1;
        let node_table =
            named.then(|| table(["NODE", "GUID", "ADDRESSES"], nodes.iter().map(node_row)));
        let mut sections = vec![
            table_by_node(
                named,
                ["DEVICE", "PORT", "LINK", "LID", "STATE"],
                ports.iter().map(|port| (&port.node, port_row(port))),
            ),
            table_by_node(
                named,
                ["PID", "QPS", "FINDINGS"],
                processes.iter().map(|process| (&process.node, process_row(process, qps))),
            ),
            table_by_node(named, qp_columns, qps.iter().map(|qp| (&qp.node, qp_row(qp)))),
            table(["CQ", "PID", "ARMED", "UNPOLLED"], completion_queues.iter().map(cq_row)),
            table(["COUNTER", "TOTAL"], counters),
        ];
        if !status.faults.is_empty() {
            let rows = status.faults.iter().map(|row| [row.scope.clone(), row.fault.clone()]);
            sections.push(table(["TRAFFIC OF", "FAULT"], rows));
        }
        [heading].into_iter().chain(node_table).chain(sections).collect::<Vec<_>>().join("\n")
    }
}

fn node_row(node: &NodeStatus) -> [String; 3] {
    let addresses: Vec<_> = node.addresses.iter().map(ToString::to_string).collect();
    let addresses = match node.guest {
        true => "(a guest)".to_owned(),
        false if addresses.is_empty() => "-".to_owned(),
        false => addresses.join(" "),
    };
    [node.name.to_string(), node.guid.clone(), addresses]
}

fn port_row(port: &PortStatus) -> [String; 5] {
    let state = if port.up { "up" } else { "down" };
    let link = format!("{:?}", port.link_layer);
    [port.device.clone(), port.port.to_string(), link, port.lid.to_string(), state.to_owned()]
}

fn pid_cell(pid: u32) -> String {
    if pid == NO_PID { "guest".to_owned() } else { pid.to_string() }
}

fn process_row(process: &ProcessStatus, qps: &[QpStatus]) -> [String; 3] {
    let owned = qps.iter().filter(|qp| qp.pid == process.pid && qp.node == process.node).count();
    [pid_cell(process.pid), owned.to_string(), process.findings.to_string()]
}

fn qp_row(qp: &QpStatus) -> [String; 10] {
    let peer = match (qp.peer_qpn, qp.peer_pid) {
        (Some(qpn), Some(NO_PID)) => format!("{qpn:#x} (guest)"),
        (Some(qpn), Some(pid)) => format!("{qpn:#x} (pid {pid})"),
        (Some(qpn), None) => format!("{qpn:#x} (unreachable)"),
        (None, _) => "-".to_owned(),
    };
    [
        format!("{:#x}", qp.qpn),
        pid_cell(qp.pid),
        format!("{:?}", qp.service).to_uppercase(),
        qp.state.to_string(),
        qp.port.to_string(),
        peer,
        qp.traffic.messages_sent.to_string(),
        qp.traffic.messages_received.to_string(),
        qp.sends_waiting.to_string(),
        qp.failure.clone().unwrap_or_else(|| "-".to_owned()),
    ]
}

fn cq_row(cq: &CqStatus) -> [String; 4] {
    let armed = match cq.armed {
        Armed::No => "no",
        Armed::ForSolicited => "solicited",
        Armed::ForAny => "yes",
    };
    let unpolled = cq.unpolled.map_or("-".to_owned(), |count| count.to_string());
    [format!("{:#x}", cq.cqn), pid_cell(cq.pid), armed.to_owned(), unpolled]
}

/// A table that starts with a column for the node, if the fabric has any `named` one.
fn table_by_node<'a, const N: usize>(
    named: bool,
    titles: [&str; N],
    rows: impl Iterator<Item = (&'a Option<String>, [String; N])>,
) -> String {
    let (nodes, rows): (Vec<_>, Vec<_>) = rows.unzip();
    let rest = table(titles, rows.into_iter());
    if !named {
        return rest;
    }
    let nodes =
        nodes.into_iter().map(|node| node.as_deref().unwrap_or(NodeName::DEFAULT).to_owned());
    let mut lines = rest.lines();
    let titles = ["NODE", lines.next().unwrap_or_default()];
    table(titles, nodes.zip(lines).map(|(node, line)| [node, line.to_owned()]))
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
