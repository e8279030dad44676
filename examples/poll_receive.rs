//! Posts a receive on ConnectX, plays the card that completes it, and polls the completion.

use ferrule::Format;
use ferrule::direct::{CompletionQueue, Layout, Memory, ReceiveQueue};
use ferrule::request::{QpCap, QpType, Sge};
use ferrule::wqe::Geometry;

const QP_NUM: u32 = 0x209;
const CQN: u32 = 0x80;

fn main() -> ferrule::Result<()> {
    let cap = QpCap { max_recv_wr: 8, max_recv_sge: 1, ..QpCap::default() };
    let layout = Layout::new(Format::ConnectX, QpType::Rc, &cap)?;
    let mut rq = ReceiveQueue::new(&layout, QP_NUM, Memory::zeroed(layout.buffer_len()))?;
    let ring = Geometry { offset: 0, stride: 32, count: 16 };
    let mut cq = CompletionQueue::new(Format::ConnectX, CQN, ring, Memory::zeroed(ring.end()))?;

    rq.post(&[Sge { address: 0x7000, length: 4096, lkey: 0x1a00 }])?;
    println!("posted: {:?}", rq.doorbell());

    // The card's part: a send of 77 bytes has arrived.
    let words = [QP_NUM, 0, 0, 0, 0, 77, 0, 0x01];
    cq.memory().write(0, words.map(u32::to_be_bytes).as_flattened())?;

    while let Some(cqe) = cq.poll()? {
        let (index, wc) = (rq.retire(&cqe)?, cqe.wc());
        println!("receive {index}: {}, {} bytes", wc.status, wc.byte_len);
    }
    println!("polled: {:?}", cq.doorbell());
    Ok(())
}
