//! As much of a driver as it takes to pass a message. Its offsets are those of Linux's headers.

use std::time::Instant;

use etherparse::PacketBuilder;

use crate::vmm::Vmm;

pub const INIT_HCA: u32 = 0x7;
pub const CLOSE_HCA: u32 = 0x8;
pub const SET_ETHERNET_PORT: u32 = 1 << 12 | 0xc;
pub const SW2HW_MPT: u32 = 0xd;
pub const SW2HW_CQ: u32 = 0x16;
pub const RST2INIT: u32 = 0x19;
pub const INIT2RTR: u32 = 0x1a;
pub const RTR2RTS: u32 = 0x1b;
pub const TO_RESET: u32 = 0x21;
pub const MAD_IFC: u32 = 0x24;
pub const WRITE_MCG: u32 = 0x26;
pub const ATTACH_FLOW: u32 = 0x65;

pub const RC: u8 = 0;
pub const UD: u8 = 3;
pub const MLX: u8 = 7;

const HCR: u64 = 0x8_0680;
pub const UAR: u32 = 130;
pub const KEY: u32 = 0x1_0000;

// Bus addresses.
const INBOX: u64 = 0x1000;
pub const OUTBOX: u64 = 0x2000;
pub const DBRECS: u64 = 0x3000;
pub const MTTS: u64 = 0x1_0000;
/// MTT `n` leads to the `n`th page from here.
pub const PAGES: u64 = 0x10_0000;

// The first MTTs of buffers. Each QP has one page, with 16 sends and then 16 receives.
const EQ_PAGE: u64 = 0;
const CQ_PAGE: u64 = 1;
const SRQ_PAGE: u64 = 2;
const REGION_PAGE: u64 = 32;
/// The bus address of the region's first byte, whose iova is 0.
pub const REGION: u64 = PAGES + REGION_PAGE * 4096;

pub fn queue_of(qpn: u32) -> u64 {
    PAGES + u64::from(8 + qpn % 16) * 4096
}

pub fn fields(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; 512];
    fields.iter().for_each(|(at, field)| bytes[*at..at + field.len()].copy_from_slice(field));
    bytes
}

fn mtt(page: u64) -> [u8; 8] {
    (8 * page).to_be_bytes()
}

#[derive(Clone)]
pub struct Command {
    /// With the variant from bit 12 up.
    pub opcode: u32,
    pub modifier: u32,
    pub inbox: Vec<u8>,
}

pub fn command(opcode: u32, modifier: u32, inbox: &[(usize, &[u8])]) -> Command {
    Command { opcode, modifier, inbox: fields(inbox) }
}

/// Sets up ICM, an EQ, a CQ, an SRQ, a region and the special QPs' numbers.
pub fn load() -> Vec<Command> {
    let rights_and_region = 0xf900u32.to_be_bytes();
    vec![
        command(0xffa, 1, &[(8, &(MTTS | 4).to_be_bytes())]),
        command(INIT_HCA, 0, &[(0xd7, &[12]), (0xf0, &0x8000u64.to_be_bytes())]),
        command(0x13, 4, &[(12, &[7]), (24, &mtt(EQ_PAGE))]),
        command(0x12, 4, &[]),
        command(
            SW2HW_CQ,
            0x80,
            &[
                (12, &(7 << 24 | UAR).to_be_bytes()),
                (23, &[4]),
                (24, &mtt(CQ_PAGE)),
                (56, &DBRECS.to_be_bytes()),
            ],
        ),
        command(
            0x35,
            0x40,
            &[(0, &[4]), (4, &[1]), (16, &mtt(SRQ_PAGE)), (40, &(DBRECS + 8).to_be_bytes())],
        ),
        command(
            SW2HW_MPT,
            KEY >> 8,
            &[
                (0, &rights_and_region),
                (8, &KEY.rotate_right(8).to_be_bytes()),
                (24, &0x8000u64.to_be_bytes()),
                (44, &mtt(REGION_PAGE)),
                (56, &12u32.to_be_bytes()),
            ],
        ),
        command(0x23, 0x200, &[]),
    ]
}

fn dbrec_of(qpn: u32) -> u64 {
    DBRECS + 64 + u64::from(qpn % 16) * 4
}

/// Takes a QP to RTS.
pub fn connect(qpn: u32, service: u8, port: u8, dlid: u16, dest_qpn: u32) -> Vec<Command> {
    let context = fields(&[
        (1, &[service, 3 << 3]),
        (8, &[3 << 5, 4 << 3, 0x80 | 4 << 3 | 2]),
        (12, &UAR.to_be_bytes()),
        (20, &dest_qpn.to_be_bytes()),
        (30, &dlid.to_be_bytes()),
        (32, &[1 << 3]),
        (56, &[(port - 1) << 6]),
        (112, &[8 << 4]),
        (124, &0x80u32.to_be_bytes()),
        (146, &[0xe0]),
        (156, &0x80u32.to_be_bytes()),
        (160, &dbrec_of(qpn).to_be_bytes()),
        (200, &mtt((queue_of(qpn) - PAGES) / 4096)),
    ]);
    [RST2INIT, INIT2RTR, RTR2RTS].map(|opcode| command(opcode, qpn, &[(8, &context[..256])])).into()
}

/// Two raw-packet QPs, of which the one on port 2 takes the frames that no other rule does.
pub fn ethernet_pair() -> Vec<Command> {
    let default = command(ATTACH_FLOW, 4, &[(2, &[1]), (7, &[2]), (8, &[0, 0, 2, 9])]);
    [connect(0x208, MLX, 1, 0, 0), connect(0x209, MLX, 2, 0, 0), vec![default]].concat()
}

/// A rule that gives every frame on port 2 to a QP.
pub fn take_all(qpn: u32) -> Command {
    command(ATTACH_FLOW, 4, &[(7, &[2]), (8, &qpn.to_be_bytes())])
}

/// Of the addresses of `large_send_wqe`, in the first example of Microsoft's RSS verification suite.
pub const RSS_HASH: u32 = 0x323e_8fc2;

/// A QP that spreads port 2's frames by their IPv4 addresses, over four QPs from `first` on.
pub fn rss_qp(qpn: u32, first: u32) -> Vec<Command> {
    let mut commands = connect(qpn, MLX, 2, 0, 0);
    let context = &mut commands[0].inbox[8..];
    (context[2], context[71]) = (0x38, 0x20);
    context[60..64].copy_from_slice(&(2 << 24 | first).to_be_bytes());
    context[72..84].copy_from_slice(b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d");
    [commands, vec![take_all(qpn)]].concat()
}

/// Asks for the region's first `length` bytes to be sent as TCP segments, with no completion.
pub fn large_send_wqe(mss: u16, length: usize) -> Vec<u8> {
    let mut segment = [mss, 54].map(u16::to_be_bytes).concat();
    let ip =
        PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([66, 9, 149, 187], [161, 142, 100, 80], 64);
    ip.tcp(2794, 1766, 0, 512).write(&mut segment, &[]).unwrap();
    segment.resize(64, 0);
    let mut wqe = send_wqe(0x2, &[segment, sge(0, length)].concat());
    wqe[3] = 0x4e;
    wqe
}

/// QP0 of each port. That of port 1 has 8 send slots of 128 bytes.
pub fn special_pair() -> Vec<Command> {
    let mut commands = [connect(0x200, MLX, 1, 0, 0), connect(0x201, MLX, 2, 0, 0)].concat();
    commands[0].inbox[8 + 10] = 0x80 | 3 << 3 | 3;
    commands
}

/// An LRH with the permissive LID, a BTH and a DETH; the region's first 3 bytes; room for the ICRC.
pub fn smp_wqe() -> Vec<u8> {
    let headers = fields(&[(0, &[0x80, 0, 0, 28]), (4, &[0xf0, 2, 0xff, 0xff]), (12, &[0x64])]);
    let icrc = fields(&[(0, &[0x80, 0, 0, 4])]);
    send_wqe(0, &[&headers[..32], &sge(0, 3), &icrc[..16]].concat())
}

/// A data segment in the region.
pub fn sge(iova: u64, length: usize) -> Vec<u8> {
    let length = u32::try_from(length).unwrap();
    [&length.to_be_bytes()[..], &KEY.to_be_bytes(), &iova.to_be_bytes()].concat()
}

/// A send WQE of the first lap: its control segment, and `segments`.
pub fn send_wqe(flags: u32, segments: &[u8]) -> Vec<u8> {
    let units = u32::try_from(1 + segments.len() / 16).unwrap();
    [&[0x0a, units, flags, 0].map(u32::to_be_bytes).concat(), segments].concat()
}

impl Vmm {
    /// Gives the command's status.
    pub fn post(&mut self, command: &Command) -> u8 {
        self.poke(INBOX, &command.inbox);
        self.post_raw(command.opcode, command.modifier, INBOX, OUTBOX)
    }

    pub fn post_raw(&mut self, opcode: u32, modifier: u32, input: u64, output: u64) -> u8 {
        let control = (1 << 23 | opcode).to_be_bytes();
        let (input, modifier, output) =
            (input.to_be_bytes(), modifier.to_be_bytes(), output.to_be_bytes());
        self.store(0, HCR, &[&input[..], &modifier, &output, &[0; 4], &control].concat());
        let control = self.load(0, HCR + 24, 4);
        assert_eq!(control[1] & 0x80, 0, "the go bit of command {opcode:#x}");
        control[0]
    }

    pub fn run(&mut self, commands: &[Command]) {
        for command in commands {
            if command.opcode == RST2INIT {
                self.poke(queue_of(command.modifier), &[0xff; 1024]);
                self.poke(dbrec_of(command.modifier), &[0; 4]);
            }
            assert_eq!(self.post(command), 0, "{:#x}: {:?}", command.opcode, self.findings());
        }
    }

    pub fn load_driver(&mut self) {
        let mtts = (0..64).flat_map(|page| (PAGES + page * 4096 + 1).to_be_bytes());
        self.poke(MTTS, &mtts.collect::<Vec<u8>>());
        self.poke(DBRECS, &[0; 4096]);
        self.run(&load());
    }

    /// Posts the QP's receive number `index`.
    pub fn post_recv(&self, qpn: u32, index: u32, iova: u64, length: usize) {
        self.poke(queue_of(qpn) + 1024 + u64::from(index) * 16, &sge(iova, length));
        self.poke(dbrec_of(qpn), &(index + 1).to_be_bytes());
    }

    pub fn post_send(&mut self, qpn: u32, slot: u64, wqe: &[u8]) {
        self.poke(queue_of(qpn) + 64 * slot, wqe);
        self.store(2, u64::from(UAR) * 4096 + 0x14, &(qpn << 8).to_be_bytes());
        self.advance(Instant::now());
    }

    /// The entries of the first lap that the card has written.
    fn entries(&self, page: u64) -> Vec<Vec<u8>> {
        let entries = self.peek(PAGES + page * 4096, 4096);
        entries.chunks(32).take_while(|entry| entry[31] & 0x80 == 0).map(Vec::from).collect()
    }

    pub fn cqes(&self) -> Vec<Vec<u8>> {
        self.entries(CQ_PAGE)
    }

    pub fn eqes(&self) -> Vec<Vec<u8>> {
        self.entries(EQ_PAGE)
    }

    /// Loads the driver, and passes a message between two RC QPs on different ports.
    pub fn prove_working(&mut self) {
        self.load_driver();
        self.run(&connect(0x208, RC, 1, self.lid + 1, 0x209));
        self.run(&connect(0x209, RC, 2, self.lid, 0x208));
        self.poke(REGION, b"across a page");
        self.post_recv(0x209, 0, 0xffc, 64);
        self.post_send(0x208, 0, &send_wqe(0xc, &sge(0, 13)));
        assert_eq!(self.peek(REGION + 0xffc, 13), b"across a page");
        assert_eq!(self.cqes().iter().map(|cqe| cqe[31]).collect::<Vec<_>>(), [0x01, 0x4a]);
    }
}
