//! `ferrule decode`: any text, and any bytes as every kind of entry.

#![no_main]

use ferrule_rings::dump::{self, LONGEST_DUMP, SendContext};
use ferrule_rings::{Format, Opcode, Service};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    dump::read_log(&text);
    dump::family_of(&text);
    if let Ok(bytes) = dump::read_hex(&text) {
        assert!((1..=LONGEST_DUMP).contains(&bytes.len()));
    }
    let Some((&choice, bytes)) = input.split_first() else { return };
    let service = [Service::Rc, Service::Uc, Service::Ud, Service::Xrc, Service::RawPacket]
        [usize::from(choice) % 5];
    let opcode = [Opcode::Send, Opcode::Read, Opcode::FetchAndAdd][usize::from(choice) % 3];
    let format = if choice & 1 == 0 { Format::Mlx4 } else { Format::Arbel };
    let report = match choice >> 5 {
        0 | 1 => dump::send(SendContext::Mlx4, service, bytes),
        2 => dump::send(SendContext::Tavor { opcode, units: None }, service, bytes),
        3 => dump::send(
            SendContext::Arbel { opcode, units: Some(u32::from(choice & 0xf)) },
            service,
            bytes,
        ),
        4 | 5 => dump::receive(format, choice & 2 == 0, bytes),
        _ => dump::completion(format, bytes),
    };
    assert!(
        report
            .sections
            .iter()
            .flat_map(|section| &section.fields)
            .all(|field| field.offset < bytes.len())
    );
});
