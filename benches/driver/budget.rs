//! The guard on our instruction counts, which hold still where times do not.

use std::collections::BTreeMap;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::probe::{Probe, Programs};
use crate::rows::Row;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/instructions.json");
/// Room for another compiler release, or another `memcpy`.
const TOLERANCE: f64 = 0.05;
const SLACK_INSTRUCTIONS: f64 = 2.0;

type Counts = BTreeMap<String, f64>;

fn recorded() -> Result<Counts> {
    let text = fs::read_to_string(FILE).with_context(|| format!("cannot read {FILE}"))?;
    serde_json::from_str(&text).with_context(|| format!("cannot parse {FILE}"))
}

fn count(programs: &Programs, row: &Row) -> Result<f64> {
    let [_, ours] = &row.subjects;
    let count = Probe::start(programs, ours).and_then(|mut probe| probe.instructions());
    Ok((count.with_context(|| row.id.clone())? * 10.0).round() / 10.0)
}

/// Counting needs no quiet machine, so it uses every CPU.
fn count_all(programs: &Programs, rows: &[Row]) -> Result<Counts> {
    let share = rows.len().div_ceil(thread::available_parallelism()?.get());
    let count_each = |rows: &[Row]| -> Result<Counts> {
        rows.iter().map(|row| Ok((row.id.clone(), count(programs, row)?))).collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> =
            rows.chunks(share).map(|rows| scope.spawn(|| count_each(rows))).collect();
        let mut counts = Counts::new();
        for worker in workers {
            counts.extend(worker.join().expect("counting does not panic")?);
        }
        Ok(counts)
    })
}

pub fn record(programs: &Programs, rows: &[Row]) -> Result<()> {
    let mut counts = recorded()?;
    counts.extend(count_all(programs, rows)?);
    fs::write(FILE, serde_json::to_string_pretty(&counts)? + "\n")
        .with_context(|| format!("cannot write {FILE}"))
}

pub fn check(programs: &Programs, rows: &[Row]) -> Result<()> {
    let counts = recorded()?;
    let mut over = Vec::new();
    for (id, count) in count_all(programs, rows)? {
        let budget = counts.get(&id).with_context(|| format!("{id} has no count: use --record"))?;
        println!("{id:16} {count:6.1} instructions, {budget:6.1} recorded");
        if count > budget * (1.0 + TOLERANCE) + SLACK_INSTRUCTIONS {
            over.push(id);
        }
    }
    ensure!(
        over.is_empty(),
        "more instructions than recorded in {}; if that is meant, run `cargo bench -- --record`",
        over.join(", ")
    );
    Ok(())
}
