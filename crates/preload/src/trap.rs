//! The SIGSEGV handler: forwards accesses to device pages, and hands any other fault to the
//! action that the program asked for.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use libc::{SIGSEGV, sigaction, siginfo_t, ucontext_t};

use crate::instruction::{self, Direction, Move, Registers};
use crate::interpose::signals;
use crate::pages::{self, PAGE_SIZE, Slot};
use crate::program_action;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Makes our handler the process's. Libraries that reach the C library's `sigaction` directly can
/// displace it, so this is repeated for each device page.
pub fn install() {
    instruction::prepare();
    let (mut ours, mut displaced) = (default_action(), default_action());
    ours.sa_sigaction = on_fault as Handler as usize;
    // A handler for stack overflow can only be reached from the alternate stack.
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    ours.sa_mask = signals::all();
    program_action::with(|action| {
        // SAFETY: both pointers are to initialised actions.
        unsafe { signals::real_sigaction(SIGSEGV, &ours, &mut displaced) };
        if displaced.sa_sigaction != ours.sa_sigaction {
            *action = Some(displaced);
        }
    });
}

fn default_action() -> sigaction {
    // SAFETY: all zeros is SIG_DFL with no flags and an empty mask.
    unsafe { zeroed() }
}

unsafe extern "C" fn on_fault(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let context = context.cast::<ucontext_t>();
    // SAFETY: the kernel passes both structures, and a fault always has an address.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let on_device = is_fault && pages::find((*info).si_addr().addr()).is_some();
        if !(on_device && forward_access(&mut (*context).uc_mcontext.gregs)) {
            hand_to_program(info, context, is_fault);
        }
    }
}

/// Decodes the instruction that a thread is about to execute.
unsafe fn next_move(registers: &Registers) -> Option<Move> {
    let code = instruction::instruction_pointer(registers) as *const u8;
    let decode = |length| {
        // SAFETY: the second page is touched only if the instruction did not decode without it.
        Move::decode(unsafe { std::slice::from_raw_parts(code, length) }, registers)
    };
    let in_page = instruction::MAX_LENGTH.min(PAGE_SIZE - code.addr() % PAGE_SIZE);
    decode(in_page).or_else(|| decode(instruction::MAX_LENGTH))
}

/// Carries out the faulting access. Returns false if no card would accept it.
#[inline(never)] // Its frame must be gone before a program's handler runs on a small stack.
unsafe fn forward_access(registers: &mut Registers) -> bool {
    // SAFETY: the thread has just tried to execute this instruction.
    let access = unsafe { next_move(registers) };
    let Some((page, access)) =
        access.and_then(|access| Some((pages::find(access.address)?, access)))
    else {
        let complaint = b"ferrule: a device page takes only plain moves of 4 or 8 bytes\n";
        // SAFETY: standard error is never ours to close.
        let _ =
            rustix::io::write(unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, complaint);
        return false;
    };
    let offset = access.address % PAGE_SIZE;
    match access.direction {
        Direction::Load(_) => access.retire(registers, page.load(offset, access.width)),
        Direction::Store(bytes) => {
            access.retire(registers, 0);
            if page.store(offset, &bytes[..access.width]) {
                // SAFETY: the registers are still those of the interrupted thread.
                unsafe { continue_copy(page, registers) };
            }
        }
    }
    true
}

/// Runs a BlueFlame copy's next moves here, for as long as it has nothing but moves. A fault for
/// each store would cost more than all the rest of a message.
unsafe fn continue_copy(page: Slot, registers: &mut Registers) {
    // SAFETY: the thread is about to execute this instruction.
    while let Some(access) = unsafe { next_move(registers) } {
        match (access.direction, pages::find(access.address)) {
            (Direction::Load(_), None) => {
                let mut bytes = [0; 8];
                // SAFETY: the thread is about to load these very bytes.
                unsafe { bytes.as_mut_ptr().copy_from(access.address as *const u8, access.width) };
                access.retire(registers, u64::from_le_bytes(bytes));
            }
            (Direction::Store(bytes), Some(target)) if target == page => {
                access.retire(registers, 0);
                if !page.store(access.address % PAGE_SIZE, &bytes[..access.width]) {
                    return;
                }
            }
            _ => return,
        }
    }
}

/// Does what the kernel would have done with the program's own action, except that SIGSEGV stays
/// unblocked: a handler may ring a doorbell, or leave by `longjmp`.
unsafe fn hand_to_program(info: *mut siginfo_t, context: *mut ucontext_t, is_fault: bool) {
    let action = program_action::with(|stored| {
        let action = stored.unwrap_or_else(default_action);
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            *stored = Some(default_action());
        }
        action
    });
    match action.sa_sigaction {
        libc::SIG_IGN if !is_fault => {}
        // SAFETY: plain system calls. On return the fault recurs, or the raised signal arrives.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            signals::real_sigaction(SIGSEGV, &default_action(), null_mut());
            if !is_fault {
                libc::raise(SIGSEGV);
            }
        },
        // SAFETY: the program gave this handler. One that takes a single argument ignores the rest.
        handler => unsafe {
            signals::pthread_sigmask(
                libc::SIG_SETMASK,
                &raw const (*context).uc_sigmask,
                null_mut(),
            );
            signals::pthread_sigmask(libc::SIG_BLOCK, &action.sa_mask, null_mut());
            transmute::<usize, Handler>(handler)(SIGSEGV, info, context.cast());
        },
    }
}
