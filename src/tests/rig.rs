//! A context with one CQ on the stand-in kernel, and its queues.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::card::{Area, Cqe, Producer, told_address, told_record};
use super::trace::{Names, Trace};
use crate::completion::Wc;
use crate::dma::page_size;
use crate::error::Result;
use crate::ibv::Kernel;
use crate::ibv::stand_in::{self, STATE, State};
use crate::ibv::verbs::{CqInitAttrEx, QpInitAttrEx, SrqAttr, SrqInitAttrEx};
use crate::mlx4::provider::ConnectX;
use crate::mthca::provider::{Arbel, Tavor};
use crate::provider::{Context, Cq, Family, Pd, Qp, Srq};
use crate::request::{QpCap, QpType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    ConnectX,
    Tavor,
    Arbel,
}

/// A family's provider for one format.
pub trait Model: Family {
    const CARD: Card;

    fn open(kernel: Kernel) -> Result<Context<Self>>;
}

impl Model for ConnectX {
    const CARD: Card = Card::ConnectX;

    fn open(kernel: Kernel) -> Result<Context<Self>> {
        Self::open(kernel)
    }
}

impl Model for Tavor {
    const CARD: Card = Card::Tavor;

    fn open(kernel: Kernel) -> Result<Context<Self>> {
        Self::open(kernel, 0)
    }
}

impl Model for Arbel {
    const CARD: Card = Card::Arbel;

    fn open(kernel: Kernel) -> Result<Context<Self>> {
        Self::open(kernel, 1 << 18)
    }
}

pub const CQN: u32 = 0x5a_c301;
const CQ_ENTRIES: u32 = 16;
pub const RESET: u32 = 0;
pub const INIT: u32 = 1;

/// Where a counter, or a card's copy of it, wraps or changes sign. The last one is 2^32.
pub const WRAPS: [u32; 4] = [1 << 16, 1 << 24, 1 << 31, 0];

/// Runs a seeded property.
pub fn for_any<S: Strategy>(cases: u32, values: S, property: impl Fn(S::Value)) {
    let rng_seed = RngSeed::Fixed(7);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&values, |value| {
        property(value);
        Ok(())
    });
    outcome.unwrap();
}

pub fn memory_file() -> File {
    // SAFETY: the name is a C string, and the descriptor is new.
    unsafe { File::from_raw_fd(libc::memfd_create(c"ferrule-test".as_ptr(), 0)) }
}

pub struct Rig<F: Model> {
    pub card: Card,
    pub pages: File,
    pub context: &'static Context<F>,
    pub cq: &'static Cq<F>,
    pub producer: Cell<Producer>,
    /// The words of the consumer index and of the request for an event.
    pub cq_records: [usize; 2],
    pub names: RefCell<Names>,
    pub pd: &'static Pd<F>,
}

pub struct TestQp<F: Model> {
    pub qp: &'static Qp<F>,
    pub qp_type: QpType,
    pub asked: QpCap,
    pub number: u32,
    pub sq: Area,
    pub rq: Area,
    pub send_record: usize,
    pub receive_record: usize,
    /// Where both queues' counters started.
    pub origin: u32,
}

pub struct TestSrq<F: Model> {
    pub srq: &'static Srq<F>,
    pub ring: Area,
    pub record: usize,
}

/// The same depth and number of entries both ways.
pub fn qp_init(qp_type: QpType, depth: u32, entries: u32, max_inline_data: u32) -> QpInitAttrEx {
    let cap = QpCap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: entries,
        max_recv_sge: entries,
        max_inline_data,
    };
    QpInitAttrEx {
        cap,
        qp_type: qp_type as u32,
        comp_mask: QpInitAttrEx::HAS_PD,
        ..QpInitAttrEx::default()
    }
}

/// The same QP, for the `ibv_wr_*` calls too.
pub fn extended(init: QpInitAttrEx) -> QpInitAttrEx {
    QpInitAttrEx { comp_mask: init.comp_mask | QpInitAttrEx::HAS_SEND_OPS, ..init }
}

impl Rig<ConnectX> {
    pub fn connectx() -> Self {
        Self::open()
    }
}

impl Rig<Tavor> {
    pub fn tavor() -> Self {
        Self::open()
    }
}

impl Rig<Arbel> {
    pub fn arbel() -> Self {
        Self::open()
    }
}

impl<F: Model> Rig<F> {
    pub fn open() -> Self {
        Self::open_with(32, 512)
    }

    /// The sizes matter to ConnectX alone.
    pub fn open_with(cqe_bytes: u32, blueflame_bytes: u32) -> Self {
        let (card, context_response) = (F::CARD, vec![1, 1 << 16, blueflame_bytes, cqe_bytes]);
        STATE.set(State { context_response, next_number: CQN, ..State::default() });
        let pages = memory_file();
        pages.set_len(2 * page_size() as u64).unwrap();
        let kernel = stand_in::open(pages.as_raw_fd());
        let context = &*Box::leak(Box::new(<F as Model>::open(kernel).unwrap()));
        let pd = keep(Pd::new(context).unwrap());
        let init = CqInitAttrEx { cqe: CQ_ENTRIES / 2, ..CqInitAttrEx::default() };
        let cq = keep(Cq::new(context, &init).unwrap());
        let producer = Producer::new(card, cqe_bytes, 0);
        assert_eq!(producer.ring.count, CQ_ENTRIES);
        let cq_records = match card {
            Card::ConnectX => [told_address(8), told_address(8) + 4],
            _ => [told_record(16, 28), told_record(8, 24)],
        };
        let names = RefCell::default();
        let rig =
            Self { card, pages, context, cq, producer: producer.into(), cq_records, names, pd };
        rig.name_ring("cq", producer.ring);
        rig.name("index", cq_records[0], 4);
        rig.name("arm", cq_records[1], 8);
        rig
    }

    fn name(&self, name: &'static str, start: usize, length: usize) {
        self.names.borrow_mut().push((name, start..start + length));
    }

    pub fn name_ring(&self, name: &'static str, ring: Area) {
        self.names.borrow_mut().push((name, ring.range()));
    }

    pub fn trace<T>(&self, work: impl FnOnce() -> T) -> (T, Trace) {
        Trace::of(&self.names.borrow(), work)
    }

    /// Makes the empty CQ one that has had `index` completions.
    pub fn age_cq(&self, index: u32) {
        let old = self.producer.get();
        self.producer.set(Producer::start(self.card, old.ring, index));
        self.cq.queue.consumer.lock().index = index;
    }

    pub fn qp(&self, init: QpInitAttrEx) -> TestQp<F> {
        self.aged_qp(init, 0)
    }

    /// A QP in the INIT state, whose queues have each retired `origin` requests.
    pub fn aged_qp(&self, init: QpInitAttrEx, origin: u32) -> TestQp<F> {
        let (pd, cq) = ((&self.pd.raw).into(), (&self.cq.raw).into());
        let init = QpInitAttrEx { pd, send_cq: cq, recv_cq: cq, ..init };
        let qp = keep(Qp::new(self.context, init, Default::default()).unwrap());
        let [send_record, receive_record] = match self.card {
            Card::ConnectX => [0, told_address(8)],
            _ => [told_record(8, 24), told_record(16, 28)],
        };
        let (sq, rq) = (qp.sq.as_ref().map(|sq| &sq.queue), qp.rq.as_ref());
        let test_qp = TestQp {
            qp,
            qp_type: QpType::from_raw(init.qp_type).unwrap(),
            asked: init.cap,
            number: qp.raw.qp_num(),
            sq: sq.map_or(Area::default(), |sq| Area::of(sq.lock().producer.ring())),
            rq: rq.map_or(Area::default(), |rq| Area::of(rq.lock().producer.ring())),
            send_record,
            receive_record,
            origin,
        };
        test_qp.modify(INIT);
        sq.inspect(|sq| sq.lock().producer.restart_at(origin));
        rq.inspect(|rq| rq.lock().producer.restart_at(origin));
        self.name_ring("sq", test_qp.sq);
        self.name_ring("rq", test_qp.rq);
        self.name("sent", send_record, 4);
        self.name("posted", receive_record, 4);
        test_qp
    }

    /// An XRC SRQ completes on the rig's CQ.
    pub fn srq(&self, max_wr: u32, max_sge: u32, is_xrc: bool) -> TestSrq<F> {
        let mut init = SrqInitAttrEx {
            attr: SrqAttr { max_wr, max_sge, srq_limit: 0 },
            comp_mask: SrqInitAttrEx::HAS_TYPE
                | SrqInitAttrEx::HAS_PD
                | SrqInitAttrEx::HAS_XRCD
                | SrqInitAttrEx::HAS_CQ,
            srq_type: is_xrc.into(),
            pd: (&self.pd.raw).into(),
            cq: (&self.cq.raw).into(),
            xrcd: stand_in::any_object(),
            ..SrqInitAttrEx::default()
        };
        let number = STATE.with_borrow(|state| state.next_number);
        let srq = keep(Srq::new(self.context, &mut init).unwrap());
        let record = if self.card == Card::ConnectX { told_address(8) } else { told_record(8, 4) };
        let ring = Area::of(&srq.list.wqes.ring);
        self.name_ring("srq", ring);
        self.name("posted", record, 4);
        assert_eq!(srq.srqn, number);
        TestSrq { srq, ring, record }
    }

    pub fn qp_on(&self, srq: &TestSrq<F>) -> TestQp<F> {
        self.qp(QpInitAttrEx { srq: (&srq.srq.raw).into(), ..qp_init(QpType::Rc, 8, 1, 0) })
    }

    /// The successful completion of the `nth` send since the origin.
    pub fn sent(&self, qp: &TestQp<F>, nth: u32) -> Cqe {
        let is_connectx = self.card == Card::ConnectX;
        let wqe = if is_connectx { qp.origin.wrapping_add(nth) } else { qp.sq.offset_of(nth) };
        Cqe { qpn: qp.number, is_send: true, opcode: 0x0a, wqe, ..Cqe::default() }
    }

    /// The completion of a plain send into the `nth` WQE of `ring`.
    pub fn received(&self, qpn: u32, ring: Area, nth: u32) -> Cqe {
        let (opcode, wqe) =
            if self.card == Card::ConnectX { (0x01, nth) } else { (0x04, ring.offset_of(nth)) };
        Cqe { qpn, opcode, wqe, ..Cqe::default() }
    }

    pub fn complete(&self, cqe: Cqe) {
        let mut producer = self.producer.get();
        producer.write(cqe);
        self.producer.set(producer);
    }

    pub fn poll(&self, most: usize) -> Result<Vec<Wc>> {
        // Any field that polling leaves alone would show.
        let (wr_id, stale, status) = (u64::MAX, u32::MAX, crate::completion::WcStatus(99));
        let (pkey_index, slid, sl, dlid_path_bits) = (u16::MAX, u16::MAX, u8::MAX, u8::MAX);
        let [vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags] = [stale; 6];
        let opcode = crate::completion::WcOpcode::BindWindow;
        #[rustfmt::skip]
        let stale = Wc {
            wr_id, status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags,
            pkey_index, slid, sl, dlid_path_bits,
        };
        let mut out = vec![stale; most];
        let (queue, mut consumer) = (&self.cq.queue, self.cq.queue.consumer.lock());
        // As `ibv_poll_cq` does, but with the error whole.
        let one = if let [wc] = &mut out[..] {
            queue.poll_one(&mut consumer, wc, true, |_| ())
        } else {
            None
        };
        let count =
            one.map_or_else(|| queue.poll(&mut consumer, &mut out, |_| ()), |has| Ok(has.into()))?;
        Ok(out[..count].to_vec())
    }

    /// The `wr_id` of every completion that is pending.
    pub fn poll_ids(&self) -> Vec<u64> {
        self.poll(32).unwrap().iter().map(|completion| completion.wr_id).collect()
    }

    /// What the program gets for `cqe`.
    pub fn deliver(&self, cqe: Cqe) -> Wc {
        self.complete(cqe);
        let [completion] = self.poll(2).unwrap().try_into().unwrap();
        completion
    }
}

/// An object that is never destroyed, or only through its verb.
fn keep<T>(object: crate::heap::Box<T>) -> &'static T {
    // SAFETY: nothing else owns it.
    unsafe { object.into_raw().as_ref() }
}
