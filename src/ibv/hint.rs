//! What the kernel usually means by an errno.

use libc::{EACCES, EAGAIN, EBUSY, EFAULT, EINVAL, EIO, ENOMEM, ENOSYS, EOPNOTSUPP, EPERM};

const PIN_MEMORY: [&str; 7] =
    ["REG_MR", "REREG_MR", "CREATE_CQ", "RESIZE_CQ", "CREATE_SRQ", "CREATE_QP", "CREATE_WQ"];

pub fn for_failure(command: &str, errno: i32) -> &'static str {
    match (command, errno) {
        (_, EIO) => "the device has failed or been removed",
        ("GET_CONTEXT", EAGAIN) => "the device is not active yet",
        ("GET_CONTEXT", ENOMEM) => "each open context takes a doorbell page, and none is left",
        ("CREATE_QP", EPERM) => {
            "raw-packet QPs need CAP_NET_RAW, and any QP a memlock limit above 0"
        }
        ("CREATE_FLOW", EPERM) => "flow steering needs CAP_NET_RAW",
        (_, ENOMEM | EPERM) if PIN_MEMORY.contains(&command) => {
            "pinned memory counts against the memlock limit (ulimit -l), or the card has run out"
        }
        ("REG_MR" | "REREG_MR", EFAULT) => {
            "the range is not all mapped, or not writable although write access was asked for"
        }
        ("DEALLOC_PD", EBUSY) => {
            "a region, window, QP, SRQ, WQ or address handle still uses the PD"
        }
        ("DEREG_MR" | "REREG_MR", EBUSY) => "a memory window is still bound to the region",
        ("DESTROY_CQ", EBUSY) => "a QP, WQ or XRC SRQ still uses the CQ",
        ("DESTROY_SRQ", EBUSY) => "a QP still uses the SRQ",
        ("DESTROY_QP", EBUSY) => "the QP is still attached to a multicast group, or has a flow",
        ("DESTROY_WQ", EBUSY) => "an indirection table still holds the WQ",
        ("DESTROY_RWQ_IND_TBL", EBUSY) => "a QP still uses the table",
        ("CLOSE_XRCD", EBUSY) => "a QP or SRQ still uses the XRC domain",
        ("ATTACH_MCAST", EINVAL) => {
            "this needs a UD QP, a GID that starts with 0xff and a LID from 0xc000 to 0xfffe"
        }
        ("DETACH_MCAST", EINVAL) => "the QP is not attached to this GID and LID",
        ("MODIFY_SRQ", EINVAL) => {
            "these cards cannot resize an SRQ, and srq_limit cannot exceed max_wr"
        }
        ("OPEN_QP", EINVAL) => "the XRC domain has no receive QP of this number",
        ("CREATE_RWQ_IND_TBL", EINVAL) => {
            "the WQ numbers must be consecutive, and aligned to their count"
        }
        (_, EOPNOTSUPP | ENOSYS) => "the card or its kernel driver lacks this feature",
        (_, EACCES) => "the process's credentials have changed since it opened the device",
        _ => "",
    }
}
