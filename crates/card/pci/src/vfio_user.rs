//! The device's end of the vfio-user protocol, on a socket that never blocks.
//!
//! The `vfio_user` crate would do for a device with a thread of its own and a VMM that it trusts.
//! It waits for each message, and panics on a malformed one, which would take the whole fabric down.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ferrule_protocol::packet;
use ferrule_transport::Fabric;
use rustix::io::{self, Errno};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::function::{Function, Region};

// Commands.
const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const DEVICE_GET_INFO: u16 = 4;
const DEVICE_GET_REGION_INFO: u16 = 5;
const DEVICE_GET_IRQ_INFO: u16 = 7;
const DEVICE_SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const DEVICE_RESET: u16 = 13;

// The header's flags.
const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

// The rest are VFIO's own numbers.
const DMA_WRITABLE: u32 = 1 << 1;
const DMA_UNMAP_ALL: u32 = 0b110;
const RESETTABLE_PCI_DEVICE: u32 = 0b11;
const READABLE_AND_WRITABLE: u32 = 0b11;
const REGIONS: u32 = 9;
const IRQ_KINDS: u32 = 5;
const IRQ_INTX: u32 = 0;
const IRQ_MSIX: u32 = 2;
const IRQ_HAS_EVENTFD: u32 = 1;
const IRQ_UNMASK: u32 = 1 << 4;
const IRQ_TRIGGER: u32 = 1 << 5;

const LONGEST_ACCESS: usize = 4096;
const LONGEST_MESSAGE: usize = 2 * LONGEST_ACCESS;
const CAPABILITIES: &[u8] = b"{\"capabilities\":{\"max_msg_fds\":1,\"max_data_xfer_size\":4096}}\0";
/// After this many reads the fabric's other users have their turn.
const READS_PER_TURN: usize = 128;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    id: u16,
    command: u16,
    size: u32,
    flags: u32,
    errno: i32,
}

#[derive(FromBytes)]
#[repr(C)]
struct DmaMap {
    _argsz: u32,
    flags: u32,
    offset: u64,
    address: u64,
    size: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DmaUnmap {
    argsz: u32,
    flags: u32,
    address: u64,
    size: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct DeviceInfo {
    argsz: u32,
    flags: u32,
    regions: u32,
    irq_kinds: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RegionInfo {
    argsz: u32,
    flags: u32,
    index: u32,
    capabilities: u32,
    size: u64,
    offset: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct IrqInfo {
    argsz: u32,
    flags: u32,
    index: u32,
    count: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct SetIrqs {
    _argsz: u32,
    flags: u32,
    index: u32,
    start: u32,
    count: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Access {
    offset: u64,
    region: u32,
    count: u32,
}

/// A VMM's connection.
pub struct Connection {
    socket: OwnedFd,
    /// What has come of the next message.
    message: Vec<u8>,
    descriptor: Option<OwnedFd>,
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Connection {
    /// `socket` must not block.
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, message: Vec::new(), descriptor: None }
    }

    /// Answers the messages that have come. After an error the connection is of no more use: the
    /// VMM has gone, has lost the messages' boundaries, or reads no replies.
    pub fn serve(&mut self, function: &mut Function, fabric: &mut Fabric) -> io::Result<()> {
        for _ in 0..READS_PER_TURN {
            match self.receive() {
                Ok(Some(header)) => self.answer(header, function, fabric)?,
                Ok(None) => {}
                Err(Errno::AGAIN) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn header(&self) -> io::Result<Option<Header>> {
        let Ok((header, _)) = Header::read_from_prefix(&self.message) else { return Ok(None) };
        let possible = (size_of::<Header>()..=LONGEST_MESSAGE).contains(&(header.size as usize));
        if possible { Ok(Some(header)) } else { Err(Errno::PROTO) }
    }

    /// Gives the header once the message is whole. It never reads into the next message, whose
    /// descriptor would then be taken for this one's.
    fn receive(&mut self) -> io::Result<Option<Header>> {
        let had = self.message.len();
        let wanted = self.header()?.map_or(size_of::<Header>(), |header| header.size as usize);
        self.message.resize(wanted, 0);
        let received = packet::receive(&self.socket, &mut self.message[had..]);
        self.message.truncate(had + received.as_ref().map_or(0, |received| received.length));
        if let [Some(descriptor), _] = received?.descriptors {
            self.descriptor = Some(descriptor);
        }
        Ok(self.header()?.filter(|header| header.size as usize == self.message.len()))
    }

    fn answer(
        &mut self,
        header: Header,
        function: &mut Function,
        fabric: &mut Fabric,
    ) -> io::Result<()> {
        let body = &self.message[size_of::<Header>()..];
        let outcome = carry_out(header, body, self.descriptor.take(), function, fabric);
        self.message.clear();
        if header.flags & NO_REPLY != 0 {
            return Ok(());
        }
        let (flags, errno, body) = match outcome {
            Ok(body) => (REPLY, 0, body),
            Err(errno) => (REPLY | ERROR, errno.raw_os_error(), Vec::new()),
        };
        let size = u32::try_from(size_of::<Header>() + body.len()).or(Err(Errno::MSGSIZE))?;
        packet::send(&self.socket, Header { size, flags, errno, ..header }.as_bytes(), &body, &[])
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> io::Result<(T, &[u8])> {
    T::read_from_prefix(body).or(Err(Errno::INVAL))
}

fn region(index: u32) -> Option<Region> {
    match index {
        0 => Some(Region::Registers),
        2 => Some(Region::Doorbells),
        7 => Some(Region::Config),
        _ => None,
    }
}

impl Access {
    fn checked_region(&self) -> io::Result<Region> {
        let end = self.offset.checked_add(self.count.into()).ok_or(Errno::INVAL)?;
        let fits = |region: &Region| end <= region.size() && self.count as usize <= LONGEST_ACCESS;
        region(self.region).filter(fits).ok_or(Errno::INVAL)
    }
}

fn eventfds(function: &mut Function, kind: u32) -> &mut [Option<OwnedFd>] {
    match kind {
        IRQ_INTX => &mut function.interrupts.intx,
        IRQ_MSIX => &mut function.interrupts.msix,
        _ => &mut [],
    }
}

/// Gives the body of the reply.
fn carry_out(
    header: Header,
    body: &[u8],
    descriptor: Option<OwnedFd>,
    function: &mut Function,
    fabric: &mut Fabric,
) -> io::Result<Vec<u8>> {
    Ok(match header.command {
        VERSION => [[0u16, 0].as_bytes(), CAPABILITIES].concat(),
        DEVICE_GET_INFO => {
            let flags = RESETTABLE_PCI_DEVICE;
            DeviceInfo { argsz: 16, flags, regions: REGIONS, irq_kinds: IRQ_KINDS }
                .as_bytes()
                .into()
        }
        DEVICE_GET_REGION_INFO => {
            let index = parse::<RegionInfo>(body)?.0.index;
            let (flags, size) =
                region(index).map_or((0, 0), |region| (READABLE_AND_WRITABLE, region.size()));
            RegionInfo { argsz: 32, flags, index, capabilities: 0, size, offset: 0 }
                .as_bytes()
                .into()
        }
        DEVICE_GET_IRQ_INFO => {
            let index = parse::<IrqInfo>(body)?.0.index;
            let count = u32::try_from(eventfds(function, index).len()).unwrap_or_default();
            IrqInfo { argsz: 16, flags: IRQ_HAS_EVENTFD, index, count }.as_bytes().into()
        }
        DEVICE_SET_IRQS => set_irqs(function, &parse(body)?.0, descriptor).map(|()| Vec::new())?,
        DMA_MAP => {
            let DmaMap { flags, offset, address, size, .. } = parse(body)?.0;
            // ROMs and other devices' registers come without a descriptor, and take no DMA.
            if let Some(file) = descriptor {
                let writable = flags & DMA_WRITABLE != 0;
                function.memory.map_ram(address, size, file.into(), offset, writable)?;
            }
            Vec::new()
        }
        DMA_UNMAP => {
            let request: DmaUnmap = parse(body)?.0;
            match request.flags & DMA_UNMAP_ALL {
                0 => function.memory.unmap_ram(request.address, request.size),
                _ => function.memory.unmap_ram(0, u64::MAX),
            }
            request.as_bytes().into()
        }
        REGION_READ => {
            let access: Access = parse(body)?.0;
            let region = access.checked_region()?;
            let mut bytes = vec![0; access.count as usize];
            function.read(fabric, region, access.offset, &mut bytes);
            [access.as_bytes(), &bytes].concat()
        }
        REGION_WRITE => {
            let (access, bytes) = parse::<Access>(body)?;
            let bytes = bytes.get(..access.count as usize).ok_or(Errno::INVAL)?;
            let posted = header.flags & NO_REPLY != 0;
            function.write(fabric, access.checked_region()?, access.offset, bytes, posted);
            access.as_bytes().into()
        }
        DEVICE_RESET => {
            function.reset(fabric);
            Vec::new()
        }
        _ => return Err(Errno::NOTSUP),
    })
}

fn set_irqs(function: &mut Function, set: &SetIrqs, eventfd: Option<OwnedFd>) -> io::Result<()> {
    if set.flags & IRQ_UNMASK != 0 && set.index == IRQ_INTX {
        function.interrupts.unmask_line();
    }
    if set.flags & IRQ_TRIGGER == 0 {
        return Ok(());
    }
    let all = eventfds(function, set.index);
    let chosen = match (set.start as usize, set.count as usize) {
        (_, 0) => all,
        (start, count) => all.get_mut(start..start + count).ok_or(Errno::INVAL)?,
    };
    chosen.fill_with(|| None);
    if let (Some(first), Some(eventfd)) = (chosen.first_mut(), eventfd) {
        io::ioctl_fionbio(&eventfd, true)?;
        *first = Some(eventfd);
    }
    Ok(())
}
