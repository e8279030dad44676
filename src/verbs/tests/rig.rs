//! A context with one CQ on the stand-in kernel, and the calls that a program makes on it.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::card::{Area, Cqe, Producer, told_address, told_record};
use super::trace::{Names, Trace};
use crate::completion::Completion;
use crate::family::{Family, QpFormat, SrqFormat};
use crate::mem::page_size;
use crate::object::{Context, Cq, Pd, Qp, Srq};
use crate::queue::FIRST_POSITION;
use crate::request::{Capabilities, QpType, SendRequest, Sge};
use crate::sys::attributes::{self, CqInit, QpInit, SrqInit, SrqSizes};
use crate::sys::request::Posted;
use crate::sys::stand_in::{self, STATE, State};
use crate::verbs::outcome::{BadRequest, LAST_REASON};
use crate::verbs::receive::{self, Target};
use crate::verbs::send;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    ConnectX,
    Tavor,
    Arbel,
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

/// The index of the request that was refused, and why.
pub type Posting = Result<(), (usize, Error)>;

pub struct Rig<F: Family> {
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

pub struct TestQp<F: Family> {
    pub qp: &'static Qp<F>,
    pub qp_type: QpType,
    pub number: u32,
    pub sq: Area,
    pub rq: Area,
    pub send_record: usize,
    pub receive_record: usize,
    /// Where both queues' counters started.
    pub origin: u32,
}

pub struct TestSrq<F: Family> {
    pub srq: &'static Srq<F>,
    pub ring: Area,
    pub record: usize,
}

/// The same depth and number of entries both ways.
pub fn qp_init(qp_type: QpType, depth: u32, entries: u32, max_inline_data: u32) -> QpInit {
    let cap = Capabilities {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: entries,
        max_recv_sge: entries,
        max_inline_data,
    };
    QpInit { cap, qp_type: qp_type as u32, comp_mask: QpInit::HAS_PD, ..QpInit::default() }
}

impl<F: Family> Rig<F> {
    pub fn open(card: Card) -> Self {
        Self::open_with(card, 32, 512)
    }

    /// The sizes matter to ConnectX alone.
    pub fn open_with(card: Card, cqe_bytes: u32, blue_flame_bytes: u32) -> Self {
        let context_response = match card {
            Card::ConnectX => vec![1, 1 << 16, blue_flame_bytes, cqe_bytes],
            Card::Tavor => vec![1 << 16, 0],
            Card::Arbel => vec![1 << 16, 1 << 18],
        };
        STATE.set(State { context_response, next_number: CQN, ..State::default() });
        let pages = memory_file();
        pages.set_len(2 * page_size() as u64).unwrap();
        let context = Context::open(stand_in::open(pages.as_raw_fd()), 0, 4).unwrap();
        let context = &*Box::leak(Box::new(context));
        let pd = Box::leak(Pd::create(context).unwrap());
        let init = CqInit { cqe: CQ_ENTRIES / 2, ..CqInit::default() };
        let cq = Box::leak(Cq::create(context, &init).unwrap());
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
        self.cq.consumer.lock().index = index;
    }

    pub fn qp(&self, init: QpInit) -> TestQp<F> {
        self.aged_qp(init, 0)
    }

    /// A QP in the INIT state, whose queues have each retired `origin` requests.
    pub fn aged_qp(&self, init: QpInit, origin: u32) -> TestQp<F> {
        let (pd, cq) = ((&self.pd.raw).into(), (&self.cq.raw).into());
        let init = QpInit { pd, send_cq: cq, recv_cq: cq, ..init };
        FIRST_POSITION.set(origin);
        let qp = &*Box::leak(Qp::create(self.context, init, Default::default()).unwrap());
        let [send_record, receive_record] = match self.card {
            Card::ConnectX => [0, told_address(8)],
            _ => [told_record(8, 24), told_record(16, 28)],
        };
        let (send, receive) = (qp.format.send_queue(), qp.format.receive_queue());
        let test_qp = TestQp {
            qp,
            qp_type: QpType::from_raw(init.qp_type).unwrap(),
            number: qp.raw.qp_num(),
            sq: send.map_or(Area::default(), |queue| Area::of(&queue.ring)),
            rq: receive.map_or(Area::default(), |queue| Area::of(&queue.ring)),
            send_record,
            receive_record,
            origin,
        };
        test_qp.modify(INIT);
        FIRST_POSITION.set(0);
        send.map(|queue| queue.retire(origin.wrapping_sub(1)));
        receive.map(|queue| queue.retire(origin.wrapping_sub(1)));
        self.name_ring("sq", test_qp.sq);
        self.name_ring("rq", test_qp.rq);
        self.name("sent", send_record, 4);
        self.name("posted", receive_record, 4);
        test_qp
    }

    /// An XRC SRQ completes on the rig's CQ.
    pub fn srq(&self, max_wr: u32, max_sge: u32, is_xrc: bool) -> TestSrq<F> {
        let init = SrqInit {
            attr: SrqSizes { max_wr, max_sge, srq_limit: 0 },
            comp_mask: SrqInit::HAS_TYPE | SrqInit::HAS_PD | SrqInit::HAS_XRCD | SrqInit::HAS_CQ,
            srq_type: is_xrc.into(),
            pd: (&self.pd.raw).into(),
            cq: (&self.cq.raw).into(),
            xrcd: stand_in::any_object(),
            ..SrqInit::default()
        };
        let number = STATE.with_borrow(|state| state.next_number);
        let srq = &*Box::leak(Srq::create(self.context, init, &mut SrqSizes::default()).unwrap());
        let record = if self.card == Card::ConnectX { told_address(8) } else { told_record(8, 4) };
        let ring = Area::of(&srq.format.queue().ring);
        self.name_ring("srq", ring);
        self.name("posted", record, 4);
        assert_eq!(srq.format.number(), number);
        TestSrq { srq, ring, record }
    }

    pub fn qp_on(&self, srq: &TestSrq<F>) -> TestQp<F> {
        self.qp(QpInit { srq: (&srq.srq.raw).into(), ..qp_init(QpType::Rc, 8, 1, 0) })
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

    pub fn poll(&self, most: usize) -> Result<Vec<Completion>> {
        let mut out = vec![MaybeUninit::new(Completion::default()); most];
        let count = self.cq.poll(&mut out, |_| {})?;
        // SAFETY: all were initialised.
        Ok(out[..count].iter().map(|completion| unsafe { completion.assume_init() }).collect())
    }

    /// The `wr_id` of every completion that is pending.
    pub fn poll_ids(&self) -> Vec<u64> {
        self.poll(32).unwrap().iter().map(|completion| completion.wr_id).collect()
    }

    /// What the program gets for `cqe`.
    pub fn deliver(&self, cqe: Cqe) -> Completion {
        self.complete(cqe);
        let [completion] = self.poll(2).unwrap().try_into().unwrap();
        completion
    }
}

impl<F: Family> TestQp<F> {
    pub fn modify(&self, qp_state: u32) {
        const STATE_AND_PORT: u32 = 1 << 0 | 1 << 5;
        // SAFETY: it holds only integers.
        let mut attributes: attributes::Qp = unsafe { mem::zeroed() };
        (attributes.qp_state, attributes.port_num) = (qp_state, 1);
        self.qp.modify(&attributes, STATE_AND_PORT).unwrap();
    }

    /// `ibv_post_send`.
    pub fn send(&self, requests: &[SendRequest<'static>]) -> Posting {
        let list = stand_in::send_list(requests);
        posting(list, |bad| send::post(self.qp, list.first(), bad))
    }

    /// `ibv_wr_complete`.
    pub fn send_batch(&self, requests: &[SendRequest<'static>]) -> Result<()> {
        match send::post_whole(self.qp, &stand_in::send_list(requests)[0], requests.len()) {
            0 => Ok(()),
            _ => Err(LAST_REASON.take().unwrap().error),
        }
    }
}

/// `ibv_post_recv` or `ibv_post_srq_recv`.
pub fn post_receives(target: &impl Target, requests: &[(u64, &'static [Sge])]) -> Posting {
    let list = stand_in::receive_list(requests);
    posting(list, |bad| receive::post(target, list.first(), bad))
}

fn posting<R: Posted>(list: &[R], post: impl FnOnce(BadRequest<R>) -> i32) -> Posting {
    let mut bad = MaybeUninit::new(std::ptr::null());
    if post(Some(&mut bad)) == 0 {
        return Ok(());
    }
    // SAFETY: it was initialised.
    let index = list.iter().position(|request| std::ptr::eq(request, unsafe { bad.assume_init() }));
    Err((index.unwrap(), LAST_REASON.take().unwrap().error))
}
