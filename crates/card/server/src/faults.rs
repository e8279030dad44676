//! The faults that `ferrule fault` orders, and those that a run asks for its own programs.

use std::time::Instant;

use ferrule_transport::{DeviceId, Impairment, PortId, ProcessId, QpId, RunId, Scope};

use crate::control::{Injection, Target};
use crate::event_loop::Server;

impl Server {
    /// Gives a new run the network that it has asked for.
    pub fn start_conditions(&mut self, run: u64) {
        let Some(tool) = self.tools.get_mut(&run) else { return };
        let fabric = self.kernel.fabric_mut();
        for &impairment in &tool.wishes.conditions.impairments {
            fabric.impair(Scope::Run(RunId(run)), impairment);
        }
        self.note_loss();
    }

    pub fn apply_conditions(&mut self, run: u64, process: ProcessId) {
        let Some(tool) = self.tools.get_mut(&run) else { return };
        let (fabric, conditions) = (self.kernel.fabric_mut(), &tool.wishes.conditions);
        fabric.set_run(process, RunId(run));
        fabric.set_late(process, conditions.late);
        // By its place in the run, since its pid and its number on the fabric differ each time.
        fabric.set_seed(process, conditions.seed.wrapping_add(tool.programs_seeded << 32));
        tool.programs_seeded += 1;
        if conditions.memlock {
            self.kernel.enforce_memlock(process);
        }
    }

    /// Any run may meet a loss that is in force, and should then tell its seed if it fails.
    fn note_loss(&mut self) {
        let mut faults = self.kernel.fabric().faults();
        if faults.any(|(_, impairment)| matches!(impairment, Impairment::Loss { .. })) {
            self.tools.values_mut().for_each(|tool| tool.met_loss = true);
        }
    }

    pub fn inject(&mut self, target: &Target, injection: Injection) -> Result<(), String> {
        let device = self.card_of_node(target.node.as_deref())?;
        let scope = self.scope(target, device)?;
        let fabric = self.kernel.fabric_mut();
        match (injection, scope) {
            (Injection::Impair(impairment), _) => fabric.impair(scope, impairment),
            (Injection::Heal, _) => fabric.heal(scope),
            (Injection::FailQp, Scope::Qp(qp)) => {
                fabric.fail_qp(Instant::now(), qp).map_err(|error| error.to_string())?;
            }
            (Injection::FailQp, _) => return Err("name the QP that is to fail".to_owned()),
            (Injection::Port { number, up }, _) => {
                let changed = fabric.set_port_up(PortId { device, number }, up);
                changed.map_err(|_| unknown(format_args!("the card has no port {number}")))?;
            }
        }
        self.note_loss();
        self.kernel.tick();
        let updated = self.trees.update(&mut self.kernel);
        self.publish();
        updated.map_err(|error| format!("cannot update the card's sysfs tree: {error}"))
    }

    fn card_of_node(&self, name: Option<&str>) -> Result<DeviceId, String> {
        if let (None, Some(card)) = (name, self.card_of_lone_guest()) {
            return Ok(card);
        }
        let name = name.unwrap_or(ferrule_transport::DEFAULT_NODE);
        let card = self.kernel.fabric().find_node(name);
        card.ok_or_else(|| unknown(format_args!("the fabric has no node {name}")))
    }

    fn scope(&self, target: &Target, device: DeviceId) -> Result<Scope, String> {
        if let Some(number) = target.qp {
            let qp = QpId { device, number };
            let node = match &target.node {
                Some(name) => format!("node {name}"),
                None if self.card_of_lone_guest().is_some() => "the guest".to_owned(),
                None => "the default node".to_owned(),
            };
            let found = self.kernel.fabric().qp_attributes(qp).map(|_| Scope::Qp(qp));
            found.ok_or_else(|| unknown(format_args!("{node} has no {qp}")))
        } else if let Some(peer) = &target.peer {
            Ok(Scope::Pair(device, self.card_of_node(Some(peer))?))
        } else {
            Ok(if target.node.is_some() { Scope::Node(device) } else { Scope::Fabric })
        }
    }
}

fn unknown(what: std::fmt::Arguments<'_>) -> String {
    format!("{what}; `ferrule status` lists them")
}
