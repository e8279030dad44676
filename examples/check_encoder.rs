//! Tests an encoder of your own against the stock provider's bytes. This one has a fault, which the
//! fixtures find.

use ferrule::Format;
use ferrule::fixtures::{self, SendWr};
use ferrule::request::{Opcode, QpType, SendFlags};

/// ConnectX's WQE for an RDMA write from a gather list, on the first lap of its ring.
fn encode_write(wr: &SendWr) -> Vec<u8> {
    let bits = |flag, bits: u32| if wr.flags.has(flag) { bits } else { 0 };
    let size = 2 + u32::try_from(wr.sges.len()).expect("a WQE has at most 63 segments");
    // The fault: a signalled request needs both bits of 0xc.
    let control = [0x08, bits(SendFlags::FENCE, 0x40) | size, bits(SendFlags::SIGNALED, 0x8), 0];

    let mut wqe = control.map(u32::to_be_bytes).concat();
    wqe.extend(wr.remote.address.to_be_bytes());
    wqe.extend([wr.remote.rkey, 0].map(u32::to_be_bytes).concat());
    for sge in &wr.sges {
        wqe.extend([sge.length, sge.lkey].map(u32::to_be_bytes).concat());
        wqe.extend(sge.address.to_be_bytes());
    }
    wqe
}

fn main() {
    for case in fixtures::sends(Format::ConnectX) {
        let (queue, wr) = (&case.queue, &case.request);
        let is_plain_write = wr.opcode == Opcode::Write && wr.inline.is_none();
        if is_plain_write && queue.qp_type == QpType::Rc && !queue.sq_sig_all {
            match case.check_wqe(&encode_write(wr)) {
                Ok(()) => println!("right: {}", case.name),
                Err(mismatch) => println!("{mismatch}"),
            }
        }
    }
}
