//! The handlers of the verbs, with the checks of the kernel's core. Each takes a typed request, however it came.

mod cq;
mod destroy;
mod device;
mod flow;
mod interrupts;
mod memory;
mod modify;
mod multicast;
mod objects;
mod qp;
mod query;
mod rss;
mod srq;
mod transitions;
mod xrc;

use ferrule_transport::{EventSource, ProcessId, QpId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::cq::CQ_TIMESTAMPS;
pub use self::device::Device;
pub use self::multicast::MULTICAST_LIDS;
pub use self::objects::Kind;
use self::objects::Objects;
pub use self::qp::{QP_BLOCKS_LOOPBACK, QpType, TWENTY_FOUR_BITS, WITH_INDIRECTION_TABLE};
use self::rss::WqRange;
pub use self::transitions::{Mask, STATES};
use crate::driver::RecordPages;
use crate::file::{FileId, FileKind, Files, Handover};
use crate::program::{Program, Room, zero_extend};
use crate::refusal::Refusal;

pub const COMPLETION_VECTORS: u32 = 8;

/// The state behind one open device file.
#[derive(Default)]
pub struct Context {
    /// Whether the program has asked for its context, which every other command needs.
    started: bool,
    /// The first that was opened, which gets the events of objects that name no other.
    async_file: Option<FileId>,
    objects: Objects,
    wq_range: WqRange,
    pub record_pages: RecordPages,
}

/// A request, and the room for its response.
#[derive(Default)]
pub struct Exchange {
    pub request: Vec<u8>,
    pub response: Room,
}

/// One command in progress.
pub struct Call<'a> {
    pub device: &'a mut Device,
    pub files: &'a mut Files,
    pub context: &'a mut Context,
    pub program: &'a Program,
    pub process: ProcessId,
    /// The libibverbs function that the command serves, as far as it is known yet.
    pub verb: &'static str,
    /// The QP that the command is about.
    pub subject: Option<QpId>,
    /// The driver's own part of the command.
    pub driver: Exchange,
    /// Where the command wants the events of a new object.
    pub async_file: Option<FileId>,
    pub opened: Option<Handover>,
}

impl Call<'_> {
    pub fn driver_request<T: FromBytes + IntoBytes>(&self) -> Result<T, Refusal> {
        Refusal::unless_room("driver's request", self.driver.request.len(), size_of::<T>())?;
        Ok(zero_extend(&self.driver.request))
    }

    /// Gives the driver's response, and leaves any further room as it is.
    pub fn respond_exactly<T: IntoBytes + Immutable>(&self, response: &T) -> Result<(), Refusal> {
        Refusal::unless_room("driver's response", self.driver.response.len, size_of::<T>())?;
        Ok(self.program.write(self.driver.response.address, response)?)
    }

    pub fn require_context(&self) -> Result<(), Refusal> {
        if self.context.started {
            Ok(())
        } else {
            Err(Refusal::Invalid("this device file has no context yet"))
        }
    }

    pub fn get_context(&mut self) -> Result<(), Refusal> {
        if self.context.started {
            return Err(Refusal::Invalid("this device file has a context already"));
        }
        let limit = self.device.model.limits.contexts;
        if self.device.contexts == limit {
            return Err(Refusal::Exhausted {
                what: "doorbell pages, one for each context,",
                limit: limit.into(),
            });
        }
        self.device.model.driver().describe_context(self)?;
        self.device.contexts += 1;
        self.context.started = true;
        Ok(())
    }

    /// Opens a file whose descriptor's number the program expects in `room`.
    pub fn open_event_file(&mut self, kind: FileKind, room: Room) -> Result<(), Refusal> {
        self.program.fill(room, &0_u64)?;
        let file = self.files.open(self.process, kind);
        self.device.events.open(file);
        if kind == FileKind::AsyncEvents {
            self.context.async_file.get_or_insert(file.id);
        }
        self.opened = Some(Handover { file, number_at: room.address, width: room.len });
        Ok(())
    }

    pub fn event_file(&self, kind: FileKind, descriptor: i32) -> Result<FileId, Refusal> {
        let expected = if kind == FileKind::AsyncEvents {
            "a context's async_fd"
        } else {
            "a completion channel"
        };
        self.files
            .behind(self.program, descriptor, kind)
            .ok_or(Refusal::Descriptor { descriptor, expected })
    }

    /// Sends the events of `source` to the program for as long as the object `handle` lives.
    fn subscribe(
        &mut self,
        handle: u32,
        source: EventSource,
        file: Option<FileId>,
        user_handle: u64,
    ) {
        if let Some(file) = file.or(self.async_file).or(self.context.async_file) {
            let subscription = self.device.events.subscribe(source, file, user_handle);
            self.context.objects.attach_subscription(handle, subscription);
        }
    }
}
