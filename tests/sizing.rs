//! Properties of queue sizing, over every type of QP and every size.

use ferrule::mlx4::sizing::{LARGEST_WQE, ReceiveLayout, SendLayout};
use ferrule::mlx4::wqe::{self, Sender};
use ferrule::mthca::sizing::{QpLayout, srq_ring};
use ferrule::mthca::{self, Generation};
use ferrule::request::{
    AddressHandle, AhAttr, Destination, QpCap, QpType, Remote, SendRequest, Sge,
};
use ferrule::wqe::{Geometry, SendLimits};
use ferrule::{Error, Result};

const MAX_QP_WR: u32 = 16351;
const MAX_SGE: u32 = 32;

const CONNECTX_TYPES: [QpType; 5] =
    [QpType::Rc, QpType::Uc, QpType::Ud, QpType::RawPacket, QpType::XrcSend];

fn granted(qp_type: QpType, depth: u32, entries: u32, inline_bytes: u32) -> Result<SendLayout> {
    Ok(SendLayout::new(qp_type, depth, entries, inline_bytes)?.within(MAX_QP_WR, MAX_SGE))
}

fn most_inline(qp_type: QpType) -> u32 {
    match qp_type {
        QpType::Ud => 884,
        QpType::RawPacket => 928,
        _ => 912,
    }
}

/// The sizes of the two largest WQEs that `limits` allow. One entry or byte more is refused.
fn largest_wqes(
    qp_type: QpType,
    ah: AddressHandle,
    limits: &SendLimits,
    build: impl Fn(&SendRequest) -> Result<usize>,
) -> [usize; 2] {
    let bytes = [0; 1024];
    let entries = [Sge { address: 0x1000, length: 8, lkey: 1 }; 64];
    let request = match qp_type {
        QpType::Ud => SendRequest::send().to(Destination { ah, qp_num: 1, qkey: 2 }),
        QpType::RawPacket => SendRequest::send().to_mac([2; 6]),
        QpType::XrcSend => SendRequest::write(Remote::default()).to_srq(1),
        _ => SendRequest::write(Remote::default()),
    };
    let gather = |count: u32| build(&request.gather(&entries[..count as usize]));
    let inline = |length: u32| match length {
        0 => build(&request.inline(&[])),
        _ => build(&request.inline(&[&bytes[..length as usize]])),
    };
    assert!(gather(limits.max_sge + 1).is_err() && inline(limits.max_inline_data + 1).is_err());
    [gather(limits.max_sge).unwrap(), inline(limits.max_inline_data).unwrap()]
}

#[test]
fn a_ud_qp_of_one_entry_is_granted_4_entries_and_60_bytes_both_times() {
    for (entries, inline_bytes) in [(1, 0), (4, 60)] {
        let limits = granted(QpType::Ud, 16, entries, inline_bytes).unwrap().limits();
        assert_eq!((limits.max_sge, limits.max_inline_data), (4, 60));
    }
}

#[test]
fn what_connectx_grants_is_enough_stable_and_usable_to_the_last_byte() {
    for qp_type in CONNECTX_TYPES {
        let shapes = (0..=MAX_SGE).map(|entries| (entries, 0));
        for (entries, inline_bytes) in
            shapes.chain((0..=most_inline(qp_type)).map(|bytes| (1, bytes)))
        {
            let layout = granted(qp_type, 16, entries, inline_bytes).unwrap();
            let (limits, stride) = (layout.limits(), layout.stride());
            assert!(
                (entries..=MAX_SGE).contains(&limits.max_sge)
                    && limits.max_inline_data >= inline_bytes
            );
            assert_eq!(limits.max_sge_rd, limits.max_sge.min(30));
            let again =
                granted(qp_type, layout.max_send_wr(), limits.max_sge, limits.max_inline_data);
            match qp_type {
                // Granting no less than the stock provider does comes first.
                QpType::RawPacket => assert!(again.unwrap().stride() >= stride),
                _ => assert_eq!(again, Ok(layout)),
            }

            let sender = Sender::new(qp_type, &layout);
            let ah =
                AddressHandle::connectx(1, &AhAttr { port_num: 1, ..AhAttr::default() }).unwrap();
            let [gather, inline] = largest_wqes(qp_type, ah, &limits, |request| {
                Ok(wqe::build(&sender, request, 0)?.bytes().len())
            });
            let room = stride.min(LARGEST_WQE) as usize;
            assert!(gather <= room && inline == room, "{qp_type}: {layout:?}");
        }
    }
}

#[test]
fn connectx_takes_the_smallest_stride_that_fits() {
    let stride = |qp_type, entries, bytes| granted(qp_type, 16, entries, bytes).unwrap().stride();
    assert_eq!(
        [2, 3, 6, 7, 14, 15, 30, 31].map(|n| stride(QpType::Rc, n, 0)),
        [64, 128, 128, 256, 256, 512, 512, 1024]
    );
    assert_eq!(
        [28, 29, 88, 89, 208, 209, 448, 449].map(|n| stride(QpType::Rc, 1, n)),
        [64, 128, 128, 256, 256, 512, 512, 1024]
    );
    assert_eq!([0, 1].map(|n| stride(QpType::Ud, n, 0)), [64, 128]);
    assert_eq!([28, 40].map(|n| stride(QpType::RawPacket, 3, n)), [64, 64]);
}

#[test]
fn a_raw_packet_qp_gets_the_stock_providers_stride() {
    let stride = |bytes| granted(QpType::RawPacket, 16, 1, bytes).unwrap().stride();
    assert_eq!([44, 104, 224, 464].map(stride), [128, 256, 512, 1024]);
}

#[test]
fn connectx_keeps_2_kib_and_one_wqe_of_headroom_at_every_depth() {
    for entries in [1, 3, 7, 15, 31] {
        for asked in 0..=MAX_QP_WR {
            let layout = granted(QpType::Rc, asked, entries, 0).unwrap();
            let (slots, headroom, depth) =
                (layout.slots(), layout.headroom(), layout.max_send_wr());
            assert_eq!((headroom - 1) * layout.stride(), 2048);
            assert!(slots.is_power_of_two() && slots <= 16384 && slots / 2 < asked + headroom);
            assert_eq!(depth, MAX_QP_WR.min(slots - headroom));
            assert!(depth >= asked);
            assert_eq!(granted(QpType::Rc, depth, entries, 0), Ok(layout));
        }
    }
}

#[test]
fn what_no_connectx_wqe_holds_is_refused_with_the_limit() {
    for qp_type in CONNECTX_TYPES {
        let limit = most_inline(qp_type);
        for bytes in [limit + 1, u32::MAX] {
            let refusal = granted(qp_type, 16, 1, bytes).unwrap_err().to_string();
            assert_eq!(
                refusal,
                format!("max_inline_data is {bytes}, but the most that a WQE holds is {limit}")
            );
        }
    }
    assert!(matches!(granted(QpType::Rc, 16, 62, 0), Err(Error::AboveLimit { limit: 61, .. })));
    assert!(matches!(
        granted(QpType::Rc, u32::MAX, 1, 0),
        Err(Error::AboveLimit { limit: 32768, .. })
    ));
}

#[test]
fn a_connectx_receive_queue_is_rounded_as_the_kernel_rounds_it_but_granted_within_limits() {
    let layout = |depth, entries, inline| {
        ReceiveLayout::new(depth, entries, inline)
            .map(|l| l.within(MAX_QP_WR, 30))
            .map(|l| [l.stride, l.slots, l.max_recv_wr, l.max_recv_sge])
    };
    let expect = |stride, slots, depth, entries| Ok([stride, slots, depth, entries]);
    assert_eq!(layout(0, 0, 0), expect(16, 1, 1, 1));
    assert_eq!(layout(100, 3, 0), expect(64, 128, 128, 4));
    assert_eq!(layout(100, 3, 65), expect(128, 128, 128, 4));
    assert_eq!(layout(8193, 17, 0), expect(512, 16384, MAX_QP_WR, 30));
    assert!(layout(65536, 64, 1024).is_ok());
    assert!(
        layout(65537, 1, 0).is_err() && layout(1, 65, 0).is_err() && layout(1, 1, 1025).is_err()
    );
}

fn asking(depth: u32, entries: u32, max_inline_data: u32) -> QpCap {
    QpCap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: entries,
        max_recv_sge: entries,
        max_inline_data,
    }
}

#[test]
fn what_an_infinihost_stride_holds_is_enough_stable_and_usable_to_the_last_byte() {
    for qp_type in [QpType::Rc, QpType::Uc, QpType::Ud] {
        let shapes = (0..=59).map(|entries| (entries, 0)).chain((0..=940).map(|bytes| (1, bytes)));
        for (entries, inline_bytes) in shapes {
            let layout = |entries, bytes| {
                QpLayout::new(Generation::Tavor, qp_type, &asking(5, entries, bytes)).unwrap()
            };
            let first = layout(entries, inline_bytes);
            let (limits, stride) = (first.send_limits(), first.sq().stride);
            assert!(limits.max_sge >= entries && limits.max_inline_data >= inline_bytes);
            assert_eq!(layout(limits.max_sge, limits.max_inline_data).sq().stride, stride);
            let header = if qp_type == QpType::Ud { 64 } else { 32 };
            let needed = header + (16 * entries.max(1)).max(4 + inline_bytes);
            assert!(stride == 64 || stride / 2 < needed);

            let build =
                |request: &SendRequest| Ok(mthca::wqe::build(&first, request, 0)?.0.bytes().len());
            let ah = AddressHandle::tavor(1, 0x1000);
            assert_eq!(largest_wqes(qp_type, ah, &limits, build), [stride.min(1008) as usize; 2]);
        }
    }
}

#[test]
fn infinihost_rings_lie_where_the_kernel_expects_them() {
    let rings = |generation, asked| {
        QpLayout::new(generation, QpType::Rc, &asked).map(|qp| [qp.rq(), qp.sq()])
    };
    let ring = |offset, stride, count| Geometry { offset, stride, count };
    assert_eq!(
        rings(Generation::Tavor, asking(5, 3, 100)),
        Ok([ring(0, 64, 5), ring(512, 256, 5)])
    );
    assert_eq!(
        rings(Generation::Arbel, asking(5, 4, 0)),
        Ok([ring(0, 128, 8), ring(1024, 128, 8)])
    );
    assert_eq!(rings(Generation::Arbel, asking(0, 0, 0)), Ok([ring(0, 64, 0), ring(0, 64, 0)]));
    assert_eq!(srq_ring(Generation::Tavor, 8, 3), Ok(ring(0, 64, 9)));
    assert_eq!(srq_ring(Generation::Arbel, 8, 4), Ok(ring(0, 128, 16)));
    assert_eq!(ring(512, 256, 5).end(), 1792);
}

#[test]
fn what_no_infinihost_ring_holds_is_refused() {
    let most = QpCap { max_recv_sge: 62, ..asking(65536, 61, 972) };
    let layout = |asked| QpLayout::new(Generation::Tavor, QpType::Rc, &asked);
    assert!(layout(most).is_ok());
    for (name, asked) in [
        ("max_send_wr", QpCap { max_send_wr: 65537, ..most }),
        ("max_recv_wr", QpCap { max_recv_wr: 65537, ..most }),
        ("max_send_sge", QpCap { max_send_sge: 62, ..most }),
        ("max_recv_sge", QpCap { max_recv_sge: 63, ..most }),
        ("max_inline_data", QpCap { max_inline_data: 973, ..most }),
    ] {
        assert!(
            matches!(layout(asked), Err(Error::AboveLimit { field, .. }) if field == name),
            "{name}"
        );
    }
}
