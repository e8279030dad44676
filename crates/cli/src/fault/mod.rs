//! `ferrule fault`: failures on demand, for testing a program's error paths.

pub mod conditions;
mod parse;

use std::env;
use std::time::Duration;

use anyhow::{Context, ensure};
use ferrule_kernel::NodeName;
use ferrule_protocol::NODE_VARIABLE;
use ferrule_rings::Syndrome;
use ferrule_server::control::{Injection, Order, Target};
use ferrule_transport::Impairment;

use crate::fabric::FabricArg;

/// Lose, delay or cut off traffic, or fail a port, a QP or a request, on a running fabric
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    fabric: FabricArg,

    /// Only this node. Without it, ports and QPs are $FERRULE_NODE's, a lone guest's or the default node's
    #[arg(long, global = true, value_name = "NAME")]
    node: Option<NodeName>,

    #[command(subcommand)]
    fault: Fault,
}

#[derive(clap::Subcommand)]
enum Fault {
    /// Lose each message and each acknowledgement with a probability
    Loss {
        /// Such as 5% or 0.05
        #[arg(value_parser = parse::probability, allow_hyphen_values = true)]
        probability: f64,
        /// Spare UD, UC and raw-packet QPs
        #[arg(long)]
        reliable_only: bool,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// Hold each message and each acknowledgement for a time
    Delay {
        /// Such as 5ms or 1.5s
        #[arg(value_parser = parse::delay, allow_hyphen_values = true)]
        time: Duration,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// Let nothing through, while the ports stay up
    Partition(Traffic),
    /// Fail the Nth send request from now
    FailRequest {
        /// 1 is the next request
        #[arg(value_name = "N", value_parser = parse::ordinal)]
        nth: u64,
        /// An ibv_wc_status, by name or by number
        #[arg(value_parser = parse::status, default_value = parse::USUAL_STATUS)]
        status: Syndrome,
        #[command(flatten)]
        traffic: Traffic,
    },
    /// End losses, delays and partitions, and spare requests that were chosen to fail
    Heal(Traffic),
    /// Take a port down, as if its cable were pulled
    PortDown { port: u8 },
    /// Bring a port up again
    PortUp { port: u8 },
    /// Put a QP in the error state, with a fatal event
    FailQp {
        /// Its number, in decimal or as 0x hex; `ferrule status` lists them
        #[arg(value_parser = parse::qp_number)]
        qp: u32,
    },
}

/// With neither these nor `--node`, a fault is for the whole fabric.
#[derive(Default, clap::Args)]
struct Traffic {
    /// Only the traffic between two nodes
    #[arg(long, num_args = 2, value_names = ["NODE", "NODE"], action = clap::ArgAction::Set, conflicts_with = "qp")]
    between: Vec<NodeName>,

    /// Only the traffic of one QP, in decimal or as 0x hex
    #[arg(long, value_name = "NUMBER", value_parser = parse::qp_number)]
    qp: Option<u32>,
}

impl Traffic {
    fn target(&self, node: Option<NodeName>) -> anyhow::Result<Target> {
        let [one, other] = &self.between[..] else {
            return Ok(Target {
                node: node.as_ref().map(NodeName::to_string),
                peer: None,
                qp: self.qp,
            });
        };
        ensure!(node.is_none(), "give --node or --between, not both");
        ensure!(one != other, "--between takes two different nodes; for one, use --node {one}");
        Ok(Target { node: Some(one.to_string()), peer: Some(other.to_string()), qp: None })
    }
}

/// The node of the run that this command is in.
fn own_node() -> anyhow::Result<Option<NodeName>> {
    let name = env::var(NODE_VARIABLE).ok().map(|name| name.parse()).transpose();
    name.with_context(|| format!("cannot use ${NODE_VARIABLE}"))
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    use Injection::{FailQp, Heal, Impair, Port};
    let (traffic, injection) = match args.fault {
        Fault::Loss { probability, reliable_only, ref traffic } => {
            (traffic, Impair(Impairment::Loss { probability, reliable_only }))
        }
        Fault::Delay { time, ref traffic } => (traffic, Impair(Impairment::Delay(time))),
        Fault::Partition(ref traffic) => (traffic, Impair(Impairment::Partition)),
        Fault::FailRequest { nth, status, ref traffic } => {
            (traffic, Impair(Impairment::FailRequest { nth, syndrome: status }))
        }
        Fault::Heal(ref traffic) => (traffic, Heal),
        Fault::PortDown { port } => (&Traffic::default(), Port { number: port, up: false }),
        Fault::PortUp { port } => (&Traffic::default(), Port { number: port, up: true }),
        Fault::FailQp { qp } => (&Traffic { qp: Some(qp), ..Traffic::default() }, FailQp),
    };
    let is_on_one_card = traffic.qp.is_some() || matches!(injection, Port { .. });
    let node = if is_on_one_card && args.node.is_none() { own_node()? } else { args.node.clone() };
    let target = traffic.target(node)?;
    args.fabric.connect()?.ask(&Order::Inject(target, injection))?;
    Ok(())
}
