//! What a well-behaved driver may count on, and the status that each kind of bad command gets.

use std::os::fd::AsFd;
use std::time::Instant;

use ferrule_transport::LinkLayer::InfiniBand;
use ferrule_transport::{PortId, QpId};
use rustix::event::{EventfdFlags, eventfd};

use crate::driver::*;
use crate::vmm::*;

#[test]
fn a_reboot_an_unload_and_a_new_vmm_each_leave_nothing_behind() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let endings: [fn(&mut Vmm); 4] = [
        |vmm| assert_eq!(vmm.ask(DEVICE_RESET, &[], &[]), Ok(Vec::new())),
        |vmm| vmm.store(0, 0xf_0010, &[0, 0, 0, 1]),
        |vmm| vmm.run(&[command(CLOSE_HCA, 0, &[])]),
        Vmm::restart,
    ];
    for end in endings {
        vmm.prove_working();
        end(&mut vmm);
        let status = vmm.fabric.borrow().status();
        assert_eq!((status.qps.len(), status.cqs, status.srqs, status.keys), (0, 0, 0, 0));
    }
    assert_eq!(vmm.findings(), [""; 0]);
}

#[test]
fn two_guests_with_the_same_numbers_and_keys_reach_each_other() {
    let fabric = fabric();
    let [mut one, mut other] = [0, 1].map(|guest| Vmm::new(&fabric, guest, InfiniBand));
    for (vmm, dlid) in [(&mut one, 3), (&mut other, 1)] {
        vmm.load_driver();
        vmm.run(&connect(0x208, RC, 1, dlid, 0x208));
    }
    one.poke(REGION, b"hello");
    other.post_recv(0x208, 0, 0x100, 64);
    one.post_send(0x208, 0, &send_wqe(0, &sge(0, 5)));
    assert_eq!(other.peek(REGION + 0x100, 5), b"hello");
    assert_eq!(one.peek(REGION + 0x100, 5), [0; 5]);
}

#[test]
fn a_bad_command_gets_its_status_and_a_finding_with_the_reason() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let refused = |vmm: &mut Vmm, command: Command, status, reason: &str| {
        assert_eq!(vmm.post(&command), status, "{reason}");
        let findings = vmm.findings();
        assert!(findings[0].starts_with("ferrule: guest"), "{findings:?}");
        assert!(findings[0].contains(reason), "{findings:?}");
    };
    refused(&mut vmm, command(SW2HW_CQ, 1, &[]), 0x04, "INIT_HCA must come first");
    vmm.load_driver();
    refused(&mut vmm, command(0x777, 0, &[]), 0x02, "no such command");
    refused(&mut vmm, command(INIT_HCA, 0, &[]), 0x04, "INIT_HCA already");
    refused(&mut vmm, command(MAD_IFC, 3, &[]), 0x03, "no port 3");
    refused(&mut vmm, command(SW2HW_CQ, 0x80, &[]), 0x09, "already has that CQ");
    refused(&mut vmm, command(SW2HW_CQ, 0x81, &[(12, &[23])]), 0x40, "2^23 entries");
    refused(&mut vmm, command(SW2HW_CQ, 0x81, &[(30, &[0x10])]), 0x03, "not in the RAM");
    refused(&mut vmm, command(RTR2RTS, 0x208, &[]), 0x10, "QP 0x208 is in state RESET, not RTR");
    refused(&mut vmm, command(WRITE_MCG, 1 << 20, &[]), 0x0a, "no such entry");
    assert_eq!(vmm.post_raw(SW2HW_MPT, 1, RAM_SIZE - 8, 0), 0x03, "a mailbox past the end of RAM");
}

#[test]
fn a_failed_request_is_explained_by_its_qp() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.prove_working();
    vmm.post_send(0x208, 1, &send_wqe(0, &sge(0x7fff, 2)));
    let findings = vmm.findings();
    assert!(findings[0].starts_with("ferrule: guest, QP 0x208: "), "{findings:?}");
    assert!(findings[0].contains("[bad-lkey]") && !findings[0].contains("pid"), "{findings:?}");
    let processes = vmm.fabric.borrow().status().processes;
    assert_eq!(processes.iter().map(|guest| guest.findings).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_doorbell_on_another_programs_page_is_ignored() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.prove_working();
    vmm.post_recv(0x209, 1, 0, 64);
    vmm.poke(queue_of(0x208) + 64, &send_wqe(0xc, &[]));
    vmm.store(2, u64::from(UAR + 1) * 4096 + 0x14, &(0x208u32 << 8).to_be_bytes());
    assert_eq!(vmm.cqes().len(), 2);
    assert!(vmm.findings()[0].contains("[stray-doorbell]"));
}

#[test]
fn a_posted_doorbell_may_find_that_an_earlier_one_took_its_wqe() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.prove_working();
    let doorbell = access(2, u64::from(UAR) * 4096 + 0x14, 4);
    let message =
        [header(REGION_WRITE, NO_REPLY, 20), doorbell, (0x208u32 << 8).to_be_bytes().into()];
    assert_eq!(vmm.send(&message.concat(), &[]), Some(Vec::new()));
    assert_eq!(vmm.findings(), [""; 0]);
}

#[test]
fn injected_faults_reach_the_driver_as_events_and_interrupts() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let interrupt = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let first_msix_vector = [20, 0x24, 2, 0, 1].map(u32::to_ne_bytes).concat();
    vmm.ask(SET_IRQS, &first_msix_vector, &[interrupt.as_fd()]).unwrap();
    vmm.prove_working();

    let device = vmm.device;
    vmm.fabric.borrow_mut().set_port_up(PortId { device, number: 2 }, false).unwrap();
    vmm.fabric.borrow_mut().fail_qp(Instant::now(), QpId { device, number: 0x208 }).unwrap();
    vmm.advance(Instant::now());
    let [port, qp] = &vmm.eqes()[..] else { panic!("{:?}", vmm.eqes()) };
    assert_eq!((port[1], port[3], port[12] >> 4), (0x09, 1, 2), "port 2 is down");
    assert_eq!((qp[1], &qp[4..8]), (0x05, &[0, 0, 2, 8][..]), "QP 0x208 has failed");
    assert_eq!(rustix::io::read(&interrupt, &mut [0; 8]), Ok(8));

    vmm.run(&[command(MAD_IFC, 2, &[(0, &[1, 1, 1, 1]), (17, &[0x15])])]);
    assert_eq!(vmm.peek(OUTBOX + 64 + 32, 1)[0] & 0xf, 1, "PortInfo says DOWN");
}

#[test]
fn a_directed_route_packet_reaches_qp0_of_the_other_port() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.load_driver();
    vmm.run(&special_pair());
    vmm.poke(REGION, b"smp");
    vmm.post_recv(0x201, 0, 0x100, 64);
    vmm.post_send(0x200, 0, &smp_wqe());
    assert_eq!(vmm.peek(REGION + 0x100 + 40, 3), b"smp", "{:?}", vmm.findings());
    let cqe = &vmm.cqes()[0];
    assert_eq!((&cqe[8..12], &cqe[14..16]), (&[0; 4][..], &[0xff; 2][..]), "from QP0, LID 0xffff");
}

#[test]
fn a_group_member_stays_one_through_reset_and_leaves_with_its_unlinked_entry() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.load_driver();
    let group = [0xff; 16];
    let member = command(WRITE_MCG, 5000, &[(7, &[1]), (16, &group), (32, &[0, 0, 2, 9])]);
    vmm.run(&[member, command(WRITE_MCG, 1, &[(0, &(5000u32 << 6).to_be_bytes())])]);
    vmm.run(&[connect(0x208, UD, 1, 0, 0), connect(0x209, UD, 1, 0, 0)].concat());
    vmm.run(&[command(TO_RESET, 0x209, &[])]);
    vmm.run(&connect(0x209, UD, 1, 0, 0));

    let vector = fields(&[(0, &[1]), (5, &[0x80, 0xc0]), (16, &group), (33, &[0xff; 3])]);
    (0..2).for_each(|index| vmm.post_recv(0x209, index, 64 * u64::from(index), 64));
    vmm.post_send(0x208, 0, &send_wqe(0, &vector[..48]));
    assert_eq!(vmm.cqes().len(), 1, "{:?}", vmm.findings());
    vmm.run(&[command(WRITE_MCG, 1, &[])]);
    vmm.post_send(0x208, 1, &send_wqe(0, &vector[..48]));
    assert_eq!(vmm.cqes().len(), 1);
}

#[test]
fn the_management_agent_counts_each_ports_traffic() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.prove_working();
    let mut counters = |method, port| {
        let packets_sent = [port, 0, 1 << 2];
        vmm.run(&[command(
            MAD_IFC,
            1,
            &[(0, &[1, 4, 1, method]), (17, &[0x1d]), (65, &packets_sent)],
        )]);
        [8, 16, 24, 32]
            .map(|at| u64::from_be_bytes(vmm.peek(OUTBOX + 64 + at, 8).try_into().unwrap()))
    };
    let (get, set) = (1, 2);
    let [requester, responder] = [1, 2].map(|port| counters(get, port));
    let [message_words, ack_words, ..] = requester;
    assert!(message_words > ack_words);
    assert_eq!(
        [requester, responder],
        [[message_words, ack_words, 1, 1], [ack_words, message_words, 1, 1]]
    );
    counters(set, 1);
    assert_eq!(counters(get, 1), [message_words, ack_words, 0, 1]);
}

#[test]
fn an_armed_qp_migrates_to_its_alternate_path_when_told() {
    const RTS2RTS: u32 = 0x1c;
    const QUERY_QP: u32 = 0x22;
    let (armed, rearm, migrated) = (0, 1, 3);
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    vmm.prove_working();
    let qp = QpId { device: vmm.device, number: 0x208 };
    let mut tell = |state: u8, has_path: bool| {
        let (mask, port_2) = ([1 << 2, has_path.into()], [0xc3]);
        let context = [(2, &mask[..]), (10, &[state << 3]), (83, &[77]), (108, &port_2)];
        vmm.run(&[command(RTS2RTS, 0x208, &context), command(QUERY_QP, 0x208, &[])]);
        let found = vmm.fabric.borrow().qp_attributes(qp).unwrap();
        (vmm.peek(OUTBOX + 10, 1)[0] >> 3 & 3, found.port, found.path.dlid)
    };
    assert_eq!(tell(rearm, false), (migrated, 1, 2), "it has no other path");
    assert_eq!(tell(rearm, true), (armed, 1, 2));
    assert_eq!(tell(migrated, false), (migrated, 2, 77));
}

#[test]
fn an_iommu_may_map_more_pages_than_a_process_has_mappings_and_take_them_back() {
    const QUERY_FW: u32 = 0x4;
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let ram = vmm.ram.try_clone().unwrap();
    let iova = |page: u64| (1 << 32) + 2 * page * 4096;
    for page in 0..70_000 {
        vmm.ask(DMA_MAP, &dma_map(GUARD + OUTBOX, iova(page), 4096), &[ram.as_fd()]).unwrap();
    }
    let last = iova(69_999);
    assert_eq!(vmm.post_raw(QUERY_FW, 0, 0, last), 0);
    assert_eq!(vmm.peek(OUTBOX + 2, 2), [0, 2], "the firmware's major version");
    assert_eq!(vmm.post_raw(QUERY_FW, 0, 0, last - 2 * 4096 + 1), 0x03, "a byte past a page");
    vmm.ask(DMA_UNMAP, &[24, last, 4096].map(u64::to_ne_bytes).concat(), &[]).unwrap();
    assert_eq!(vmm.post_raw(QUERY_FW, 0, 0, last), 0x03);
}

#[test]
fn ram_that_its_file_does_not_hold_is_refused() {
    let mut vmm = Vmm::new(&fabric(), 0, InfiniBand);
    let ram = vmm.ram.try_clone().unwrap();
    assert_eq!(vmm.ask(DMA_MAP, &dma_map(0, 1 << 32, 2 * RAM_SIZE), &[ram.as_fd()]), Err(22));
}
