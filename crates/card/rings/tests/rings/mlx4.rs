use ferrule_rings::*;

use crate::program::*;

const SEND: u32 = 0x0a;
const WRITE: u32 = 0x08;
const READ: u32 = 0x10;
const OWNER: u32 = 1 << 31;
const REMOTE: [u32; 4] = [0, 0x7000, 0x2b00, 0];

struct Queue {
    program: Program,
    ring: SendRing,
    stride: u32,
}

impl Queue {
    /// A ring of 32 as RESET to INIT leaves it.
    fn new(service: Service, stride: u32) -> Self {
        let program = Program::new();
        for offset in (0..32 * stride).step_by(64) {
            program.put(offset, &[if offset % stride == 0 { OWNER } else { u32::MAX }]);
        }
        Self { program, ring: send_ring(Format::Mlx4, service, extent(32, stride)), stride }
    }

    fn post(&self, index: u32, first_word: u32, segments: &[u32]) -> Vec<u32> {
        let units = 1 + u32::try_from(segments.len() / 4).unwrap();
        let wqe = [&[first_word, QPN << 8 | units, 0xc, 0], segments].concat();
        self.program.put(index * self.stride, &wqe);
        wqe
    }

    fn ring(&mut self) -> Taken<SendRequest> {
        self.program
            .ring_send(&mut self.ring, Doorbell::decode(Format::Mlx4, 0x14, &bytes(&[QPN << 8])))
    }

    fn blue_flame(&mut self, mut copy: Vec<u32>) -> Taken<SendRequest> {
        copy.resize(16, 0);
        self.program.ring_send(&mut self.ring, Doorbell::blue_flame(0x100, &bytes(&copy)))
    }
}

fn decode(service: Service, opcode: u32, segments: &[u32]) -> Result<SendRequest, Malformed> {
    let mut queue = Queue::new(service, 1024);
    queue.post(0, opcode, segments);
    queue.ring().0.remove(0).request
}

#[test]
fn a_doorbell_takes_the_wqes_whose_owner_bit_is_their_laps() {
    let mut queue = Queue::new(Service::Rc, 256);
    for sequence in (0..80).step_by(2) {
        for next in sequence..sequence + 2 {
            queue.post(next % 32, SEND | (next / 32 % 2) << 31, &ENTRY);
        }
        let (posted, verdict) = queue.ring();
        assert_eq!((posted.len(), verdict), (2, Ok(())));
        assert_eq!(posted[1].slot.address, BUFFER + u64::from((sequence + 1) % 32 * 256));
        assert_eq!(posted[1].request.as_ref().unwrap().payload, Payload::Gather(vec![SEGMENT]));
        assert!(queue.ring.retire(posted[1].slot, false).is_some());
    }
    queue.post(16, SEND | OWNER, &ENTRY);
    assert_eq!(queue.ring(), (vec![], Err(Malformed::NothingPosted { index: 16 })));
}

#[test]
fn headroom_must_stay_unposted() {
    let mut queue = Queue::new(Service::Rc, 256);
    for index in 0..24 {
        queue.post(index, SEND, &ENTRY);
    }
    let (posted, verdict) = queue.ring();
    assert_eq!(
        (posted.len(), verdict),
        (23, Err(Malformed::Overfull { posted: 24, entries: 32, reserved: 9 }))
    );
}

#[test]
fn a_missing_stamp_within_reach_is_reported_once() {
    let mut queue = Queue::new(Service::Rc, 256);
    queue.program.put(9 * 256 + 128, &[7]);
    let verdicts = [0, 1, 2].map(|index| {
        queue.post(index, SEND, &ENTRY);
        queue.ring().1
    });
    assert_eq!(
        verdicts,
        [Ok(()), Err(Malformed::Unstamped { index: 9, offset: 128, found: 7 }), Ok(())]
    );
}

#[test]
fn a_ring_without_owner_bits_is_not_executed() {
    let mut queue = Queue::new(Service::Rc, 256);
    queue.program = Program::new();
    assert_eq!(queue.ring(), (vec![], Err(Malformed::NeverInitialised { index: 0 })));
}

#[test]
fn a_blue_flame_copy_must_be_the_next_wqe_in_the_ring() {
    let mut queue = Queue::new(Service::Rc, 256);
    let copy = queue.post(0, SEND, &[INLINE | 2, 0x6869_5555, 0, 0]);
    let (posted, verdict) = queue.blue_flame(copy);
    assert_eq!(verdict, Ok(()));
    assert_eq!(posted[0].bytes, bytes(&[SEND, 2, 0xc, 0, INLINE | 2, 0x6869_0000, 0, 0]));

    let copy = queue.post(1, SEND, &ENTRY);
    assert_eq!(queue.blue_flame(copy).1, Err(Malformed::BlueFlameIndex { found: 0, expected: 1 }));

    let mut copy = queue.post(2, SEND | 2 << 8, &ENTRY);
    copy[5] ^= 1;
    assert_eq!(queue.blue_flame(copy).1, Err(Malformed::BlueFlameDiffers { offset: 23 }));

    let copy = queue.post(3, SEND | 3 << 8, &ENTRY);
    queue.post(4, SEND, &ENTRY);
    assert_eq!(queue.blue_flame(copy).1, Err(Malformed::BlueFlameCount { count: 2 }));
    assert_eq!(
        Doorbell::blue_flame(64, &[0; 64]),
        Err(Malformed::BlueFlameShape { offset: 64, length: 64 })
    );
}

#[test]
fn inline_pieces_are_joined_and_may_not_cross_a_chunk() {
    let pieces =
        [&[INLINE | 44][..], &[0x0101_0101; 11], &[INLINE | 1, 0x0200_0000, 0, 0]].concat();
    assert_eq!(
        decode(Service::Rc, SEND, &pieces).unwrap().payload,
        Payload::Inline([&[1; 44][..], &[2]].concat())
    );

    let long = [&[INLINE | 45][..], &[0; 15]].concat();
    assert_eq!(
        decode(Service::Rc, SEND, &long),
        Err(Malformed::InlineCrossesChunk { offset: 16, length: 45 })
    );
    assert_eq!(
        decode(Service::Rc, SEND, &[INLINE | 13, 0, 0, 0]),
        Err(Malformed::InlinePastEnd { offset: 16, length: 13, size: 32 })
    );
}

#[test]
fn an_empty_inline_segment_is_skipped_in_a_gather_list_but_not_in_a_scatter_list() {
    let list = [REMOTE, ENTRY, [INLINE, 0x1a00, 0, 0], ENTRY].concat();
    assert_eq!(
        decode(Service::Rc, WRITE, &list).unwrap().payload,
        Payload::Gather(vec![SEGMENT; 2])
    );
    assert_eq!(decode(Service::Rc, READ, &list), Err(Malformed::InlineScatter { offset: 48 }));
}

#[test]
fn malformed_wqes_name_their_rule() {
    let wide_read = [&REMOTE[..], &ENTRY.repeat(31)].concat();
    let cases: [(Service, u32, &[u32], Malformed); 8] = [
        (Service::Rc, 0x07, &[], Malformed::UnknownOpcode { code: 7 }),
        (Service::Rc, SEND | 0x40, &[], Malformed::ReservedBits { offset: 0, bits: 0x40 }),
        (
            Service::Uc,
            READ,
            &REMOTE,
            Malformed::OpcodeOnService { opcode: Opcode::Read, service: Service::Uc },
        ),
        (
            Service::Ud,
            SEND,
            &ENTRY,
            Malformed::MissingSegment { segment: "datagram", size: 32, needed: 64 },
        ),
        (Service::Rc, SEND, &[0, 0x1a00, 0, 0], Malformed::ZeroCount { offset: 16 }),
        (Service::Rc, SEND, &[u32::MAX, 0, 0, 0], Malformed::StillStamped { offset: 16 }),
        (Service::Rc, READ, &wide_read, Malformed::ReadTooWide { entries: 31, limit: 30 }),
        (Service::RawPacket, SEND, &ENTRY, Malformed::RawWithIcrc),
    ];
    for (service, opcode, segments, expected) in cases {
        assert_eq!(decode(service, opcode, segments), Err(expected));
    }
    assert_eq!(decode(Service::Rc, SEND, &ENTRY.repeat(63)), Err(Malformed::ZeroSize));
}

#[test]
fn a_receive_counter_wraps_at_16_bits_and_may_not_outrun_the_ring() {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Mlx4, extent(4096, 16), false));
    for head in (4096..=0x1_1000).step_by(4096) {
        program.record(&[head & 0xffff]);
        let (posted, verdict) = program.fetch(&mut ring);
        assert_eq!((posted.len(), verdict), (4096, Ok(())));
        ring.retire(posted[4095].slot, false);
    }
    program.record(&[0x2001]);
    assert_eq!(
        program.fetch(&mut ring).1,
        Err(Malformed::Overfull { posted: 4097, entries: 4096, reserved: 0 })
    );
}

#[test]
fn a_scatter_list_ends_at_the_invalid_key_and_a_count_of_0_is_not_empty() {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Mlx4, extent(4, 64), false));
    program.put(0, &[ENTRY, [0, 0x1a00, 0, 0x5000], [0, 0x100, 0, 0], ENTRY].concat());
    program.record(&[1]);
    let huge = Sge { length: Sge::ZERO_COUNT_LENGTH, ..SEGMENT };
    assert_eq!(
        program.fetch(&mut ring).0[0].request,
        Ok(ReceiveRequest { scatter: vec![SEGMENT, huge] })
    );
}

#[test]
fn an_srq_follows_its_list_and_refuses_a_broken_one() {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Mlx4, extent(8, 32), true));
    for (index, next) in [(0, 5), (5, 2), (2, 5)] {
        program.put(index * 32, &[next]);
    }
    program.record(&[4]);
    let (posted, verdict) = program.fetch(&mut ring);
    assert_eq!(posted.iter().map(|posted| posted.slot.index).collect::<Vec<_>>(), [0, 5, 2]);
    assert_eq!(verdict, Err(Malformed::ListRevisits { index: 5 }));

    assert!(ring.retire(posted[1].slot, false).is_some());
    program.put(5 * 32, &[8]);
    program.record(&[5]);
    assert_eq!(
        program.fetch(&mut ring).1,
        Err(Malformed::ListLeavesRing { offset: 256, entries: 8 })
    );
}
