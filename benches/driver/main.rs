//! `cargo bench`: our provider beside the stock one, and the software card. The measuring is
//! done by the C program in `probe/`; `docs/performance.md` gives the method.

mod budget;
mod chart;
mod measure;
mod probe;
mod rows;
mod table;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use chart::Chart;
use measure::Measurement;
use probe::Programs;
use rows::{Group, Row, Unit};
use table::Table;

/// The group that the chart shows.
const HEADLINE: &str = "mlx4";

/// Measures Ferrule's provider beside the stock one
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Groups or rows to run, such as `mlx4` or `arbel/poll` [default: all]
    rows: Vec<String>,
    /// How many fresh processes each side of a row is sampled in
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    processes: u16,
    /// Draw the mlx4 group as an SVG chart; a relative path starts at the repository's root
    #[arg(long, value_name = "FILE", group = "mode")]
    chart: Option<PathBuf>,
    /// Time nothing; fail if our instruction counts exceed benches/instructions.json
    #[arg(long, group = "mode")]
    check: bool,
    /// Time nothing; write our instruction counts to benches/instructions.json
    #[arg(long, group = "mode")]
    record: bool,
    /// Name the rows
    #[arg(long, group = "mode")]
    list: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _from_cargo: bool,
}

fn names(filter: &str, row: &Row) -> bool {
    row.id.strip_prefix(filter).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn chosen_groups(filters: &[String]) -> Result<Vec<Group>> {
    for filter in filters {
        let known = !rows::select(|row| names(filter, row)).is_empty();
        ensure!(known, "no group or row is called `{filter}`; --list names them");
    }
    Ok(rows::select(|row| filters.is_empty() || filters.iter().any(|filter| names(filter, row))))
}

fn measure_group<'a>(
    programs: &Programs,
    group: &'a Group,
    processes: u16,
) -> Result<Vec<Measurement<'a>>> {
    let table = Table::begin(group);
    let measurements = Measurement::take(programs, &group.rows, processes)?;
    measurements.iter().for_each(|measurement| table.row(measurement));
    table.end(&measurements);
    Ok(measurements)
}

fn benchmark(groups: &[Group], arguments: &Arguments) -> Result<()> {
    let is_headline = |group: &Group| names(HEADLINE, &group.rows[0]);
    let can_draw = groups.iter().any(is_headline);
    ensure!(can_draw || arguments.chart.is_none(), "--chart needs rows of the {HEADLINE} group");
    let programs = Programs::build()?;
    for group in groups {
        let measurements = measure_group(&programs, group, arguments.processes)?;
        if let Some(path) = arguments.chart.as_ref().filter(|_| is_headline(group)) {
            let chart = Chart { group, rows: &measurements };
            fs::write(path, chart.to_string())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    println!("\nRows in ns time the provider alone: on a real card, the PCIe write adds the same");
    println!("cost to both providers.");
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    let groups = chosen_groups(&arguments.rows)?;
    if !(arguments.list || arguments.check || arguments.record) {
        return benchmark(&groups, &arguments);
    }

    let rows = groups.into_iter().flat_map(|group| group.rows);
    if arguments.list {
        rows.for_each(|row| println!("{:16} {}", row.id, row.title));
        return Ok(());
    }
    let counted: Vec<_> = rows.filter(|row| row.unit == Unit::Nanoseconds).collect();
    ensure!(!counted.is_empty(), "only rows that are timed in ns have instruction counts");
    let action = if arguments.check { budget::check } else { budget::record };
    action(&Programs::build()?, &counted)
}
