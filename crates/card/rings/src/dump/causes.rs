//! What usually lies behind an error completion.

use std::fmt;

use crate::Syndrome;

/// Displays as a list of a syndrome's usual causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Causes(pub Syndrome);

impl fmt::Display for Causes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "usual causes of \"{}\":", self.0)?;
        causes(self.0).iter().try_for_each(|cause| writeln!(f, "  - {cause}"))
    }
}

fn causes(syndrome: Syndrome) -> &'static [&'static str] {
    match syndrome {
        Syndrome::LocalLength => &[
            "a receive is shorter than the message; on UD it needs 40 more bytes, for the GRH",
            "a datagram is longer than the MTU, or a message longer than the port's max_msg_sz",
            "an atomic's entries do not hold exactly 8 bytes",
        ],
        Syndrome::LocalQpOperation => &[
            "an opcode that the QP's type lacks, such as a read on UC or a write on UD",
            "a read or an atomic on a QP whose max_rd_atomic is 0, or with IBV_SEND_INLINE",
            "a malformed WQE: too many entries, or an entry of length 0 or of 2 GiB or more",
            "something overwrote the queue, or the program forked without ibv_fork_init",
        ],
        Syndrome::LocalProtection => &[
            "an entry's lkey is wrong, deregistered, or belongs to another protection domain",
            "an entry reaches outside its memory region",
            "the region of a receive, a read or an atomic lacks IBV_ACCESS_LOCAL_WRITE",
        ],
        Syndrome::Flushed => &[
            "an earlier request failed and put the QP in ERR: look for the first error on this QP",
            "the program, or rdma_disconnect, moved the QP to ERR",
        ],
        Syndrome::WindowBind => &[
            "the region lacks IBV_ACCESS_MW_BIND, or local write access for a writable window",
            "the window reaches outside its region, or belongs to another protection domain",
            "a type 2 window is still bound, or an invalidation names a key that is not bound",
        ],
        Syndrome::BadResponse => &[
            "the two QPs have different path MTUs",
            "a packet of an earlier connection arrived with the same QP number and PSN",
        ],
        Syndrome::LocalAccess => &[
            "the peer's write with immediate data named a wrong rkey or address on this side",
            "the region that it named lacks IBV_ACCESS_REMOTE_WRITE",
        ],
        Syndrome::RemoteInvalidRequest => &[
            "the peer's receive is shorter than the message",
            "the peer's qp_access_flags or max_dest_rd_atomic do not allow the operation",
            "an atomic's address is not a multiple of 8, or the two QPs have different path MTUs",
        ],
        Syndrome::RemoteAccess => &[
            "the rkey is wrong, in the wrong byte order, or was deregistered or invalidated",
            "the remote address and length reach outside the peer's region",
            "the peer's region or QP lacks the remote access flag for the operation",
        ],
        Syndrome::RemoteOperation => {
            &["the peer's receive has a bad lkey, address or access flags: see its own completion"]
        }
        Syndrome::RetryExceeded => &[
            "the peer has exited, or its QP is in ERR or has not reached RTR",
            "the destination's LID, GID or QP number is wrong, or the PSNs or P_Keys differ",
            "a link is down or loses packets, or timeout and retry_cnt are too small for the fabric",
        ],
        Syndrome::RnrRetryExceeded => &[
            "the peer had no receive posted: post receives before it may send",
            "rnr_retry is too small; 7 retries for ever",
        ],
        Syndrome::RemoteAborted => &["the sender gave up the message before its last packet"],
    }
}
