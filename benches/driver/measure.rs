//! Takes a row's samples, alternating between its two subjects, and sums them up.

use anyhow::Result;

use crate::probe::{Probe, Programs};
use crate::rows::{Row, Unit};

/// Short samples in turn, so that whatever else the machine does hits both sides alike.
const SAMPLES_PER_PROCESS: usize = 11;

pub struct Measurement<'row> {
    pub row: &'row Row,
    pub medians: [f64; 2],
    pub instructions: Option<[f64; 2]>,
}

impl<'row> Measurement<'row> {
    /// Each process has its own memory layout, and an unlucky one can double a row's time.
    pub fn take(programs: &Programs, row: &'row Row, processes: u16) -> Result<Self> {
        // Memory use does not depend on the moment or the layout.
        let (processes, turns) =
            if row.unit == Unit::Kibibytes { (1, 1) } else { (processes, SAMPLES_PER_PROCESS) };
        let mut samples = [Vec::new(), Vec::new()];
        let mut instructions = None;
        for _ in 0..processes {
            let mut first = Probe::start(programs, &row.subjects[0])?;
            let mut second = Probe::start(programs, &row.subjects[1])?;
            for _ in 0..turns {
                samples[0].push(first.sample()?);
                samples[1].push(second.sample()?);
            }
            if row.unit == Unit::Nanoseconds && instructions.is_none() {
                instructions = Some([first.instructions()?, second.instructions()?]);
            }
        }
        Ok(Self { row, medians: samples.map(median), instructions })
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
