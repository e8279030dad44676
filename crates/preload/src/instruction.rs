//! The few x86 instructions that access device pages, carried out on an interrupted thread.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use libc::{c_int, greg_t};

/// No instruction is longer.
pub const MAX_LENGTH: usize = 15;

/// The general registers of an interrupted thread, as its signal frame holds them.
pub type Registers = [greg_t; 23];

/// The frame's index of each register, in the order of their encodings.
const FRAME_INDEX: [c_int; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// A `mov`, `movbe` or `movnti` of 4 or 8 bytes between memory and a register or constant.
pub struct Move {
    pub address: usize,
    pub width: usize,
    pub direction: Direction,
    swaps_bytes: bool,
    next_instruction: u64,
}

#[derive(Clone, Copy)]
pub enum Direction {
    /// The first `width` of these bytes go to memory.
    Store([u8; 8]),
    /// Memory goes to the register at this index of the frame.
    Load(usize),
}

/// Builds the decoder's tables, which allocates and so must not first happen in a handler.
pub fn prepare() {
    let _ = Decoder::new(64, &[], DecoderOptions::NONE);
}

pub fn instruction_pointer(registers: &Registers) -> u64 {
    registers[libc::REG_RIP as usize].cast_unsigned()
}

fn frame_index(register: Register) -> Option<usize> {
    let number = [Register::RAX, Register::EAX]
        .into_iter()
        .find_map(|first| FRAME_INDEX.get((register as usize).checked_sub(first as usize)?))?;
    usize::try_from(*number).ok()
}

fn width_of(register: Register) -> usize {
    if register >= Register::RAX { 8 } else { 4 }
}

fn swap(value: u64, width: usize) -> u64 {
    value.swap_bytes() >> (64 - 8 * width)
}

impl Move {
    /// Decodes `code`, which starts at the thread's instruction pointer.
    pub fn decode(code: &[u8], registers: &Registers) -> Option<Self> {
        let ip = instruction_pointer(registers);
        let instruction = Decoder::with_ip(64, code, ip, DecoderOptions::NONE).decode();
        let swaps_bytes = match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movnti => false,
            Mnemonic::Movbe => true,
            _ => return None,
        };
        let read = |register| Some(registers[frame_index(register)?].cast_unsigned());
        let store = |value: u64, width| {
            let value = if swaps_bytes { swap(value, width) } else { value };
            (0, width, Direction::Store(value.to_le_bytes()))
        };
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let (operand, width, direction) = match (instruction.op0_kind(), instruction.op1_kind()) {
            (OpKind::Memory, OpKind::Register) => store(read(source)?, width_of(source)),
            (OpKind::Memory, OpKind::Immediate32) => store(instruction.immediate(1), 4),
            (OpKind::Memory, OpKind::Immediate32to64) => store(instruction.immediate(1), 8),
            (OpKind::Register, OpKind::Memory) => {
                (1, width_of(target), Direction::Load(frame_index(target)?))
            }
            _ => return None,
        };
        let address = instruction.virtual_address(operand, 0, |register, _, _| match register {
            Register::DS | Register::SS => Some(0),
            _ => read(register),
        })?;
        let address = usize::try_from(address).ok()?;
        Some(Self {
            address,
            width,
            direction,
            swaps_bytes,
            next_instruction: instruction.next_ip(),
        })
    }

    /// Steps over the instruction. A load receives the first `width` bytes of `loaded`.
    pub fn retire(&self, registers: &mut Registers, loaded: u64) {
        if let Direction::Load(index) = self.direction {
            let value = loaded & (u64::MAX >> (64 - 8 * self.width));
            let value = if self.swaps_bytes { swap(value, self.width) } else { value };
            registers[index] = value.cast_signed();
        }
        registers[libc::REG_RIP as usize] = self.next_instruction.cast_signed();
    }
}
