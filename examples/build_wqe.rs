//! Prints the WQE and the doorbell of one RDMA write, in each format.

use ferrule::Format;
use ferrule::direct::{Layout, Memory, SendQueue};
use ferrule::request::{QpCap, QpType, Remote, SendFlags, SendRequest, Sge};

fn main() -> ferrule::Result<()> {
    let source = [Sge { address: 0x7000, length: 64, lkey: 0x1a00 }];
    let request = SendRequest::write(Remote { address: 0x9000, rkey: 0x2b00 })
        .flags(SendFlags::SIGNALED)
        .gather(&source);
    println!("{request:?}");

    let cap = QpCap { max_send_wr: 16, max_send_sge: 1, ..QpCap::default() };
    for format in Format::ALL {
        let layout = Layout::new(format, QpType::Rc, &cap)?;
        let mut queue = SendQueue::new(&layout, 0x209, Memory::zeroed(layout.buffer_len()))?;
        let index = queue.post(&request)?;
        if let (Some(wqe), Some(doorbell)) = (queue.wqe(index), queue.doorbell()) {
            println!("\n{format}: {wqe:#?}\n{doorbell:?}");
        }
    }
    Ok(())
}
