//! The SIGSEGV handler: forwards accesses to device pages, and hands any other fault to the
//! action that the program asked for.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use libc::{SIGSEGV, sigaction, siginfo_t, ucontext_t};

use crate::instruction::{self, Direction, Move, Registers};
use crate::interpose::signals::{self, with_signals_blocked};
use crate::pages::{self, PAGE_SIZE};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The program's own action for SIGSEGV, from the time that ours took its place.
static PROGRAM_ACTION: Mutex<Option<sigaction>> = Mutex::new(None);

/// Runs `change` on the program's action, which is `None` while the kernel still holds it.
pub fn with_program_action<T>(change: impl FnOnce(&mut Option<sigaction>) -> T) -> T {
    with_signals_blocked(|| {
        change(&mut PROGRAM_ACTION.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

fn default_action() -> sigaction {
    // SAFETY: all zeros is SIG_DFL with no flags and an empty mask.
    unsafe { zeroed() }
}

/// Makes our handler the process's. Libraries that reach the C library's `sigaction` directly can
/// displace it, so this is repeated for each device page.
pub fn install() {
    instruction::prepare();
    let (mut ours, mut displaced) = (default_action(), default_action());
    ours.sa_sigaction = on_fault as Handler as usize;
    // A handler for stack overflow can only be reached from the alternate stack.
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    ours.sa_mask = signals::all();
    with_program_action(|action| {
        // SAFETY: both pointers are to initialised actions.
        unsafe { signals::real_sigaction(SIGSEGV, &ours, &mut displaced) };
        if displaced.sa_sigaction != ours.sa_sigaction {
            *action = Some(displaced);
        }
    });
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
    let Some(access) = (unsafe { next_move(registers) }) else { return false };
    let Some(page) = pages::find(access.address) else { return false };
    let offset = access.address % PAGE_SIZE;
    match access.direction {
        Direction::Store(bytes) => {
            page.store(offset, &bytes[..access.width]);
            access.retire(registers, 0);
        }
        Direction::Load(_) => access.retire(registers, page.load(offset, access.width)),
    }
    true
}

/// Does what the kernel would have done with the program's own action.
unsafe fn hand_to_program(info: *mut siginfo_t, context: *mut ucontext_t, is_fault: bool) {
    let action = with_program_action(|stored| {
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
