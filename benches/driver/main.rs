//! `cargo bench`: our provider beside the stock one, and the software card. The measuring is
//! done by the C program in `probe/`; `docs/performance.md` gives the method.

mod budget;
mod chart;
mod measure;
mod probe;
mod rows;
mod shapes;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use glob::Pattern;

use chart::Chart;
use measure::Bench;
use probe::{Build, Provider};
use rows::{Group, HEADLINE, Row, Unit};

/// Measures Ferrule's provider beside the stock one. Relative paths start at the repository's root.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Groups or rows to run, such as `mlx4`, `arbel/poll` or `*/recv*`, or a shape of your own,
    /// such as `tavor/read,sges=3,list=5` [default: all]
    rows: Vec<String>,
    /// Print every row, as when rows are named, and not only each group's mean and worst row
    #[arg(long)]
    every_row: bool,
    /// Sample each row in one process, and leave out the rows that time the software card
    #[arg(long, conflicts_with = "processes")]
    quick: bool,
    /// How many fresh processes each column of a row is sampled in [default: 1 to 7, by the group]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    processes: Option<u16>,
    /// Count each row's instructions too
    #[arg(long)]
    instructions: bool,
    /// Use this build of the `ferrule` tool, and build nothing
    #[arg(long, value_name = "FILE")]
    tool: Option<PathBuf>,
    /// Time this libferrule.so, and not the one that the tool carries
    #[arg(long, value_name = "FILE")]
    provider: Option<PathBuf>,
    /// Add a column for another provider (a .so) or another build of the tool; may be repeated
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
    /// Draw the mlx4 group as an SVG chart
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

fn chosen_groups(arguments: &Arguments) -> Result<Vec<Group>> {
    let mut groups = rows::all();
    let names =
        |filter: &Pattern, group: &str, row: &Row| filter.matches(group) || filter.matches(&row.id);
    let mut filters = Vec::new();
    for text in &arguments.rows {
        let filter = Pattern::new(text).with_context(|| format!("cannot read `{text}`"))?;
        let has_row = |group: &Group| group.rows.iter().any(|row| names(&filter, group.name, row));
        if !groups.iter().any(has_row) {
            add_shape(&mut groups, text).with_context(|| {
                format!("no group or row is called `{text}`; --list names them")
            })?;
        }
        filters.push(filter);
    }
    groups.retain_mut(|group| {
        group.rows.retain(|row| match filters.as_slice() {
            [] => !arguments.quick || row.unit == Unit::Nanoseconds,
            filters => filters.iter().any(|filter| names(filter, group.name, row)),
        });
        !group.rows.is_empty()
    });
    Ok(groups)
}

/// Makes a row of `GROUP/WORKLOAD`. The probe says so if it does not know a word.
fn add_shape(groups: &mut [Group], id: &str) -> Option<()> {
    let (name, workload) = id.split_once('/')?;
    let group = groups.iter_mut().find(|group| group.name == name && group.is_data_path())?;
    group.rows.push(group.row_of_shape(workload));
    Some(())
}

fn existing(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}

/// Another build of Ferrule has the same file names as this one, so it goes by its folder's.
fn column_name(path: &Path) -> String {
    let stem = path.file_stem().filter(|&stem| stem != "ferrule" && stem != "libferrule");
    stem.or_else(|| path.parent()?.file_name()).unwrap_or_default().display().to_string()
}

fn prepare(arguments: &Arguments) -> Result<Bench> {
    let ours = arguments.provider.as_deref().map(existing).transpose()?;
    let others: Vec<_> =
        arguments.against.iter().map(|path| existing(path)).collect::<Result<_>>()?;
    let tool = arguments.tool.as_deref().map_or_else(probe::build_tool, existing)?;

    let build =
        |name: &str, provider| Build { name: name.to_owned(), tool: tool.clone(), provider };
    let ours = ours.map_or(Provider::Ferrule, Provider::File);
    let mut builds = vec![build("stock", Provider::Stock), build("ferrule", ours)];
    for path in others {
        let name = column_name(&path);
        builds.push(if path.extension().is_some_and(|extension| extension == "so") {
            build(&name, Provider::File(path))
        } else {
            Build { name, tool: path, provider: Provider::Ferrule }
        });
    }
    Ok(Bench::new(probe::build_probe()?, builds))
}

fn benchmark(groups: &[Group], arguments: &Arguments) -> Result<()> {
    let can_draw = groups.iter().any(|group| group.name == HEADLINE);
    ensure!(can_draw || arguments.chart.is_none(), "--chart needs rows of the {HEADLINE} group");
    let mut bench = prepare(arguments)?;
    let processes = arguments.processes.map(usize::from).or(arguments.quick.then_some(1));
    let every_row = arguments.every_row || !arguments.rows.is_empty();
    let is_published = arguments.rows.is_empty() && !arguments.quick;

    table::print_machine()?;
    let mut results = Vec::new();
    for group in groups {
        let mut rows = bench.measure(group, processes)?;
        let is_headline = group.name == HEADLINE;
        if arguments.instructions || (is_published && is_headline) {
            for measured in rows.iter_mut().filter(|one| one.row.unit == Unit::Nanoseconds) {
                measured.instructions = bench.count_instructions(measured.row)?;
            }
        }
        if let Some(path) = arguments.chart.as_ref().filter(|_| is_headline) {
            fs::write(path, Chart { title: group.title, rows: &rows }.to_string())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if !group.is_data_path() {
            table::print_summary(&bench, &mem::take(&mut results));
        }
        if every_row || is_headline || !group.is_data_path() {
            table::print_rows(&bench, group, &rows);
        }
        results.push((group, rows));
    }
    table::print_summary(&bench, &results);
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    env::set_current_dir(Path::new(&package).join(".."))?;
    let groups = chosen_groups(&arguments)?;
    if arguments.list {
        let rows = groups.iter().flat_map(|group| &group.rows);
        rows.for_each(|row| println!("{}", format!("{:20} {}", row.id, row.title).trim_end()));
        return Ok(());
    }
    if !(arguments.check || arguments.record) {
        return benchmark(&groups, &arguments);
    }
    let rows = budget::guarded_rows(&groups, !arguments.rows.is_empty())?;
    let action = if arguments.check { budget::check } else { budget::record };
    action(&prepare(&arguments)?, &rows)
}
