//! What is measured: groups of rows, each a workload of the probe on one card.

use crate::shapes;

pub const HEADLINE: &str = "mlx4";
const CONNECTX: &str = "connectx3";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Time in the provider per request. These rows have instruction counts too.
    Nanoseconds,
    Microseconds,
    Milliseconds,
    GigabytesPerSecond,
    Kibibytes,
}

impl Unit {
    /// The probe gives every sample as a cost: ns, ns for each byte, or KiB.
    pub fn show(self, cost: f64) -> String {
        match self {
            Self::Nanoseconds => format!("{cost:.1} ns"),
            Self::Microseconds => format!("{:.1} µs", cost / 1e3),
            Self::Milliseconds => format!("{:.1} ms", cost / 1e6),
            Self::GigabytesPerSecond => format!("{:.1} GB/s", 1.0 / cost),
            Self::Kibibytes => format!("{cost:.1} KiB"),
        }
    }
}

#[derive(Clone)]
pub struct Row {
    /// `group/row`, as filters and the instruction budget spell it.
    pub id: String,
    pub title: &'static str,
    pub unit: Unit,
    pub card: &'static str,
    /// The probe's arguments, separated by commas.
    pub workload: String,
    /// If there is one, the row compares the workload with it, and not stock with Ferrule.
    pub light_workload: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The twelve commonest ways to post and poll.
    Common,
    /// Other ways. The published table gives their mean together.
    Wider,
    /// `ibv_wr_*`, beside stock's `ibv_post_send`.
    Builders,
    /// Costs that are not posts or polls, stock beside Ferrule.
    Other,
    /// The software card, with a heavy load beside a light one.
    Load,
}

pub struct Group {
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    card: &'static str,
    /// Arguments that every row of the group has.
    options: &'static str,
    pub rows: Vec<Row>,
}

/// A row's name, title and workload.
type Named = (&'static str, &'static str, &'static str);

const SENDS: &[Named] = &[
    ("write", "RC write, 1 SGE", "write"),
    ("write-16", "RC write, lists of 16", "write,list=16"),
    ("send", "RC send, 4 SGEs", "send,sges=4"),
    ("ud", "UD send", "ud"),
    ("inline", "inline 32 B", "send,inline=32"),
    ("inline-16", "inline 200 B, lists of 16", "send,inline=200,list=16"),
];

const RECEIVES: &[Named] = &[
    ("recv", "receive, 1 SGE", "recv"),
    ("recv-16", "receive, lists of 16", "recv,list=16"),
    ("srq", "SRQ receive", "recv,srq"),
];

const POLLS: &[Named] = &[
    ("poll", "poll 1 completion", "poll"),
    ("poll-16", "poll 16 at a time", "poll,list=16"),
    ("poll-srq", "poll 1 from an SRQ", "poll,srq"),
];

const PROGRAMS: &[Named] = &[
    ("mixed", "mixed opcodes and sizes", "mixed"),
    ("many-qps", "poll, 1,000 QPs on one CQ", "poll_many_qps,count=1000"),
    ("cold-write", "RC write, 256 cold rings", "post_on_many_qps,count=256,cold"),
    ("cold-poll", "poll, 1,000 cold QPs", "poll_many_qps,count=1000,cold"),
    ("empty", "poll an empty CQ", "poll_empty"),
    ("two-qps", "2 threads, a QP each", "threads_on_two_qps"),
    ("one-qp", "2 threads, one QP", "threads_on_one_qp"),
];

impl Group {
    fn new(kind: Kind, name: &'static str, title: &'static str, card: &'static str) -> Self {
        Self { name, title, kind, card, options: "", rows: Vec::new() }
    }

    fn with(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    fn row(&self, name: &str, title: &'static str, workload: &str) -> Row {
        Row {
            id: format!("{}/{name}", self.name),
            title,
            unit: Unit::Nanoseconds,
            card: self.card,
            workload: format!("{workload},{}", self.options),
            light_workload: None,
        }
    }

    /// A row that is named after its workload.
    pub fn row_of_shape(&self, workload: &str) -> Row {
        self.row(workload, "", workload)
    }

    fn named(mut self, lists: &[&[Named]]) -> Self {
        for (name, title, workload) in lists.concat() {
            self.rows.push(self.row(name, title, workload));
        }
        self
    }

    fn shapes(mut self, workloads: Vec<String>) -> Self {
        for workload in workloads {
            self.rows.push(self.row_of_shape(&workload));
        }
        self
    }

    fn cost(mut self, card: &'static str, unit: Unit, (name, title, workload): Named) -> Self {
        self.rows.push(Row { card, unit, ..self.row(name, title, workload) });
        self
    }

    fn load(mut self, unit: Unit, (name, title, heavy): Named, light: &'static str) -> Self {
        self.rows.push(Row { unit, light_workload: Some(light), ..self.row(name, title, heavy) });
        self
    }

    /// Whether its rows are posts and polls, which have a mean.
    pub fn is_data_path(&self) -> bool {
        matches!(self.kind, Kind::Common | Kind::Wider | Kind::Builders)
    }
}

#[rustfmt::skip]
fn data_path() -> Vec<Group> {
    let common = |name, title, card, options| {
        Group::new(Kind::Common, name, title, card).with(options).named(&[SENDS, RECEIVES, POLLS])
    };
    let wider = |name, title, card| Group::new(Kind::Wider, name, title, card);
    let builders = |name, title, card| {
        let group = Group::new(Kind::Builders, name, title, card).with("wr_api");
        group.named(&[SENDS]).shapes(shapes::builders(card))
    };
    vec![
        common(HEADLINE, "ConnectX", CONNECTX, ""),
        common("td", "ConnectX, thread domain", CONNECTX, "thread_domain"),
        common("turns", "ConnectX, threads take turns", CONNECTX, "turns"),
        common("arbel", "Arbel", "arbel", ""),
        common("tavor", "Tavor", "tavor", ""),
        wider("mlx4-wide", "ConnectX, other shapes", CONNECTX).shapes(shapes::wide(CONNECTX)),
        wider("arbel-wide", "Arbel, other shapes", "arbel").shapes(shapes::wide("arbel")),
        wider("tavor-wide", "Tavor, other shapes", "tavor").shapes(shapes::wide("tavor")),
        wider("roce", "ConnectX on Ethernet", "connectx3-roce").shapes(shapes::ethernet()),
        wider("connectx2", "ConnectX-2, with 32-byte CQEs", "connectx2").named(&[POLLS]),
        wider("cq-ex", "ConnectX, extended CQ", CONNECTX).with("extended_cq").named(&[POLLS])
            .shapes(shapes::extended_polls()),
        wider("apps", "ConnectX, many QPs or threads", CONNECTX).named(&[PROGRAMS]),
        builders("wr", "ConnectX, `ibv_wr_*`", CONNECTX),
        builders("arbel-wr", "Arbel, `ibv_wr_*`", "arbel"),
        builders("tavor-wr", "Tavor, `ibv_wr_*`", "tavor"),
    ]
}

#[rustfmt::skip]
fn other_costs() -> Vec<Group> {
    use Unit::{GigabytesPerSecond, Kibibytes, Microseconds, Milliseconds, Nanoseconds};
    vec![
        Group::new(Kind::Other, "ah", "An address handle, created and destroyed", CONNECTX)
            .cost(CONNECTX, Nanoseconds, ("mlx4", "ConnectX", "ah_lifetime"))
            .cost("arbel", Nanoseconds, ("arbel", "Arbel", "ah_lifetime"))
            .cost("tavor", Nanoseconds, ("tavor", "Tavor", "ah_lifetime")),
        Group::new(Kind::Other, "full", "A post that a full queue refuses", CONNECTX)
            .cost(CONNECTX, Nanoseconds, ("mlx4-64", "ConnectX, depth 64", "refused,depth=64"))
            .cost(CONNECTX, Nanoseconds, ("mlx4-16000", "ConnectX, depth 16,000", "refused,depth=16000"))
            .cost("arbel", Nanoseconds, ("arbel-16000", "Arbel, depth 16,000", "refused,depth=16000"))
            .cost(CONNECTX, Nanoseconds, ("mlx4-recv", "ConnectX, receive queue", "refused_recv"))
            .cost(CONNECTX, Nanoseconds, ("mlx4-srq", "ConnectX, SRQ", "refused_recv,srq")),
        Group::new(Kind::Other, "qp", "An RC QP of 128 entries each way", CONNECTX)
            .cost(CONNECTX, Microseconds, ("mlx4-time", "mlx4, create and destroy", "qp_lifetime"))
            .cost("arbel", Microseconds, ("mthca-time", "mthca, create and destroy", "qp_lifetime"))
            .cost(CONNECTX, Kibibytes, ("mlx4-memory", "mlx4, memory", "qp_memory"))
            .cost("arbel", Kibibytes, ("mthca-memory", "mthca, memory", "qp_memory")),
        Group::new(Kind::Other, "card", "The software card", CONNECTX)
            .cost(CONNECTX, Microseconds, ("latency", "64 B send, one way", "latency"))
            .cost(CONNECTX, Microseconds, ("message", "the same on one CPU, with the card", "message,count=2,depth=16"))
            .cost(CONNECTX, GigabytesPerSecond, ("bandwidth", "1 MiB writes", "bandwidth")),
        Group::new(Kind::Load, "load", "The software card under load", CONNECTX)
            .load(Microseconds, ("checks", "a message: 16,000 / 16 receives posted", "message,count=2,depth=16000"), "message,count=2,depth=16")
            .load(Microseconds, ("objects", "a message: 10,000 / 10 QPs and regions", "message,count=10000,depth=1"), "message,count=10,depth=1")
            .load(Microseconds, ("nodes", "a message: 64 nodes / 1", "nodes,count=64"), "nodes,count=1")
            .load(Milliseconds, ("drain", "drain 1,000 / 100 QPs", "drain,count=1000"), "drain,count=100")
            .load(Milliseconds, ("drain-failed", "the same, after all have failed", "drain,failed,count=1000"), "drain,failed,count=100")
            .load(Milliseconds, ("waiting", "3,000 / 300 sends wait for a receive", "waiting_sends,count=3000"), "waiting_sends,count=300")
            .load(Milliseconds, ("regions", "register and free 5,000 / 500 regions", "registrations,count=5000"), "registrations,count=500")
            .load(Milliseconds, ("events", "destroy 20,000 / 2,000 QPs with unread events", "unread_events,count=20000"), "unread_events,count=2000")
            .load(Milliseconds, ("delay", "a small write's longest wait behind 1 GiB / 1 MiB", "delay,count=1024"), "delay,count=1")
            .load(Kibibytes, ("failures", "memory after 200,000 / 20,000 failures", "card_memory,count=200000"), "card_memory,count=20000"),
    ]
}

pub fn all() -> Vec<Group> {
    data_path().into_iter().chain(other_costs()).collect()
}
