//! Posting. Send queues, receive queues and SRQs of every family all go through it.
//!
//! [`Posting::post`] takes the lock and posts the commonest request itself. That calls nothing, so it
//! saves no registers. For all else it jumps to a function that has only the code for that, which is
//! why these are `extern "C"` and never inlined: the arguments stay where they are.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;

use super::{Pass, Queue};
use crate::error::{Error, Result, likely, unlikely};
use crate::ibv::ops::BadWr;
use crate::ibv::wr::Posted;
use crate::request::QpType;
use crate::sync::{Guard, Lock};
use crate::wqe::payload::{FEW, Path};

// The transports that sending is compiled for. UC shares the code of RC.
pub const RC: u32 = QpType::Rc as u32;
pub const UD: u32 = QpType::Ud as u32;
pub const XRC: u32 = QpType::XrcSend as u32;
pub const RAW: u32 = QpType::RawPacket as u32;
/// Receiving is the same on any transport.
pub const RECEIVING: u32 = 0;

/// Appends requests for as long as they take `$path`. At the end of the list it rings, and returns.
macro_rules! run {
    ($pass:ident, $wr:ident, $path:expr) => {
        while $pass.append($wr, $path, false).is_ok() {
            let Some(next) = $wr.next() else {
                $pass.ring();
                return 0;
            };
            $pass.proceed();
            $wr = next;
        }
    };
}

pub struct Posting<Q, const TRANSPORT: u32>(PhantomData<Q>);

impl<Q: Queue<TRANSPORT, Wr = Wr>, Wr: Posted, const TRANSPORT: u32> Posting<Q, TRANSPORT> {
    #[inline(always)]
    pub fn post(queue: &Lock<Q>, wr: Option<&Wr>, bad: BadWr<Wr>) -> c_int {
        let (queue, Some(wr)) = (queue.opaque(), wr) else { return 0 };
        match queue.try_lock_as_first_owner() {
            Some(queue) if likely(!queue.needs_room()).is_some() => Self::dispatch(queue, wr, bad),
            Some(queue) => Self::make_room(queue.into_any(), wr, bad),
            None => Self::lock(queue, wr, bad),
        }
    }

    /// The same, in a function of its own.
    #[inline(never)]
    pub extern "C" fn post_apart(queue: &Lock<Q>, wr: Option<&Wr>, bad: BadWr<Wr>) -> c_int {
        Self::post(queue, wr, bad)
    }

    #[inline(never)]
    extern "C" fn lock(queue: &Lock<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        match queue.try_lock() {
            Some(queue) => Self::make_room(queue, wr, bad),
            None => Self::wait_for_lock(queue, wr, bad),
        }
    }

    #[inline(never)]
    extern "C" fn wait_for_lock(queue: &Lock<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::make_room(queue.lock(), wr, bad)
    }

    #[inline(never)]
    extern "C" fn make_room(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        if queue.needs_room() && !queue.start(Default::default()).make_room() {
            // There is none, so this refuses the first request, even of a list.
            return Self::any(queue, wr, bad);
        }
        Self::dispatch(queue, wr, bad)
    }

    #[inline(always)]
    fn dispatch<const IS_OWNER: bool>(
        mut queue: Guard<Q, IS_OWNER>,
        wr: &Wr,
        bad: BadWr<Wr>,
    ) -> c_int {
        // `Common`, `Listed` and `Few` do not write XRC's SRQ number.
        let is_common = TRANSPORT != XRC && wr.is_common();
        if wr.next().is_some() {
            unlikely();
            return match is_common {
                true => Self::common_list(queue.into_any(), wr, bad),
                false => Self::list(queue.into_any(), wr, bad, false, Default::default()),
            };
        }
        match TRANSPORT {
            _ if is_common && Self::alone(&mut queue, wr, Path::Common).is_ok() => 0,
            _ if wr.is_inline() && wr.entries() == 1 => Self::piece(queue.into_any(), wr, bad),
            _ if wr.is_inline() => Self::inline(queue.into_any(), wr, bad),
            XRC | RAW => Self::gather(queue.into_any(), wr, bad),
            _ => Self::few(queue.into_any(), wr, bad),
        }
    }

    /// Posts a request that is alone in its list.
    #[inline(always)]
    fn alone(queue: &mut Q, wr: &Wr, path: Path) -> Result<()> {
        let mut pass = queue.start(Default::default());
        pass.append(wr, path, true).map(|()| pass.ring())
    }

    #[inline(never)]
    extern "C" fn few(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        if likely(FEW.contains(&wr.entries())).is_none() {
            return Self::gather(queue, wr, bad);
        }
        Self::alone(&mut queue, wr, Path::Few).map_or_else(|_| Self::gather(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn gather(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&mut queue, wr, Path::Gather).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn piece(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&mut queue, wr, Path::Piece).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn inline(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&mut queue, wr, Path::Inline).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn any(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        let result = Self::alone(&mut queue, wr, Path::Any);
        result.map_or_else(|error| Self::refuse(queue, wr, bad, error), |()| 0)
    }

    /// Most lists have only common requests, and their loop keeps all that it needs in registers.
    #[inline(never)]
    extern "C" fn common_list(mut queue: Guard<Q>, first: &Wr, bad: BadWr<Wr>) -> c_int {
        let (mut pass, mut wr) = (queue.start(Default::default()), first);
        let origin = pass.position();
        while let Some(shuffle) = pass.shuffle() {
            run!(pass, wr, Path::Listed(shuffle));
            if !pass.make_room() {
                break;
            }
        }
        let (has_appended, chain) = (pass.position() != origin, pass.pause());
        Self::list(queue, wr, bad, has_appended, chain)
    }

    /// Posts each request from `first` on, up to one that is refused. It goes on with a `chain` if the
    /// call `has_appended` others.
    #[inline(never)]
    fn list(
        mut queue: Guard<Q>,
        first: &Wr,
        bad: BadWr<Wr>,
        has_appended: bool,
        chain: Q::Chain,
    ) -> c_int {
        let (mut pass, mut wr) = (queue.start(chain), first);
        let origin = pass.position();
        let error = loop {
            let before = wr;
            if wr.is_inline() {
                run!(pass, wr, Path::Piece);
                run!(pass, wr, Path::Inline);
            } else {
                // A receive is so short that this pays.
                if TRANSPORT == RECEIVING {
                    run!(pass, wr, Path::Few);
                }
                run!(pass, wr, Path::Gather);
            }
            // No quick path took this request, and no new room has turned up.
            if !pass.make_room() && ptr::eq(wr, before) {
                match (pass.append(wr, Path::Any, false), wr.next()) {
                    (Ok(()), Some(next)) => {
                        pass.proceed();
                        wr = next;
                    }
                    (result, _) => break result.err(),
                }
            }
        };
        match error.is_none() || has_appended || pass.position() != origin {
            true => pass.ring(),
            false => drop(pass),
        }
        error.map_or(0, |error| Self::refuse(queue, wr, bad, error))
    }

    #[cold]
    #[inline(never)]
    fn refuse(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>, error: Error) -> c_int {
        let mut refusal = queue.explain(wr, error);
        // The program's refusal handler may use the queue.
        drop(queue);
        // `ibv_bind_mw` posts a request of our own, so it has no `bad_wr`.
        if bad.map(|bad| bad.write(wr)).is_none() && wr.is_bind() {
            refusal.call = "ibv_bind_mw";
        }
        refusal.report()
    }
}
