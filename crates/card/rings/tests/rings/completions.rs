use ferrule_rings::*;

use crate::program::*;

const NEW_RING: u32 = 0x4000;

struct Cq {
    program: Program,
    ring: CompletionRing,
}

impl Cq {
    fn new(geometry: CompletionGeometry) -> Self {
        let program = Program::new();
        Self { ring: CompletionRing::new(&program.0, geometry).unwrap(), program }
    }

    fn push(&mut self, solicited: bool) -> Result<bool, PushError> {
        let arrival = ReceiveInfo { length: 7, solicited, ..ReceiveInfo::default() };
        self.ring.push(&self.program.0, &completion(Outcome::Received(arrival)))
    }

    fn fill(&mut self, count: u32) {
        (0..count).for_each(|_| assert_eq!(self.push(false), Ok(false)));
    }

    fn doorbell(&mut self, command: u32, low: u32) -> Result<bool, Malformed> {
        let doorbell = Doorbell::decode(
            self.ring.geometry().format,
            0x20,
            &bytes(&[command << 24 | 0x88, low]),
        );
        let Ok(Doorbell::Completion(doorbell)) = doorbell else {
            panic!("{doorbell:?} is no CQ doorbell")
        };
        self.ring.ring(&self.program.0, &doorbell)
    }

    /// Arms an mlx4 CQ.
    fn arm(&mut self, command: u32, consumer: u32) -> Result<bool, Malformed> {
        self.program.record(&[consumer, 0, command << 24 | consumer]);
        self.doorbell(command, consumer)
    }

    fn resize(&mut self, entries: u32) -> Result<(), PushError> {
        self.ring.resize(&self.program.0, BUFFER + u64::from(NEW_RING), entries)
    }

    /// The last byte of each of `count` entries.
    fn last_bytes(&self, first: u32, count: u32, entry_size: u32) -> Vec<u32> {
        (0..count).map(|index| self.program.word(first + index * entry_size + 28) & 0xff).collect()
    }
}

#[test]
fn mlx4_owner_bits_follow_the_lap_in_entries_of_every_size() {
    for (size, data) in [(32, 0), (64, 32), (128, 0), (256, 0)] {
        let mut cq = Cq::new(cq_geometry(Format::Mlx4, 4, size));
        cq.fill(3);
        assert_eq!(cq.last_bytes(data, 4, size), [1, 1, 1, 0x80]);
        assert_eq!(cq.push(false), Err(PushError::Overrun { entries: 3 }));
        cq.program.record(&[2]);
        cq.fill(2);
        assert_eq!(cq.last_bytes(data, 4, size), [0x81, 1, 1, 1]);
        assert_eq!((cq.program.word(data), cq.program.word(data + 20)), (QPN, 7));
    }
}

#[test]
fn a_timestamp_takes_the_place_of_the_lid() {
    let mut cq =
        Cq::new(CompletionGeometry { timestamps: true, ..cq_geometry(Format::Mlx4, 4, 32) });
    cq.fill(1);
    assert_eq!((cq.program.word(12), cq.program.word(28)), (0x1122_3344, 0x0055_6601));
}

#[test]
fn an_mlx4_resize_ends_the_old_ring_with_a_marker_that_uses_up_an_index() {
    let mut cq = Cq::new(cq_geometry(Format::Mlx4, 8, 32));
    cq.fill(6);
    cq.program.record(&[4]);
    assert_eq!(cq.resize(2), Err(PushError::Overrun { entries: 1 }));
    assert_eq!(cq.resize(4), Ok(()));
    assert_eq!(cq.last_bytes(6 * 32, 1, 32), [0x16]);
    assert_eq!(cq.last_bytes(NEW_RING, 4, 32), [0x80, 0, 0, 0]);

    cq.fill(1);
    assert_eq!(cq.last_bytes(NEW_RING, 4, 32), [0x80, 0, 0, 0x81]);
    for (consumer, unpolled) in [(4, 3), (5, 3), (8, 0)] {
        cq.program.record(&[consumer]);
        assert_eq!(cq.ring.unpolled(&cq.program.0), Ok(unpolled));
    }
}

#[test]
fn tavor_keeps_its_indices_modulo_the_size_when_it_grows() {
    let mut cq = Cq::new(cq_geometry(Format::Tavor, 4, 32));
    cq.fill(3);
    (0..3).for_each(|index| cq.program.put(index * 32 + 28, &[0x80]));
    assert_eq!(cq.doorbell(1, 2), Ok(false));
    cq.fill(2);
    assert_eq!(cq.resize(16), Ok(()));
    cq.fill(1);
    assert_eq!(cq.program.word(NEW_RING + 32), QPN);
}

#[test]
fn a_consumer_index_may_pass_only_entries_that_were_written_and_given_back() {
    let mut cq = Cq::new(cq_geometry(Format::Tavor, 4, 32));
    cq.fill(2);
    assert_eq!(cq.doorbell(1, 2), Err(Malformed::ConsumerAhead { freed: 3, pending: 2 }));
    cq.program.put(28, &[0x80]);
    assert_eq!(cq.doorbell(1, 1), Err(Malformed::CqeNotReturned { index: 1 }));
}

#[test]
fn an_armed_cq_raises_one_event_for_what_it_was_armed_for() {
    let mut cq = Cq::new(cq_geometry(Format::Mlx4, 16, 32));
    assert_eq!(cq.arm(1, 0), Ok(false));
    assert_eq!(
        [false, true, true].map(|solicited| cq.push(solicited)),
        [Ok(false), Ok(true), Ok(false)]
    );
    assert_eq!((cq.arm(2, 3), cq.arm(1, 3)), (Ok(false), Ok(false)));
    assert_eq!(cq.push(false), Ok(true));
}

#[test]
fn arming_behind_an_unannounced_entry_raises_the_event_at_once() {
    let mut cq = Cq::new(cq_geometry(Format::Mlx4, 16, 32));
    cq.fill(1);
    assert_eq!((cq.arm(1, 0), cq.arm(2, 0), cq.arm(2, 0)), (Ok(false), Ok(true), Ok(false)));
}

#[test]
fn arming_needs_the_record_first_and_a_possible_index() {
    let mut cq = Cq::new(cq_geometry(Format::Mlx4, 16, 32));
    assert_eq!(cq.doorbell(2, 0), Err(Malformed::ArmRecord { found: 0 }));
    assert_eq!(cq.arm(2, 1), Err(Malformed::ArmedAhead { index: 1, producer: 0 }));
}
