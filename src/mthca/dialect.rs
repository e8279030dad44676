//! What the shared encoder must know of InfiniHost.

use crate::request::Opcode::{BindWindow, LocalInvalidate, SendInvalidate};
use crate::request::{Opcodes, QpType};
use crate::wqe::SendLimits;
use crate::wqe::control::{Controls, SIGNALED};
use crate::wqe::payload::InOrder;
use crate::wqe::send::{Dialect, Encoder};

/// Every send has this flag.
const SEND: u32 = 1;

static CONTROLS: Controls = Controls::new(SEND, SIGNALED);

pub struct Mthca;

impl Dialect for Mthca {
    const OPCODES: Opcodes = Opcodes::ALL.without(&[LocalInvalidate, BindWindow, SendInvalidate]);
    type Publish = InOrder;
    const HAS_OFFLOADS: bool = false;
}

pub fn encoder(qp_type: QpType, limits: SendLimits) -> Encoder {
    Encoder::new::<Mthca>(qp_type, limits, &CONTROLS)
}
