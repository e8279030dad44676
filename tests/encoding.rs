//! The builders against what the stock providers wrote for the same requests, with no card.
//! `fixtures/README.md` explains the files.

use ferrule::endian::Be32;
use ferrule::mthca::Generation;
use ferrule::request::{
    Access, AddressVector, AhAttr, Binding, Destination, GlobalRoute, QpCap, QpType, Remote,
    SendFlags, SendRequest, Sge,
};
use ferrule::wqe;
use ferrule::{mlx4, mthca};

/// What stands in for the key and address of a Tavor address vector.
const VECTOR: (u32, u64) = (0x1111_1111, 0x2222_2222_2220);
const SOURCE_BYTES: usize = 1024;

/// A line of a fixture, with the WQE and the doorbell under it.
#[derive(Default)]
struct Line<'a> {
    text: &'a str,
    wqe: Vec<u8>,
    /// The page that was stored to, and the first bytes of the store.
    doorbell: Option<(&'a str, Vec<u8>)>,
}

fn parse(fixture: &str) -> Vec<Line<'_>> {
    let bytes = |text: &str| -> Vec<u8> {
        let words = text.split_whitespace().map_while(|word| u32::from_str_radix(word, 16).ok());
        words.flat_map(u32::to_be_bytes).collect()
    };
    let mut lines: Vec<Line> = Vec::new();
    for text in fixture.lines().filter(|text| !text.is_empty()) {
        match (text.strip_prefix("    "), lines.last_mut()) {
            (Some(row), Some(line)) => match row.split_once('+') {
                Some((page, store)) => {
                    line.doorbell = Some((page, bytes(store.split_once(' ').unwrap().1)))
                }
                None => line.wqe.extend(bytes(row)),
            },
            _ => lines.push(Line { text, ..Line::default() }),
        }
    }
    lines
}

impl Line<'_> {
    fn kind(&self) -> &str {
        self.text.split(' ').next().unwrap()
    }

    fn has(&self, flag: &str) -> bool {
        self.text.split(' ').any(|word| word == flag)
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.text.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// A field that is left out is 0.
    fn number<T: TryFrom<u64, Error: std::fmt::Debug>>(&self, name: &str) -> T {
        let text = self.value(name).unwrap_or("0");
        let number = text
            .strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        number.unwrap().try_into().unwrap()
    }

    fn qp_type(&self) -> QpType {
        match self.value("type").unwrap() {
            "rc" => QpType::Rc,
            "uc" => QpType::Uc,
            "ud" => QpType::Ud,
            "xrc" => QpType::XrcSend,
            "raw" => QpType::RawPacket,
            other => panic!("no QP type {other}"),
        }
    }

    fn path(&self) -> AhAttr {
        let gid = u128::from(self.number::<u64>("gid_prefix")) << 64
            | u128::from(self.number::<u64>("gid_id"));
        let grh = GlobalRoute {
            dgid: gid.to_be_bytes(),
            flow_label: self.number("flow"),
            sgid_index: 0,
            hop_limit: self.number("hop_limit"),
            traffic_class: self.number("class"),
        };
        AhAttr {
            grh,
            dlid: self.number("dlid"),
            sl: self.number("sl"),
            src_path_bits: self.number("path_bits"),
            static_rate: 0,
            is_global: (gid != 0).into(),
            port_num: self.number("port"),
        }
    }

    fn entries(&self) -> Vec<Sge> {
        let entry = |i: u32| Sge {
            address: 0x2012_3456_0000 + 0x1010 * u64::from(i),
            length: 0x41 + i,
            lkey: 0x1a_2b00 + i,
        };
        (0..self.number("entries")).map(entry).collect()
    }

    fn operation<'a>(&self) -> SendRequest<'a> {
        let remote = Remote { address: self.number("address"), rkey: self.number("rkey") };
        let immediate = Be32::new(self.number("imm"));
        match self.kind() {
            "send" => SendRequest::send(),
            "send_imm" => SendRequest::send_with_immediate(immediate),
            "send_inv" => SendRequest::send_with_invalidate(remote.rkey),
            "write" => SendRequest::write(remote),
            "write_imm" => SendRequest::write_with_immediate(remote, immediate),
            "read" => SendRequest::read(remote),
            "compare_swap" => {
                SendRequest::compare_swap(remote, self.number("operand"), self.number("swap"))
            }
            "fetch_add" => SendRequest::fetch_add(remote, self.number("operand")),
            "local_inv" => SendRequest::local_invalidate(remote.rkey),
            "bind" => SendRequest::bind(Binding {
                is_type_2: true,
                new_rkey: remote.rkey,
                lkey: self.number("lkey"),
                address: remote.address,
                length: self.number("length"),
                access: Access::from_bits(self.number("access")),
            }),
            other => panic!("no opcode {other}"),
        }
    }

    /// Calls `check` with the request that this line describes.
    fn with_request(&self, av: Option<AddressVector>, check: impl FnOnce(&SendRequest)) {
        let (entries, source) = (self.entries(), source());
        let mut rest = &source[..];
        let lengths = self.value("inline").unwrap_or("").split_terminator(',');
        let pieces: Vec<_> =
            lengths.map(|length| rest.split_off(..length.parse().unwrap()).unwrap()).collect();

        let mut request = self.operation();
        request = if self.value("inline").is_some() {
            request.inline(&pieces)
        } else {
            request.gather(&entries)
        };
        for (name, flag) in [
            ("signaled", SendFlags::SIGNALED),
            ("solicited", SendFlags::SOLICITED),
            ("fence", SendFlags::FENCE),
            ("checksum", SendFlags::IP_CSUM),
        ] {
            request = if self.has(name) { request.flags(flag) } else { request };
        }
        if let Some(av) = av {
            request = request.to(Destination {
                av,
                qp_num: self.number("qpn"),
                qkey: self.number("qkey"),
            });
        }
        check(&if self.value("srq").is_some() {
            request.to_srq(self.number("srq"))
        } else {
            request
        });
    }

    /// The number of the address handle's PD. Programs cannot ask for it, so it comes from the WQE.
    fn domain(&self) -> u32 {
        u32::from_be_bytes([0, self.wqe[17], self.wqe[18], self.wqe[19]])
    }

    #[track_caller]
    fn assert_wqe(&self, built: &[u8]) {
        assert!(built == self.wqe, "{}\nstock: {:02x?}\nours:  {built:02x?}", self.text, self.wqe);
    }

    #[track_caller]
    fn assert_doorbell(&self, page: &str, bytes: &[u8]) {
        assert_eq!(self.doorbell, Some((page, bytes.to_vec())), "{}", self.text);
    }
}

fn source() -> Vec<u8> {
    (1..=251).cycle().take(SOURCE_BYTES).collect()
}

/// A request with the lines that set the scene for it.
struct Case<'a> {
    queue: &'a Line<'a>,
    path: Option<AhAttr>,
    /// How many requests the queue had before.
    position: u32,
    request: &'a Line<'a>,
}

/// Calls `check` for each request on a queue of this `kind`. There must be at least `least`.
fn for_each_case(fixture: &str, kind: &str, least: usize, check: impl Fn(&Case)) {
    let lines = parse(fixture);
    let mut count = 0;
    for block in lines.chunk_by(|_, next| !["sq", "rq", "srq"].contains(&next.kind())) {
        let (queue, path) =
            (&block[0], block.iter().find(|line| line.kind() == "path").map(Line::path));
        let requests =
            block[1..].iter().filter(|line| queue.kind() == kind && line.kind() != "path");
        for (position, request) in (0..).zip(requests) {
            check(&Case { queue, path, position, request });
            count += 1;
        }
    }
    assert!(count >= least, "only {count} requests");
}

fn check_mlx4_send(case: &Case, address: impl Fn(u32, &AhAttr) -> AddressVector) {
    let Case { queue, path, position, request: line } = *case;
    let (qp_type, qpn) = (queue.qp_type(), queue.number("number"));
    let layout = mlx4::sizing::SendLayout::new(
        qp_type,
        queue.number("depth"),
        queue.number("sges"),
        queue.number("inline"),
    );
    let sender = mlx4::wqe::Sender::new(qp_type, &layout.unwrap()).with_checksums();
    let sender = if queue.has("signal_all") { sender.signal_all() } else { sender };
    line.with_request(path.map(|path| address(line.domain(), &path)), |&request| {
        let request = match qp_type {
            QpType::RawPacket => request.to_mac(*source().first_chunk().unwrap()),
            _ => request,
        };
        line.assert_wqe(mlx4::wqe::build(&sender, &request, position).unwrap().bytes());
        let copy = mlx4::wqe::build_for_blueflame(&sender, &request, position, qpn).unwrap();
        match copy.filter(|copy| copy.bytes().len() <= 256) {
            Some(copy) => line.assert_doorbell("blueflame", &copy.bytes()[..8]),
            None => line.assert_doorbell("uar", &mlx4::wqe::doorbell(qpn).to_bytes()),
        }
    });
}

fn infinihost_layout(generation: Generation, queue: &Line) -> mthca::sizing::QpLayout {
    let (depth, sges) = (queue.number("depth"), queue.number("sges"));
    let asked = QpCap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: sges,
        max_recv_sge: sges,
        max_inline_data: queue.number("inline"),
    };
    mthca::sizing::QpLayout::new(generation, queue.qp_type(), &asked).unwrap()
}

fn check_infinihost_send(generation: Generation, case: &Case) {
    let Case { queue, path, position, request: line } = *case;
    let (layout, qpn) = (infinihost_layout(generation, queue), queue.number("number"));
    let av = path.map(|path| match generation {
        Generation::Tavor => mthca::av::stored_at(VECTOR.0, VECTOR.1),
        Generation::Arbel => mthca::av::vector(line.domain(), &path, 0),
    });
    line.with_request(av, |request| {
        let (built, link) = mthca::wqe::build(&layout, request, position).unwrap();
        line.assert_wqe(built.bytes());
        let doorbell = match generation {
            Generation::Tavor => link.tavor_doorbell(qpn),
            Generation::Arbel => link.arbel_doorbell(qpn, position, 1),
        };
        line.assert_doorbell("uar", &doorbell.to_bytes());
    });
}

/// A fixture shows the `link` bytes before a scatter list as zeros, and not the entry that ends it.
fn check_receive(case: &Case, link: usize) {
    let (entries, room) = (case.request.entries(), case.queue.number("sges"));
    let built = wqe::scatter_list(&entries, room).unwrap();
    let (list, end) = built.bytes().split_at(entries.len() * 16);
    case.request.assert_wqe(&[&vec![0; link], list].concat());
    let is_full = entries.len() == room as usize;
    assert_eq!(
        end,
        &[0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0][..if is_full { 0 } else { 16 }]
    );
}

const CONNECTX3: &str = include_str!("fixtures/connectx3.txt");
const ROCE: &str = include_str!("fixtures/connectx3-roce.txt");
const ARBEL: &str = include_str!("fixtures/arbel.txt");
const TAVOR: &str = include_str!("fixtures/tavor.txt");

#[test]
fn connectx_sends() {
    for_each_case(CONNECTX3, "sq", 180, |case| check_mlx4_send(case, mlx4::av::infiniband));
}

#[test]
fn connectx_sends_on_ethernet() {
    let address = |domain, path: &AhAttr| {
        let [.., a, b, c, _, _, d, e, f] = path.grh.dgid;
        let neighbour = mlx4::av::Neighbour {
            mac: [a ^ 2, b, c, d, e, f],
            vlan_id: u16::MAX,
            is_derived_multicast: false,
        };
        mlx4::av::ethernet(domain, path, neighbour)
    };
    for_each_case(ROCE, "sq", 13, |case| check_mlx4_send(case, address));
}

#[test]
fn arbel_sends() {
    for_each_case(ARBEL, "sq", 100, |case| check_infinihost_send(Generation::Arbel, case));
}

#[test]
fn tavor_sends() {
    for_each_case(TAVOR, "sq", 150, |case| check_infinihost_send(Generation::Tavor, case));
}

#[test]
fn receives() {
    for (fixture, link) in [(CONNECTX3, 0), (ARBEL, 16), (TAVOR, 16)] {
        for_each_case(fixture, "rq", 10, |case| check_receive(case, link));
        for_each_case(fixture, "srq", 10, |case| check_receive(case, 16));
    }
}

#[test]
fn tavor_receive_doorbells() {
    for_each_case(TAVOR, "rq", 10, |&Case { queue, position, request, .. }| {
        let ring = infinihost_layout(Generation::Tavor, queue).rq();
        let (offset, segments) =
            (position % ring.count * ring.stride, 1 + request.number::<u32>("entries"));
        let doorbell =
            mthca::wqe::tavor_receive_doorbell(queue.number("number"), offset, segments, 1);
        request.assert_doorbell("uar", &doorbell.to_bytes());
    });
}
