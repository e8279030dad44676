//! The `rdma_cm` device. Both ends of every connection are on this card, so the messages of the InfiniBand connection
//! manager become changes of state and events. It serves the machine's own IP addresses, and opens no socket.

mod address;
mod connection;
mod event;
mod multicast;
mod refusal;
mod route;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use ferrule_transport::PortSpec;
use zerocopy::FromBytes;

use self::address::Bindings;
use self::connection::Terms;
use self::event::Owner;
use self::multicast::Membership;
pub use self::refusal::CmRefusal;
use crate::abi::cm::{CreateId, Event, Header, Query, SetOption};
use crate::file::{FileId, FileKind, Files};
use crate::mailbox::Mailboxes;
use crate::model::Link;
use crate::program::{Program, zero_extend};
use crate::refusal::Refusal;
use crate::verbs::QpType;

/// The port that every connection uses.
pub const PORT: u8 = 1;
const MAX_IDS: usize = 1 << 20;
/// No command is longer.
const LONGEST_WRITE: usize = 1024;

/// `enum rdma_port_space`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum PortSpace {
    Ipoib,
    Tcp,
    Udp,
    Ib,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    Bound,
    Listening {
        room: u32,
    },
    AddressResolved,
    RouteResolved,
    /// The active side has sent its request, and then has the reply.
    Connecting,
    Replied,
    /// The passive side has the request, and then has sent its reply.
    Requested,
    Accepted,
    Established,
    Closed,
}

/// An `rdma_cm_id`.
#[derive(Clone, Copy)]
struct Id {
    file: FileId,
    /// The program's name for it. A passive one has none until it is accepted.
    uid: Option<u64>,
    space: PortSpace,
    qp_type: QpType,
    state: State,
    source: Option<SocketAddr>,
    destination: Option<SocketAddr>,
    peer: Option<u32>,
    options: Options,
    terms: Terms,
    /// Events that the program has read.
    reported: u32,
}

#[derive(Clone, Copy, Default)]
struct Options {
    tos: u8,
    reuse_address: bool,
    one_family: bool,
    ack_timeout: Option<u8>,
}

pub struct ConnectionManager {
    port: PortSpec,
    link: Link,
    ids: HashMap<u32, Id>,
    by_file: BTreeSet<(FileId, u32)>,
    memberships: HashMap<u32, Membership>,
    /// Each id with each of its memberships.
    joined: BTreeSet<(u32, u32)>,
    last_handle: u32,
    bindings: Bindings,
    notices: Mailboxes<(u32, Owner), Event>,
    /// Closed connections, in the order in which their time-wait ends.
    time_wait: VecDeque<(Instant, u32)>,
}

/// One command in progress.
pub struct Request<'a> {
    pub cm: &'a mut ConnectionManager,
    pub files: &'a Files,
    pub program: &'a Program,
    pub file: FileId,
    pub port_is_up: bool,
    pub verb: &'static str,
    /// Why the command, though it succeeds, leads to an error event.
    pub failure: Option<CmRefusal>,
}

type Handler = fn(&mut Request, &[u8]) -> Result<(), Refusal>;

fn find(command: u32) -> Result<(&'static str, Handler), Refusal> {
    Ok(match command {
        0 => ("rdma_create_id", |r, body| r.create_id(zero_extend(body))),
        1 => ("rdma_destroy_id", |r, body| r.destroy_id(zero_extend(body))),
        2 => ("rdma_bind_addr", |r, body| r.bind(zero_extend(body))),
        3 => ("rdma_resolve_addr", |r, body| r.resolve_address(zero_extend(body))),
        4 => ("rdma_resolve_route", |r, body| r.resolve_route(zero_extend(body))),
        5 => ("the query of a route", |r, body| r.query_route(zero_extend(body))),
        6 => ("rdma_connect", |r, body| r.connect(&zero_extend(body))),
        7 => ("rdma_listen", |r, body| r.listen(zero_extend(body))),
        8 => ("rdma_accept", |r, body| r.accept(&zero_extend(body))),
        9 => ("rdma_reject", |r, body| r.reject(&zero_extend(body))),
        10 => ("rdma_disconnect", |r, body| r.disconnect(zero_extend(body))),
        11 => ("rdma_init_qp_attr", |r, body| r.init_qp_attributes(zero_extend(body))),
        12 => ("rdma_get_cm_event", |r, body| r.get_event(zero_extend(body))),
        14 => ("rdma_set_option", |r, body| r.set_option(zero_extend(body))),
        15 => ("rdma_notify", |r, body| r.notify(zero_extend(body))),
        16 => ("rdma_join_multicast", |r, body| r.join(zero_extend(body))),
        17 => ("rdma_leave_multicast", |r, body| r.leave(zero_extend(body))),
        18 => ("rdma_migrate_id", |r, body| r.migrate(zero_extend(body))),
        // librdmacm tries a bind to an AF_IB address once, and keeps to the commands above when that fails.
        _ => return Err(Refusal::UnknownCommand(command)),
    })
}

impl ConnectionManager {
    pub fn new(port: PortSpec, link: Link) -> Self {
        Self {
            port,
            link,
            ids: HashMap::new(),
            by_file: BTreeSet::new(),
            memberships: HashMap::new(),
            joined: BTreeSet::new(),
            last_handle: 0,
            bindings: Bindings::default(),
            notices: Mailboxes::default(),
            time_wait: VecDeque::new(),
        }
    }

    pub fn open(&mut self, file: FileId) {
        self.notices.open(file);
    }

    pub fn close(&mut self, file: FileId) {
        self.notices.close(file);
        while let Some(&(_, handle)) = self.by_file.range((file, 0)..=(file, u32::MAX)).next() {
            self.destroy(handle);
        }
    }

    pub fn readable(&self, file: FileId) -> bool {
        !self.notices.is_empty(file)
    }

    pub fn changed_files(&mut self) -> &mut Vec<FileId> {
        &mut self.notices.changed
    }

    fn add_id(&mut self, handle: u32, id: Id) {
        self.by_file.insert((id.file, handle));
        self.ids.insert(handle, id);
    }

    fn move_id(&mut self, handle: u32, file: FileId) {
        let Some(&id) = self.ids.get(&handle) else { return };
        self.by_file.remove(&(id.file, handle));
        self.add_id(handle, Id { file, ..id });
    }

    fn fresh_handle(&mut self) -> Result<u32, Refusal> {
        if self.ids.len() + self.memberships.len() >= MAX_IDS {
            return Err(Refusal::Exhausted {
                what: "rdma_cm ids and memberships",
                limit: MAX_IDS as u64,
            });
        }
        loop {
            self.last_handle = self.last_handle.wrapping_add(1);
            if !self.ids.contains_key(&self.last_handle)
                && !self.memberships.contains_key(&self.last_handle)
            {
                return Ok(self.last_handle);
            }
        }
    }

    /// Gives the number of its events that were read.
    fn destroy(&mut self, handle: u32) -> u32 {
        self.abandon_connection(handle);
        let Some(id) = self.ids.remove(&handle) else { return 0 };
        self.bindings.release(handle, &id);
        self.by_file.remove(&(id.file, handle));
        for (_, group) in self.joined.extract_if((handle, 0)..=(handle, u32::MAX), |_| true) {
            self.memberships.remove(&group);
        }
        for ((_, owner), _) in self.notices.remove(id.file, Owner::all_of(handle)) {
            if let Owner::Listener { request } = owner {
                self.destroy(request);
            }
        }
        id.reported
    }
}

impl Request<'_> {
    /// Carries out the command in the `len` bytes at `address`.
    pub fn write(&mut self, address: u64, len: usize) -> Result<(), Refusal> {
        let bytes = self.program.read_bytes(address, len.min(LONGEST_WRITE))?;
        let too_short =
            || Refusal::Invalid("the length written is less than the one in the command's header");
        let (header, body) = Header::read_from_prefix(&bytes).map_err(|_| too_short())?;
        let (verb, handler) = find(header.command)?;
        self.verb = verb;
        handler(self, body.get(..header.request_len.into()).ok_or_else(too_short)?)
    }

    fn id(&mut self, handle: u32) -> Result<&mut Id, CmRefusal> {
        self.cm
            .ids
            .get_mut(&handle)
            .filter(|id| id.file == self.file)
            .ok_or(CmRefusal::UnknownId(handle))
    }

    fn create_id(&mut self, request: CreateId) -> Result<(), Refusal> {
        const PS_IPOIB: u16 = 0x0002;
        const PS_TCP: u16 = 0x0106;
        const PS_UDP: u16 = 0x0111;
        const PS_IB: u16 = 0x013f;
        let (space, qp_type) = match request.port_space {
            PS_IPOIB => (PortSpace::Ipoib, QpType::Ud),
            PS_TCP => (PortSpace::Tcp, QpType::Rc),
            PS_UDP => (PortSpace::Udp, QpType::Ud),
            PS_IB => (PortSpace::Ib, QpType::try_from(request.qp_type)?),
            _ => {
                return Err(Refusal::Invalid(
                    "ps is none of RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IPOIB and RDMA_PS_IB",
                ));
            }
        };
        let handle = self.cm.fresh_handle()?;
        self.program.write(request.response, &handle)?;
        let id = Id {
            file: self.file,
            uid: Some(request.uid),
            space,
            qp_type,
            state: State::Idle,
            source: None,
            destination: None,
            peer: None,
            options: Options::default(),
            terms: Terms::default(),
            reported: 0,
        };
        self.cm.add_id(handle, id);
        Ok(())
    }

    fn destroy_id(&mut self, request: Query) -> Result<(), Refusal> {
        self.id(request.id)?;
        Ok(self.program.write(request.response, &self.cm.destroy(request.id))?)
    }

    fn set_option(&mut self, request: SetOption) -> Result<(), Refusal> {
        const LEVEL_ID: u32 = 0;
        const TOS: u32 = 0;
        const REUSEADDR: u32 = 1;
        const AFONLY: u32 = 2;
        const ACK_TIMEOUT: u32 = 3;
        let program = self.program;
        let byte = || {
            Refusal::unless_in("optlen", request.len, 1..=1)
                .and_then(|()| Ok(program.read(request.value)?))
        };
        let flag = || -> Result<bool, Refusal> {
            Refusal::unless_in("optlen", request.len, 4..=4)?;
            Ok(program.read::<i32>(request.value)? != 0)
        };
        let options = &mut self.id(request.id)?.options;
        match (request.level, request.name) {
            (LEVEL_ID, TOS) => options.tos = byte()?,
            (LEVEL_ID, REUSEADDR) => options.reuse_address = flag()?,
            (LEVEL_ID, AFONLY) => options.one_family = flag()?,
            (LEVEL_ID, ACK_TIMEOUT) => options.ack_timeout = Some(byte()?),
            _ => return Err(CmRefusal::UnknownOption.into()),
        }
        Ok(())
    }

    /// Moves an id and its unread events to this channel.
    fn migrate(&mut self, request: Query) -> Result<(), Refusal> {
        let from =
            self.files.behind(self.program, request.argument.cast_signed(), FileKind::RdmaCm);
        let id = self.cm.ids.get_mut(&request.id).filter(|id| Some(id.file) == from);
        let id = id.ok_or(CmRefusal::UnknownId(request.id))?;
        self.program.write(request.response, &id.reported)?;
        let from = id.file;
        self.cm.move_id(request.id, self.file);
        for (key, event) in self.cm.notices.remove(from, Owner::all_of(request.id)) {
            if let (_, Owner::Listener { request }) = key {
                self.cm.move_id(request, self.file);
            }
            self.cm.notices.push(self.file, key, event);
        }
        Ok(())
    }
}
