//! Posting. Send queues, receive queues and SRQs of every family all go through it.
//!
//! [`Posting::post`] takes the lock and posts the commonest request itself. That calls nothing, so it
//! saves no registers. For all else it jumps to a function that has only the code for that, which is
//! why these are `extern "C"` and never inlined: the arguments stay where they are.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;

use super::{FreeSlots, Supply};
use crate::error::{Error, Result, likely, unlikely};
use crate::ibv::ops::BadWr;
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::Posted;
use crate::mem::Shuffle;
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

/// A queue that takes lists of requests. Its code is compiled for each `TRANSPORT`.
pub trait Queue<const TRANSPORT: u32> {
    type Wr: Posted;
    type Supply: Supply;
    /// What a call remembers of its WQEs until it rings.
    type Chain: Default;

    fn supply(&self) -> &Self::Supply;

    fn shuffle(&self) -> Option<Shuffle>;

    fn max_recv_sge(&self) -> u32 {
        0
    }

    /// Writes the request's WQE into the next free slot. A refused request leaves the ring as it was.
    fn append(
        &self,
        pass: &mut Pass<Self, TRANSPORT>,
        wr: &Self::Wr,
        path: Path,
        is_alone: bool,
    ) -> Result<()>;

    /// Another request follows the one that was appended last.
    fn proceed(&self, pass: &mut Pass<Self, TRANSPORT>);

    /// Tells the card of the WQEs that were appended.
    fn ring(&self, pass: Pass<Self, TRANSPORT>);

    /// Adds what the queue knows to the reason for a refusal.
    fn explain(&mut self, wr: &Self::Wr, error: Error) -> Refusal;
}

/// How far one call has got.
pub struct Pass<'a, Q: Queue<TRANSPORT> + ?Sized + 'a, const TRANSPORT: u32> {
    pub cursor: <Q::Supply as Supply>::Cursor<'a>,
    pub chain: Q::Chain,
    /// A copy, which a list keeps in a register.
    pub max_recv_sge: u32,
}

impl<'a, Q: Queue<TRANSPORT>, const TRANSPORT: u32> Pass<'a, Q, TRANSPORT> {
    #[inline(always)]
    fn new(queue: &'a Q, chain: Q::Chain) -> Self {
        Self { cursor: queue.supply().cursor(), chain, max_recv_sge: queue.max_recv_sge() }
    }

    /// Keeps the place for another pass to go on from.
    #[inline(always)]
    fn pause(mut self) -> Q::Chain {
        self.cursor.save();
        self.chain
    }
}

/// Appends requests for as long as they take `$path`. At the end of the list it rings, and returns.
macro_rules! run {
    ($queue:ident, $pass:ident, $wr:ident, $path:expr) => {
        while $queue.append(&mut $pass, $wr, $path, false).is_ok() {
            let Some(next) = $wr.next() else {
                $queue.ring($pass);
                return 0;
            };
            $queue.proceed(&mut $pass);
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
            Some(queue) if likely(!queue.supply().needs_room()).is_some() => {
                Self::dispatch(queue, wr, bad)
            }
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
    extern "C" fn make_room(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        if queue.supply().needs_room() && !queue.supply().cursor().make_room() {
            return Self::full(queue, wr, bad);
        }
        Self::dispatch(queue, wr, bad)
    }

    #[inline(always)]
    fn dispatch<const IS_OWNER: bool>(queue: Guard<Q, IS_OWNER>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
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
            _ if is_common && Self::alone(&queue, wr, Path::Common).is_ok() => 0,
            _ if wr.is_inline() && wr.num_sge() == 1 => Self::piece(queue.into_any(), wr, bad),
            _ if wr.is_inline() => Self::inline(queue.into_any(), wr, bad),
            // An SRQ does not look for room beforehand.
            RECEIVING if is_common => Self::full(queue.into_any(), wr, bad),
            XRC | RAW => Self::gather(queue.into_any(), wr, bad),
            _ => Self::few(queue.into_any(), wr, bad),
        }
    }

    /// Posts a request that is alone in its list.
    #[inline(always)]
    fn alone(queue: &Q, wr: &Wr, path: Path) -> Result<()> {
        let mut pass = Pass::new(queue, Default::default());
        queue.append(&mut pass, wr, path, true).map(|()| queue.ring(pass))
    }

    #[inline(never)]
    extern "C" fn few(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        if likely(FEW.contains(&wr.num_sge())).is_none() {
            return Self::gather(queue, wr, bad);
        }
        Self::alone(&queue, wr, Path::Few).map_or_else(|_| Self::gather(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn gather(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&queue, wr, Path::Gather).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn piece(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&queue, wr, Path::Piece).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    #[inline(never)]
    extern "C" fn inline(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        Self::alone(&queue, wr, Path::Inline).map_or_else(|_| Self::any(queue, wr, bad), |()| 0)
    }

    /// Programs post until the queue is full, so that refusal has a copy of its own. A list comes
    /// here only if the queue has no room, and so its first request is refused.
    #[inline(never)]
    extern "C" fn full(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        let refusal = queue.supply().cursor().claim(None).err();
        match refusal {
            Some(error @ Error::QueueFull { .. }) => Self::refuse_inline(queue, wr, bad, error),
            _ => Self::any(queue, wr, bad),
        }
    }

    #[inline(never)]
    extern "C" fn any(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>) -> c_int {
        let result = Self::alone(&queue, wr, Path::Any);
        result.map_or_else(|error| Self::refuse(queue, wr, bad, error), |()| 0)
    }

    /// Most lists have only common requests, and their loop keeps all that it needs in registers.
    #[inline(never)]
    extern "C" fn common_list(queue: Guard<Q>, mut wr: &Wr, bad: BadWr<Wr>) -> c_int {
        let mut pass = Pass::new(&*queue, Default::default());
        let origin = pass.cursor.position();
        while let Some(shuffle) = queue.shuffle() {
            run!(queue, pass, wr, Path::Listed(shuffle));
            if !pass.cursor.make_room() {
                break;
            }
        }
        let (has_appended, chain) = (pass.cursor.position() != origin, pass.pause());
        Self::list(queue, wr, bad, has_appended, chain)
    }

    /// Posts each request from `wr` on, up to one that is refused. It goes on with a `chain` if the
    /// call `has_appended` others.
    #[inline(never)]
    fn list(
        queue: Guard<Q>,
        mut wr: &Wr,
        bad: BadWr<Wr>,
        has_appended: bool,
        chain: Q::Chain,
    ) -> c_int {
        let mut pass = Pass::new(&*queue, chain);
        let origin = pass.cursor.position();
        let error = loop {
            let before = wr;
            if wr.is_inline() {
                run!(queue, pass, wr, Path::Piece);
                run!(queue, pass, wr, Path::Inline);
            } else {
                // A receive is so short that this pays.
                if TRANSPORT == RECEIVING {
                    run!(queue, pass, wr, Path::Few);
                }
                run!(queue, pass, wr, Path::Gather);
            }
            // No quick path took this request, and no new room has turned up.
            if !pass.cursor.make_room() && ptr::eq(wr, before) {
                match (queue.append(&mut pass, wr, Path::Any, false), wr.next()) {
                    (Ok(()), Some(next)) => {
                        queue.proceed(&mut pass);
                        wr = next;
                    }
                    (result, _) => break result.err(),
                }
            }
        };
        match error.is_none() || has_appended || pass.cursor.position() != origin {
            true => queue.ring(pass),
            false => drop(pass),
        }
        error.map_or(0, |error| Self::refuse(queue, wr, bad, error))
    }

    #[cold]
    #[inline(never)]
    fn refuse(queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>, error: Error) -> c_int {
        Self::refuse_inline(queue, wr, bad, error)
    }

    #[inline(always)]
    fn refuse_inline(mut queue: Guard<Q>, wr: &Wr, bad: BadWr<Wr>, error: Error) -> c_int {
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
