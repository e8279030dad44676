//! The command register (HCR), the commands' names, and the statuses that they end in.

use ferrule_rings::{Fault, Memory, PushError};
use ferrule_transport::Error;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::{GuestMemory, mtt_buffer};

macro_rules! opcodes {
    ($($name:ident = $code:literal,)*) => {
        /// The commands that the card has, under the driver's names.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Opcode {
            $($name,)*
        }

        impl Opcode {
            pub fn from_code(code: u32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

opcodes! {
    QUERY_DEV_CAP = 0x3,
    QUERY_FW = 0x4,
    QUERY_ADAPTER = 0x6,
    INIT_HCA = 0x7,
    CLOSE_HCA = 0x8,
    INIT_PORT = 0x9,
    CLOSE_PORT = 0xa,
    QUERY_HCA = 0xb,
    SET_PORT = 0xc,
    SW2HW_MPT = 0xd,
    HW2SW_MPT = 0xf,
    MAP_EQ = 0x12,
    SW2HW_EQ = 0x13,
    HW2SW_EQ = 0x14,
    SW2HW_CQ = 0x16,
    HW2SW_CQ = 0x17,
    RST2INIT_QP = 0x19,
    INIT2RTR_QP = 0x1a,
    RTR2RTS_QP = 0x1b,
    RTS2RTS_QP = 0x1c,
    SQERR2RTS_QP = 0x1d,
    ANY2ERR_QP = 0x1e,
    RTS2SQD_QP = 0x1f,
    SQD2RTS_QP = 0x20,
    ANY2RST_QP = 0x21,
    QUERY_QP = 0x22,
    CONF_SPECIAL_QP = 0x23,
    MAD_IFC = 0x24,
    READ_MCG = 0x25,
    WRITE_MCG = 0x26,
    MGID_HASH = 0x27,
    MODIFY_CQ = 0x2c,
    INIT2INIT_QP = 0x2d,
    SYNC_TPT = 0x2f,
    DIAG_RPRT = 0x30,
    NOP = 0x31,
    MOD_STAT_CFG = 0x34,
    SW2HW_SRQ = 0x35,
    HW2SW_SRQ = 0x36,
    QUERY_SRQ = 0x37,
    SQD2SQD_QP = 0x38,
    ARM_SRQ = 0x40,
    QUERY_PORT = 0x43,
    SET_VLAN_FLTR = 0x47,
    SET_MCAST_FLTR = 0x48,
    DUMP_ETH_STATS = 0x49,
    HW_HEALTH_CHECK = 0x50,
    SET_NODE = 0x5a,
    FLOW_STEERING_ATTACH = 0x65,
    FLOW_STEERING_DETACH = 0x66,
    RUN_FW = 0xff6,
    UNMAP_ICM = 0xff9,
    MAP_ICM = 0xffa,
    UNMAP_ICM_AUX = 0xffb,
    MAP_ICM_AUX = 0xffc,
    SET_ICM_SIZE = 0xffd,
    UNMAP_FA = 0xffe,
    MAP_FA = 0xfff,
}

pub(super) const MAILBOX_SIZE: usize = 4096;
/// No table of a card holds more objects than this, whatever its driver asks for.
pub(super) const MOST_OBJECTS: usize = 1 << 20;

const TOGGLE: u32 = 1 << 21;
const WANTS_EVENT: u32 = 1 << 22;
const GO: u32 = 1 << 23;

/// The input and the output are values, or the bus addresses of mailboxes.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Hcr {
    pub(super) input: U64,
    pub(super) modifier: U32,
    pub(super) output: U64,
    pub(super) token: U16,
    _reserved: U16,
    control: U32,
}

impl Hcr {
    pub fn is_posted(&self) -> bool {
        self.control.get() & GO != 0
    }

    pub(super) fn code(&self) -> u32 {
        self.control.get() & 0xfff
    }

    /// The driver's `op_modifier`.
    pub(super) fn variant(&self) -> u32 {
        self.control.get() >> 12 & 0xf
    }

    pub(super) fn wants_event(&self) -> bool {
        self.control.get() & WANTS_EVENT != 0
    }

    /// The number of the object that the command is about.
    pub(super) fn number(&self) -> u32 {
        low24(self.modifier)
    }

    pub(super) fn inbox<T: FromBytes + IntoBytes>(&self, memory: &GuestMemory) -> Outcome<T> {
        Ok(memory.get(self.input.get())?)
    }

    /// Puts a reply where the driver expects it.
    pub(super) fn deliver(&mut self, reply: Reply, memory: &GuestMemory) -> Outcome {
        match reply {
            Reply::None => {}
            Reply::Value(value) => self.output = value.into(),
            Reply::Mailbox(bytes) => memory.write(self.output.get(), &bytes)?,
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, status: u8) {
        self.control = (u32::from(status) << 24 | self.control.get() & TOGGLE).into();
    }
}

/// QP, CQ, SRQ and PD numbers have 24 bits, and often share a word with something else.
pub(super) fn low24(word: U32) -> u32 {
    word.get() & 0xff_ffff
}

pub(super) enum Reply {
    None,
    Value(u64),
    Mailbox(Vec<u8>),
}

impl Reply {
    /// The driver may read more than the fields that the card has, and must find zeros there.
    pub fn mailbox(contents: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        let mut bytes = contents.as_bytes().to_vec();
        bytes.resize(MAILBOX_SIZE, 0);
        Self::Mailbox(bytes)
    }
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::None
    }
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) enum Status {
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    ExceedsLimit = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    RegionBound = 0x21,
    BadSize = 0x40,
}

/// Why a command fails: its status for the driver, and the reason for a finding.
pub(super) struct Refusal {
    pub status: Status,
    pub reason: String,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

impl Status {
    pub fn because(self, reason: impl ToString) -> Refusal {
        Refusal { status: self, reason: reason.to_string() }
    }
}

impl From<Fault> for Refusal {
    fn from(Fault { address, length }: Fault) -> Self {
        Status::BadParameter.because(format!(
            "the {length} bytes at {address:#x} are not in the RAM that the VMM shares with the card"
        ))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::WindowsBound(_) => Status::RegionBound,
            Error::Resize(PushError::Overrun { .. }) => Status::BadSize,
            Error::Unknown(_) => Status::BadResourceState,
            _ => Status::BadParameter,
        };
        status.because(error)
    }
}

/// Refuses a new object whose number is `taken`, or whose table of `count` is full.
pub(super) fn check_vacancy(what: &str, taken: bool, count: usize) -> Outcome {
    if taken {
        Err(Status::BadResourceState.because(format!("the card already has that {what}")))
    } else if count >= MOST_OBJECTS {
        Err(Status::ExceedsLimit.because(format!("the card has no room for another {what}")))
    } else {
        Ok(())
    }
}

/// How each queue's context names its buffer.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QueueBuffer {
    /// Counts from pages of 4 KiB.
    log_page_size: u8,
    _reserved: [u8; 2],
    mtt_offset_high: u8,
    mtt_offset_low: U32,
}

impl QueueBuffer {
    pub fn address(&self) -> Outcome<u64> {
        let offset = u64::from(self.mtt_offset_high) << 32 | u64::from(self.mtt_offset_low.get());
        buffer_address(offset, 12 + u32::from(self.log_page_size & 0x3f))
    }
}

pub(super) fn buffer_address(mtt_offset: u64, page_shift: u32) -> Outcome<u64> {
    mtt_buffer(mtt_offset, page_shift).ok_or_else(|| {
        Status::BadParameter
            .because(format!("no MTT at offset {mtt_offset:#x} has a page shift of {page_shift}"))
    })
}
