//! The native ioctl methods, as `ib_user_ioctl_cmds.h` numbers them.

use ferrule_rings::Format;

use super::attributes::{Attributes, DRIVER_IN, DRIVER_OUT};
use super::commands;
use crate::abi::commands::ioctl::*;
use crate::abi::object::ObjectType;
use crate::abi::qp::{QpType, WITH_INDIRECTION_TABLE};
use crate::abi::uverbs::{
    COMPLETION_VECTORS, CreateCq, CreateQp, CreateWq, CreateXsrq, GidEntry, IoctlHeader,
    SrqAttributes,
};
use crate::card::Commands;
use crate::file::FileKind;
use crate::refusal::Refusal;
use crate::state::Call;

/// `RDMA_VERBS_IOCTL`.
const VERBS_IOCTL: u64 = 0xc018_1b01;
/// `enum rdma_driver_id`.
const DRIVER_MLX4: u32 = 2;
const DRIVER_MTHCA: u32 = 5;
/// The attribute that holds the object which a method creates or destroys.
const HANDLE: u16 = 0;
/// Stands for an attribute that is absent; no object has it.
const NO_HANDLE: u32 = u32::MAX;

type Handler = fn(&mut Call, &Attributes) -> Result<(), Refusal>;

/// Numbers a method's attributes in order, from `$first`.
macro_rules! attributes {
    ($first:expr => $name:ident $(, $rest:ident)*) => {
        const $name: u16 = $first;
        attributes!($name + 1 => $($rest),*);
    };
    ($first:expr =>) => {};
}

/// A method's verb, its number of attributes and its handler.
fn find(object: u16, method: u16) -> Result<(&'static str, u16, Handler), Refusal> {
    Ok(match (object, method) {
        INVOKE_WRITE => ("ioctl", 3, invoke_write),
        QUERY_PORT => ("ibv_query_port", 2, query_port),
        GET_CONTEXT => ("ibv_open_device", 2, get_context),
        QUERY_GID_TABLE => ("ibv_query_gid_table", 4, query_gid_table),
        QUERY_GID_ENTRY => ("ibv_query_gid", 4, query_gid),
        PD_DESTROY => ("ibv_dealloc_pd", 1, |c, a| destroy(c, a, ObjectType::Pd)),
        CQ_CREATE => ("ibv_create_cq", 8, create_cq),
        CQ_DESTROY => ("ibv_destroy_cq", 2, |c, a| destroy(c, a, ObjectType::Cq)),
        QP_CREATE => ("ibv_create_qp", 15, create_qp),
        QP_DESTROY => ("ibv_destroy_qp", 2, |c, a| destroy(c, a, ObjectType::Qp)),
        SRQ_CREATE => ("ibv_create_srq", 14, create_srq),
        SRQ_DESTROY => ("ibv_destroy_srq", 2, |c, a| destroy(c, a, ObjectType::Srq)),
        MR_DESTROY => ("ibv_dereg_mr", 1, |c, a| destroy(c, a, ObjectType::Mr)),
        MW_DESTROY => ("ibv_dealloc_mw", 1, |c, a| destroy(c, a, ObjectType::Mw)),
        FLOW_DESTROY => ("ibv_destroy_flow", 1, |c, a| destroy(c, a, ObjectType::Flow)),
        XRCD_DESTROY => ("ibv_close_xrcd", 1, |c, a| destroy(c, a, ObjectType::Xrcd)),
        RWQ_IND_TBL_DESTROY => {
            ("ibv_destroy_rwq_ind_table", 1, |c, a| destroy(c, a, ObjectType::RwqIndTable))
        }
        WQ_CREATE => ("ibv_create_wq", 12, create_wq),
        WQ_DESTROY => ("ibv_destroy_wq", 2, |c, a| destroy(c, a, ObjectType::Wq)),
        ASYNC_EVENT_ALLOC => ("ibv_open_device", 1, |c, a| {
            c.open_event_file(FileKind::AsyncEvents, a.handle_room(HANDLE)?)
        }),
        _ => return Err(Refusal::UnknownMethod),
    })
}

/// Carries out the ioctl `request`, whose header is at `address`.
pub fn ioctl(call: &mut Call, request: u64, address: u64) -> Result<(), Refusal> {
    if request != VERBS_IOCTL || call.device.commands == Commands::Write {
        return Err(Refusal::UnknownIoctl);
    }
    let header: IoctlHeader = call.program.read(address)?;
    let driver_id =
        if call.device.model.format == Format::Mlx4 { DRIVER_MLX4 } else { DRIVER_MTHCA };
    Refusal::unless_in("the provider's driver id", header.driver_id, driver_id..=driver_id)?;
    let (verb, known, handler) = find(header.object, header.method)?;
    call.verb = verb;
    if !matches!((header.object, header.method), INVOKE_WRITE | GET_CONTEXT) {
        call.require_context()?;
    }
    let attributes = Attributes::read(call.program, address, &header, known)?;
    call.udata = attributes.udata(DRIVER_IN, DRIVER_OUT)?;
    handler(call, &attributes)
}

fn invoke_write(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(0 => CORE_IN, CORE_OUT, COMMAND);
    commands::invoke(call, attributes.input(COMMAND)?, attributes.udata(CORE_IN, CORE_OUT)?)
}

fn get_context(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(0 => VECTORS, CORE_SUPPORT);
    const OPTIONAL_MR_ACCESS: u64 = 1;
    call.get_context()?;
    attributes.output(VECTORS, &COMPLETION_VECTORS)?;
    attributes.output(CORE_SUPPORT, &OPTIONAL_MR_ACCESS)
}

fn query_port(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(0 => PORT, RESPONSE);
    attributes.output(RESPONSE, &call.query_port(attributes.input(PORT)?)?)
}

fn query_gid(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(0 => PORT, INDEX, FLAGS, ENTRY);
    Refusal::unless_in("flags", attributes.optional::<u32>(FLAGS)?, 0..=0)?;
    attributes.output(ENTRY, &call.query_gid(attributes.input(PORT)?, attributes.input(INDEX)?)?)
}

fn query_gid_table(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(0 => ENTRY_SIZE, FLAGS, ENTRIES, COUNT);
    const SIZE: u64 = size_of::<GidEntry>() as u64;
    Refusal::unless_in("flags", attributes.optional::<u32>(FLAGS)?, 0..=0)?;
    Refusal::unless_in("entry_size", attributes.input::<u64>(ENTRY_SIZE)?, SIZE..=SIZE)?;
    let entries = call.query_gid_table();
    let max_entries = attributes.room(ENTRIES)?.len as u64 / SIZE;
    Refusal::unless_in("max_entries", max_entries, entries.len() as u64..=u16::MAX.into())?;
    attributes.output(ENTRIES, entries.as_slice())?;
    attributes.output(COUNT, &entries.len())
}

/// Runs a handler that creates an object, whose asynchronous events go to the file in the attribute `event_file`.
fn create<'a, Response>(
    call: &mut Call<'a>,
    attributes: &Attributes,
    event_file: u16,
    handler: impl FnOnce(&mut Call<'a>) -> Result<(u32, Response), Refusal>,
) -> Result<Response, Refusal> {
    if let Ok(descriptor) = attributes.handle(event_file) {
        call.async_file = Some(call.event_file(FileKind::AsyncEvents, descriptor)?);
    }
    let room = attributes.handle_room(HANDLE)?;
    let (handle, response) = handler(call).map_err(|refusal| match refusal {
        Refusal::UnusedHandle { kind, handle: NO_HANDLE } => {
            Refusal::UnknownHandle { kind, handle: NO_HANDLE }
        }
        refusal => refusal,
    })?;
    call.program.fill(room, &handle)?;
    Ok(response)
}

fn create_cq(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(1 => CQE, USER_HANDLE, CHANNEL, VECTOR, FLAGS, GRANTED_CQE, EVENT_FILE);
    let request = CreateCq {
        user_handle: attributes.input(USER_HANDLE)?,
        cqe: attributes.input(CQE)?,
        comp_vector: attributes.input(VECTOR)?,
        comp_channel: attributes.handle(CHANNEL).unwrap_or(-1),
        flags: attributes.optional(FLAGS)?,
        ..CreateCq::default()
    };
    let cqe = create(call, attributes, EVENT_FILE, |call| {
        call.create_cq(request).map(|cq| (cq.handle, cq.cqe))
    })?;
    attributes.output(GRANTED_CQE, &cqe)
}

fn create_qp(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(1 => XRCD, PD, SRQ, SEND_CQ, RECV_CQ, TABLE, USER_HANDLE, CAPS, TYPE, FLAGS, SOURCE_QPN, EVENT_FILE);
    attributes!(EVENT_FILE + 1 => GRANTED_CAPS, NUMBER);
    const SOURCE_QPN_FLAG: u32 = 1 << 10;
    const SIGNAL_ALL: u32 = 1 << 12;

    let qp_type = attributes.input(TYPE)?;
    let flags: u32 = attributes.optional(FLAGS)?;
    let (srq, table) = (attributes.handle(SRQ).ok(), attributes.handle(TABLE).ok());
    let source_qpn = attributes.input(SOURCE_QPN).ok();
    let request = CreateQp {
        user_handle: attributes.input(USER_HANDLE)?,
        pd: attributes.handle(if qp_type == QpType::XrcReceive as u8 { XRCD } else { PD })?,
        send_cq: attributes.handle(SEND_CQ).unwrap_or(NO_HANDLE),
        recv_cq: attributes.handle(RECV_CQ).unwrap_or(NO_HANDLE),
        srq: srq.unwrap_or(NO_HANDLE),
        caps: attributes.input(CAPS)?,
        sq_sig_all: (flags & SIGNAL_ALL != 0).into(),
        qp_type,
        is_srq: srq.is_some().into(),
        reserved: 0,
        comp_mask: table.map_or(0, |_| WITH_INDIRECTION_TABLE),
        create_flags: flags & !SIGNAL_ALL | source_qpn.map_or(0, |_| SOURCE_QPN_FLAG),
        indirection_table: table.unwrap_or(NO_HANDLE),
        source_qpn: source_qpn.unwrap_or(0),
    };
    let qp = create(call, attributes, EVENT_FILE, |call| {
        call.create_qp(request).map(|qp| (qp.handle, qp))
    })?;
    attributes.output(GRANTED_CAPS, &qp.caps)?;
    attributes.output(NUMBER, &qp.qpn)
}

fn create_srq(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(1 => PD, XRCD, CQ, USER_HANDLE, MAX_WR, MAX_SGE, LIMIT, MAX_TAGS, TYPE, EVENT_FILE);
    attributes!(EVENT_FILE + 1 => GRANTED_WR, GRANTED_SGE, NUMBER);
    let request = CreateXsrq {
        user_handle: attributes.input(USER_HANDLE)?,
        srq_type: attributes.input(TYPE)?,
        pd: attributes.handle(PD)?,
        attributes: SrqAttributes {
            max_wr: attributes.input(MAX_WR)?,
            max_sge: attributes.input(MAX_SGE)?,
            srq_limit: attributes.input(LIMIT)?,
        },
        max_num_tags: attributes.optional(MAX_TAGS)?,
        xrcd: attributes.handle(XRCD).unwrap_or(NO_HANDLE),
        cq: attributes.handle(CQ).unwrap_or(NO_HANDLE),
    };
    let srq = create(call, attributes, EVENT_FILE, |call| {
        call.create_srq(request).map(|srq| (srq.handle, srq))
    })?;
    attributes.output(GRANTED_WR, &srq.max_wr)?;
    attributes.output(GRANTED_SGE, &srq.max_sge)?;
    attributes.output(NUMBER, &srq.srqn)
}

fn create_wq(call: &mut Call, attributes: &Attributes) -> Result<(), Refusal> {
    attributes!(1 => PD, CQ, USER_HANDLE, TYPE, EVENT_FILE, MAX_WR, MAX_SGE, FLAGS, GRANTED_WR, GRANTED_SGE, NUMBER);
    let request = CreateWq {
        wq_type: attributes.input(TYPE)?,
        user_handle: attributes.input(USER_HANDLE)?,
        pd: attributes.handle(PD)?,
        cq: attributes.handle(CQ)?,
        max_wr: attributes.input(MAX_WR)?,
        max_sge: attributes.input(MAX_SGE)?,
        create_flags: attributes.optional(FLAGS)?,
        ..CreateWq::default()
    };
    let wq = create(call, attributes, EVENT_FILE, |call| {
        call.create_wq(request).map(|wq| (wq.handle, wq))
    })?;
    attributes.output(GRANTED_WR, &wq.max_wr)?;
    attributes.output(GRANTED_SGE, &wq.max_sge)?;
    attributes.output(NUMBER, &wq.wqn)
}

fn destroy(call: &mut Call, attributes: &Attributes, kind: ObjectType) -> Result<(), Refusal> {
    attributes!(1 => REPORTED);
    let reported = call.destroy(kind, attributes.handle(HANDLE)?)?;
    match kind {
        ObjectType::Cq => attributes.output(REPORTED, &reported),
        _ => attributes.output(REPORTED, &reported.asynchronous),
    }
}
