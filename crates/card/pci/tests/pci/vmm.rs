//! A VMM without a guest: RAM in a memfd, and the client's end of vfio-user.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Instant;

use ferrule_pci::{Board, Connection, Function};
use ferrule_protocol::packet;
use ferrule_transport::{DeviceId, DeviceSpec, Fabric, Gid, LinkLayer, PortSpec};
use rustix::fs::{MemfdFlags, memfd_create};

pub const RAM_SIZE: u64 = 2 << 20;
/// The file has this much before and after the RAM, which the card is not given.
pub const GUARD: u64 = 1 << 16;

pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const DEVICE_RESET: u16 = 13;
pub const NO_REPLY: u32 = 1 << 4;

pub type SharedFabric = Rc<RefCell<Fabric>>;

pub fn fabric() -> SharedFabric {
    Rc::new(RefCell::new(Fabric::new(Instant::now())))
}

pub struct Vmm {
    pub fabric: SharedFabric,
    pub device: DeviceId,
    /// The LID of port 1.
    pub lid: u16,
    function: Function,
    connection: Connection,
    socket: UnixStream,
    pub ram: File,
}

fn connect() -> (UnixStream, Connection) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    theirs.set_nonblocking(true).unwrap();
    (ours, Connection::new(theirs.into()))
}

pub fn header(command: u16, flags: u32, body_length: usize) -> Vec<u8> {
    let size = u32::try_from(16 + body_length).unwrap();
    [u32::from(command) << 16, size, flags, 0].map(u32::to_ne_bytes).concat()
}

pub fn access(bar: u32, offset: u64, count: usize) -> Vec<u8> {
    let count = u32::try_from(count).unwrap();
    [&offset.to_ne_bytes()[..], &bar.to_ne_bytes(), &count.to_ne_bytes()].concat()
}

pub fn dma_map(offset: u64, address: u64, size: u64) -> Vec<u8> {
    [3 << 32 | 32, offset, address, size].map(u64::to_ne_bytes).concat()
}

impl Vmm {
    pub fn new(fabric: &SharedFabric, guest: u8, link_layer: LinkLayer) -> Self {
        let lid = 2 * u16::from(guest) + 1;
        let port = |index: u8| PortSpec {
            link_layer,
            lid: if link_layer == LinkLayer::InfiniBand { lid + u16::from(index) } else { 0 },
            gids: vec![Gid([2 * guest + index + 1; 16])],
            pkeys: vec![0xffff],
            mac: [2, 0, 0, 0, guest, index + 1],
            mtu: 4096,
        };
        let device = fabric.borrow_mut().add_device(DeviceSpec {
            name: "mlx4_0".to_owned(),
            ports: vec![port(0), port(1)],
            max_message: 1 << 30,
            clock_khz: 427_000,
        });
        let board = Board {
            device,
            guest: guest.into(),
            node_guid: u64::from(guest) << 8,
            part_id: 4099,
            revision: 1,
            firmware: [2, 42, 5000],
            board_id: "TEST",
            fdr: true,
            large_entries: false,
            subnet_manager: false,
            traced: true,
        };
        let function = Function::new(&mut fabric.borrow_mut(), board).unwrap();
        let ram = File::from(memfd_create("ram", MemfdFlags::CLOEXEC).unwrap());
        let (socket, connection) = connect();
        let mut vmm =
            Self { fabric: Rc::clone(fabric), device, lid, function, connection, socket, ram };
        vmm.restart();
        vmm
    }

    /// Ends the VMM, and starts another with fresh RAM.
    pub fn restart(&mut self) {
        self.function.unplug(&mut self.fabric.borrow_mut());
        (self.socket, self.connection) = connect();
        self.ram.set_len(0).and_then(|()| self.ram.set_len(RAM_SIZE + 2 * GUARD)).unwrap();
        let ram = self.ram.try_clone().unwrap();
        self.ask(DMA_MAP, &dma_map(GUARD, 0, RAM_SIZE), &[ram.as_fd()]).unwrap();
    }

    /// Gives all that the card answers, or `None` if it hangs up.
    pub fn send(&mut self, bytes: &[u8], descriptors: &[BorrowedFd]) -> Option<Vec<u8>> {
        packet::send(&self.socket, bytes, &[], descriptors).unwrap();
        self.connection.serve(&mut self.function, &mut self.fabric.borrow_mut()).ok()?;
        let mut replies = Vec::new();
        self.socket.read_to_end(&mut replies).unwrap_err();
        Some(replies)
    }

    /// Gives the reply's body, or its errno.
    pub fn ask(&mut self, command: u16, body: &[u8], fds: &[BorrowedFd]) -> Result<Vec<u8>, i32> {
        let reply = self.send(&[&header(command, 0, body.len()), body].concat(), fds).unwrap();
        match i32::from_ne_bytes(reply[12..16].try_into().unwrap()) {
            0 => Ok(reply[16..].to_vec()),
            errno => Err(errno),
        }
    }

    pub fn store(&mut self, bar: u32, offset: u64, bytes: &[u8]) {
        self.ask(REGION_WRITE, &[&access(bar, offset, bytes.len()), bytes].concat(), &[]).unwrap();
    }

    pub fn load(&mut self, bar: u32, offset: u64, count: usize) -> Vec<u8> {
        self.ask(REGION_READ, &access(bar, offset, count), &[]).unwrap().split_off(16)
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) {
        assert!(address + bytes.len() as u64 <= RAM_SIZE);
        self.ram.write_all_at(bytes, GUARD + address).unwrap();
    }

    pub fn peek(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.ram.read_exact_at(&mut bytes, GUARD.wrapping_add(address)).unwrap();
        bytes
    }

    pub fn guards_are_untouched(&self) -> bool {
        let zeros = vec![0; usize::try_from(GUARD).unwrap()];
        [GUARD.wrapping_neg(), RAM_SIZE].iter().all(|&start| self.peek(start, zeros.len()) == zeros)
    }

    /// Lets the card do what falls due by `now`, as its event loop would.
    pub fn advance(&mut self, now: Instant) {
        let mut fabric = self.fabric.borrow_mut();
        fabric.advance(now);
        self.function.serve_interrupts(&mut fabric);
    }

    pub fn findings(&self) -> Vec<String> {
        self.fabric.borrow_mut().take_findings().iter().map(ToString::to_string).collect()
    }
}
