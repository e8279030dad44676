//! All that the card holds between INIT_HCA and CLOSE_HCA, and the commands on it.

use super::call::Call;
use super::capabilities::InitHca;
use super::command::{Opcode, Outcome, Reply, Status};
use super::cq::Cqs;
use super::eq::Eqs;
use super::mpt::Mpts;
use super::qp::Qps;
use super::srq::Srqs;
use super::steering::Steering;

pub(super) struct Objects {
    eqe_size: u32,
    cqe_size: u32,
    pub eqs: Eqs,
    pub cqs: Cqs,
    pub qps: Qps,
    srqs: Srqs,
    mpts: Mpts,
    steering: Steering,
}

impl Objects {
    pub fn new(setup: &InitHca) -> Self {
        Self {
            eqe_size: setup.eqe_size(),
            cqe_size: setup.cqe_size(),
            eqs: Eqs::default(),
            cqs: Cqs::default(),
            qps: Qps::default(),
            srqs: Srqs::default(),
            mpts: Mpts::new(setup.dmpt_base.get()),
            steering: Steering::new(setup.log_group_hash_size),
        }
    }

    pub fn destroy(mut self, call: &mut Call<'_>) {
        self.steering.withdraw_all(call);
        self.qps.reset_all(call);
        self.srqs.destroy_all(call);
        self.cqs.destroy_all(call);
        self.mpts.destroy_all(call);
    }

    /// Destroying what is not there succeeds: the driver would take a refusal for a dead card.
    pub fn execute(&mut self, call: &mut Call<'_>, opcode: Opcode) -> Outcome<Reply> {
        use Opcode::*;
        let number = call.hcr.number();
        match opcode {
            SW2HW_EQ => self.eqs.create(call.memory, &call.hcr, self.eqe_size)?,
            HW2SW_EQ => self.eqs.destroy(number),
            MAP_EQ => self.eqs.map(&call.hcr),

            SW2HW_CQ => self.cqs.create(call, self.cqe_size)?,
            MODIFY_CQ => Cqs::modify(call)?,
            HW2SW_CQ => self.cqs.destroy(call, number),

            SW2HW_SRQ => self.srqs.create(call)?,
            ARM_SRQ => Srqs::arm(call)?,
            QUERY_SRQ => return Srqs::query(call),
            HW2SW_SRQ => self.srqs.destroy(call),

            SW2HW_MPT => self.mpts.create(call)?,
            HW2SW_MPT => self.mpts.hand_back(call)?,
            SYNC_TPT => self.mpts.sync(call)?,

            CONF_SPECIAL_QP => self.qps.configure_special(call),
            RST2INIT_QP => {
                self.qps.modify(call, opcode)?;
                self.steering.restore(call, number);
            }
            INIT2INIT_QP | INIT2RTR_QP | RTR2RTS_QP | RTS2RTS_QP | RTS2SQD_QP | SQD2SQD_QP
            | SQD2RTS_QP | SQERR2RTS_QP | ANY2ERR_QP => self.qps.modify(call, opcode)?,
            ANY2RST_QP => {
                self.qps.reset(call, number);
                self.steering.restore(call, number);
            }
            QUERY_QP => return Ok(self.qps.query(call)),

            MGID_HASH => return self.steering.hash(call),
            READ_MCG => return self.steering.read_mgm(call),
            WRITE_MCG => self.steering.write_mgm(call)?,
            FLOW_STEERING_ATTACH => return self.steering.attach_flow(call),
            FLOW_STEERING_DETACH => self.steering.detach_flow(call)?,

            _ => return Err(Status::BadSystemState.because("the card has had INIT_HCA already")),
        }
        Ok(Reply::None)
    }
}
