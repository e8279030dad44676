//! The numbers of the commands, under their names in the kernel's headers.

/// `IB_USER_VERBS_CMD_*` and `IB_USER_VERBS_EX_CMD_*`.
pub mod write {
    pub const GET_CONTEXT: u32 = 0;
    pub const QUERY_DEVICE: u32 = 1;
    pub const QUERY_PORT: u32 = 2;
    pub const ALLOC_PD: u32 = 3;
    pub const DEALLOC_PD: u32 = 4;
    pub const REG_MR: u32 = 9;
    pub const REREG_MR: u32 = 11;
    pub const DEREG_MR: u32 = 13;
    pub const ALLOC_MW: u32 = 14;
    pub const DEALLOC_MW: u32 = 16;
    pub const CREATE_COMP_CHANNEL: u32 = 17;
    pub const CREATE_CQ: u32 = 18;
    pub const RESIZE_CQ: u32 = 19;
    pub const DESTROY_CQ: u32 = 20;
    pub const CREATE_QP: u32 = 24;
    pub const QUERY_QP: u32 = 25;
    pub const MODIFY_QP: u32 = 26;
    pub const DESTROY_QP: u32 = 27;
    pub const ATTACH_MCAST: u32 = 30;
    pub const DETACH_MCAST: u32 = 31;
    pub const CREATE_SRQ: u32 = 32;
    pub const MODIFY_SRQ: u32 = 33;
    pub const QUERY_SRQ: u32 = 34;
    pub const DESTROY_SRQ: u32 = 35;
    pub const OPEN_XRCD: u32 = 37;
    pub const CLOSE_XRCD: u32 = 38;
    pub const CREATE_XSRQ: u32 = 39;
    pub const OPEN_QP: u32 = 40;

    pub const EXTENDED: u32 = 1 << 31;
    pub const EX_QUERY_DEVICE: u32 = EXTENDED | 1;
    pub const EX_CREATE_CQ: u32 = EXTENDED | 18;
    pub const EX_CREATE_QP: u32 = EXTENDED | 24;
    pub const EX_MODIFY_QP: u32 = EXTENDED | 26;
    pub const EX_CREATE_FLOW: u32 = EXTENDED | 50;
    pub const EX_DESTROY_FLOW: u32 = EXTENDED | 51;
    pub const EX_CREATE_WQ: u32 = EXTENDED | 52;
    pub const EX_MODIFY_WQ: u32 = EXTENDED | 53;
    pub const EX_DESTROY_WQ: u32 = EXTENDED | 54;
    pub const EX_CREATE_RWQ_IND_TBL: u32 = EXTENDED | 55;
    pub const EX_DESTROY_RWQ_IND_TBL: u32 = EXTENDED | 56;
    pub const EX_MODIFY_CQ: u32 = EXTENDED | 57;
}

/// `UVERBS_METHOD_*`, each with its `UVERBS_OBJECT_*`.
pub mod ioctl {
    const DEVICE: u16 = 0;
    const PD: u16 = 1;
    const CQ: u16 = 3;
    const QP: u16 = 4;
    const SRQ: u16 = 5;
    const MR: u16 = 7;
    const MW: u16 = 8;
    const FLOW: u16 = 9;
    const XRCD: u16 = 10;
    const RWQ_IND_TBL: u16 = 11;
    const WQ: u16 = 12;
    const ASYNC_EVENT: u16 = 16;

    pub const INVOKE_WRITE: (u16, u16) = (DEVICE, 0);
    pub const QUERY_PORT: (u16, u16) = (DEVICE, 2);
    pub const GET_CONTEXT: (u16, u16) = (DEVICE, 3);
    pub const QUERY_GID_TABLE: (u16, u16) = (DEVICE, 5);
    pub const QUERY_GID_ENTRY: (u16, u16) = (DEVICE, 6);
    pub const PD_DESTROY: (u16, u16) = (PD, 0);
    pub const CQ_CREATE: (u16, u16) = (CQ, 0);
    pub const CQ_DESTROY: (u16, u16) = (CQ, 1);
    pub const QP_CREATE: (u16, u16) = (QP, 0);
    pub const QP_DESTROY: (u16, u16) = (QP, 1);
    pub const SRQ_CREATE: (u16, u16) = (SRQ, 0);
    pub const SRQ_DESTROY: (u16, u16) = (SRQ, 1);
    pub const MR_DESTROY: (u16, u16) = (MR, 1);
    pub const MW_DESTROY: (u16, u16) = (MW, 0);
    pub const FLOW_DESTROY: (u16, u16) = (FLOW, 0);
    pub const XRCD_DESTROY: (u16, u16) = (XRCD, 0);
    pub const RWQ_IND_TBL_DESTROY: (u16, u16) = (RWQ_IND_TBL, 0);
    pub const WQ_CREATE: (u16, u16) = (WQ, 0);
    pub const WQ_DESTROY: (u16, u16) = (WQ, 1);
    pub const ASYNC_EVENT_ALLOC: (u16, u16) = (ASYNC_EVENT, 0);
}

/// `RDMA_USER_CM_CMD_*`.
pub mod cm {
    pub const CREATE_ID: u32 = 0;
    pub const DESTROY_ID: u32 = 1;
    pub const BIND_IP: u32 = 2;
    pub const RESOLVE_IP: u32 = 3;
    pub const RESOLVE_ROUTE: u32 = 4;
    pub const QUERY_ROUTE: u32 = 5;
    pub const CONNECT: u32 = 6;
    pub const LISTEN: u32 = 7;
    pub const ACCEPT: u32 = 8;
    pub const REJECT: u32 = 9;
    pub const DISCONNECT: u32 = 10;
    pub const INIT_QP_ATTR: u32 = 11;
    pub const GET_EVENT: u32 = 12;
    pub const SET_OPTION: u32 = 14;
    pub const NOTIFY: u32 = 15;
    pub const JOIN_IP_MCAST: u32 = 16;
    pub const LEAVE_MCAST: u32 = 17;
    pub const MIGRATE_ID: u32 = 18;
}
