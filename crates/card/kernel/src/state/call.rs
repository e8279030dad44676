//! A context, and a command in progress on it.

use std::collections::HashMap;
use std::mem;
use std::rc::{Rc, Weak};

use ferrule_transport::{Fabric, PortSpec, ProcessId, QpAttributes, QpId};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::device::Device;
use super::objects::{ObjectData, Objects};
use super::qp::{Qp, WqRange};
use crate::abi::object::ObjectType;
use crate::events::{EventSource, Events};
use crate::file::{FileId, FileKind, Files, NewDescriptor};
use crate::memlock::{Charge, PinnedBytes};
use crate::port::PORTS;
use crate::program::{PAGE, Pin, Program, UserBuffer, zero_extend};
use crate::refusal::Refusal;

/// The state behind one open device file.
#[derive(Default)]
pub struct Context {
    /// Whether the program has asked for its context, which every other command needs.
    pub started: bool,
    /// The first that was opened, which gets the events of objects that name no other.
    async_file: Option<FileId>,
    pub objects: Objects,
    pub wq_range: WqRange,
    /// The address of each page of an InfiniHost's doorbell records. A page stays pinned until the context closes.
    pub dbrec_pages: HashMap<u32, u64>,
    /// The same for a ConnectX, by address. A page counts once, while any queue has a record on it.
    dbrec_charges: HashMap<u64, Weak<Charge>>,
}

/// A request, and the room for its response.
#[derive(Default)]
pub struct Udata {
    pub request: Vec<u8>,
    pub response: UserBuffer,
}

/// One command in progress.
pub struct Call<'a> {
    /// The card of the caller's node.
    pub device: &'a mut Device,
    pub fabric: &'a mut Fabric,
    pub events: &'a mut Events,
    pub files: &'a mut Files,
    pub context: &'a mut Context,
    pub program: &'a Program,
    pub process: ProcessId,
    pub pinned: Option<&'a PinnedBytes>,
    /// What the command has pinned, for the object that it makes.
    pub charges: Vec<Rc<Charge>>,
    /// The libibverbs function that the command serves, as far as it is known yet.
    pub verb: &'static str,
    /// The QP that the command is about.
    pub qp: Option<QpId>,
    /// The driver's own part of the command.
    pub udata: Udata,
    /// Where the command wants the events of a new object.
    pub async_file: Option<FileId>,
    pub opened: Option<NewDescriptor>,
}

impl Call<'_> {
    pub fn driver_request<T: FromBytes + IntoBytes>(&self) -> Result<T, Refusal> {
        Refusal::unless_room("driver's request", self.udata.request.len(), size_of::<T>())?;
        Ok(zero_extend(&self.udata.request))
    }

    /// Gives the driver's response, and leaves any further room as it is.
    pub fn respond_exactly<T: IntoBytes + Immutable>(&self, response: &T) -> Result<(), Refusal> {
        Refusal::unless_room("driver's response", self.udata.response.len, size_of::<T>())?;
        Ok(self.program.write(self.udata.response.address, response)?)
    }

    /// Pins a ring or a region. Tells whether all its pages are writable.
    pub fn pin(
        &mut self,
        what: &'static str,
        start: u64,
        length: u64,
        pin: Pin,
    ) -> Result<bool, Refusal> {
        let writable = self.program.pin(what, start, length, pin)?;
        if let Some(pinned) = self.pinned {
            self.charges.push(Rc::new(pinned.charge(self.program, what, start, length)?));
        }
        Ok(writable)
    }

    pub fn pin_dbrec(
        &mut self,
        what: &'static str,
        address: u64,
        length: u64,
    ) -> Result<(), Refusal> {
        let page = address - address % PAGE;
        if let Some(charge) = self.context.dbrec_charges.get(&page).and_then(Weak::upgrade) {
            self.program.pin(what, address, length, Pin::Read)?;
            self.charges.push(charge);
        } else {
            self.pin(what, address, length, Pin::Read)?;
            self.context
                .dbrec_charges
                .extend(self.charges.last().map(|charge| (page, Rc::downgrade(charge))));
        }
        Ok(())
    }

    /// Adds an object, which holds what the command has pinned.
    pub fn add_object(
        &mut self,
        kind: ObjectType,
        number: u32,
        detail: ObjectData,
        uses: Vec<u32>,
    ) -> u32 {
        self.context.objects.add(kind, number, detail, uses, mem::take(&mut self.charges))
    }

    pub fn require_context(&self) -> Result<(), Refusal> {
        if self.context.started {
            Ok(())
        } else {
            Err(Refusal::Invalid("this device file has no context yet"))
        }
    }

    /// Opens a file whose descriptor's number the program expects in `room`.
    pub fn open_event_file(&mut self, kind: FileKind, room: UserBuffer) -> Result<(), Refusal> {
        self.program.fill(room, &0_u64)?;
        let file = self.files.open(self.process, kind);
        self.events.open(file, self.device.id);
        if kind == FileKind::AsyncEvents {
            self.context.async_file.get_or_insert(file.id);
        }
        self.opened = Some(NewDescriptor { file, number_at: room.address, width: room.len });
        Ok(())
    }

    pub fn event_file(&self, kind: FileKind, descriptor: i32) -> Result<FileId, Refusal> {
        let expected = if kind == FileKind::AsyncEvents {
            "a context's async_fd"
        } else {
            "a completion channel"
        };
        self.program
            .inode(descriptor)
            .and_then(|inode| self.files.find(inode, kind))
            .ok_or(Refusal::Descriptor { descriptor, expected })
    }

    /// The kernel's and the card's view of a QP.
    pub fn find_qp(&mut self, number: u32) -> Result<(&mut Qp, QpAttributes), Refusal> {
        let attributes = self.fabric.qp_attributes(self.device.qp(number));
        Ok(self
            .device
            .qps
            .get_mut(&number)
            .zip(attributes)
            .ok_or(ferrule_transport::Error::Unknown("QP"))?)
    }

    /// The port that `field` names.
    pub fn port_spec(
        &self,
        field: &'static str,
        port: impl Into<u64>,
    ) -> Result<&PortSpec, Refusal> {
        let value = port.into();
        let spec = u8::try_from(value)
            .ok()
            .and_then(|number| self.fabric.port_spec(self.device.port(number)));
        spec.ok_or(Refusal::OutOfRange { field, value, allowed: 1..=(*PORTS.end()).into() })
    }

    /// Sends the events of `source` to the program for as long as the object `handle` lives.
    pub fn subscribe(
        &mut self,
        handle: u32,
        source: EventSource,
        file: Option<FileId>,
        user_handle: u64,
    ) {
        if let Some(file) = file.or(self.async_file).or(self.context.async_file) {
            self.events.waits.end(self.process, user_handle);
            let subscription = self.events.subscribe(source, file, user_handle);
            self.context.objects.attach_subscription(handle, subscription);
        }
    }
}
