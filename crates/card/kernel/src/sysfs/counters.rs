//! A port's `counters` and `hw_counters`.

use ferrule_rings::{Format, Syndrome};
use ferrule_transport::PortCounters;

use crate::model::Model;

/// A cable's errors, which never happen here.
const ALWAYS_ZERO: [&str; 12] = [
    "VL15_dropped",
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_constraint_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_xmit_constraint_errors",
    "port_xmit_discards",
    "port_xmit_wait",
    "symbol_error",
];

const SEND_ERRORS: [(&str, Syndrome); 10] = [
    ("sq_num_lle", Syndrome::LocalLength),
    ("sq_num_lqpoe", Syndrome::LocalQpOperation),
    ("sq_num_lpe", Syndrome::LocalProtection),
    ("sq_num_mwbe", Syndrome::WindowBind),
    ("sq_num_bre", Syndrome::BadResponse),
    ("sq_num_rire", Syndrome::RemoteInvalidRequest),
    ("sq_num_rae", Syndrome::RemoteAccess),
    ("sq_num_roe", Syndrome::RemoteOperation),
    ("sq_num_tree", Syndrome::RetryExceeded),
    ("sq_num_rree", Syndrome::RnrRetryExceeded),
];

const RECEIVE_ERRORS: [(&str, Syndrome); 6] = [
    ("rq_num_lle", Syndrome::LocalLength),
    ("rq_num_lqpoe", Syndrome::LocalQpOperation),
    ("rq_num_lpe", Syndrome::LocalProtection),
    ("rq_num_lae", Syndrome::LocalAccess),
    ("rq_num_rire", Syndrome::RemoteInvalidRequest),
    ("rq_num_rae", Syndrome::RemoteAccess),
];

/// The folder, the name and the value of each counter, always in the same order.
pub fn values(
    model: &Model,
    port: &PortCounters,
) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
    // The LRH, or the Ethernet header with its check sequence and the GRH; then the BTH and the ICRC.
    let headers = if model.is_ethernet() { 18 + 40 } else { 8 } + 12 + 4;
    let words = |bytes: u64, packets: u64| (bytes + headers * packets) / 4;
    let traffic = [
        ("port_xmit_data", words(port.bytes_sent, port.packets_sent)),
        ("port_rcv_data", words(port.bytes_received, port.packets_received)),
        ("port_xmit_packets", port.packets_sent),
        ("port_rcv_packets", port.packets_received),
        ("link_downed", port.link_downed),
    ];
    let standard = traffic.into_iter().chain(ALWAYS_ZERO.map(|name| (name, 0)));

    let is_mlx4 = model.format == Format::Mlx4;
    let diagnostic = [("sq_num_rnr", port.rnr_naks_received), ("rq_num_rnr", port.rnr_naks_sent)]
        .into_iter()
        .chain(SEND_ERRORS.map(|(name, syndrome)| (name, port.send_errors.of(syndrome))))
        .chain(RECEIVE_ERRORS.map(|(name, syndrome)| (name, port.receive_errors.of(syndrome))))
        .filter(move |_| is_mlx4);
    (standard.map(|(name, value)| ("counters", name, value)))
        .chain(diagnostic.map(|(name, value)| ("hw_counters", name, value)))
}
