//! What sets Tavor and Arbel apart: how each is told of new WQEs and consumed CQEs.

use super::dbrec::{Kind, Location, NewDbrec, Table};
use super::{cq, recv, send};
use crate::dma::DevicePage;
use crate::error::Result;
use crate::mthca::Generation;
use crate::mthca::wqe::{CQ_DOORBELL, RECEIVE_DOORBELL, SEND_DOORBELL};
use crate::queue::{Counted, CqFormat, RecvFormat};
use crate::wqe::SEGMENT;

type Uar = &'static DevicePage;

/// The type itself is the generation's state for one open device. Each of its functions makes the
/// doorbell of a queue that the kernel has just created and numbered.
pub trait Chip: Send + Sync + Sized + 'static {
    const GENERATION: Generation;

    /// A doorbell record that awaits its queue's number, if the generation has those.
    type Dbrec;
    type Rq<const IS_SRQ: bool>: RecvFormat + Sync;
    type Cq: CqFormat;

    fn new_dbrec(&'static self, kind: Kind) -> Result<(Self::Dbrec, Location)>;

    fn sq(uar: Uar, dbrec: Self::Dbrec, qp_num: u32) -> send::Sq;

    fn rq<const IS_SRQ: bool>(uar: Uar, dbrec: Self::Dbrec, queue_num: u32) -> Self::Rq<IS_SRQ>;

    fn cq(uar: Uar, set_ci: Self::Dbrec, arm: Self::Dbrec, cqn: u32) -> Self::Cq;
}

pub struct Tavor;

impl Chip for Tavor {
    const GENERATION: Generation = Generation::Tavor;

    type Dbrec = ();
    type Rq<const IS_SRQ: bool> = recv::TavorRq<IS_SRQ>;
    type Cq = cq::TavorCq;

    fn new_dbrec(&'static self, _: Kind) -> Result<((), Location)> {
        Ok(Default::default())
    }

    fn sq(uar: Uar, (): (), qp_num: u32) -> send::Sq {
        send::Sq { doorbell: uar.register(SEND_DOORBELL), qp_num, dbrec: None }
    }

    fn rq<const IS_SRQ: bool>(uar: Uar, (): (), queue_num: u32) -> Self::Rq<IS_SRQ> {
        recv::TavorRq { doorbell: uar.register(RECEIVE_DOORBELL), queue_num }
    }

    fn cq(uar: Uar, (): (), (): (), cqn: u32) -> Self::Cq {
        cq::TavorCq { doorbell: uar.register(CQ_DOORBELL), cqn }
    }
}

pub struct Arbel(pub Table);

impl Chip for Arbel {
    const GENERATION: Generation = Generation::Arbel;

    type Dbrec = NewDbrec;
    type Rq<const IS_SRQ: bool> = Counted<SEGMENT>;
    type Cq = cq::ArbelCq;

    fn new_dbrec(&'static self, kind: Kind) -> Result<(NewDbrec, Location)> {
        self.0.allocate(kind)
    }

    fn sq(uar: Uar, dbrec: NewDbrec, qp_num: u32) -> send::Sq {
        let dbrec = Some(dbrec.assign(qp_num));
        send::Sq { doorbell: uar.register(SEND_DOORBELL), qp_num, dbrec }
    }

    fn rq<const IS_SRQ: bool>(_: Uar, dbrec: NewDbrec, queue_num: u32) -> Self::Rq<IS_SRQ> {
        Counted(dbrec.assign(queue_num))
    }

    fn cq(uar: Uar, set_ci: NewDbrec, arm: NewDbrec, cqn: u32) -> Self::Cq {
        let (set_ci, arm) = (set_ci.assign(cqn), arm.assign(cqn));
        cq::ArbelCq { set_ci, arm, doorbell: uar.register(CQ_DOORBELL), cqn }
    }
}
