//! The options that give one run a late card or a bad network.

use std::time::Duration;

use ferrule_server::control::Conditions;
use ferrule_transport::Impairment;

use super::parse;
use crate::run::outlet::say;

#[derive(clap::Args)]
#[group(id = "conditions")]
#[command(next_help_heading = "A late card and a bad network")]
pub struct Options {
    /// Act on each post after a random delay, and report buffers that change in flight
    #[arg(long)]
    late: bool,

    /// Hold registered memory and queues to `ulimit -l`, as Linux does
    #[arg(long, help_heading = None)]
    memlock: bool,

    /// Repeat the delays and the losses of a run that printed this seed
    #[arg(long, value_name = "N", value_parser = parse::seed, allow_negative_numbers = true)]
    seed: Option<u64>,

    /// Lose each message and each acknowledgement with a probability, such as 5% or 0.05
    #[arg(long, value_name = "PROBABILITY", value_parser = parse::probability, allow_hyphen_values = true)]
    loss: Option<f64>,

    /// Spare UD, UC and raw-packet QPs from --loss
    #[arg(long, requires = "loss")]
    reliable_only: bool,

    /// Hold each message and each acknowledgement for a time, such as 5ms
    #[arg(long, value_name = "TIME", value_parser = parse::delay, allow_hyphen_values = true)]
    delay: Option<Duration>,

    /// Fail the Nth send request with an ibv_wc_status, such as 3:REM_ACCESS_ERR
    #[arg(long, value_name = "N[:STATUS]", value_parser = parse::failing_request)]
    fail_request: Option<Impairment>,
}

impl Options {
    /// Picks a seed if none was given.
    pub fn conditions(&self) -> Conditions {
        let Self { late, memlock, seed, loss, reliable_only, delay, fail_request } = *self;
        let loss = loss.map(|probability| Impairment::Loss { probability, reliable_only });
        let impairments = [loss, delay.map(Impairment::Delay), fail_request];
        Conditions {
            late,
            memlock,
            seed: seed.unwrap_or_else(|| fastrand::u32(..).into()),
            impairments: impairments.into_iter().flatten().collect(),
        }
    }
}

/// For a run that has failed. `met_loss` covers a loss that `ferrule fault` or another run set.
pub fn tell_seed(conditions: &Conditions, met_loss: bool) {
    let is_loss = |impairment: &Impairment| matches!(impairment, Impairment::Loss { .. });
    if conditions.late || met_loss || conditions.impairments.iter().any(is_loss) {
        say(&format!("ferrule: to repeat the card's choices, add --seed {}\n", conditions.seed));
    }
}
