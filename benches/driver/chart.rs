//! Draws a group's timings as an SVG bar chart.

use std::fmt::{self, Display, Formatter};

use crate::measure::{Measurement, mean_ratio};

const WIDTH: f64 = 720.0;
const MARGIN: f64 = 16.0;
const BARS_LEFT: f64 = 200.0;
const LONGEST_BAR: f64 = 400.0;
const BAR_HEIGHT: f64 = 11.0;
const ROW_HEIGHT: f64 = 30.0;
const HEADING_HEIGHT: f64 = 68.0;
const GAP: f64 = 6.0;
const COLOURS: [&str; 2] = ["#a8b0b9", "#c4501b"];
const NAMES: [&str; 2] = ["stock", "ferrule"];
const CAPTION: &str =
    "Time in the provider per request. A real card's PCIe write adds the same cost to both.";

pub struct Chart<'a> {
    pub title: &'a str,
    pub rows: &'a [Measurement<'a>],
}

fn text(out: &mut Formatter, x: f64, y: f64, style: &str, content: &str) -> fmt::Result {
    writeln!(out, r#"<text x="{x:.0}" y="{y:.0}" {style}>{content}</text>"#)
}

fn bar(out: &mut Formatter, x: f64, y: f64, length: f64, side: usize, label: &str) -> fmt::Result {
    let colour = COLOURS[side];
    writeln!(
        out,
        r#"<rect x="{x:.0}" y="{y:.0}" width="{length:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>"#
    )?;
    text(out, x + length + GAP, y + BAR_HEIGHT - 1.0, r#"font-size="11""#, label)
}

fn heading(out: &mut Formatter, title: &str, rows: &[Measurement]) -> fmt::Result {
    let mean = mean_ratio(&rows.iter().collect::<Vec<_>>(), 0);
    let title = format!("{title}: {mean:.2}× stock's speed (geometric mean)");
    text(out, MARGIN, 2.0 * MARGIN, r#"font-size="15" font-weight="bold""#, &title)?;
    for (side, x) in [BARS_LEFT, BARS_LEFT + 70.0].into_iter().enumerate() {
        bar(out, x, HEADING_HEIGHT - 2.0 * BAR_HEIGHT, BAR_HEIGHT, side, NAMES[side])?;
    }
    Ok(())
}

fn row(out: &mut Formatter, top: f64, longest: f64, measurement: &Measurement) -> fmt::Result {
    let baseline = top + BAR_HEIGHT * 1.4;
    text(out, BARS_LEFT - GAP, baseline, r#"text-anchor="end""#, measurement.row.title)?;
    for (side, y) in [top, top + BAR_HEIGHT + 1.0].into_iter().enumerate() {
        let value = measurement.cost(side);
        let label = measurement.row.unit.show(value);
        bar(out, BARS_LEFT, y, value / longest * LONGEST_BAR, side, &label)?;
    }
    let ratio = format!("{:.1}×", measurement.ratio());
    text(out, WIDTH - MARGIN, baseline, r#"text-anchor="end" font-weight="bold""#, &ratio)
}

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let height = HEADING_HEIGHT + ROW_HEIGHT * self.rows.len() as f64 + 2.0 * MARGIN;
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="white"/>"##
        )?;
        heading(out, self.title, self.rows)?;
        let longest =
            self.rows.iter().flat_map(|one| [one.cost(0), one.cost(1)]).fold(0.0, f64::max);
        for (index, measurement) in self.rows.iter().enumerate() {
            row(out, HEADING_HEIGHT + ROW_HEIGHT * index as f64, longest, measurement)?;
        }
        text(out, MARGIN, height - MARGIN, r#"font-size="11""#, CAPTION)?;
        writeln!(out, "</svg>")
    }
}
