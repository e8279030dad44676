//! The types of QPs, and the flags of their creation.

use std::fmt;

use ferrule_rings::Service;

/// The width of QP numbers and PSNs.
pub const TWENTY_FOUR_BITS: u32 = 0xff_ffff;
/// In `comp_mask`.
pub const WITH_INDIRECTION_TABLE: u32 = 1;
/// In `create_flags`.
pub const QP_BLOCKS_LOOPBACK: u32 = 1 << 1;

/// With the values of `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    Rc = 2,
    Uc = 3,
    Ud = 4,
    RawPacket = 8,
    XrcSend = 9,
    XrcReceive = 10,
}

impl QpType {
    pub fn from_code(code: u8) -> Option<Self> {
        let all = [Self::Rc, Self::Uc, Self::Ud, Self::RawPacket, Self::XrcSend, Self::XrcReceive];
        all.into_iter().find(|&qp_type| qp_type as u8 == code)
    }

    pub fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud => Service::Ud,
            Self::RawPacket => Service::RawPacket,
            Self::XrcSend | Self::XrcReceive => Service::Xrc,
        }
    }
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::XrcSend => f.write_str("XRC send"),
            Self::XrcReceive => f.write_str("XRC receive"),
            _ => self.service().fmt(f),
        }
    }
}
