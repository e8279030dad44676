//! Prints results as Markdown tables that also line up in a terminal.

use std::fs;

use anyhow::Result;

use crate::measure::{Bench, Measurement, mean_ratio};
use crate::rows::{Group, Kind};

/// The first `text_columns` are set to the left, and the figures after them to the right.
fn print(mut lines: Vec<Vec<String>>, text_columns: usize) {
    let columns = lines[0].len();
    let rule = |column| if column < text_columns { "-" } else { "-:" }.to_owned();
    lines.insert(1, (0..columns).map(rule).collect());
    lines.iter_mut().for_each(|line| line.resize(columns, String::new()));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..columns).filter_map(width).collect();
    println!();
    for line in &lines {
        for (column, (cell, width)) in line.iter().zip(&widths).enumerate() {
            if column < text_columns {
                print!("| {cell:<width$} ");
            } else {
                print!("| {cell:>width$} ");
            }
        }
        println!("|");
    }
}

pub fn print_machine() -> Result<()> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let mut fields = cpus.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("unknown", |(_, value)| value.trim())
    };
    let count = std::thread::available_parallelism()?;
    let (name, family, model) = (field("model name"), field("cpu family"), field("model"));
    println!("One run on {count} CPUs of an {name} (family {family}, model {model}).");
    Ok(())
}

/// Every row of a group.
pub fn print_rows(bench: &Bench, group: &Group, rows: &[Measurement]) {
    let (names, others) = match group.kind {
        Kind::Load => (["heavy", "light"], &[][..]),
        _ => (["stock", "ferrule"], &bench.builds[2..]),
    };
    let mut heading = vec!["", group.title, names[0], names[1], "ratio"];
    heading.extend(others.iter().flat_map(|build| [build.name.as_str(), "ratio"]));
    heading.extend((!rows[0].instructions.is_empty()).then_some("instructions"));

    let mut lines = vec![heading.into_iter().map(str::to_owned).collect()];
    for measured in rows {
        let cost = |column| measured.row.unit.show(measured.cost(column));
        let ratio = |column| format!("{:.2}", measured.ratio_to(column));
        let mut line = vec![measured.row.id.clone(), measured.row.title.to_owned()];
        line.extend([cost(0), cost(1), ratio(0)]);
        line.extend((2..2 + others.len()).flat_map(|column| [cost(column), ratio(column)]));
        let counts = measured.instructions.iter().map(|count| format!("{count:3.0}"));
        line.push(counts.collect::<Vec<_>>().join(" / "));
        lines.push(line);
    }
    if group.is_data_path() && rows.len() > 1 {
        let mean = |column| format!("{:.2}", mean_ratio(&rows.iter().collect::<Vec<_>>(), column));
        let mut line = ["", "geometric mean", "", "", &mean(0)].map(str::to_owned).to_vec();
        line.extend((2..2 + others.len()).flat_map(|column| [String::new(), mean(column)]));
        lines.push(line);
    }
    print(lines, 2);
}

/// A line for each group of posts and polls: its mean, and its worst row.
pub fn print_summary(bench: &Bench, results: &[(&Group, Vec<Measurement>)]) {
    let line = |name: &str, title: &str, rows: Vec<&Measurement>| {
        let worst = rows.iter().min_by(|one, other| one.ratio().total_cmp(&other.ratio()))?;
        let (_, worst_name) = worst.row.id.split_once('/')?;
        let worst_name = if name.is_empty() { &worst.row.id } else { worst_name };
        let mut line = [name, title, worst_name].map(str::to_owned).to_vec();
        line.extend([format!("{:.2}", worst.ratio()), rows.len().to_string()]);
        let columns = (0..bench.builds.len()).filter(|&column| column != 1);
        line.extend(columns.map(|column| format!("{:.2}", mean_ratio(&rows, column))));
        Some(line)
    };
    let heading = ["", "Group", "worst row", "its ratio", "rows", "mean ratio"];
    let mut heading = heading.map(str::to_owned).to_vec();
    heading.extend(bench.builds[2..].iter().map(|build| format!("to {}", build.name)));

    let mut lines = vec![heading];
    for kind in [Kind::Common, Kind::Wider, Kind::Builders] {
        let groups: Vec<_> = results.iter().filter(|(group, _)| group.kind == kind).collect();
        for (group, rows) in &groups {
            lines.extend(line(group.name, group.title, rows.iter().collect()));
        }
        if kind == Kind::Wider && groups.len() > 1 {
            let rows = groups.iter().flat_map(|(_, rows)| rows).collect();
            lines.extend(line("", "The wider rows together", rows));
        }
    }
    if lines.len() > 1 && results.iter().any(|(_, rows)| rows.len() > 1) {
        print(lines, 3);
    }
}
