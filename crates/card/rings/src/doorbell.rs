//! Stores to the UAR and BlueFlame pages, and which queue each is for.

use serde::Serialize;

use crate::segments::{CHUNK, OPCODE_MASK, SIZE_MASK, UNIT};
use crate::words::{be32, low8, low16, low24};
use crate::{Format, Malformed};

const INFINIHOST_SEND: u32 = 0x10;
const MLX4_SEND: u32 = 0x14;
const TAVOR_RECEIVE: u32 = 0x18;
const COMPLETION: u32 = 0x20;

const SEND_FENCE: u32 = 1 << 5;
/// WQEs start on 64-byte boundaries, which leaves the low bits of an offset for other fields.
pub(crate) const OFFSET_MASK: u32 = !0x3f;
/// A count of 0 in a Tavor receive doorbell.
const MOST_RECEIVES: u32 = 256;
const BLUE_FLAME_HALF: usize = 256;

// The commands of a CQ doorbell on mlx4 and Arbel, which their arm records hold too.
pub(crate) const ARM_SOLICITED: u32 = 1;
pub(crate) const ARM_ANY: u32 = 2;
// Those on Tavor.
const TAVOR_FREE: u32 = 1;
const TAVOR_ARM_ANY: u32 = 2;
const TAVOR_ARM_SOLICITED: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "queue", rename_all = "snake_case")]
pub enum Doorbell {
    Send(SendDoorbell),
    Receive(ReceiveDoorbell),
    SharedReceive(ReceiveDoorbell),
    Completion(CqDoorbell),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SendDoorbell {
    pub qpn: u32,
    #[serde(flatten)]
    pub(crate) announces: Announcement,
}

/// What a send doorbell says about the new WQEs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Announcement {
    Mlx4,
    /// An mlx4 doorbell that came as a posted PCI write. The driver may have added WQEs since.
    Posted,
    BlueFlame {
        #[serde(with = "hex")]
        copy: Vec<u8>,
    },
    Tavor {
        offset: u32,
        first: OpcodeAndSize,
    },
    Arbel {
        head: u16,
        count: u8,
        first: OpcodeAndSize,
    },
}

/// What InfiniHost learns about a send WQE before reading it, from a doorbell or a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct OpcodeAndSize {
    pub(crate) opcode: u32,
    /// The WQE's size, in units of 16 bytes.
    pub(crate) units: u32,
    pub(crate) fence: bool,
}

/// Only Tavor has these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ReceiveDoorbell {
    /// The QP's or SRQ's number.
    pub number: u32,
    pub(crate) offset: u32,
    pub(crate) units: u32,
    pub(crate) count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CqDoorbell {
    pub cqn: u32,
    #[serde(flatten)]
    pub command: CqCommand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum CqCommand {
    /// Tavor gives no sequence number and no consumer index.
    Arm { solicited_only: bool, sequence: Option<u8>, consumer: Option<u32> },
    /// Tavor has no record for the consumer index.
    Free { count: u32 },
}

impl Doorbell {
    /// Decodes one store of `bytes` at `offset` in the UAR page.
    pub fn decode(format: Format, offset: u32, bytes: &[u8]) -> Result<Self, Malformed> {
        match (format, offset, bytes.len()) {
            (Format::Mlx4, MLX4_SEND, 4) => Ok(Self::Send(SendDoorbell {
                qpn: be32(bytes, 0) >> 8,
                announces: Announcement::Mlx4,
            })),
            (Format::Tavor | Format::Arbel, INFINIHOST_SEND, 8) => {
                Ok(send(format, be32(bytes, 0), be32(bytes, 4)))
            }
            (Format::Tavor, TAVOR_RECEIVE, 8) => Ok(receive(be32(bytes, 0), be32(bytes, 4))),
            (_, COMPLETION, 8) => completion(format, be32(bytes, 0), be32(bytes, 4)),
            (_, _, width) => Err(Malformed::NoSuchDoorbell { offset, width }),
        }
    }

    /// The same mlx4 doorbell as a posted write. It says nothing about the ring as it is now: an
    /// earlier doorbell may have found its WQEs, and their slots may be in use again.
    pub fn posted(self) -> Self {
        match self {
            Self::Send(SendDoorbell { qpn, .. }) => {
                Self::Send(SendDoorbell { qpn, announces: Announcement::Posted })
            }
            other => other,
        }
    }

    /// Whether the stores gathered so far are a whole BlueFlame copy, by its WQE's own size.
    pub fn is_whole_blue_flame(copy: &[u8]) -> bool {
        let size = || (be32(copy, 4) & SIZE_MASK) as usize * UNIT;
        copy.len() >= CHUNK && copy.len() >= size().next_multiple_of(CHUNK).min(BLUE_FLAME_HALF)
    }

    /// Decodes a whole copy of a WQE to `offset` in the BlueFlame page.
    pub fn blue_flame(offset: u32, copy: &[u8]) -> Result<Self, Malformed> {
        let length = copy.len();
        let whole_blocks =
            (CHUNK..=BLUE_FLAME_HALF).contains(&length) && length.is_multiple_of(CHUNK);
        if !whole_blocks || !(offset as usize).is_multiple_of(BLUE_FLAME_HALF) {
            return Err(Malformed::BlueFlameShape { offset, length });
        }
        let announces = Announcement::BlueFlame { copy: copy.to_vec() };
        Ok(Self::Send(SendDoorbell { qpn: be32(copy, 4) >> 8, announces }))
    }
}

fn send(format: Format, high: u32, low: u32) -> Doorbell {
    let first = OpcodeAndSize {
        opcode: high & OPCODE_MASK,
        units: low & SIZE_MASK,
        fence: high & SEND_FENCE != 0,
    };
    let announces = match format {
        Format::Tavor => Announcement::Tavor { offset: high & OFFSET_MASK, first },
        _ => Announcement::Arbel { head: low16(high >> 8), count: low8(high >> 24), first },
    };
    Doorbell::Send(SendDoorbell { qpn: low >> 8, announces })
}

fn receive(high: u32, low: u32) -> Doorbell {
    let count = match low8(low) {
        0 => MOST_RECEIVES,
        count => count.into(),
    };
    let doorbell = ReceiveDoorbell {
        number: low >> 8,
        offset: high & OFFSET_MASK,
        units: high & SIZE_MASK,
        count,
    };
    // QPs and SRQs share this doorbell and may share a number. Only the size tells them apart.
    if doorbell.units == 0 {
        Doorbell::SharedReceive(doorbell)
    } else {
        Doorbell::Receive(doorbell)
    }
}

fn completion(format: Format, high: u32, low: u32) -> Result<Doorbell, Malformed> {
    let command = match (format, high >> 24 & 0xf) {
        (Format::Tavor, TAVOR_FREE) => CqCommand::Free { count: low.wrapping_add(1) },
        (Format::Tavor, command @ (TAVOR_ARM_ANY | TAVOR_ARM_SOLICITED)) => CqCommand::Arm {
            solicited_only: command == TAVOR_ARM_SOLICITED,
            sequence: None,
            consumer: None,
        },
        (Format::Mlx4 | Format::Arbel, command @ (ARM_SOLICITED | ARM_ANY)) => CqCommand::Arm {
            solicited_only: command == ARM_SOLICITED,
            sequence: Some(low8(high >> 28 & 0x3)),
            consumer: Some(low),
        },
        (_, command) => return Err(Malformed::CqCommand { command }),
    };
    Ok(Doorbell::Completion(CqDoorbell { cqn: low24(high), command }))
}
