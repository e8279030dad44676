//! Prints results as Markdown tables that also line up in a terminal.

use crate::measure::{Measurement, mean_ratio};
use crate::rows::{Group, Unit};

const ID_WIDTH: usize = 15;
const FIGURE_WIDTH: usize = 10;
const COUNTS_HEADING: &str = "instructions";

pub struct Table {
    title_width: usize,
    has_counts: bool,
}

impl Table {
    pub fn begin(group: &Group) -> Self {
        let titles = group.rows.iter().map(|row| row.title).chain([group.title]);
        let table = Self {
            title_width: titles.map(str::len).max().unwrap_or_default(),
            has_counts: group.rows.iter().any(|row| row.unit == Unit::Nanoseconds),
        };
        let [first, second] = group.columns;
        println!();
        table.line(["", group.title, first, second, "ratio", COUNTS_HEADING]);
        table.line(["-", "-", "-:", "-:", "-:", "-:"]);
        table
    }

    pub fn row(&self, measurement: &Measurement) {
        let row = measurement.row;
        let [first, second] =
            measurement.medians.map(|value| format!("{value:.1} {}", row.unit.symbol()));
        let ratio = format!("{:.2}", measurement.ratio());
        let counts =
            measurement.instructions.map(|[first, second]| format!("{first:.0} / {second:3.0}"));
        self.line([&row.id, row.title, &first, &second, &ratio, &counts.unwrap_or_default()]);
    }

    pub fn end(self, measurements: &[Measurement]) {
        if let Some(mean) = mean_ratio(measurements) {
            self.line(["", "geometric mean", "", "", &format!("{mean:.2}"), ""]);
        }
    }

    fn line(&self, [id, title, first, second, ratio, counts]: [&str; 6]) {
        print!("| {id:ID_WIDTH$} | {title:0$} |", self.title_width);
        print!(" {first:>FIGURE_WIDTH$} | {second:>FIGURE_WIDTH$} | {ratio:>5} |");
        if self.has_counts {
            print!(" {counts:>0$} |", COUNTS_HEADING.len());
        }
        println!();
    }
}
