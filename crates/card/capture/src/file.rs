//! The pcapng file.

use std::{io, mem};

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

use crate::Packet;

/// Makes a pcapng file a piece at a time.
pub struct PcapNg {
    writer: PcapNgWriter<Vec<u8>>,
}

impl PcapNg {
    pub fn new() -> io::Result<Self> {
        Ok(Self { writer: PcapNgWriter::new(Vec::new()).map_err(io::Error::other)? })
    }

    /// The file's next bytes. The first call's begin with its header.
    pub fn encode(&mut self, packets: &[Packet]) -> io::Result<Vec<u8>> {
        for packet in packets {
            let (link, data) = if packet.is_ethernet {
                (DataLink::ETHERNET, packet.bytes.as_slice().into())
            } else {
                (DataLink::ERF, erf_record(packet).into())
            };
            let mut block = EnhancedPacketBlock {
                interface_id: self.interface(link)?,
                timestamp: packet.time,
                original_len: 0,
                data,
                options: Vec::new(),
            };
            block.original_len = block.data.len().try_into().map_err(io::Error::other)?;
            self.writer.write_pcapng_block(block).map_err(io::Error::other)?;
        }
        Ok(mem::take(self.writer.get_mut()))
    }

    /// Describes a link type at its first use, since libpcap reads only files that have one.
    fn interface(&mut self, link: DataLink) -> io::Result<u32> {
        let known = self.writer.interfaces();
        let (count, found) = (known.len(), known.iter().position(|one| one.linktype == link));
        if found.is_none() {
            let description = InterfaceDescriptionBlock::new(link, 0);
            self.writer.write_pcapng_block(description).map_err(io::Error::other)?;
        }
        found.unwrap_or(count).try_into().map_err(io::Error::other)
    }
}

/// Wireshark takes InfiniBand packets inside Endace's record format, as `ibdump` writes them.
fn erf_record(packet: &Packet) -> Vec<u8> {
    const HEADER_LENGTH: u16 = 16;
    const TYPE_INFINIBAND: u8 = 21;
    const VARYING_LENGTH: u8 = 0x04;
    const NO_LOSS: u16 = 0;

    let fraction = (u64::from(packet.time.subsec_nanos()) << 32) / 1_000_000_000;
    let length = u16::try_from(packet.bytes.len()).unwrap_or(u16::MAX - HEADER_LENGTH);
    [
        &(packet.time.as_secs() << 32 | fraction).to_le_bytes()[..],
        &[TYPE_INFINIBAND, VARYING_LENGTH],
        &(HEADER_LENGTH + length).to_be_bytes(),
        &NO_LOSS.to_be_bytes(),
        &length.to_be_bytes(),
        &packet.bytes,
    ]
    .concat()
}
