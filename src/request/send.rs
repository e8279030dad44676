//! A send request, for programs that use the builders without a device.

use super::{Access, Opcode, Remote, SendFlags, Sge};
use crate::endian::{Be32, Be64};

/// What an address handle puts into each datagram segment. Each family's `av` module makes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct AddressVector {
    /// The address vector itself; on Tavor, where to find it.
    pub(crate) words: [[Be64; 2]; 2],
    /// The VLAN tag and the MAC address, on Ethernet.
    pub(crate) ethernet: Be64,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The way to the port.
    pub av: AddressVector,
    /// The QP on that port.
    pub qp_num: u32,
    /// The Q_Key of that QP.
    pub qkey: u32,
}

/// What a memory window is bound to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// Whether the window is of type 2, and not of type 1.
    pub is_type_2: bool,
    /// The key that the window has from now on.
    pub new_rkey: u32,
    /// The key of the region under the window.
    pub lkey: u32,
    /// Where the window starts in the region.
    pub address: u64,
    /// 0 unbinds the window.
    pub length: u64,
    /// What peers may do through the window.
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data<'a, Piece = &'a [u8]> {
    Gather(&'a [Sge]),
    Inline(&'a [Piece]),
}

/// A request to send, as `struct ibv_send_wr` describes one.
///
/// Start with the constructor for the operation, and add to it:
/// `SendRequest::send().flags(SendFlags::SIGNALED).gather(&entries)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// The data is in registered memory.
    pub fn gather(self, entries: &'a [Sge]) -> Self {
        Self { data: Data::Gather(entries), ..self }
    }

    /// The data is copied into the WQE itself. Each piece counts as an entry.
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
