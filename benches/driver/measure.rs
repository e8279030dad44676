//! Takes each row's samples, alternating between the things that it compares, and sums them up.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::probe::{Build, Fabric, Probe};
use crate::rows::{Group, Kind, Row, Unit};

/// Each process has its own memory layout, and an unlucky one can double a row's time.
const MANY_PROCESSES: usize = 7;
const FEW_PROCESSES: usize = 3;
/// How many of a group's worst rows get many processes, so that the worst is not just unlucky.
const WORST_ROWS: usize = 3;

pub struct Bench {
    probe: PathBuf,
    /// Stock, Ferrule, and then whatever else Ferrule is compared with.
    pub builds: Vec<Build>,
    /// One for each column of the last row, and their card if the next row may use them.
    fabrics: Vec<Fabric>,
    card: &'static str,
}

pub struct Measurement<'row> {
    pub row: &'row Row,
    /// For each column, the cost that each process saw.
    by_process: Vec<Vec<f64>>,
    /// For each column, or none.
    pub instructions: Vec<f64>,
}

impl Bench {
    pub fn new(probe: PathBuf, builds: Vec<Build>) -> Self {
        Self { probe, builds, fabrics: Vec::new(), card: "" }
    }

    /// A bench that has only Ferrule.
    pub fn ours_alone(&self) -> Self {
        Self::new(self.probe.clone(), vec![self.builds[1].clone()])
    }

    /// One probe for each column of the row.
    fn start(&mut self, row: &Row, workload: &str) -> Result<Vec<Probe>> {
        let columns: Vec<(&Build, &str)> = match row.light_workload {
            Some(light) => vec![(&self.builds[1], workload), (&self.builds[1], light)],
            None => self.builds.iter().map(|build| (build, workload)).collect(),
        };
        // Starting a card takes longer than timing a provider. A card that is timed must be new.
        if self.card != row.card || row.unit != Unit::Nanoseconds {
            let fabrics = columns.iter().map(|(build, _)| Fabric::start(build, row.card));
            self.fabrics = fabrics.collect::<Result<_>>()?;
            self.card = if row.unit == Unit::Nanoseconds { row.card } else { "" };
        }
        let start = |(fabric, (_, workload))| Probe::start(&self.probe, fabric, row, workload);
        let mut probes: Vec<_> =
            self.fabrics.iter().zip(columns).map(start).collect::<Result<_>>()?;
        probes.iter_mut().try_for_each(Probe::await_ready)?;
        Ok(probes)
    }

    /// Goes round the rows, so that a few busy seconds spoil a little of each, not all of one.
    pub fn measure<'a>(
        &mut self,
        group: &'a Group,
        processes: Option<usize>,
    ) -> Result<Vec<Measurement<'a>>> {
        let usual = match group.kind {
            Kind::Common | Kind::Other => MANY_PROCESSES,
            Kind::Wider | Kind::Builders => FEW_PROCESSES,
            Kind::Load => 1,
        };
        let mut taken: Vec<_> = group.rows.iter().map(Measurement::new).collect();
        self.add_processes(&mut taken.iter_mut().collect::<Vec<_>>(), processes.unwrap_or(usual))?;
        if group.is_data_path() {
            let mut worst: Vec<_> = taken.iter_mut().collect();
            worst.sort_by(|one, other| one.ratio().total_cmp(&other.ratio()));
            worst.truncate(WORST_ROWS);
            let wanted = if processes.is_some() { FEW_PROCESSES } else { MANY_PROCESSES };
            self.add_processes(&mut worst, wanted.saturating_sub(processes.unwrap_or(usual)))?;
        }
        Ok(taken)
    }

    fn add_processes(&mut self, rows: &mut [&mut Measurement], count: usize) -> Result<()> {
        for _ in 0..count {
            for measurement in &mut *rows {
                let id = &measurement.row.id;
                show_progress(id);
                self.add_process(measurement).with_context(|| id.clone())?;
            }
        }
        show_progress("");
        Ok(())
    }

    /// Short samples in turn, so that whatever else the machine does hits all columns alike.
    /// It can only add to a time, so a low quantile is nearest the truth.
    fn add_process(&mut self, measurement: &mut Measurement) -> Result<()> {
        let turns = match measurement.row.unit {
            Unit::Kibibytes if measurement.by_process.is_empty() => 1,
            Unit::Kibibytes => return Ok(()),
            Unit::Milliseconds => 3,
            _ => 9,
        };
        let mut probes = self.start(measurement.row, &measurement.row.workload)?;
        let mut samples = vec![Vec::new(); probes.len()];
        for _ in 0..turns {
            for (probe, samples) in probes.iter_mut().zip(&mut samples) {
                samples.push(probe.sample()?);
            }
        }
        measurement.by_process.resize(probes.len(), Vec::new());
        for (costs, samples) in measurement.by_process.iter_mut().zip(samples) {
            costs.push(quantile(samples, 4));
        }
        Ok(())
    }

    /// For each column. Single-stepping is slow, so the batch is a short one.
    pub fn count_instructions(&mut self, row: &Row) -> Result<Vec<f64>> {
        let probes = self.start(row, &format!("{},batch=64", row.workload));
        let counts = probes.and_then(|mut all| all.iter_mut().map(Probe::instructions).collect());
        counts.with_context(|| row.id.clone())
    }
}

fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        eprint!("{text:60}\r");
    }
}

/// The value that one `part` of them lies below: 2 gives the median.
fn quantile(mut values: Vec<f64>, part: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / part]
}

impl<'row> Measurement<'row> {
    fn new(row: &'row Row) -> Self {
        Self { row, by_process: Vec::new(), instructions: Vec::new() }
    }

    pub fn cost(&self, column: usize) -> f64 {
        quantile(self.by_process[column].clone(), 2)
    }

    /// How many times better the second column, which is Ferrule or the light load, does than this.
    /// A shared host changes speed from second to second, so only times taken together are divided.
    pub fn ratio_to(&self, column: usize) -> f64 {
        let pairs = self.by_process[column].iter().zip(&self.by_process[1]);
        quantile(pairs.map(|(this, second)| this / second).collect(), 2)
    }

    pub fn ratio(&self) -> f64 {
        self.ratio_to(0)
    }
}

/// The geometric mean of the rows' ratios to a column.
pub fn mean_ratio(rows: &[&Measurement], column: usize) -> f64 {
    (rows.iter().map(|row| row.ratio_to(column).ln()).sum::<f64>() / rows.len() as f64).exp()
}
