//! Somebody else's shared object, with the builders in it. `scripts/library` builds it outside the
//! checkout, from the packaged crate.

use ferrule::direct::{Cqe, Layout, Memory, SendQueue};
use ferrule::request::Opcode;
use ferrule::{Format, fixtures};

/// The status in a ConnectX CQE, or `u32::MAX` if it is no completion.
#[unsafe(no_mangle)]
pub extern "C" fn dependent_status(cqe: &[u8; 32]) -> u32 {
    Cqe::decode(Format::ConnectX, cqe).map_or(u32::MAX, |cqe| cqe.wc().status.0)
}

/// Encodes the first recorded request of `format`, and checks it against the recording.
pub fn check_first_send(format: Format) -> Result<(), Box<dyn std::error::Error>> {
    let case = fixtures::sends(format).swap_remove(0);
    let layout = Layout::new(format, case.queue.qp_type, &case.queue.cap)?;
    let mut queue =
        SendQueue::new(&layout, case.queue.number, Memory::zeroed(layout.buffer_len()))?;
    assert_eq!(case.request.opcode, Opcode::Write);
    let index = queue.post(&case.request.to_request())?;
    let mut bytes = queue.wqe(index).ok_or("no WQE")?.to_vec();
    case.check_wqe(&bytes)?;
    case.check_doorbell(queue.doorbell().ok_or("no doorbell")?.bytes())?;

    bytes[24] ^= 1;
    assert_eq!(case.check_wqe(&bytes).unwrap_err().differences[0].field, "rkey");
    Ok(())
}

#[test]
fn a_request_of_each_format_matches_its_fixture() {
    Format::ALL.into_iter().for_each(|format| check_first_send(format).unwrap());
}

#[test]
fn a_cqe_decodes() {
    let mut cqe = [0; 32];
    (cqe[27], cqe[31]) = (0x13, 0x5e);
    assert_eq!(dependent_status(&cqe), ferrule::completion::WcStatus::REM_ACCESS_ERR.0);
}
