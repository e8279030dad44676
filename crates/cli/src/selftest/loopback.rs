//! Chooses a port, and connects pairs of QPs through it.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};

use crate::verbs::abi::{self, AhAttr, DeviceAttr, GlobalRoute, PortAttr, QpAttr, QpCap, Wc};
use crate::verbs::{Address, Context, Domain, Library, Operands, Qp, QpShape};

pub const LARGEST_MESSAGE: u32 = 1 << 20;
/// Sources lie below this offset of the buffer, and targets above it.
pub const TARGETS: u32 = LARGEST_MESSAGE + 4096;
/// Beyond the 255 or 256 requests that one InfiniHost doorbell can announce.
pub const DEPTH: u16 = 300;

const QKEY: u32 = 0x1111_1111;
const PATIENCE: Duration = Duration::from_secs(3);
/// About a second, as the exponent that `ibv_modify_qp` takes.
const ACK_TIMEOUT: u8 = 18;
const RETRIES: u8 = 2;

#[derive(clap::Args)]
pub struct Choice {
    /// The device to test [default: the first ConnectX-2/3 or InfiniHost]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The port to test [default: the first active one]
    #[arg(long, value_name = "NUMBER")]
    port: Option<u8>,
    /// The entry of the GID table to use on an Ethernet port
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    gid_index: u8,
}

impl Choice {
    pub fn open<'a>(&self, library: &'a Library) -> Result<(String, Context<'a>)> {
        let mut refusal = None;
        // Listing fails where the kernel has no RDMA support, which also means no devices.
        for device in library.devices().unwrap_or_default() {
            if self
                .device
                .as_ref()
                .is_some_and(|wanted| !wanted.trim().eq_ignore_ascii_case(&device.name))
            {
                continue;
            }
            match device.open() {
                Ok(context) if context.served_by().provider().is_some() => {
                    return Ok((device.name, context));
                }
                Ok(_) => {}
                Err(error) => refusal = Some(format!("{}: {error}", device.name)),
            }
        }
        match (refusal, &self.device) {
            (Some(refusal), _) => bail!("{refusal}; `ferrule doctor` may tell why"),
            (None, Some(name)) => bail!("no ConnectX-2/3 or InfiniHost device is called {name}"),
            (None, None) => bail!(
                "found no ConnectX-2/3 or InfiniHost device; \
                 `ferrule run -- ferrule selftest` tests the software card"
            ),
        }
    }

    fn active_port(&self, context: &Context, ports: u8) -> Result<(u8, PortAttr)> {
        if let Some(number) = self.port {
            ensure!((1..=ports).contains(&number), "no port {number}: the device has 1 to {ports}");
        }
        for number in self.port.map_or(1..=ports, |number| number..=number) {
            let port = context.port(number)?;
            if port.is_active() {
                return Ok((number, port));
            }
        }
        bail!("loopback needs an active port: a cable and, on InfiniBand, a subnet manager")
    }
}

pub struct Loopback<'a> {
    pub domain: Domain<'a>,
    pub device: DeviceAttr,
    pub port: PortAttr,
    path: AhAttr,
    access: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Rc,
    RcWithSrq,
    Uc,
    Ud,
}

/// How much one request may hold, which decides the size of a queue's entries.
#[derive(Clone, Copy)]
pub struct Room {
    pub sges: u32,
    pub inline_bytes: u32,
}

pub struct Pair<'a> {
    pub sender: &'a Qp<'a>,
    pub receiver: &'a Qp<'a>,
    address: Option<&'a Address<'a>>,
    pub domain: &'a Domain<'a>,
    pub room: Room,
}

impl DeviceAttr {
    pub fn has_atomics(&self) -> bool {
        self.atomic_cap != abi::ATOMIC_NONE
    }

    pub fn has_windows(&self) -> bool {
        self.device_cap_flags & abi::DEVICE_MEM_WINDOW_TYPE_2 != 0
    }
}

impl<'a> Loopback<'a> {
    pub fn new(context: &'a Context, choice: &Choice) -> Result<Self> {
        let device = context.attributes()?;
        let (port_num, port) = choice.active_port(context, device.phys_port_cnt)?;
        let mut path = AhAttr { dlid: port.lid, port_num, ..AhAttr::default() };
        if port.is_ethernet() {
            let sgid_index = choice.gid_index;
            let dgid = context.gid(port_num, sgid_index).context("bad --gid-index")?;
            ensure!(dgid.0 != [0; 16], "GID {sgid_index} of port {port_num} is empty");
            path.grh = GlobalRoute { dgid, sgid_index, hop_limit: 1, ..GlobalRoute::default() };
            path.is_global = 1;
        }
        let atomics = if device.has_atomics() { abi::ACCESS_REMOTE_ATOMIC } else { 0 };
        let binding = if device.has_windows() { abi::ACCESS_MW_BIND } else { 0 };
        let access =
            abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_WRITE | abi::ACCESS_REMOTE_READ | atomics;
        let domain = Domain::new(context, 2 * TARGETS, access | binding)
            .context("cannot register 2 MiB; `ferrule doctor` shows the memlock limit")?;
        Ok(Self { domain, device, port, path, access })
    }

    pub fn describe_port(&self) -> String {
        format!("{}, {}, MTU {}", self.path.port_num, self.port.link(), self.port.mtu_bytes())
    }

    /// Gives `test` queues of its own, so that one failure does not cause the next.
    pub fn with_pair<T>(
        &self,
        service: Service,
        room: Room,
        test: impl FnOnce(&Pair) -> Result<T>,
    ) -> Result<T> {
        let domain = &self.domain;
        let (depth, sges) = (DEPTH.into(), room.sges);
        let kind = match service {
            Service::Rc | Service::RcWithSrq => abi::QPT_RC,
            Service::Uc => abi::QPT_UC,
            Service::Ud => abi::QPT_UD,
        };
        let cap = QpCap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: sges,
            max_recv_sge: sges,
            max_inline_data: room.inline_bytes,
        };
        let address = (service == Service::Ud).then(|| domain.create_address(self.path));
        let address = address.transpose()?;
        let (send_cq, receive_cq) = (domain.create_cq(DEPTH)?, domain.create_cq(DEPTH)?);
        let srq = (service == Service::RcWithSrq).then(|| domain.create_srq(depth, sges));
        let srq = srq.transpose()?;
        let sender = domain.create_qp(QpShape { kind, cap, cq: &send_cq, srq: None })?;
        let receiver =
            domain.create_qp(QpShape { kind, cap, cq: &receive_cq, srq: srq.as_ref() })?;
        self.connect(&sender, &receiver)?;
        self.connect(&receiver, &sender)?;
        test(&Pair {
            sender: &sender,
            receiver: &receiver,
            address: address.as_ref(),
            domain,
            room,
        })
    }

    fn connect(&self, qp: &Qp, peer: &Qp) -> Result<()> {
        let attr = QpAttr {
            port_num: self.path.port_num,
            qkey: QKEY,
            qp_access_flags: self.access,
            ah_attr: self.path,
            path_mtu: self.port.active_mtu,
            dest_qp_num: peer.number(),
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 1,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..QpAttr::default()
        };
        let states = [abi::QPS_INIT, abi::QPS_RTR, abi::QPS_RTS];
        for (qp_state, mask) in states.into_iter().zip(transition_masks(qp.shape.kind)) {
            qp.modify(QpAttr { qp_state, ..attr }, abi::QP_STATE | mask)?;
        }
        Ok(())
    }
}

/// The attributes that a QP needs on its way to INIT, RTR and RTS.
fn transition_masks(kind: u32) -> [c_int; 3] {
    let place = abi::QP_PKEY_INDEX | abi::QP_PORT;
    let peer = abi::QP_AV | abi::QP_PATH_MTU | abi::QP_DEST_QPN | abi::QP_RQ_PSN;
    let responder = abi::QP_MAX_DEST_RD_ATOMIC | abi::QP_MIN_RNR_TIMER;
    let requester =
        abi::QP_TIMEOUT | abi::QP_RETRY_CNT | abi::QP_RNR_RETRY | abi::QP_MAX_QP_RD_ATOMIC;
    match kind {
        abi::QPT_UD => [place | abi::QP_QKEY, 0, abi::QP_SQ_PSN],
        abi::QPT_UC => [place | abi::QP_ACCESS_FLAGS, peer, abi::QP_SQ_PSN],
        _ => [place | abi::QP_ACCESS_FLAGS, peer | responder, abi::QP_SQ_PSN | requester],
    }
}

/// Spins until `attempt` yields something.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let expired = Instant::now() > deadline;
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(!expired, "{what} did not come within {PATIENCE:?}");
    }
}

impl<'a> Pair<'a> {
    /// What a send needs to reach the receiver.
    pub fn destination(&self) -> Operands<'a> {
        let datagram =
            |address| Operands::Datagram { address, qp: self.receiver.number(), qkey: QKEY };
        self.address.map_or(Operands::None, datagram)
    }

    pub fn sent(&self, id: u64) -> Result<Wc> {
        self.completed(self.sender, id, "the sender's completion")
    }

    pub fn received(&self, id: u64) -> Result<Wc> {
        self.completed(self.receiver, id, "the receiver's completion")
    }

    fn completed(&self, qp: &Qp, id: u64, what: &str) -> Result<Wc> {
        let wc = wait_for(what, || Ok(qp.shape.cq.poll()?))?;
        if wc.status != abi::WC_SUCCESS {
            let status = self.domain.context.library.status_text(wc.status);
            bail!("{what} says \"{status}\" (vendor error {:#x})", wc.vendor_err);
        }
        let (found, expected) = ((wc.qp_num, wc.wr_id), (qp.number(), id));
        ensure!(found == expected, "{what} has QP and wr_id {found:?} instead of {expected:?}");
        Ok(wc)
    }
}
