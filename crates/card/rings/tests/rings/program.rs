//! A stand-in for a program's memory, with one buffer and one record.

use ferrule_rings::*;

pub const QPN: u32 = 0x208;
pub const RECORD: u64 = 0x1_0000;
pub const BUFFER: u64 = RECORD + 0x1000;
pub const INLINE: u32 = 1 << 31;
/// 64 bytes at 0x5000, with key 0x1a00.
pub const ENTRY: [u32; 4] = [64, 0x1a00, 0, 0x5000];
pub const SEGMENT: Sge = Sge { address: 0x5000, length: 64, lkey: 0x1a00 };

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub struct Program(pub PlainMemory);

impl Program {
    pub fn new() -> Self {
        Self(PlainMemory::new(RECORD, vec![0; 0x2_0000]))
    }

    /// Writes `words` at `offset` in the buffer.
    pub fn put(&self, offset: u32, words: &[u32]) {
        self.0.write(BUFFER + u64::from(offset), &bytes(words)).unwrap();
    }

    pub fn word(&self, offset: u32) -> u32 {
        let mut word = [0; 4];
        self.0.read(BUFFER + u64::from(offset), &mut word).unwrap();
        u32::from_be_bytes(word)
    }

    pub fn record(&self, words: &[u32]) {
        self.0.write(RECORD, &bytes(words)).unwrap();
    }

    pub fn ring_send(
        &self,
        ring: &mut SendRing,
        doorbell: Result<Doorbell, Malformed>,
    ) -> Taken<SendRequest> {
        let Ok(Doorbell::Send(doorbell)) = doorbell else {
            panic!("{doorbell:?} is no send doorbell")
        };
        assert_eq!(doorbell.qpn, QPN);
        let mut posted = Vec::new();
        let verdict = ring.ring(&self.0, &doorbell, &mut posted);
        (posted, verdict)
    }

    pub fn fetch(&self, ring: &mut ReceiveRing) -> Taken<ReceiveRequest> {
        let mut posted = Vec::new();
        let verdict = ring.fetch(&self.0, &mut posted);
        (posted, verdict)
    }
}

pub type Taken<T> = (Vec<Posted<T>>, Result<(), Malformed>);

pub fn extent(entries: u32, stride: u32) -> WqBuffer {
    WqBuffer { buffer: BUFFER, offset: 0, entries, stride }
}

pub fn send_ring(format: Format, service: Service, extent: WqBuffer) -> SendRing {
    let record = (format == Format::Arbel).then_some(RECORD);
    SendRing::new(SendGeometry {
        format,
        service,
        qpn: QPN,
        extent,
        record,
        signal_all: false,
        prefetch: true,
        ethernet: false,
    })
}

pub fn receive_ring(format: Format, extent: WqBuffer, shared: bool) -> ReceiveRing {
    let record = (format != Format::Tavor).then_some(RECORD);
    ReceiveRing::new(ReceiveGeometry { format, number: QPN, extent, record, shared })
}

pub fn cq_geometry(format: Format, entries: u32, entry_size: u32) -> CompletionGeometry {
    let record = |offset| (format != Format::Tavor).then_some(RECORD + offset);
    CompletionGeometry {
        format,
        cqn: 0x88,
        buffer: BUFFER,
        entries,
        entry_size,
        consumer_record: record(0),
        arm_record: record(8),
        timestamps: false,
    }
}

/// A completion of the first WQE of some receive queue.
pub fn completion(outcome: Outcome) -> Completion {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Mlx4, extent(4, 16), false));
    program.record(&[1]);
    let slot = program.fetch(&mut ring).0[0].slot;
    Completion {
        qpn: QPN,
        wqe: ring.retire(slot, false).unwrap(),
        outcome,
        xrc_srq: None,
        vendor_syndrome: None,
        timestamp: 0x1122_3344_5566,
    }
}
