//! `mthca-abi.h`: what the mthca driver adds to commands.

layouts! {
    ContextResponse[8] { qp_tab_size: u32, uarc_size: u32 }
    CreateCq[32] { lkey: u32, pdn: u32, arm_db_page: u64, set_db_page: u64, arm_db_index: u32, set_db_index: u32 }
    CreateSrq[16] { lkey: u32, db_index: u32, db_page: u64 }
    CreateQp[32] { lkey: u32, reserved: u32, sq_db_page: u64, rq_db_page: u64, sq_db_index: u32, rq_db_index: u32 }
}
