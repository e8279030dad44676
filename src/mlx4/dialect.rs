//! What the shared encoder must know of ConnectX.

use super::sizing::SendLayout;
use crate::request::Opcodes;
use crate::wqe::control::{Controls, SIGNALED};
use crate::wqe::payload::InChunks;
use crate::wqe::send::{Dialect, Encoder};

/// ConnectX has two bits that ask for a completion, and wants both.
const CQ_UPDATE: u32 = SIGNALED | 1 << 2;

static CONTROLS: Controls = Controls::new(0, CQ_UPDATE);
static CONTROLS_FOR_SIG_ALL: Controls = Controls::new(CQ_UPDATE, CQ_UPDATE);

pub struct Mlx4;

impl Dialect for Mlx4 {
    const OPCODES: Opcodes = Opcodes::ALL;
    type Publish = InChunks;
    const HAS_OFFLOADS: bool = true;
}

pub fn encoder(layout: &SendLayout, sq_sig_all: bool) -> Encoder {
    let controls = if sq_sig_all { &CONTROLS_FOR_SIG_ALL } else { &CONTROLS };
    Encoder::new::<Mlx4>(layout.qp_type(), layout.limits(), controls)
}
