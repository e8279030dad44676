//! From a CQE to what the program is told.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};

use super::card::{Cqe, write};
use super::requests::{Sketch, entries, receives};
use super::rig::{Card, Model, Rig, qp_init};
use crate::completion::{Wc, WcOpcode, WcStatus};
use crate::error::Error;
use crate::ibv::stand_in::STATE;
use crate::log;
use crate::mem::Slot;
use crate::mlx4::provider::ConnectX;
use crate::mthca::provider::Arbel;
use crate::provider::Family;
use crate::queue::CqFormat;
use crate::request::{Opcode, QpType, SendFlags};
use crate::wqe::cqe::{CqeFormat, Reading};

on_each_card!(
    a_send_reports_its_operation,
    a_receive_reports_every_field,
    a_cpu_without_the_shuffle_reads_the_same,
    an_error_reports_its_status_and_frees_its_slot,
    a_stray_entry_is_reported_after_the_good_ones,
);

const GRH: u32 = 1;
const WITH_IMMEDIATE: u32 = 2;
const CHECKSUM_OK: u32 = 4;
const WITH_INVALIDATE: u32 = 8;
const PROTECTION_ERROR: Option<[u8; 2]> = Some([0x04, 0x52]);

fn a_send_reports_its_operation<F: Model>(rig: Rig<F>) {
    let cases = [
        (0x01, WcOpcode::Send, 0, 0),
        (0x08, WcOpcode::Write, 0, 0),
        (0x09, WcOpcode::Write, WITH_IMMEDIATE, 0),
        (0x0a, WcOpcode::Send, 0, 0),
        (0x0b, WcOpcode::Send, WITH_IMMEDIATE, 0),
        (0x10, WcOpcode::Read, 0, 4321),
        (0x11, WcOpcode::CompareSwap, 0, 8),
        (0x12, WcOpcode::FetchAdd, 0, 8),
        (0x18, WcOpcode::BindWindow, 0, 0),
        (0x1b, WcOpcode::LocalInvalidate, 0, 0),
    ];
    let qp = rig.qp(qp_init(QpType::Rc, 16, 1, 0));
    qp.send_plain(0..10).unwrap();
    for (nth, (code, opcode, wc_flags, byte_len)) in (0..).zip(cases) {
        // The top byte of the first word is not part of the number.
        let qpn = qp.number | 0xa5 << 24;
        let completion =
            rig.deliver(Cqe { qpn, opcode: code, byte_count: 4321, ..rig.sent(&qp, nth) });
        let (wr_id, qp_num) = (nth.into(), qp.number);
        assert_eq!(
            completion,
            Wc { wr_id, qp_num, opcode, wc_flags, byte_len, ..Default::default() }
        );
    }
}

fn a_receive_reports_every_field<F: Model>(rig: Rig<F>) {
    const WORD: u32 = 0x1234_56f8;
    let (receive, write) = (WcOpcode::Receive, WcOpcode::ReceiveWriteImmediate);
    let (immediate, plain) = ((WITH_IMMEDIATE, WORD.to_be()), (0, 0));
    let cases: &[_] = match rig.card {
        Card::ConnectX => &[
            (0, write, immediate),
            (1, receive, plain),
            (2, receive, immediate),
            (3, receive, (WITH_INVALIDATE, WORD)),
        ],
        _ => &[
            (0x02, receive, plain),
            (0x03, receive, immediate),
            (0x04, receive, plain),
            (0x05, receive, immediate),
            (0x09, write, immediate),
            (0x0b, write, immediate),
            // The top bits give the transport.
            (0x2b, write, immediate),
            (0x64, receive, plain),
            (0x65, receive, immediate),
        ],
    };
    let qp = rig.qp(qp_init(QpType::Uc, 32, 1, 0));
    qp.receive(&receives(0..32)).unwrap();
    let cases = cases.iter().flat_map(|case| [(case, 0x35, 0), (case, 0xb5, GRH)]);
    for (nth, (&(code, opcode, (flags, imm_data)), path, grh)) in (0..).zip(cases) {
        let cqe = Cqe {
            opcode: code,
            byte_count: 4321,
            immediate: WORD,
            remote_qpn: 0xffab_cdef,
            path,
            service_level: 0xd7,
            remote_lid: 0xc0de,
            ..rig.received(qp.number, qp.rq, nth)
        };
        let expected = Wc {
            wr_id: nth.into(),
            opcode,
            byte_len: 4321,
            imm_data,
            qp_num: qp.number,
            src_qp: 0xab_cdef,
            wc_flags: flags | grh,
            pkey_index: if rig.card == Card::ConnectX { 0x78 } else { 0x1234 },
            slid: 0xc0de,
            sl: 0xd,
            dlid_path_bits: 0x35,
            ..Wc::default()
        };
        assert_eq!(rig.deliver(cqe), expected);
    }
}

/// Each bit of the CQE in turn is the only one set, and then the only one clear.
fn a_cpu_without_the_shuffle_reads_the_same<F: Model>(_: Rig<F>) {
    type Format<F> = <<F as Family>::Cq as CqFormat>::Cqe;
    let bits = (0..128).flat_map(|bit| [[1 << bit, 0], [0, 1 << bit]]);
    for mut halves in bits.flat_map(|[low, high]: [u128; 2]| [[low, high], [!low, !high]]) {
        let cqe = Format::<F>::in_slot(Slot::of(&mut halves));
        let (mut with, mut without) = (Wc::default(), Wc::default());
        Format::<F>::read_receive(cqe, &Reading::default(), &mut with);
        Format::<F>::read_receive(cqe, &Reading::Any(None, Default::default()), &mut without);
        assert_eq!(with, without);
    }
}

fn an_error_reports_its_status_and_frees_its_slot<F: Model>(rig: Rig<F>) {
    let (qp, srq) = (rig.qp(qp_init(QpType::Rc, 1, 1, 800)), rig.srq(1, 1, false));
    let shared_qpn = rig.qp_on(&srq).number;
    for (nth, (syndrome, status)) in (0..).zip([(0x04, 4), (0x13, 10), (0x16, 13), (0x77, 21)]) {
        let ids = u64::from(nth)..u64::from(nth) + 1;
        qp.send_plain(ids.clone()).unwrap();
        qp.receive(&receives(ids.clone())).unwrap();
        srq.receive(&receives(ids)).unwrap();
        let cases = [
            (rig.sent(&qp, nth), WcOpcode::Send),
            (rig.received(qp.number, qp.rq, nth), WcOpcode::Receive),
            (rig.received(shared_qpn, srq.ring, nth % 2), WcOpcode::Receive),
        ];
        for (cqe, opcode) in cases {
            let (wr_id, qp_num, status) = (nth.into(), cqe.qpn, WcStatus(status));
            let expected =
                Wc { wr_id, qp_num, opcode, status, vendor_err: 0x52, ..Default::default() };
            assert_eq!(rig.deliver(Cqe { error: Some([syndrome, 0x52]), ..cqe }), expected);
        }
    }
}

fn a_stray_entry_is_reported_after_the_good_ones<F: Model>(rig: Rig<F>) {
    let (qp, srq) = (rig.qp(qp_init(QpType::Rc, 16, 1, 0)), rig.srq(3, 1, false));
    let shared = rig.received(rig.qp_on(&srq).number, srq.ring, 0);
    qp.send_plain(0..16).unwrap();
    let strays = [
        Cqe { qpn: 0x77, ..rig.sent(&qp, 0) },
        Cqe { qpn: 0x77, ..shared },
        Cqe { wqe: 0x4000, ..shared },
    ];
    let strays = strays.into_iter().flat_map(|cqe| [cqe, Cqe { error: PROTECTION_ERROR, ..cqe }]);
    for (nth, stray) in (0..).step_by(2).zip(strays) {
        for cqe in [rig.sent(&qp, nth), stray, rig.sent(&qp, nth + 1)] {
            rig.complete(cqe);
        }
        assert_eq!(rig.poll_ids(), [nth.into()]);
        let (outcome, trace) = rig.trace(|| rig.poll(4));
        assert_eq!(outcome, Err(Error::StrayCompletion { number: stray.qpn }));
        super::cq_ring::assert_published(&rig, &trace, nth / 2 * 3 + 2, 1);
        assert_eq!(rig.poll_ids(), [u64::from(nth) + 1]);
    }
}

#[test]
fn connectx_reports_checksums_and_ethernet_priorities() {
    const GOOD: u32 = 1 << 28 | 1 << 22 | 1 << 2;
    let cases = [
        (QpType::Ud, false, GOOD | 1, CHECKSUM_OK, 0xd),
        (QpType::Ud, false, GOOD ^ 1 << 28, 0, 0xd),
        (QpType::Ud, false, GOOD ^ 1 << 22, 0, 0xd),
        (QpType::Ud, false, GOOD ^ 1 << 2, 0, 0xd),
        (QpType::Ud, true, GOOD, 0, 0x6),
        (QpType::RawPacket, true, GOOD, CHECKSUM_OK, 0x6),
        (QpType::Rc, false, GOOD, 0, 0xd),
    ];
    let rig = Rig::connectx();
    for (qp_type, is_ethernet, packet_status, flags, sl) in cases {
        STATE.with_borrow_mut(|state| state.is_ethernet = is_ethernet);
        let qp = rig.qp(qp_init(qp_type, 4, 1, 0));
        qp.receive(&receives(0..1)).unwrap();
        let cqe = rig.received(qp.number, qp.rq, 0);
        let completion = rig.deliver(Cqe { packet_status, service_level: 0xd0, path: 0x80, ..cqe });
        assert_eq!((completion.wc_flags, completion.sl), (flags | GRH, sl));
    }
}

#[test]
fn only_connectx_offers_timestamps() {
    assert_eq!([ConnectX::WC_FLAGS, Arbel::WC_FLAGS], [0xff, 0x7f]);
}

#[test]
fn connectx_gives_the_time_of_an_entry() {
    let rig = Rig::connectx();
    rig.complete(Cqe { timestamp: Some(0xfedc_ba98_7654), opcode: 1, ..Cqe::default() });
    type Format = <<ConnectX as Family>::Cq as CqFormat>::Cqe;
    let time = Format::timestamp(Format::in_slot(rig.cq.queue.consumer.lock().ring.at(0)));
    assert_eq!(time, 0xfedc_ba98_7654);
}

#[test]
fn an_xrc_receive_belongs_to_the_srq_that_it_names() {
    let rig = Rig::connectx();
    let srq = rig.srq(3, 1, true);
    let number = srq.srq.srqn;
    rig.srq(3, 1, true);
    // A QP with the SRQ's number, which also gets a datagram from that number.
    STATE.with_borrow_mut(|state| state.next_number = number);
    let qp = rig.qp(qp_init(QpType::Ud, 4, 1, 0));
    srq.receive(&receives(10..13)).unwrap();
    qp.receive(&receives(20..21)).unwrap();
    let shared =
        |nth| Cqe { remote_qpn: number, path: 0x80, ..rig.received(0x80_0001, srq.ring, nth) };
    assert_eq!(rig.deliver(shared(1)).wr_id, 11);
    assert_eq!(rig.deliver(Cqe { error: PROTECTION_ERROR, ..shared(0) }).wr_id, 10);

    rig.complete(shared(2));
    rig.complete(Cqe { remote_qpn: number, ..rig.received(number, qp.rq, 0) });
    srq.srq.destroy().unwrap();
    assert_eq!(rig.poll_ids(), [20]);
    rig.complete(shared(2));
    assert_eq!(rig.poll(1), Err(Error::StrayCompletion { number }));
}

#[test]
fn tavor_turns_one_error_into_a_flush_of_its_chain() {
    // Three doorbells, for two requests each. The first WQE is the one at the end of the ring.
    fn flushed<F: Model>(rig: Rig<F>, is_send: bool, doorbells: u16) -> usize {
        let qp = rig.qp(qp_init(QpType::Rc, 7, 1, 0));
        let cqe =
            |nth| if is_send { rig.sent(&qp, nth) } else { rig.received(qp.number, qp.rq, nth) };
        let post = |ids| if is_send { qp.send_plain(ids) } else { qp.receive(&receives(ids)) };
        post(0..6).unwrap();
        (0..6).for_each(|nth| _ = rig.deliver(cqe(nth)));
        [6..8, 8..10, 10..12].into_iter().try_for_each(post).unwrap();
        rig.complete(Cqe { error: PROTECTION_ERROR, doorbells, ..cqe(6) });
        // Polling one at a time keeps the chain's state in the entry between calls.
        let polled = Vec::from_iter((0..9).map_while(|_| rig.poll(1).unwrap().pop()));
        for (nth, completion) in (6..).zip(&polled) {
            assert_eq!(
                (completion.wr_id, completion.status),
                (nth, WcStatus(if nth == 6 { 4 } else { 5 }))
            );
        }
        assert_eq!(rig.cq.queue.consumer.lock().index, 7);
        polled.len()
    }
    assert_eq!([0, 1, 2, 9].map(|count| flushed(Rig::tavor(), true, count)), [2, 4, 6, 6]);
    // Every link to a receive counts as a doorbell.
    assert_eq!([0, 1, 5, 9].map(|count| flushed(Rig::tavor(), false, count)), [1, 2, 6, 6]);
    assert_eq!([true, false].map(|is_send| flushed(Rig::arbel(), is_send, 9)), [1, 1]);
}

#[test]
fn infinihost_may_name_the_last_receive_by_a_negative_offset() {
    let rig = Rig::arbel();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    qp.receive(&receives(0..4)).unwrap();
    let cqe = Cqe { error: PROTECTION_ERROR, ..rig.received(qp.number, qp.rq, 0) };
    assert_eq!(rig.deliver(Cqe { wqe: 64u32.wrapping_neg(), ..cqe }).wr_id, 3);
}

/// What `work` logs. Other tests may add their lines.
fn logged(mut file: &File, work: impl FnOnce()) -> String {
    let stderr = io::stderr().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: both descriptors are open.
    let redirect = |to: i32| assert_eq!(unsafe { libc::dup2(to, 2) }, 2);
    redirect(file.as_raw_fd());
    log::enable(true);
    work();
    log::enable(false);
    redirect(stderr.as_raw_fd());
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

/// One test for all cards, since the log belongs to the process.
#[test]
fn the_log_shows_the_wqe_that_failed() {
    fn check<F: Model>(rig: Rig<F>, flags: &str) {
        let (qp, srq) = (rig.qp(qp_init(QpType::Rc, 4, 4, 0)), rig.srq(3, 4, false));
        let (qpn, shared_qpn, scatter) = (qp.number, rig.qp_on(&srq).number, entries(&[5, 6]));
        let mut read = Sketch::new(Opcode::Read, false, &[5, 6]);
        read.flags = SendFlags::FENCE;
        // What an earlier lap left beyond the WQE must not show.
        write(qp.sq.slot(0).start + 64, &[1; 16]);
        qp.send_from(7, &[read.request(QpType::Rc)]).unwrap();
        qp.receive(&[(8, scatter)]).unwrap();
        srq.receive(&[(9, scatter)]).unwrap();
        let cqes =
            [rig.sent(&qp, 0), rig.received(qpn, qp.rq, 0), rig.received(shared_qpn, srq.ring, 0)];
        let text = logged(&super::rig::memory_file(), || {
            for cqe in cqes {
                rig.deliver(Cqe { error: PROTECTION_ERROR, ..cqe });
            }
        });

        let [first, second] = [0, 1].map(|index| scatter[index].address);
        let failed = "failed: local protection error (status 4), vendor error 0x52";
        let list = format!(
            "\n  entry 0 is {first:#x} + 5, lkey 0x1a00\n  \
             entry 1 is {second:#x} + 6, lkey 0x1a01\n"
        );
        let header = format!(
            "\n  IBV_WR_RDMA_READ, flags {flags}, immediate 0x0\n  \
             remote address 0x1122334455667788, rkey 0x99aabbcc"
        );
        for expected in [
            format!("QP {:#x}: send wr_id 7 {failed}{header}{list}", qp.number),
            format!("QP {qpn:#x}: receive wr_id 8 {failed}{list}"),
            format!("QP {shared_qpn:#x}: receive wr_id 9 {failed}{list}"),
        ] {
            let rest =
                text.split_once(&expected).unwrap_or_else(|| panic!("{expected}not in\n{text}")).1;
            assert!(!rest.starts_with(' '), "{text}");
        }
    }
    check(Rig::connectx(), "0x0");
    check(Rig::tavor(), "0x1");
    check(Rig::arbel(), "0x1");
}
