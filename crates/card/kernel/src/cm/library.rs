//! The checks that librdmacm makes by itself. It answers a bare `EINVAL`, and the kernel never hears of the call, so
//! the preload library passes on its arguments.

use crate::model::Limits;
use crate::program::Program;
use crate::refusal::Refusal;

/// Offsets in `struct rdma_cm_id`.
const VERBS: u64 = 0;
const QP: u64 = 24;
const PORT_SPACE: u64 = 344;
/// That of `responder_resources` in `struct rdma_conn_param`. `initiator_depth` follows it.
const READ_DEPTHS: u64 = 9;

/// A function whose first argument is an id. Its second is an `rdma_conn_param` or a PD, and may be null.
#[derive(Clone, Copy, Debug)]
pub enum LibraryCall {
    Connect,
    Accept,
    CreateQp,
}

impl LibraryCall {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Connect => "rdma_connect",
            Self::Accept => "rdma_accept",
            Self::CreateQp => "rdma_create_qp",
        }
    }

    pub(crate) fn check(
        self,
        program: &Program,
        limits: &Limits,
        id: u64,
        argument: u64,
    ) -> Result<(), Refusal> {
        match self {
            Self::Connect | Self::Accept => check_parameters(program, limits, id, argument),
            Self::CreateQp => check_new_qp(program, id, argument),
        }
    }
}

fn check_parameters(
    program: &Program,
    limits: &Limits,
    id: u64,
    parameters: u64,
) -> Result<(), Refusal> {
    const PS_TCP: u32 = 0x0106;
    /// `RDMA_MAX_RESP_RES` and `RDMA_MAX_INIT_DEPTH`.
    const AS_MANY_AS_POSSIBLE: u8 = 0xff;
    if program.read::<u32>(id.wrapping_add(PORT_SPACE))? != PS_TCP {
        return Ok(());
    }
    if parameters == 0 {
        return match program.read::<u64>(id.wrapping_add(QP))? {
            0 => Err(Refusal::Invalid(
                "the id has no QP, and conn_param is NULL\ncall rdma_create_qp first, or name a QP of your own in conn_param.qp_num",
            )),
            _ => Ok(()),
        };
    }
    let depths: [u8; 2] = program.read(parameters.wrapping_add(READ_DEPTHS))?;
    let [served, asked] = depths.map(|depth| if depth == AS_MANY_AS_POSSIBLE { 0 } else { depth });
    Refusal::unless_within(
        "responder_resources",
        served,
        "the device's max_qp_rd_atom",
        limits.max_qp_rd_atom,
    )?;
    Refusal::unless_within(
        "initiator_depth",
        asked,
        "the device's max_qp_init_rd_atom",
        limits.max_qp_init_rd_atom,
    )
}

fn check_new_qp(program: &Program, id: u64, pd: u64) -> Result<(), Refusal> {
    let verbs: u64 = program.read(id.wrapping_add(VERBS))?;
    // The QP stays null after any other failure, and a PD starts with its context.
    Err(Refusal::Invalid(if program.read::<u64>(id.wrapping_add(QP))? != 0 {
        "the id has a QP already\ncall rdma_destroy_qp first, or create another id"
    } else if verbs == 0 {
        "the id has no device yet, so id->verbs is NULL\n\
         a client waits for RDMA_CM_EVENT_ADDR_RESOLVED, and a server uses the id in RDMA_CM_EVENT_CONNECT_REQUEST"
    } else if pd != 0 && program.read::<u64>(pd)? != verbs {
        "the PD belongs to another context than id->verbs\n\
         librdmacm opens the device by itself: create the PD and the CQs on id->verbs, not on a context from ibv_open_device"
    } else {
        return Ok(());
    }))
}
