//! What `mlx4_en` and DPDK ask of an Ethernet port.

use ferrule_transport::LinkLayer::Ethernet;

use crate::driver::*;
use crate::vmm::*;

fn guest_with(commands: &[Command]) -> Vmm {
    let mut vmm = Vmm::new(&fabric(), 0, Ethernet);
    vmm.load_driver();
    vmm.run(commands);
    vmm
}

/// Sends the region's first bytes from QP 0x208, with no completion.
fn send_frame(vmm: &mut Vmm, slot: u64, length: usize) {
    vmm.post_send(0x208, slot, &send_wqe(0x2, &sge(0, length)));
}

fn word(cqe: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(cqe[offset..offset + 4].try_into().unwrap())
}

#[test]
fn a_frame_from_a_wqe_of_two_slots_gets_its_vlan_tag() {
    let mut vmm = guest_with(&ethernet_pair());
    let frame: Vec<u8> = (0..60).collect();
    vmm.poke(REGION, &frame);
    let pieces: Vec<u8> = (0..5).flat_map(|piece| sge(12 * piece, 12)).collect();
    let mut wqe = send_wqe(0xe, &pieces);
    wqe[4..7].copy_from_slice(&[0, 5, 0x40]);
    for (index, slot) in [(0, 0), (1, 2)] {
        let iova = 0x100 * u64::from(index + 1);
        vmm.post_recv(0x209, index, iova, 100);
        vmm.post_send(0x208, slot, &wqe);
        let tagged = [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat();
        assert_eq!(vmm.peek(REGION + iova, 64), tagged, "{:?}", vmm.findings());
    }
    assert_eq!(vmm.cqes()[3][24..26], [0, 2], "the second send is named by its first slot");
}

#[test]
fn a_large_send_arrives_in_segments_with_their_hash_type_and_checksum() {
    const IPV4_TCP_AND_CHECKSUMS: u32 = 1 << 22 | 1 << 26 | 1 << 28 | 1 << 2;
    let mut vmm = guest_with(&[ethernet_pair(), rss_qp(0x20a, 0x20c)].concat());
    vmm.run(&connect(0x20e, MLX, 2, 0, 0));
    (0..2).for_each(|index| vmm.post_recv(0x20e, index, 0x1000, 200));
    vmm.post_send(0x208, 0, &large_send_wqe(100, 130));

    let fields = |cqe: &Vec<u8>| [0, 4, 16, 20, 24].map(|offset| word(cqe, offset));
    let expected = |index: u32, length: u32| {
        [0x20e, RSS_HASH, IPV4_TCP_AND_CHECKSUMS, 54 + length, index << 16 | 0xffff]
    };
    let cqes: Vec<_> = vmm.cqes().iter().map(fields).collect();
    assert_eq!(cqes, [expected(0, 100), expected(1, 30)], "{:?}", vmm.findings());
}

#[test]
fn a_rule_for_a_qp_in_reset_drops_its_frames() {
    let mut vmm = guest_with(&[ethernet_pair(), vec![take_all(0x20a)]].concat());
    (0..2).for_each(|index| vmm.post_recv(0x209, index, 0x100, 100));
    send_frame(&mut vmm, 0, 60);
    vmm.run(&connect(0x20a, MLX, 2, 0, 0));
    vmm.post_recv(0x20a, 0, 0x100, 100);
    send_frame(&mut vmm, 1, 61);
    vmm.run(&[command(TO_RESET, 0x20a, &[])]);
    send_frame(&mut vmm, 2, 62);
    // A rule outlives neither its driver nor a reboot.
    let before = vmm.cqes();
    vmm.run(&[command(CLOSE_HCA, 0, &[])]);
    vmm.load_driver();
    vmm.run(&ethernet_pair());
    vmm.post_recv(0x209, 0, 0x100, 100);
    send_frame(&mut vmm, 0, 63);

    let arrivals = [before, vmm.cqes()].concat().into_iter();
    let arrivals: Vec<_> = arrivals.map(|cqe| (word(&cqe, 0), word(&cqe, 20))).collect();
    assert_eq!(arrivals, [(0x20a, 61), (0x209, 63)]);
    assert_eq!(vmm.findings(), [""; 0]);
}

#[test]
fn a_frame_beyond_the_ports_mtu_is_dropped_and_spares_the_receive_queue() {
    let mtu_1500 = command(SET_ETHERNET_PORT, 2, &[(3, &[1]), (6, &1526u16.to_be_bytes())]);
    let mut vmm = guest_with(&[ethernet_pair(), vec![mtu_1500]].concat());
    vmm.post_recv(0x209, 0, 0x1000, 1518);
    send_frame(&mut vmm, 0, 1519);
    send_frame(&mut vmm, 1, 1518);
    assert_eq!(vmm.cqes().iter().map(|cqe| word(cqe, 20)).collect::<Vec<_>>(), [1518]);
}

#[test]
fn a_roce_datagram_may_have_any_mac_of_the_ports_table() {
    let (gid, mac) = ([9; 16], |last| [2, 0, 0, 0, 7, last]);
    let macs = [(0, &[0x80][..]), (2, &mac(1)), (8, &[0x80]), (10, &mac(2)), (18, &mac(3))];
    let mut vmm = guest_with(&[
        command(SET_ETHERNET_PORT, 2 << 8 | 2, &macs),
        command(SET_ETHERNET_PORT, 5 << 8 | 2, &[(0, &gid)]),
    ]);
    vmm.run(&[connect(0x208, UD, 1, 0, 0), connect(0x209, UD, 2, 0, 0)].concat());
    for index in 0..3 {
        let mac = mac(index + 1);
        let vector = fields(&[(5, &[0x80]), (16, &gid), (34, &[2, 9]), (42, &mac)]);
        vmm.post_recv(0x209, index.into(), 0x100, 100);
        vmm.post_send(0x208, index.into(), &send_wqe(0, &vector[..48]));
    }
    assert_eq!(vmm.cqes().len(), 2, "{:?}", vmm.findings());
    assert!(vmm.findings()[0].contains("02:00:00:00:07:03"));
}
