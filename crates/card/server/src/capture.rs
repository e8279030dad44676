//! Gives the runs that capture the packets that their programs send and receive.

use std::collections::BTreeSet;
use std::mem;

use ferrule_capture::Encoder;
use ferrule_transport::ProcessId;

use crate::control::Notice;
use crate::event_loop::Server;

#[derive(Default)]
pub(crate) struct Capture {
    encoder: Encoder,
    /// Each sender that waits, with the run whose reader is behind. Pausing the sender's commands
    /// would not do, since one request can be gigabytes long.
    held: BTreeSet<(ProcessId, u64)>,
}

impl Server {
    /// Taps the fabric only while a run captures.
    pub fn update_capture(&mut self) {
        self.release_senders();
        let is_wanted = self.tools.values().any(|tool| tool.wishes.capture);
        self.capture = is_wanted.then(|| self.capture.take().unwrap_or_default());
        self.kernel.fabric_mut().set_tapped(is_wanted);
    }

    pub fn publish_packets(&mut self) {
        for exchange in self.kernel.fabric_mut().take_exchanges() {
            let ends = exchange.receivers.iter().chain([&exchange.process]);
            let runs: BTreeSet<_> = ends.filter_map(|&process| self.run_of(process)).collect();
            let Some(Capture { encoder, held }) = &mut self.capture else { return };
            let mut notice = None;
            for number in runs {
                let Some(run) = self.tools.get_mut(&number).filter(|run| run.wishes.capture) else {
                    continue;
                };
                let encode = || Notice::Packets(encoder.packets(self.kernel.fabric(), &exchange));
                run.send(notice.get_or_insert_with(encode));
                if run.is_congested() {
                    held.insert((exchange.process, number));
                    self.kernel.fabric_mut().set_held(exchange.process, true);
                }
            }
        }
    }

    /// Lets a sender go on once all the runs that it waits for have caught up, or gone.
    pub fn release_senders(&mut self) {
        let Some(Capture { held, .. }) = &mut self.capture else { return };
        let is_behind = |run| self.tools.get(&run).is_some_and(|run| run.is_congested());
        let released: BTreeSet<_>;
        (*held, released) = mem::take(held).into_iter().partition(|&(_, run)| is_behind(run));
        for (sender, _) in released {
            let still_waits = held.range((sender, 0)..=(sender, u64::MAX)).next().is_some();
            self.kernel.fabric_mut().set_held(sender, still_waits);
        }
    }
}
