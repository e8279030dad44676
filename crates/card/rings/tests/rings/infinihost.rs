use ferrule_rings::*;

use crate::program::*;

const SEND: u32 = 0x0a;
const DBD: u32 = 0x80;

/// Writes a send of one entry at `index` of 8, with the link to it, and clears its own link.
fn post(program: &Program, index: u32, dbd: u32) {
    program.put(index * 64, &[[0, 0, 1, 0], ENTRY].concat());
    program.put((index + 7) % 8 * 64, &[(index * 64) | SEND, dbd | 2]);
}

fn tavor_doorbell(index: u32) -> Result<Doorbell, Malformed> {
    Doorbell::decode(Format::Tavor, 0x10, &bytes(&[(index * 64) | SEND, QPN << 8 | 2]))
}

fn arbel_doorbell(head: u32, count: u32) -> Result<Doorbell, Malformed> {
    Doorbell::decode(Format::Arbel, 0x10, &bytes(&[count << 24 | head << 8 | SEND, QPN << 8 | 2]))
}

fn queue(format: Format) -> (Program, SendRing) {
    (Program::new(), send_ring(format, Service::Rc, extent(8, 64)))
}

#[test]
fn tavor_follows_links_to_the_end_of_the_chain_even_when_it_fills_the_ring() {
    let (program, mut ring) = queue(Format::Tavor);
    for index in 0..8 {
        post(&program, index, if index == 0 { DBD } else { 0 });
    }
    let (posted, verdict) = program.ring_send(&mut ring, tavor_doorbell(0));
    assert_eq!((posted.len(), verdict), (8, Ok(())));
    assert!(posted.iter().all(|posted| posted.bytes == bytes(&[[0, 0, 1, 0], ENTRY].concat())));
}

#[test]
fn tavor_names_a_wrong_doorbell_or_link() {
    let (program, mut ring) = queue(Format::Tavor);
    post(&program, 0, 0);
    let verdict = program.ring_send(&mut ring, tavor_doorbell(1)).1;
    assert_eq!(verdict, Err(Malformed::DoorbellOffset { found: 64, expected: 0 }));
    let verdict = program.ring_send(&mut ring, tavor_doorbell(0)).1;
    assert_eq!(
        verdict,
        Err(Malformed::LinkDisagrees { found: 0xa_0000_0002, expected: 0xa_0000_0082 })
    );

    post(&program, 1, DBD);
    program.put(64, &[0x100 | SEND, 2]);
    let posted = program.ring_send(&mut ring, tavor_doorbell(1)).0;
    assert_eq!(posted[1].request, Err(Malformed::LinkTarget { found: 0x100, expected: 0x80 }));

    post(&program, 3, DBD);
    program.put(3 * 64, &[0x100 | SEND, DBD | 2]);
    let verdict = program.ring_send(&mut ring, tavor_doorbell(3)).1;
    assert_eq!(verdict, Err(Malformed::LinkNotCleared { index: 3, found: 0x10a_0000_0082 }));
}

#[test]
fn one_tavor_error_cqe_counts_the_doorbells_behind_it() {
    let (program, mut ring) = queue(Format::Tavor);
    let mut slots = Vec::new();
    for first in [0, 2, 4] {
        post(&program, first, DBD);
        post(&program, first + 1, 0);
        slots.extend(
            program.ring_send(&mut ring, tavor_doorbell(first)).0.iter().map(|posted| posted.slot),
        );
    }
    let wqe = ring.retire(slots[1], true).unwrap();
    assert!(slots[2..].iter().all(|&slot| ring.retire(slot, true).is_none()));

    let memory = Program::new();
    let mut cq = CompletionRing::new(&memory.0, cq_geometry(Format::Tavor, 8, 32)).unwrap();
    cq.push(
        &memory.0,
        &Completion { wqe, ..completion(Outcome::Failed(Syndrome::LocalProtection)) },
    )
    .unwrap();
    assert_eq!([16, 24, 28].map(|offset| memory.word(offset)), [0x0400_0002, 64, 0xff00_0000]);

    post(&program, 6, DBD);
    let later = program.ring_send(&mut ring, tavor_doorbell(6)).0[0].slot;
    assert!(ring.retire(later, true).is_some());
}

#[test]
fn arbel_takes_what_the_doorbell_counts_and_checks_the_record() {
    let (program, mut ring) = queue(Format::Arbel);
    (0..5).for_each(|index| post(&program, index, if index == 4 { 0 } else { DBD }));
    program.record(&[2, QPN << 8 | 3 << 5]);
    let (posted, verdict) = program.ring_send(&mut ring, arbel_doorbell(0, 2));
    assert_eq!((posted.len(), verdict), (2, Ok(())));
    assert!(posted.iter().all(|posted| ring.retire(posted.slot, true).is_some()));

    let mut verdict = |head, count| program.ring_send(&mut ring, arbel_doorbell(head, count)).1;
    assert_eq!(verdict(2, 0), Err(Malformed::DoorbellCount));
    assert_eq!(verdict(3, 1), Err(Malformed::DoorbellHead { found: 3, expected: 2 }));
    assert_eq!(verdict(2, 9), Err(Malformed::Overfull { posted: 9, entries: 8, reserved: 0 }));
    assert_eq!(verdict(2, 1), Err(Malformed::RecordBehind { found: 2, expected: 3 }));

    program.record(&[5, QPN << 8 | 4 << 5]);
    let (posted, verdict) = program.ring_send(&mut ring, arbel_doorbell(3, 2));
    assert_eq!(posted[1].request, Err(Malformed::LinkWithoutDbd));
    assert_eq!(verdict, Err(Malformed::RecordLabel { found: 0x2_0880, expected: 0x2_0860 }));
}

#[test]
fn a_tavor_receive_doorbell_with_count_0_announces_256() {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Tavor, extent(300, 64), false));
    for index in 0..300 {
        program.put(
            index * 64,
            &[[((index + 1) % 300 * 64) | 1, DBD | 2, 8, 0], ENTRY, ENTRY].concat(),
        );
    }
    let doorbell = |size| Doorbell::decode(Format::Tavor, 0x18, &bytes(&[size, QPN << 8]));
    assert!(matches!(doorbell(0), Ok(Doorbell::SharedReceive(_))));
    let Ok(Doorbell::Receive(doorbell)) = doorbell(3) else { panic!("no receive doorbell") };

    let mut posted = Vec::new();
    assert_eq!(ring.ring(&program.0, &doorbell, &mut posted), Ok(()));
    let capacities: Vec<_> =
        posted.into_iter().map(|posted| posted.request.unwrap().capacity()).collect();
    assert_eq!(capacities, [&[128][..], &[64; 255]].concat());
}

#[test]
fn an_arbel_scatter_list_must_fit_its_preset_size() {
    let (program, mut ring) = (Program::new(), receive_ring(Format::Arbel, extent(2, 64), false));
    program.put(0, &[[64, 2, 0, 0], ENTRY, [0, 0x100, 0, 0]].concat());
    program.put(64, &[[0, 2, 0, 0], ENTRY, ENTRY, ENTRY].concat());
    program.record(&[2, QPN << 8 | 4 << 5]);
    let requests: Vec<_> =
        program.fetch(&mut ring).0.into_iter().map(|posted| posted.request).collect();
    assert_eq!(
        requests,
        [
            Ok(ReceiveRequest { scatter: vec![SEGMENT] }),
            Err(Malformed::ScatterPastSize { size: 32 })
        ]
    );
}

#[test]
fn each_card_has_only_its_own_doorbells() {
    for (format, offset, width) in
        [(Format::Arbel, 0x18, 8), (Format::Tavor, 0x10, 4), (Format::Mlx4, 0x10, 8)]
    {
        assert_eq!(
            Doorbell::decode(format, offset, &[0; 8][..width]),
            Err(Malformed::NoSuchDoorbell { offset, width })
        );
    }
    assert_eq!(
        Doorbell::decode(Format::Arbel, 0x20, &bytes(&[3 << 24, 0])),
        Err(Malformed::CqCommand { command: 3 })
    );
}
