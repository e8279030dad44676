//! Queue pairs. The card first hears of one at RST2INIT, and forgets it when it goes to RESET.

use std::collections::HashMap;
use std::time::Instant;

use ferrule_rings::{
    Format, ReceiveGeometry, ReceiveRing, SendGeometry, SendRing, Service, WqBuffer, WqeLayout,
};
use ferrule_transport::{
    CqId, ProcessId, QpAttributes, QpId, QpSpec, QpState, ReceiveSide, SendSide, SrqId,
};

use super::call::Call;
use super::command::{Opcode, Outcome, Reply, Status, check_vacancy, low24};
use super::qp_context::{QpContext, QpMailbox};

/// In the modifier of RTS2SQD.
const NOTIFY_DRAINED: u32 = 1 << 31;
/// QP0 and QP1 of both ports take the first half of a block of this many numbers.
const SPECIAL_BLOCK: u32 = 8;

struct Qp {
    context: QpContext,
    process: ProcessId,
}

#[derive(Default)]
pub(super) struct Qps {
    table: HashMap<u32, Qp>,
    first_special: Option<u32>,
}

fn id_of(call: &Call<'_>) -> QpId {
    QpId { device: call.device, number: call.hcr.number() }
}

/// The state that a command starts from, if it minds, and the one that it leads to.
fn transition(opcode: Opcode) -> (Option<QpState>, QpState) {
    use QpState::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendDrain, SendError};
    match opcode {
        Opcode::RST2INIT_QP => (Some(Reset), Init),
        Opcode::INIT2INIT_QP => (Some(Init), Init),
        Opcode::INIT2RTR_QP => (Some(Init), ReadyToReceive),
        Opcode::RTR2RTS_QP => (Some(ReadyToReceive), ReadyToSend),
        Opcode::RTS2RTS_QP => (Some(ReadyToSend), ReadyToSend),
        Opcode::RTS2SQD_QP => (Some(ReadyToSend), SendDrain),
        Opcode::SQD2SQD_QP => (Some(SendDrain), SendDrain),
        Opcode::SQD2RTS_QP => (Some(SendDrain), ReadyToSend),
        Opcode::SQERR2RTS_QP => (Some(SendError), ReadyToSend),
        _ => (None, Error),
    }
}

fn state_code(state: QpState, draining: bool) -> u32 {
    match state {
        QpState::SendError => 4,
        QpState::SendDrain if draining => 7,
        QpState::SendDrain => 5,
        // The rest have the values of `enum ibv_qp_state`.
        state => state as u32,
    }
}

impl Qps {
    pub fn configure_special(&mut self, call: &mut Call<'_>) {
        self.first_special = Some(call.hcr.number()).filter(|&first| first != 0);
        call.fabric.set_special_qps(call.device, self.first_special);
    }

    /// Carries out any transition but that to RESET.
    pub fn modify(&mut self, call: &mut Call<'_>, opcode: Opcode) -> Outcome {
        let (id, mailbox) = (id_of(call), call.inbox::<QpMailbox>()?);
        let (from, state) = transition(opcode);
        let found = call.fabric.qp_attributes(id).map_or(QpState::Reset, |found| found.state);
        if let Some(from) = from.filter(|&from| from != found) {
            return Err(Status::BadQpState.because(format!("{id} is in state {found}, not {from}")));
        }
        if opcode == Opcode::RST2INIT_QP {
            self.create(call, mailbox.context)?;
        }
        // A QP in RESET has no queues to flush, so it may as well stay there.
        let Some(context) = self.current_context(call) else { return Ok(()) };
        if state != QpState::Error {
            context.update(opcode, &mailbox);
        }
        let notify_drained = call.hcr.modifier.get() & NOTIFY_DRAINED != 0;
        let attributes =
            QpAttributes { state, notify_drained, ..context.attributes(call.ethernet) };
        Ok(call.fabric.modify_qp(Instant::now(), id, attributes)?)
    }

    pub fn query(&mut self, call: &Call<'_>) -> Reply {
        match self.current_context(call) {
            Some(&mut context) => {
                Reply::mailbox(&QpMailbox { mask: 0.into(), _reserved: [0; _], context })
            }
            None => Reply::mailbox(&()),
        }
    }

    pub fn reset(&mut self, call: &mut Call<'_>, number: u32) {
        let Some(qp) = self.table.remove(&number) else { return };
        call.fabric.destroy_qp(QpId { device: call.device, number });
        if !qp.context.is_kernels() {
            call.users.remove_queue(call.fabric, low24(qp.context.uar));
        }
    }

    pub fn reset_all(&mut self, call: &mut Call<'_>) {
        let numbers: Vec<u32> = self.table.keys().copied().collect();
        numbers.into_iter().for_each(|number| self.reset(call, number));
        call.fabric.set_special_qps(call.device, None);
    }

    /// The owner of a QP, if its doorbell is on the page `uar`.
    pub fn owner(&self, qpn: u32, uar: u32) -> Option<ProcessId> {
        self.table.get(&qpn).filter(|qp| low24(qp.context.uar) == uar).map(|qp| qp.process)
    }

    /// The context of the command's QP, with the state and PSNs that it has now.
    fn current_context(&mut self, call: &Call<'_>) -> Option<&mut QpContext> {
        let id = id_of(call);
        let (qp, now) = (self.table.get_mut(&id.number)?, call.fabric.qp_attributes(id)?);
        qp.context.set_progress(state_code(now.state, call.fabric.qp_is_draining(id)), &now);
        Some(&mut qp.context)
    }

    fn create(&mut self, call: &mut Call<'_>, context: QpContext) -> Outcome {
        let (id, pd) = (id_of(call), low24(context.pd));
        check_vacancy("QP", self.table.contains_key(&id.number), self.table.len())?;
        let is_special = self.first_special == Some(id.number - id.number % SPECIAL_BLOCK);
        let (service, layout) = match context.service_code() {
            0 => (Service::Rc, WqeLayout::Verbs),
            1 => (Service::Uc, WqeLayout::Verbs),
            3 => (Service::Ud, WqeLayout::Verbs),
            6 => (Service::Xrc, WqeLayout::Verbs),
            7 if is_special => (Service::Ud, WqeLayout::Mlx { pd }),
            7 if call.ethernet => (Service::RawPacket, WqeLayout::Frames),
            code => return Err(Status::BadParameter.because(format!("no QP has service {code}"))),
        };
        let [sq, rq] = context.extents()?;
        let receive = receive_side(id, &context, service, rq)?;
        let geometry = SendGeometry {
            format: Format::Mlx4,
            service,
            qpn: id.number,
            extent: sq,
            record: None,
            signal_all: false,
            prefetch: context.prefetches(),
            ethernet: call.ethernet,
        };
        let sends = !matches!(receive, ReceiveSide::XrcTarget { .. } | ReceiveSide::Spread(_));
        if sends && sq.stride < 64 {
            return Err(Status::BadParameter.because("a send WQE has at least 64 bytes"));
        }
        let send = sends.then(|| SendSide {
            ring: SendRing::with_layout(geometry, layout),
            cq: CqId { device: id.device, number: low24(context.send_cqn) },
            depth: sq.entries.saturating_sub(geometry.headroom()),
        });

        let process = match context.is_kernels() {
            true => call.users.driver,
            false => call.users.add_queue(call.fabric, low24(context.uar)),
        };
        self.table.insert(id.number, Qp { context, process });
        Ok(call.fabric.create_qp(QpSpec {
            id,
            process,
            user_handle: 0,
            pd,
            service,
            send,
            receive,
            block_loopback: false,
            scatter_fcs: context.scatters_fcs(),
        })?)
    }
}

fn receive_side(
    id: QpId,
    context: &QpContext,
    service: Service,
    extent: WqBuffer,
) -> Outcome<ReceiveSide> {
    let cq = CqId { device: id.device, number: low24(context.recv_cqn) };
    Ok(if let Some(rss) = context.rss(id)? {
        ReceiveSide::Spread(rss)
    } else if service == Service::Xrc && context.xrcd != 0 {
        ReceiveSide::XrcTarget { domain: context.xrcd.get() }
    } else if let Some(number) = context.srqn() {
        ReceiveSide::Shared { srq: SrqId { device: id.device, number }, cq }
    } else if context.has_rq() {
        let (number, record) = (id.number, Some(context.dbrec.get()));
        let geometry =
            ReceiveGeometry { format: Format::Mlx4, number, extent, record, shared: false };
        ReceiveSide::Own { ring: Box::new(ReceiveRing::new(geometry)), cq }
    } else {
        ReceiveSide::None
    })
}
