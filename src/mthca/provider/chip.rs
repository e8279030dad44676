//! What sets Tavor and Arbel apart: how each is told of new WQEs and consumed CQEs.

use super::dbrec::{self, Kind, Location, Table};
use super::{cq, recv, send};
use crate::dma::{Dbrec, DevicePage};
use crate::error::Result;
use crate::mthca::Generation;
use crate::mthca::wqe::{CQ_DOORBELL, RECEIVE_DOORBELL, SEND_DOORBELL};
use crate::queue::{Counted, CqFormat, RecvFormat};
use crate::wqe::SEGMENT;

/// The type itself is the generation's state for one open device. Each of its functions makes the
/// doorbell of a queue that the kernel has just created and numbered.
pub trait Chip: Send + Sync + Sized + 'static {
    const GENERATION: Generation;

    /// A doorbell record, if the generation has those.
    type Dbrec: Send + Sync;
    type Rq: RecvFormat;
    type Srq: RecvFormat;
    type Cq: CqFormat;

    fn new_dbrec(&'static self, kind: Kind) -> Result<(Self::Dbrec, Location)>;

    /// Labels a record with its queue's number.
    fn assign(dbrec: Self::Dbrec, kind: Kind, queue_num: u32) -> Self::Dbrec;

    fn sq(uar: &'static DevicePage, dbrec: Self::Dbrec, qp_num: u32) -> send::Sq;

    fn rq(uar: &'static DevicePage, dbrec: Self::Dbrec, qp_num: u32) -> Self::Rq;

    fn srq(uar: &'static DevicePage, dbrec: Self::Dbrec, srqn: u32) -> Self::Srq;

    fn cq(uar: &'static DevicePage, set_ci: Self::Dbrec, arm: Self::Dbrec, cqn: u32) -> Self::Cq;
}

pub struct Tavor;

impl Chip for Tavor {
    const GENERATION: Generation = Generation::Tavor;

    type Dbrec = ();
    type Rq = recv::TavorRq<false>;
    type Srq = recv::TavorRq<true>;
    type Cq = cq::TavorCq;

    fn new_dbrec(&'static self, _: Kind) -> Result<((), Location)> {
        Ok(Default::default())
    }

    fn assign((): (), _: Kind, _: u32) {}

    fn sq(uar: &'static DevicePage, (): (), qp_num: u32) -> send::Sq {
        send::Sq { doorbell: uar.register(SEND_DOORBELL), qp_num, dbrec: None }
    }

    fn rq(uar: &'static DevicePage, (): (), queue_num: u32) -> Self::Rq {
        recv::TavorRq { doorbell: uar.register(RECEIVE_DOORBELL), queue_num }
    }

    fn srq(uar: &'static DevicePage, (): (), queue_num: u32) -> Self::Srq {
        recv::TavorRq { doorbell: uar.register(RECEIVE_DOORBELL), queue_num }
    }

    fn cq(uar: &'static DevicePage, (): (), (): (), cqn: u32) -> Self::Cq {
        cq::TavorCq { doorbell: uar.register(CQ_DOORBELL), cqn }
    }
}

pub struct Arbel(pub Table);

impl Chip for Arbel {
    const GENERATION: Generation = Generation::Arbel;

    type Dbrec = Dbrec;
    type Rq = Counted<SEGMENT>;
    type Srq = Counted<SEGMENT>;
    type Cq = cq::ArbelCq;

    fn new_dbrec(&'static self, kind: Kind) -> Result<(Dbrec, Location)> {
        self.0.allocate(kind)
    }

    fn assign(dbrec: Dbrec, kind: Kind, queue_num: u32) -> Dbrec {
        dbrec::assign(dbrec, kind, queue_num)
    }

    fn sq(uar: &'static DevicePage, dbrec: Dbrec, qp_num: u32) -> send::Sq {
        send::Sq { doorbell: uar.register(SEND_DOORBELL), qp_num, dbrec: Some(dbrec) }
    }

    fn rq(_: &'static DevicePage, dbrec: Dbrec, _: u32) -> Self::Rq {
        Counted(dbrec)
    }

    fn srq(_: &'static DevicePage, dbrec: Dbrec, _: u32) -> Self::Srq {
        Counted(dbrec)
    }

    fn cq(uar: &'static DevicePage, set_ci: Dbrec, arm: Dbrec, cqn: u32) -> Self::Cq {
        cq::ArbelCq { set_ci, arm, arm_sn: 1.into(), doorbell: uar.register(CQ_DOORBELL), cqn }
    }
}
