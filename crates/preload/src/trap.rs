//! The SIGSEGV handler: forwards accesses to device pages, and hands any other fault to the
//! action that the program asked for.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_protocol::{Operation, Request};
use libc::{SIG_DFL, SIG_IGN, SIGSEGV, sigaction, siginfo_t, ucontext_t};

use crate::instruction::{self, Direction, Move, Registers};
use crate::interpose::actions::real_sigaction;
use crate::mask::{self, Mask};
use crate::pages::{self, PAGE_SIZE, Slot};
use crate::{connection, inherited, pins, program_action, stack};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The `si_code` of a fault on an address that is not mapped.
const SEGV_MAPERR: c_int = 1;

/// Set once a thread has an alternate stack that no signal fits on.
static SMALL_ALTERNATE_STACK: AtomicBool = AtomicBool::new(false);

/// Makes our handler the process's. Libraries that reach the C library's `sigaction` directly can
/// displace it, so this is repeated for each device page.
pub fn install() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        instruction::prepare();
        mask::with_signals_blocked(stack::prepare);
    });
    program_action::with(|stored| {
        let mut displaced = default_action();
        // SAFETY: the pointer is to an action, which the call fills.
        unsafe { real_sigaction(SIGSEGV, std::ptr::null(), &mut displaced) };
        if displaced.sa_sigaction != on_fault as Handler as usize {
            stand_in_for(stored.insert(displaced));
        }
    });
}

/// Installs our handler, on the stack that the program's `action` needs.
pub fn stand_in_for(action: &sigaction) {
    let has_handler = !matches!(action.sa_sigaction, SIG_DFL | SIG_IGN);
    let on_alternate_stack = (!has_handler || action.sa_flags & libc::SA_ONSTACK != 0)
        && !SMALL_ALTERNATE_STACK.load(Ordering::Relaxed);
    let stack = if on_alternate_stack { libc::SA_ONSTACK } else { 0 };
    let ours = sigaction {
        sa_sigaction: on_fault as Handler as usize,
        sa_flags: libc::SA_SIGINFO | libc::SA_RESTART | stack,
        sa_mask: Mask::ALL.to_set(),
        sa_restorer: None,
    };
    // SAFETY: the action is initialised.
    unsafe { real_sigaction(SIGSEGV, &ours, null_mut()) };
}

/// Keeps doorbells off alternate stacks from now on, if one of this size cannot take them.
pub fn allow_for_alternate_stack(size: usize) {
    /// What our handler needs before it has reached its own stack.
    const HANDLER: u64 = 512;
    /// Enough on any CPU. The kernel's own figure counts registers that few programs turn on.
    const ENOUGH: u64 = 4096;
    // SAFETY: the call only reads the auxiliary vector.
    let frame = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) };
    let needed = if frame == 0 { ENOUGH } else { ENOUGH.min(frame + HANDLER) };
    if (size as u64) < needed {
        SMALL_ALTERNATE_STACK.store(true, Ordering::Relaxed);
        program_action::with(|stored| stored.as_ref().map(stand_in_for));
    }
}

fn default_action() -> sigaction {
    // SAFETY: all zeros is SIG_DFL with no flags and an empty mask.
    unsafe { zeroed() }
}

unsafe extern "C" fn on_fault(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let mut handler = None;
    // SAFETY: the kernel passes both structures, and they are this thread's alone.
    stack::run(|| handler = unsafe { triage(&*info, &mut *context.cast()) });
    if let Some((handler, mask)) = handler {
        mask.apply(libc::SIG_SETMASK);
        // SAFETY: the program gave this handler. One that takes a single argument ignores the rest.
        unsafe { handler(SIGSEGV, info, context) };
    }
}

/// Deals with a signal, or returns the program's handler for it and the mask to run that under.
unsafe fn triage(info: &siginfo_t, context: &mut ucontext_t) -> Option<(Handler, Mask)> {
    let is_fault = info.si_code > 0;
    if is_fault {
        // SAFETY: a fault always has an address.
        let address = unsafe { info.si_addr() }.addr();
        let registers = &mut context.uc_mcontext.gregs;
        // SAFETY: these are the registers of the interrupted thread.
        if pages::find(address).is_some() && unsafe { forward_access(registers) } {
            return None;
        }
        if inherited::reopen(address) {
            return None;
        }
        if info.si_code == SEGV_MAPERR && pins::is_withheld_from_children(address) {
            let arguments = [address as u64, 0, 0];
            let request = Request { operation: Operation::WithheldFault, file: 0, arguments };
            let _ = connection::call_from_handler(&request, &[]);
        }
    }
    program_handler(Mask::of(&context.uc_sigmask), is_fault)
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

/// Does what the kernel would have done with the program's own action, up to calling its handler.
fn program_handler(interrupted: Mask, is_fault: bool) -> Option<(Handler, Mask)> {
    let action = program_action::with(|stored| {
        let action = stored.unwrap_or_else(default_action);
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            *stored = Some(default_action());
        }
        action
    });
    // A fault cannot be held back, so one inside its own handler is fatal.
    let is_fatal = is_fault && interrupted.holds_faults_back();
    match action.sa_sigaction {
        SIG_IGN if !is_fault => None,
        handler if !is_fatal && !matches!(handler, SIG_DFL | SIG_IGN) => {
            let own = if action.sa_flags & libc::SA_NODEFER == 0 { mask::FAULTS } else { 0 };
            let added = Mask(Mask::of(&action.sa_mask).0 | own).without_faults();
            // SAFETY: any other value of the field is a function of this type.
            Some((unsafe { transmute::<usize, Handler>(handler) }, Mask(interrupted.0 | added.0)))
        }
        // SAFETY: plain system calls. On return the fault recurs, or the raised signal arrives.
        _ => unsafe {
            real_sigaction(SIGSEGV, &default_action(), null_mut());
            if !is_fault {
                libc::raise(SIGSEGV);
            }
            None
        },
    }
}
