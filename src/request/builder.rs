//! For library users: a send request, for programs that use the builders without a device.

use std::fmt;

use super::{AddressVector, Binding, Data, Opcode, Remote, SendFlags, Sge};
use crate::endian::Be32;
use crate::format::Format;

/// The way to another port, in the form that one kind of card reads. Any other kind refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressHandle {
    pub(crate) format: Format,
    pub(crate) vector: AddressVector,
}

impl AddressHandle {
    /// What it puts into a datagram segment.
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The way to the port.
    pub ah: AddressHandle,
    /// The QP on that port: 24 bits.
    pub qp_num: u32,
    /// The Q_Key of that QP.
    pub qkey: u32,
}

/// A request to send, as `struct ibv_send_wr` describes one.
///
/// Start with the constructor for the operation, and add to it:
/// `SendRequest::send().flags(SendFlags::SIGNALED).gather(&entries)`. Building a WQE from it fails
/// if it has a part that the QP would ignore.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct SendRequest<'a> {
    pub(crate) opcode: Opcode,
    pub(crate) flags: SendFlags,
    pub(crate) data: Data<'a>,
    pub(crate) immediate: Be32,
    /// Also holds the key to invalidate.
    pub(crate) remote: Remote,
    pub(crate) compare_add: u64,
    pub(crate) swap: u64,
    pub(crate) binding: Binding,
    pub(crate) destination: Option<Destination>,
    pub(crate) remote_srqn: Option<u32>,
    pub(crate) destination_mac: Option<[u8; 6]>,
}

impl<'a> SendRequest<'a> {
    fn new(opcode: Opcode, remote: Remote) -> Self {
        Self {
            opcode,
            flags: SendFlags::default(),
            data: Data::Gather(&[]),
            immediate: Be32::ZERO,
            remote,
            compare_add: 0,
            swap: 0,
            binding: Binding::default(),
            destination: None,
            remote_srqn: None,
            destination_mac: None,
        }
    }

    /// A send.
    pub fn send() -> Self {
        Self::new(Opcode::Send, Remote::default())
    }

    /// A send whose receiver also gets `immediate` in its completion.
    pub fn send_with_immediate(immediate: Be32) -> Self {
        Self { opcode: Opcode::SendImmediate, immediate, ..Self::send() }
    }

    /// A send that also invalidates the receiver's key `rkey`.
    pub fn send_with_invalidate(rkey: u32) -> Self {
        Self::new(Opcode::SendInvalidate, Remote { address: 0, rkey })
    }

    /// An RDMA write.
    pub fn write(remote: Remote) -> Self {
        Self::new(Opcode::Write, remote)
    }

    /// An RDMA write that also completes a receive with `immediate`.
    pub fn write_with_immediate(remote: Remote, immediate: Be32) -> Self {
        Self { immediate, ..Self::new(Opcode::WriteImmediate, remote) }
    }

    /// An RDMA read. Its entries say where the data lands.
    pub fn read(remote: Remote) -> Self {
        Self::new(Opcode::Read, remote)
    }

    /// An atomic that stores `swap` at `remote` if it finds `compare` there.
    pub fn compare_swap(remote: Remote, compare: u64, swap: u64) -> Self {
        Self { compare_add: compare, swap, ..Self::new(Opcode::CompareSwap, remote) }
    }

    /// An atomic that adds `addend` at `remote`.
    pub fn fetch_add(remote: Remote, addend: u64) -> Self {
        Self { compare_add: addend, ..Self::new(Opcode::FetchAdd, remote) }
    }

    /// Invalidates the local key `rkey`.
    pub fn local_invalidate(rkey: u32) -> Self {
        Self::new(Opcode::LocalInvalidate, Remote { address: 0, rkey })
    }

    /// Binds a memory window.
    pub fn bind(binding: Binding) -> Self {
        Self { binding, ..Self::new(Opcode::BindWindow, Remote::default()) }
    }

    /// Adds flags.
    pub fn flags(self, flags: SendFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Sets the data to these entries of registered memory.
    pub fn gather(self, entries: &'a [Sge]) -> Self {
        Self { data: Data::Gather(entries), ..self }
    }

    /// Sets the data to bytes that are copied into the WQE itself. Each piece counts as an entry.
    pub fn inline(self, pieces: &'a [&'a [u8]]) -> Self {
        Self { data: Data::Inline(pieces), ..self }
    }

    /// The destination of a datagram. UD QPs need it, and the others refuse it.
    pub fn to(self, destination: Destination) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// The number of the remote SRQ. XRC QPs need it, and the others refuse it.
    pub fn to_srq(self, number: u32) -> Self {
        Self { remote_srqn: Some(number), ..self }
    }

    /// The address that starts the Ethernet frame, which ConnectX wants in the control segment.
    /// Raw-packet QPs need it, and the others refuse it.
    pub fn to_mac(self, mac: [u8; 6]) -> Self {
        Self { destination_mac: Some(mac), ..self }
    }
}

/// Shows only the fields that the operation has.
impl fmt::Debug for SendRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = f.debug_struct("SendRequest");
        out.field("opcode", &self.opcode).field("flags", &self.flags);
        match self.opcode {
            Opcode::Send | Opcode::SendImmediate => &mut out,
            Opcode::Write | Opcode::WriteImmediate | Opcode::Read => {
                out.field("remote", &self.remote)
            }
            Opcode::CompareSwap => out
                .field("remote", &self.remote)
                .field("compare", &self.compare_add)
                .field("swap", &self.swap),
            Opcode::FetchAdd => out.field("remote", &self.remote).field("add", &self.compare_add),
            Opcode::LocalInvalidate | Opcode::SendInvalidate => {
                out.field("rkey", &format_args!("{:#x}", self.remote.rkey))
            }
            Opcode::BindWindow => out.field("binding", &self.binding),
        };
        if self.opcode.has_immediate() {
            out.field("immediate", &self.immediate);
        }
        if let Some(destination) = &self.destination {
            out.field("to", destination);
        }
        if let Some(srqn) = self.remote_srqn {
            out.field("to_srq", &format_args!("{srqn:#x}"));
        }
        if let Some(mac) = self.destination_mac {
            out.field("to_mac", &format_args!("{mac:02x?}"));
        }
        match self.data {
            Data::Gather(sges) => out.field("gather", &sges),
            Data::Inline(pieces) => out.field("inline", &format_args!("{pieces:02x?}")),
        }
        .finish()
    }
}
