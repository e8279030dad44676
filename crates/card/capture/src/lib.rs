//! The software card's traffic as packets that Wireshark dissects.
//!
//! The card moves whole messages, and its tap shows each transmission with the answer to it.
//! `packets` cuts those at the MTU and gives them their transport headers, `link` wraps them for
//! InfiniBand or RoCE, and `file` writes them as pcapng.

mod file;
mod link;
mod packets;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use file::PcapNg;
pub use packets::Encoder;

/// A packet as it would be on the cable, without Ethernet's frame check sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packet {
    /// Since the Unix epoch.
    pub time: Duration,
    pub is_ethernet: bool,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}
