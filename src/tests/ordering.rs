//! Each barrier and each stamp, in its place between the stores. See [`Trace::outline`] for the
//! notation.

use super::cq_ring::resize;
use super::requests::{REMOTE, entries, pieces, receives};
use super::rig::{Model, RESET, Rig, qp_init};
use super::trace::Trace;
use crate::dma::DevicePage;
use crate::endian::Be32;
use crate::queue::CqFormat;
use crate::request::{QpType, SendRequest};
use crate::wqe::cqe::QueueId;

on_each_card!(
    a_send,
    a_list_of_sends,
    a_receive,
    an_srq_receive,
    a_poll,
    arming,
    cleaning,
    a_resize
);

/// `outlines` are those of ConnectX, Tavor and Arbel.
#[track_caller]
fn assert_outline<F: Model>(rig: &Rig<F>, trace: &Trace, outlines: [&str; 3]) {
    assert_eq!(trace.outline(), outlines[rig.card as usize]);
}

fn a_send<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    let (_, trace) = rig.trace(|| qp.send(&[SendRequest::write(REMOTE).gather(entries(&[8]))]));
    let connectx = "sq[40..48] W sq[8..40] W sq[0..8] W device[0x14]:4";
    let tavor = "sq[40..48] W sq[0..40] sq[192..196] W sq[196..200] W device[0x10]:8";
    let arbel = "sq[40..48] W sq[8..40] sq[192..196] W sq[196..200] W sent[0..4] F device[0x10]:8";
    assert_outline(&rig, &trace, [connectx, tavor, arbel]);
}

fn a_list_of_sends<F: Model>(rig: Rig<F>) {
    for request in [SendRequest::send(), SendRequest::send().gather(entries(&[0]))] {
        let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
        let (_, trace) = rig.trace(|| qp.send(&[request; 2]));
        let connectx = "sq[8..16] W sq[0..8] sq[72..80] W sq[64..72] W device[0x14]:4";
        let tavor = "sq[0..16] sq[192..196] W sq[0..4] sq[64..80] sq[196..200] W sq[4..8] \
                     W device[0x10]:8";
        let arbel = "sq[8..16] sq[192..196] W sq[0..4] sq[72..80] sq[196..200] W sq[4..8] \
                     W sent[0..4] F device[0x10]:8";
        assert_outline(&rig, &trace, [connectx, tavor, arbel]);
    }
}

fn a_receive<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    let (_, trace) = rig.trace(|| qp.receive(&receives(0..1)));
    let connectx = "rq[0..16] W posted[0..4]";
    let tavor = "rq[4..8] rq[16..32] W rq[196..200] W device[0x18]:8";
    assert_outline(&rig, &trace, [connectx, tavor, "rq[16..48] W posted[0..4]"]);
}

fn an_srq_receive<F: Model>(rig: Rig<F>) {
    let srq = rig.srq(3, 1, false);
    let (_, trace) = rig.trace(|| srq.receive(&receives(0..1)));
    let counted = "srq[16..32] W posted[0..4]";
    let tavor = "srq[4..8] srq[16..32] W srq[196..200] W device[0x18]:8";
    assert_outline(&rig, &trace, [counted, tavor, counted]);
}

fn a_poll<F: Model>(rig: Rig<F>) {
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 0));
    assert_outline(&rig, &rig.trace(|| rig.poll(1)).1, ["?cq[31]"; 3]);
    qp.send_plain(0..1).unwrap();
    rig.complete(rig.sent(&qp, 0));
    let connectx = "?cq[31] R ?cq[0+] R index[0..4]";
    let tavor = "?cq[31] R ?cq[0+] cq[31..32] R W device[0x20]:8";
    let arbel = "?cq[31] R ?cq[0+] cq[31..32] R W index[0..4] F";
    assert_outline(&rig, &rig.trace(|| rig.poll(1)).1, [connectx, tavor, arbel]);
}

fn arming<F: Model>(rig: Rig<F>) {
    let ((), trace) = rig.trace(|| rig.cq.queue.format.arm(false, 1));
    let outlines = ["arm[0..4] W device[0x20]:8", "device[0x20]:8", "arm[0..8] W device[0x20]:8"];
    assert_outline(&rig, &trace, outlines);
    assert!(trace.stores().count() <= 2, "the card must never see half of a record");
}

fn cleaning<F: Model>(rig: Rig<F>) {
    let qps = [(); 2].map(|()| rig.qp(qp_init(QpType::Rc, 4, 1, 0)));
    qps.iter().for_each(|qp| rig.complete(rig.sent(qp, 0)));
    let ((), trace) = rig.trace(|| rig.cq.queue.clean(QueueId::Send(qps[1].number)));
    let tail = [
        "R ?cq[0+] cq[32..64] W R index[0..4]",
        "R ?cq[0+] cq[31..64] W R W device[0x20]:8",
        "R ?cq[0+] cq[31..64] W R W index[0..4] F",
    ];
    // It starts with a search through owner bytes.
    assert!(trace.outline().ends_with(tail[rig.card as usize]), "{}", trace.outline());
}

fn a_resize<F: Model>(rig: Rig<F>) {
    rig.complete(rig.sent(&rig.qp(qp_init(QpType::Rc, 4, 1, 0)), 0));
    // It starts with a search through owner bytes, which ends at the pending entry.
    let outline = resize(&rig, 8).outline();
    let infinihost = "R ?cq[0+] new[0..32]";
    let connectx = "R R ?cq[31] R ?cq[0+] new[32..64] R W R index[0..4]";
    assert!(outline.ends_with([connectx, infinihost, infinihost][rig.card as usize]), "{outline}");
}

/// On a ring of 32 slots of 128 bytes, with 17 of headroom, that has had a lap of full WQEs.
fn outline_on_a_used_ring(requests: &[SendRequest<'static>]) -> String {
    let rig = Rig::connectx();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 6, 0));
    for nth in 0..32 {
        qp.send(&[SendRequest::send().gather(entries(&[8; 6]))]).unwrap();
        rig.deliver(rig.sent(&qp, nth));
    }
    rig.trace(|| qp.send(requests)).1.outline()
}

#[test]
fn each_post_stamps_one_slot_ahead_before_the_next_owner_bit() {
    let (common, rare) = (SendRequest::send(), SendRequest::send().gather(entries(&[0])));
    for request in [common, rare] {
        let alone = "sq[8..16] W sq[0..8] W sq[2240..2244] device[0x14]:4";
        assert_eq!(outline_on_a_used_ring(&[request]), alone);
    }
    let first = "sq[8..16] W sq[0..8] sq[136..144] sq[2240..2244] W sq[128..136]";
    let last = "W sq[2368..2372] device[0x14]:4";
    for request in [common, rare] {
        assert_eq!(outline_on_a_used_ring(&[request; 2]), format!("{first} {last}"));
    }
}

#[test]
fn stamping_reaches_only_as_far_as_the_last_wqe_and_skips_narrow_rings() {
    let rig = Rig::connectx();
    // A slot of two chunks is stamped without a look at its old size.
    for (entries, stamp, loads) in [(1, "", 0), (6, " sq[2240..2244]", 0), (14, "", 1)] {
        let qp = rig.qp(qp_init(QpType::Rc, 4, entries, 0));
        let (_, trace) = rig.trace(|| qp.send(&[SendRequest::send()]));
        assert_eq!(trace.outline(), format!("sq[8..16] W sq[0..8] W{stamp} device[0x14]:4"));
        assert_eq!(trace.loads(), loads);
    }
}

#[test]
fn reads_of_the_clock_keep_their_order() {
    let rig = Rig::connectx();
    let page = DevicePage::map(&rig.context.kernel, 0, libc::PROT_READ).unwrap();
    let register = Box::leak(Box::new(page)).register::<Be32>(0);
    let (_, trace) = rig.trace(|| register.read());
    assert_eq!((trace.loads(), trace.outline().as_str()), (1, "R"));
}

#[test]
fn data_segments_go_last_to_first_and_each_count_follows_its_address() {
    // The empty entry makes them go one by one.
    assert_eq!(
        outline_on_a_used_ring(&[SendRequest::send().gather(entries(&[8, 8, 0, 8, 8]))]),
        "sq[72..80] W sq[56..72] W sq[40..56] W sq[24..40] W sq[8..24] W sq[0..8] \
         W sq[2240..2244] device[0x14]:4"
    );
}

#[test]
fn of_plain_entries_only_one_that_starts_a_chunk_is_stored_in_halves() {
    assert_eq!(
        outline_on_a_used_ring(&[SendRequest::send().gather(entries(&[8; 4]))]),
        "sq[72..80] W sq[8..72] W sq[0..8] W sq[2240..2244] device[0x14]:4"
    );
}

#[test]
fn inline_headers_follow_their_data_and_blueflame_follows_the_ring() {
    for lengths in [&[50][..], &[10, 40]] {
        assert_eq!(
            outline_on_a_used_ring(&[SendRequest::send().inline(pieces(lengths))]),
            "sq[20..64] W sq[16..20] sq[68..74] W sq[8..16] sq[64..68] W sq[0..8] \
             B device[0x0]:8x16 F sq[2240..2244]"
        );
    }
}

#[test]
fn a_ring_that_leaves_reset_is_all_stamped_and_none_of_it_is_the_cards() {
    let rig = Rig::connectx();
    let qp = rig.qp(qp_init(QpType::Rc, 4, 1, 800));
    qp.send(&[SendRequest::send().inline(pieces(&[900])); 4]).unwrap();
    qp.modify(RESET);
    qp.modify(super::rig::INIT);
    for nth in 0..qp.sq.count {
        let firsts = Vec::from_iter(qp.sq.slot(nth).step_by(64).map(super::card::word));
        assert_eq!((firsts[0], &firsts[1..]), (1 << 31, &[u32::MAX; 15][..]));
    }
}
