//! What is measured: groups of rows, each of which compares two runs of the probe.

/// One side of a comparison.
#[derive(Clone)]
pub struct Subject {
    pub card: &'static str,
    pub provider: &'static str,
    /// Runs with the card's warnings off.
    pub quiet: bool,
    /// The probe's arguments, separated by spaces.
    pub workload: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Time in the provider per request. These rows have instruction counts too.
    Nanoseconds,
    Microseconds,
    GigabytesPerSecond,
    Kibibytes,
}

pub struct Row {
    /// `group/row`, as filters and the instruction budget spell it.
    pub id: String,
    pub title: &'static str,
    pub unit: Unit,
    pub subjects: [Subject; 2],
}

pub struct Group {
    pub title: &'static str,
    pub columns: [&'static str; 2],
    pub rows: Vec<Row>,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Nanoseconds => "ns",
            Self::Microseconds => "µs",
            Self::GigabytesPerSecond => "GB/s",
            Self::Kibibytes => "KiB",
        }
    }
}

/// A row's name, title and workload.
type Entry = (&'static str, &'static str, &'static str);

const DATA_PATH: &[Entry] = &[
    ("write", "RC write, 1 SGE", "rc_write"),
    ("write-16", "RC write, lists of 16", "rc_write list=16"),
    ("send", "RC send, 4 SGEs", "rc_send sges=4"),
    ("ud", "UD send", "ud_send"),
    ("inline", "inline 32 B", "rc_send inline_bytes=32"),
    ("inline-16", "inline 200 B, lists of 16", "rc_send inline_bytes=200 list=16"),
    ("recv", "receive, 1 SGE", "post_receives"),
    ("recv-16", "receive, lists of 16", "post_receives list=16"),
    ("srq", "SRQ receive", "post_receives srq=1"),
    ("poll", "poll 1 completion", "poll_receives"),
    ("poll-16", "poll 16 at a time", "poll_receives list=16"),
    ("poll-srq", "poll 1 from an SRQ", "poll_receives srq=1"),
];

const WR_API: &[Entry] = &[
    ("write", "RC write, 1 SGE", "rc_write"),
    ("write-16", "RC write, lists of 16", "rc_write list=16"),
    ("ud", "UD send", "ud_send"),
    ("inline", "inline 32 B", "rc_send inline_bytes=32"),
];

const EXTENDED_CQ: &[Entry] = &[
    ("poll", "poll 1 completion", "poll_receives extended_cq=1"),
    ("poll-16", "poll 16 at a time", "poll_receives extended_cq=1 list=16"),
];

const PROGRAMS: &[Entry] = &[
    ("mixed", "mixed opcodes and sizes", "mixed_sends"),
    ("many-qps", "poll, 1,000 QPs on one CQ", "poll_receives qps=1000"),
    ("cold-write", "RC write, 256 cold rings", "writes_on_many_qps cold=1 shuffled=1"),
    ("cold-order", "the same, in creation order", "writes_on_many_qps cold=1"),
    ("cold-poll", "poll, 1,000 cold QPs", "poll_receives qps=1000 cold=1"),
    ("empty", "poll an empty CQ", "poll_empty"),
    ("two-qps", "2 threads, a QP each", "threads_on_two_qps"),
    ("one-qp", "2 threads, one QP", "threads_on_one_qp"),
];

const PROVIDERS: [&str; 2] = ["stock", "ferrule"];
const CONNECTX: &str = "connectx3";

fn subject(card: &'static str, provider: &'static str, workload: &str) -> Subject {
    Subject { card, provider, quiet: false, workload: workload.to_owned() }
}

fn stock_and_ours(group: &str, card: &'static str, unit: Unit, entry: Entry) -> Row {
    let (name, title, workload) = entry;
    let subjects = PROVIDERS.map(|provider| subject(card, provider, workload));
    Row { id: format!("{group}/{name}"), title, unit, subjects }
}

fn timed(name: &str, title: &'static str, card: &'static str, entries: &[Entry]) -> Group {
    let rows = entries.iter().map(|&entry| stock_and_ours(name, card, Unit::Nanoseconds, entry));
    Group { title, columns: PROVIDERS, rows: rows.collect() }
}

impl Group {
    /// For what stock lacks: ours runs with `option`, and stock does the same work without it.
    fn ours_with(self, option: &str) -> Self {
        self.with(option, &["ferrule"])
    }

    fn with(mut self, option: &str, providers: &[&str]) -> Self {
        let subjects = self.rows.iter_mut().flat_map(|row| &mut row.subjects);
        for subject in subjects.filter(|subject| providers.contains(&subject.provider)) {
            subject.workload += &format!(" {option}");
        }
        self
    }
}

fn qp_costs() -> Group {
    let rows = [
        (CONNECTX, Unit::Microseconds, ("mlx4-time", "mlx4, create and destroy", "qp_lifetime_us")),
        (
            "arbel",
            Unit::Microseconds,
            ("mthca-time", "mthca, create and destroy", "qp_lifetime_us"),
        ),
        (CONNECTX, Unit::Kibibytes, ("mlx4-memory", "mlx4, memory", "qp_memory_kib")),
        ("arbel", Unit::Kibibytes, ("mthca-memory", "mthca, memory", "qp_memory_kib")),
    ];
    let rows = rows.map(|(card, unit, entry)| stock_and_ours("qp", card, unit, entry));
    Group { title: "An RC QP of 128 entries each way", columns: PROVIDERS, rows: rows.into() }
}

fn card_speed() -> Group {
    let rows = [
        (Unit::Microseconds, ("latency", "64 B send, one way", "latency_us")),
        (Unit::GigabytesPerSecond, ("bandwidth", "1 MiB writes", "bandwidth_gb_s")),
    ];
    let rows = rows.map(|(unit, entry)| stock_and_ours("card", CONNECTX, unit, entry));
    Group { title: "The software card", columns: PROVIDERS, rows: rows.into() }
}

fn card_under_load() -> Group {
    let loud = |workload| subject(CONNECTX, "ferrule", workload);
    let quiet = |workload| Subject { quiet: true, ..loud(workload) };
    let deep = "message_us qps=2 receives=16000";
    let rows = vec![
        Row {
            id: "load/checks".to_owned(),
            title: "message, 16,000 receives: checks on / off",
            unit: Unit::Microseconds,
            subjects: [loud(deep), quiet(deep)],
        },
        Row {
            id: "load/objects".to_owned(),
            title: "message: 10,000 / 10 QPs and regions",
            unit: Unit::Microseconds,
            subjects: ["message_us qps=10000 receives=1", "message_us qps=10 receives=1"].map(loud),
        },
        Row {
            id: "load/failures".to_owned(),
            title: "memory: 1,000,000 / 100,000 failures",
            unit: Unit::Kibibytes,
            subjects: ["card_memory_kib failures=1000000", "card_memory_kib failures=100000"]
                .map(loud),
        },
    ];
    Group { title: "The software card under load", columns: ["heavy", "light"], rows }
}

fn all() -> Vec<Group> {
    vec![
        timed("mlx4", "ConnectX", CONNECTX, DATA_PATH),
        timed("td", "ConnectX, thread domain", CONNECTX, DATA_PATH).ours_with("thread_domain=1"),
        timed("turns", "ConnectX, threads take turns", CONNECTX, DATA_PATH)
            .with("take_turns=1", &PROVIDERS),
        timed("arbel", "InfiniHost, Arbel", "arbel", DATA_PATH),
        timed("tavor", "InfiniHost, Tavor", "tavor", DATA_PATH),
        timed("wr", "ibv_wr_* against ibv_post_send", CONNECTX, WR_API).ours_with("wr_api=1"),
        timed("cq-ex", "Extended CQ", CONNECTX, EXTENDED_CQ),
        timed("apps", "What programs do", CONNECTX, PROGRAMS),
        qp_costs(),
        card_speed(),
        card_under_load(),
    ]
}

/// The groups, cut down to the rows that `wanted` accepts.
pub fn select(wanted: impl Fn(&Row) -> bool) -> Vec<Group> {
    let mut groups = all();
    groups.retain_mut(|group| {
        group.rows.retain(&wanted);
        !group.rows.is_empty()
    });
    groups
}
