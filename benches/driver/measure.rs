//! Takes each row's samples, alternating between its two subjects, and sums them up.

use anyhow::{Context, Result};

use crate::probe::{Probe, Programs};
use crate::rows::{Row, Unit};

/// Short samples in turn, so that whatever else the machine does hits both sides alike.
const SAMPLES_PER_PROCESS: usize = 11;

pub struct Measurement<'row> {
    pub row: &'row Row,
    pub medians: [f64; 2],
    pub instructions: Option<[f64; 2]>,
}

#[derive(Default)]
struct Samples {
    values: [Vec<f64>; 2],
    instructions: Option<[f64; 2]>,
}

impl Samples {
    /// Each process has its own memory layout, and an unlucky one can double a row's time.
    fn add_from_new_processes(&mut self, programs: &Programs, row: &Row) -> Result<()> {
        // Memory use does not depend on the moment or the layout.
        let turns = match row.unit {
            Unit::Kibibytes if self.values[0].is_empty() => 1,
            Unit::Kibibytes => return Ok(()),
            _ => SAMPLES_PER_PROCESS,
        };
        let mut first = Probe::start(programs, &row.subjects[0])?;
        let mut second = Probe::start(programs, &row.subjects[1])?;
        for _ in 0..turns {
            self.values[0].push(first.sample()?);
            self.values[1].push(second.sample()?);
        }
        if row.unit == Unit::Nanoseconds && self.instructions.is_none() {
            self.instructions = Some([first.instructions()?, second.instructions()?]);
        }
        Ok(())
    }
}

impl<'row> Measurement<'row> {
    /// Goes round the rows, so that a few busy seconds spoil a little of each, not all of one.
    pub fn take(programs: &Programs, rows: &'row [Row], rounds: u16) -> Result<Vec<Self>> {
        let mut taken: Vec<_> = rows.iter().map(|row| (row, Samples::default())).collect();
        for _ in 0..rounds {
            for (row, samples) in &mut taken {
                samples.add_from_new_processes(programs, row).with_context(|| row.id.clone())?;
            }
        }
        let sum_up = |(row, Samples { values, instructions })| Self {
            row,
            medians: values.map(median),
            instructions,
        };
        Ok(taken.into_iter().map(sum_up).collect())
    }

    /// How many times better the second subject does than the first.
    pub fn ratio(&self) -> f64 {
        let [first, second] = self.medians;
        if self.row.unit == Unit::GigabytesPerSecond { second / first } else { first / second }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The geometric mean of the ratios, for a group of provider timings.
pub fn mean_ratio(group: &[Measurement]) -> Option<f64> {
    let comparable = group.len() > 1 && group.iter().all(|one| one.row.unit == Unit::Nanoseconds);
    let logarithms = group.iter().map(|one| one.ratio().ln());
    comparable.then(|| (logarithms.sum::<f64>() / group.len() as f64).exp())
}
