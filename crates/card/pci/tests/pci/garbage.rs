//! Seeded garbage never brings the card down, never reaches beyond the guest's RAM, and leaves a
//! card that works after a reboot. Most of it is a valid input with a few bytes changed, which
//! gets further than noise does.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrule_transport::LinkLayer::{self, Ethernet, InfiniBand};

use crate::driver::*;
use crate::vmm::*;

const SEEDS: u64 = 60;
const STEPS: usize = 150;

/// Changes a few of the first `reach` bytes, often to the values at which sums overflow.
fn spoil(rng: &mut Rng, bytes: &mut [u8], reach: usize) {
    for _ in 0..rng.usize(..4) {
        let at = rng.usize(..reach.min(bytes.len()));
        match rng.u8(..4) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = rng.u8(..),
            2 => {
                bytes.iter_mut().skip(at & !3).take(rng.usize(1..=8)).for_each(|byte| *byte = 0xff)
            }
            _ => bytes[at] = 0,
        }
    }
}

fn edgy(rng: &mut Rng) -> u64 {
    let near = [0, RAM_SIZE, 1 << 32, 1 << 58, 12 << 58, 1 << 63, rng.u64(..)];
    rng.choice(near).unwrap().wrapping_add_signed(rng.i64(-64..64))
}

/// The commands that set up a guest with some of everything.
fn valid_commands(link_layer: LinkLayer, lid: u16) -> Vec<Command> {
    let flow =
        fields(&[(7, &[2]), (8, &[0, 0, 2, 9]), (16, &[12, 0, 0xe0, 1]), (64, &[6, 0, 0xe0, 6])]);
    let of_link = match link_layer {
        InfiniBand => {
            [connect(0x208, RC, 1, lid + 1, 0x209), connect(0x209, RC, 2, lid, 0x208)].concat()
        }
        Ethernet => {
            let tables = [0, 2, 5].map(|table| command(SET_ETHERNET_PORT, table << 8 | 1, &[]));
            let flow = command(ATTACH_FLOW, 22, &[(0, &flow)]);
            [ethernet_pair(), rss_qp(0x20b, 0x207), tables.into(), vec![flow]].concat()
        }
    };
    let window = command(SW2HW_MPT, 0x101, &[(8, &[0, 0, 1, 1])]);
    let group = command(WRITE_MCG, 1, &[(7, &[1]), (16, &[0xff; 16]), (32, &[0, 0, 2, 10])]);
    let set_pkeys = command(MAD_IFC, 1, &[(0, &[1, 1, 1, 2]), (17, &[0x16]), (64, &[0xff; 2])]);
    let set_port_info =
        command(MAD_IFC, 2, &[(0, &[1, 1, 1, 2]), (17, &[0x15]), (80, &(lid + 1).to_be_bytes())]);
    let others = vec![window, group, set_pkeys, set_port_info];
    [of_link, special_pair(), connect(0x20a, UD, 1, 0, 0), others].concat()
}

/// Gives the status, if the step was a command.
fn misbehave(rng: &mut Rng, vmm: &mut Vmm, valid: &[Command]) -> Option<u8> {
    let qpn = rng.choice([0x200, 0x201, 0x208, 0x209, 0x20a]).unwrap();
    let mut command = rng.choice(valid).unwrap().clone();
    match rng.u8(..10) {
        0 | 1 => {
            spoil(rng, &mut command.inbox, if command.opcode < RST2INIT { 64 } else { 216 });
            command.modifier += rng.u32(..3);
            return Some(vmm.post(&command));
        }
        2 => {
            // A QP whose context is spoilt from the start.
            vmm.post_raw(TO_RESET, qpn, 0, 0);
            let service = rng.choice([RC, 1, UD, 6, MLX]).unwrap();
            let mut commands = connect(qpn, service, 1, vmm.lid, qpn);
            commands.iter_mut().for_each(|command| spoil(rng, &mut command.inbox, 216));
            return commands.iter().map(|command| vmm.post(command)).max();
        }
        3 => {
            let opcode = if rng.u8(..16) == 0 { rng.u32(0xff6..=0xfff) } else { rng.u32(9..0x68) };
            command.opcode = opcode | rng.u32(..2) << 12 | u32::from(rng.bool()) << 22;
            return Some(vmm.post(&command));
        }
        4 => {
            let modifier = if rng.bool() { command.modifier } else { rng.u32(..) };
            return Some(vmm.post_raw(command.opcode, modifier, edgy(rng), edgy(rng)));
        }
        5 => vmm.poke(MTTS + 8 * rng.u64(..40), &(edgy(rng) | 1).to_be_bytes()),
        6 => {
            let mut bytes = vec![0; rng.choice([1, 4, 8, 64]).unwrap()];
            rng.fill(&mut bytes);
            let page = rng.choice([1, u64::from(UAR), 1024 + u64::from(UAR)]).unwrap();
            let within = rng.choice([0, 8, 0x14, 0x20, 0x800, 0xfc0]).unwrap();
            vmm.store(2, page * 4096 + within, &bytes);
        }
        7 => vmm.poke(DBRECS + rng.u64(..128), &[rng.u8(..)]),
        _ => {
            let mut wqe = match qpn {
                0x200 => smp_wqe(),
                _ if rng.u8(..3) == 0 => large_send_wqe(100, 250),
                _ => send_wqe(0xe, &sge(0, 60)),
            };
            spoil(rng, &mut wqe, 80);
            let slot = rng.u32(..3);
            vmm.post_recv(qpn + 1, slot, 0x100, 0x100);
            vmm.post_send(qpn, slot.into(), &wqe);
        }
    }
    None
}

#[test]
fn garbage_in_commands_contexts_mtts_and_rings() {
    let mut statuses = BTreeSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let link_layer = if seed % 2 == 0 { InfiniBand } else { Ethernet };
        let fabric = fabric();
        let mut vmm = Vmm::new(&fabric, 0, link_layer);
        let valid = valid_commands(link_layer, vmm.lid);
        vmm.load_driver();
        vmm.run(&valid);

        let valid = [load(), valid].concat();
        for _ in 0..STEPS {
            statuses.extend(misbehave(&mut rng, &mut vmm, &valid));
        }
        vmm.advance(Instant::now() + Duration::from_secs(10));
        fabric.borrow().status();
        assert!(vmm.guards_are_untouched());

        vmm.restart();
        let status = fabric.borrow().status();
        assert_eq!((status.qps.len(), status.srqs, status.keys), (0, 0, 0));
        if link_layer == InfiniBand {
            vmm.prove_working();
        }
    }
    let expected = BTreeSet::from([0, 0x02, 0x03, 0x04, 0x09, 0x10, 0x40]);
    assert!(statuses.is_superset(&expected), "the garbage has become too tame: {statuses:x?}");
}

#[test]
fn garbage_in_vfio_user_messages() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let (mut answers, mut hang_ups) = (0, 0);
    let spare = std::fs::File::open("/dev/null").unwrap();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        vmm.prove_working();
        for _ in 0..STEPS {
            let offsets = [0, 0xff, 0x8_0680, 0x8_069c, 0xf_fffc, edgy(&mut rng)];
            let offset = rng.choice(offsets);
            let count = rng.choice([0, 1, 4, 28, 4096, u32::MAX as usize]).unwrap();
            let body = match rng.u8(..3) {
                0 => [access(rng.u32(..9), offset.unwrap(), count), vec![rng.u8(..); 32]].concat(),
                1 => dma_map(edgy(&mut rng), edgy(&mut rng), edgy(&mut rng)),
                _ => [20, rng.u32(..64), rng.u32(..5), rng.u32(..20), rng.u32(..20)]
                    .map(u32::to_ne_bytes)
                    .concat(),
            };
            let mut message = [header(rng.u16(..16), 0, body.len()), body].concat();
            if rng.u8(..16) == 0 {
                spoil(&mut rng, &mut message, 48);
                message.truncate(rng.usize(1..64));
            }
            let descriptors = vec![spare.as_fd(); rng.usize(..3)];
            match vmm.send(&message, &descriptors) {
                Some(reply) => answers += usize::from(!reply.is_empty()),
                None => {
                    hang_ups += 1;
                    vmm.restart();
                }
            }
        }
        assert!(vmm.guards_are_untouched());
        vmm.restart();
    }
    assert!(answers > 1000 && hang_ups > 10, "{answers} answers, {hang_ups} hang-ups");
}
