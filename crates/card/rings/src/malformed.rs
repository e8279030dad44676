//! The rules that a ring, record or doorbell can break.

use crate::{Fault, Opcode, Service};

/// A broken rule of the card's formats. It points at the provider, or at a program that wrote over
/// the provider's memory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a ring or record cannot be reached: {0}")]
    Unreachable(#[from] Fault),

    #[error("a store of {width} bytes at UAR offset {offset:#x} is no doorbell of this card")]
    NoSuchDoorbell { offset: u32, width: usize },
    #[error("the CQ doorbell has command {command}, which this card lacks")]
    CqCommand { command: u32 },
    #[error("the doorbell is for another kind of card or queue")]
    ForeignDoorbell,
    #[error(
        "a BlueFlame copy of {length} bytes at offset {offset:#x} is not whole 64-byte blocks from the start of a 256-byte register half"
    )]
    BlueFlameShape { offset: u32, length: usize },
    #[error("the BlueFlame copy is of WQE {found}, but the next WQE is {expected}")]
    BlueFlameIndex { found: u16, expected: u16 },
    #[error("the BlueFlame copy has {length} bytes, but its WQE of {size} bytes needs {expected}")]
    BlueFlameLength { length: usize, size: usize, expected: usize },
    #[error("the BlueFlame copy differs from the WQE in the ring at byte {offset}")]
    BlueFlameDiffers { offset: usize },
    #[error("one BlueFlame copy announced {count} WQEs; more than one needs a doorbell")]
    BlueFlameCount { count: u32 },
    #[error(
        "the doorbell rang, but the owner bit of the next WQE (index {index}) does not give it to the card"
    )]
    NothingPosted { index: u32 },
    #[error(
        "the send WQE at index {index} is all zeros; owner bits must be set when the QP goes from RESET to INIT"
    )]
    NeverInitialised { index: u32 },
    #[error(
        "the unposted WQE at index {index} has {found:#010x} at byte {offset} in place of the stamp 0xffffffff, so a card that reads ahead could take stale data"
    )]
    Unstamped { index: u32, offset: usize, found: u32 },
    #[error(
        "the doorbell names the WQE at offset {found:#x}, but the next one is at {expected:#x}"
    )]
    DoorbellOffset { found: u32, expected: u32 },
    #[error("the doorbell says that {found} WQEs came before, but the card has seen {expected}")]
    DoorbellHead { found: u16, expected: u16 },
    #[error("the doorbell has a count of 0; it must announce 1 to 255 WQEs")]
    DoorbellCount,
    #[error("the doorbell record counts {found} WQEs, but the doorbell makes it {expected}")]
    RecordBehind { found: u32, expected: u16 },
    #[error(
        "the doorbell record is labelled {found:#010x}; its queue's number and type make {expected:#010x}"
    )]
    RecordLabel { found: u32, expected: u32 },
    #[error(
        "{posted} WQEs would be outstanding in a ring of {entries}, of which {reserved} must stay unposted"
    )]
    Overfull { posted: u32, entries: u32, reserved: u32 },

    #[error(
        "the link to this WQE points at offset {found:#x}, but the next WQE is at {expected:#x}"
    )]
    LinkTarget { found: u32, expected: u32 },
    #[error("the link to this WQE lacks the DBD bit")]
    LinkWithoutDbd,
    #[error(
        "the WQE before this doorbell's first holds the link {found:#018x}, but the doorbell makes it {expected:#018x}"
    )]
    LinkDisagrees { found: u64, expected: u64 },
    #[error(
        "the last WQE of the doorbell (index {index}) still holds the link {found:#018x}; a new WQE's link must be cleared"
    )]
    LinkNotCleared { index: u32, found: u64 },
    #[error("the SRQ's list leads to offset {offset:#x}, which is no WQE of its {entries}")]
    ListLeavesRing { offset: u32, entries: u32 },
    #[error("the SRQ's list leads to WQE {index}, which is still outstanding")]
    ListRevisits { index: u32 },

    #[error(
        "the WQE's size is 0; the field has 6 bits, so a WQE may take at most 63 units of 16 bytes"
    )]
    ZeroSize,
    #[error("the WQE takes {size} bytes, but its slot has {stride}")]
    Oversize { size: usize, stride: usize },
    #[error("the WQE's {size} bytes end before its {segment} segment does, at byte {needed}")]
    MissingSegment { segment: &'static str, size: usize, needed: usize },
    #[error("{code:#04x} is not a send opcode of this card")]
    UnknownOpcode { code: u32 },
    #[error("{service} QPs have no {opcode}")]
    OpcodeOnService { opcode: Opcode, service: Service },
    #[error("the word at byte {offset} has the reserved bits {bits:#010x} set")]
    ReservedBits { offset: usize, bits: u32 },
    #[error(
        "the segment at byte {offset} still starts with the stamp 0xffffffff, so it was never written"
    )]
    StillStamped { offset: usize },
    #[error(
        "the data segment at byte {offset} has a byte count of 0, which stands for 2 GiB; an empty entry must be left out"
    )]
    ZeroCount { offset: usize },
    #[error(
        "the inline segment at byte {offset} holds {length} bytes, which run past the WQE's end at byte {size}"
    )]
    InlinePastEnd { offset: usize, length: usize, size: usize },
    #[error(
        "the inline segment at byte {offset} holds {length} bytes, which cross a 64-byte boundary"
    )]
    InlineCrossesChunk { offset: usize, length: usize },
    #[error("the WQE mixes inline data with gather entries, at byte {offset}")]
    InlineAmongEntries { offset: usize },
    #[error(
        "the scatter entry at byte {offset} is marked inline, as an empty entry or one of 2 GiB or more would be; the card cannot write to it"
    )]
    InlineScatter { offset: usize },
    #[error("the RDMA read has {entries} scatter entries, and the card takes {limit}")]
    ReadTooWide { entries: usize, limit: usize },
    #[error("a raw-packet send must set the solicited bit, or the card appends an ICRC")]
    RawWithIcrc,
    #[error("a large send needs the headers of TCP over IP, and an MSS of at least 8")]
    NotTcp,
    #[error("an address vector without a GRH must end in the word 2, not {found:#x}")]
    VectorWithoutMarker { found: u32 },
    #[error("the scatter list goes on past the {size} bytes that the link to this WQE gives it")]
    ScatterPastSize { size: usize },

    #[error("the consumer index moved on by {freed}, but only {pending} CQEs were waiting")]
    ConsumerAhead { freed: u32, pending: u32 },
    #[error(
        "the consumer index moved past CQE {index}, whose owner byte does not give it back to the card"
    )]
    CqeNotReturned { index: u32 },
    #[error("the CQ was armed at index {index}, ahead of the {producer} that the card has reached")]
    ArmedAhead { index: u32, producer: u32 },
    #[error(
        "the CQ's doorbell rang while its arm record held {found:#010x}, which is no request; the record comes first"
    )]
    ArmRecord { found: u32 },
}

impl serde::Serialize for Malformed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
