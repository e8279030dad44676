//! The ids on an event channel: their life, their options, and reading their events.

use super::event::{Owner, name_of};
use super::id::{Id, Negotiated, Options, PortSpace, State};
use super::request::Request;
use crate::abi::cm::{CreateId, IdQuery, SetOption};
use crate::abi::qp::QpType;
use crate::acknowledgement::{Awaited, Wait};
use crate::file::FileKind;
use crate::refusal::{CmRefusal, Refusal};

/// Offsets in librdmacm's `struct cma_id_private`, which an id's `uid` points to.
const EVENTS_COMPLETED: u64 = 440;
const HANDLE: u64 = 544;
/// How many of an id's unacknowledged events a finding names.
const NAMED_EVENTS: usize = 8;

impl Request<'_> {
    pub(super) fn create_id(&mut self, request: CreateId) -> Result<(), Refusal> {
        const PS_IPOIB: u16 = 0x0002;
        const PS_TCP: u16 = 0x0106;
        const PS_UDP: u16 = 0x0111;
        const PS_IB: u16 = 0x013f;
        let (space, qp_type) = match request.port_space {
            PS_IPOIB => (PortSpace::Ipoib, QpType::Ud),
            PS_TCP => (PortSpace::Tcp, QpType::Rc),
            PS_UDP => (PortSpace::Udp, QpType::Ud),
            PS_IB => (PortSpace::Ib, QpType::from_code(request.qp_type).ok_or(Refusal::QpType)?),
            _ => {
                return Err(Refusal::Invalid(
                    "ps is none of RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IPOIB and RDMA_PS_IB",
                ));
            }
        };
        let handle = self.cm.fresh_handle()?;
        self.program.write(request.response, &handle)?;
        let local = self.active_port(self.node);
        let id = Id {
            file: self.file,
            process: self.process,
            uid: Some(request.uid),
            space,
            qp_type,
            state: State::Idle,
            source: None,
            destination: None,
            local,
            remote: local,
            peer: None,
            options: Options::default(),
            negotiated: Negotiated::default(),
            reported: 0,
        };
        self.cm.add_id(handle, id);
        Ok(())
    }

    pub(super) fn destroy_id(&mut self, request: IdQuery) -> Result<(), Refusal> {
        let id = *self.id(request.id)?;
        self.await_acknowledgements(request.id, &id);
        self.cm.destroy(request.id);
        Ok(self.program.write(request.response, &id.reported)?)
    }

    /// librdmacm does not return from this command's call until the id's events are acknowledged.
    fn await_acknowledgements(&mut self, handle: u32, id: &Id) {
        let (Some(uid), Some(names)) = (id.uid, self.cm.unacknowledged.get(&handle)) else {
            return;
        };
        let wait = Wait {
            verb: self.verb,
            awaited: Awaited::Cm(names.clone()),
            reported: id.reported,
            counter_at: uid.wrapping_add(EVENTS_COMPLETED),
            identity_at: uid.wrapping_add(HANDLE),
        };
        self.waits.begin(self.process, self.program, wait);
    }

    pub(super) fn set_option(&mut self, request: SetOption) -> Result<(), Refusal> {
        const LEVEL_ID: u32 = 0;
        const LEVEL_IB: u32 = 1;
        const IB_PATH: u32 = 1;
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
            (LEVEL_ID, AFONLY) => options.afonly = flag()?,
            (LEVEL_ID, ACK_TIMEOUT) => options.ack_timeout = Some(byte()?),
            (LEVEL_IB, IB_PATH) => return Err(CmRefusal::PathOption.into()),
            (level, name) => return Err(CmRefusal::UnknownOption { level, name }.into()),
        }
        Ok(())
    }

    /// Moves an id and its unread events to this channel.
    pub(super) fn migrate(&mut self, request: IdQuery) -> Result<(), Refusal> {
        let inode = self.program.inode(request.argument.cast_signed());
        let from = inode.and_then(|inode| self.files.find(inode, FileKind::RdmaCm));
        let id = self
            .cm
            .ids
            .get(&request.id)
            .filter(|id| Some(id.file) == from && id.process == self.process);
        let id = *id.ok_or(CmRefusal::UnknownId(request.id))?;
        self.program.write(request.response, &id.reported)?;
        self.await_acknowledgements(request.id, &id);

        self.cm.move_id(request.id, self.file);
        for (key, event) in self.cm.events.remove(id.file, Owner::all_of(request.id)) {
            if let (_, Owner::Listener { request }) = key {
                self.cm.move_id(request, self.file);
            }
            self.cm.events.push(self.file, key, event);
        }
        Ok(())
    }

    pub(super) fn get_event(&mut self, response: u64) -> Result<(), Refusal> {
        let &mut ((handle, owner), event) =
            self.cm.events.oldest(self.file).ok_or(Refusal::NoEvent)?;
        self.program.write(response, &event)?;
        self.cm.events.pop(self.file);
        self.note_read(handle, name_of(&event))?;
        match (owner, &mut self.id(handle)?.state) {
            (Owner::Listener { .. }, State::Listening { room }) => *room += 1,
            (Owner::Membership(handle), _) => {
                self.cm.memberships.entry(handle).and_modify(|membership| membership.reported += 1);
            }
            _ => {}
        }
        Ok(())
    }

    /// librdmacm only counts acknowledgements. Taking each to be for the newest event finds the one that was forgotten.
    fn note_read(&mut self, handle: u32, name: &'static str) -> Result<(), Refusal> {
        let program = self.program;
        let id = self.id(handle)?;
        let completed =
            id.uid.and_then(|uid| program.read(uid.wrapping_add(EVENTS_COMPLETED)).ok());
        let held = id.reported.saturating_sub(completed.unwrap_or(0));
        id.reported = id.reported.wrapping_add(1);
        let names = self.cm.unacknowledged.entry(handle).or_default();
        names.truncate((held as usize).min(NAMED_EVENTS - 1));
        names.push(name);
        Ok(())
    }
}
