//! The guard on our instruction counts, which hold still where times do not.

use std::collections::BTreeMap;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::measure::Bench;
use crate::rows::{Group, Row, Unit};

const FILE: &str = "benches/instructions.json";
/// Room for another compiler release, or another `memcpy`.
const TOLERANCE: f64 = 0.05;
const SLACK_INSTRUCTIONS: f64 = 2.0;

type Counts = BTreeMap<String, f64>;

fn recorded() -> Result<Counts> {
    let text = fs::read_to_string(FILE).with_context(|| format!("cannot read {FILE}"))?;
    serde_json::from_str(&text).with_context(|| format!("cannot parse {FILE}"))
}

/// The rows that were named, or else those that the file has. To guard another, record it by name.
pub fn guarded_rows(groups: &[Group], named: bool) -> Result<Vec<&Row>> {
    let mut counts = recorded()?;
    let rows = groups.iter().flat_map(|group| &group.rows);
    let is_guarded = |row: &&Row| counts.remove(&row.id).is_some() || named;
    let rows: Vec<_> =
        rows.filter(|row| row.unit == Unit::Nanoseconds).filter(is_guarded).collect();
    ensure!(named || counts.is_empty(), "{FILE} has rows that are no more: {:?}", counts.keys());
    ensure!(!rows.is_empty(), "only rows that are timed in ns have instruction counts");
    Ok(rows)
}

/// Counting needs no quiet machine, so it uses every CPU.
fn count_all(bench: &Bench, rows: &[&Row]) -> Result<Counts> {
    let share = rows.len().div_ceil(thread::available_parallelism()?.get());
    let count_each = |rows: &[&Row]| -> Result<Counts> {
        let mut bench = bench.ours_alone();
        let mut count = |row| anyhow::Ok((bench.count_instructions(row)?[0] * 10.0).round() / 10.0);
        rows.iter().map(|row| Ok((row.id.clone(), count(row)?))).collect()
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

pub fn record(bench: &Bench, rows: &[&Row]) -> Result<()> {
    let mut counts = recorded()?;
    counts.extend(count_all(bench, rows)?);
    fs::write(FILE, serde_json::to_string_pretty(&counts)? + "\n")
        .with_context(|| format!("cannot write {FILE}"))
}

pub fn check(bench: &Bench, rows: &[&Row]) -> Result<()> {
    let counts = recorded()?;
    let mut over = Vec::new();
    for (id, count) in count_all(bench, rows)? {
        let budget = counts.get(&id).with_context(|| format!("{id} has no count: use --record"))?;
        println!("{id:44} {count:6.1} instructions, {budget:6.1} recorded");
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
