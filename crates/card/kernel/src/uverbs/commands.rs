//! The commands of the `write` interface, which an ioctl can also carry.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::commands::write::*;
use crate::abi::object::ObjectType;
use crate::abi::uverbs::{
    COMPLETION_VECTORS, ContextResponse, CreateCq, CreateFlow, CreateQp, CreateSrq, CreateTable,
    CreateXsrq, DestroyWqResponse, ExtendedHandleRequest, ExtendedHeader, Extension, HandleRequest,
    WriteHeader,
};
use crate::file::FileKind;
use crate::program::{UserBuffer, zero_extend};
use crate::refusal::Refusal;
use crate::state::{Call, Udata};

/// The most that the 16-bit lengths of an extended command can describe.
const LONGEST_WRITE: usize = 1 << 20;

type Handler = fn(&mut Call, &Udata) -> Result<(), Refusal>;

struct Command {
    code: u32,
    verb: &'static str,
    /// The least bytes of request and of response, without headers or a response address.
    request: usize,
    response: usize,
    handler: Handler,
}

#[rustfmt::skip]
fn find(code: u32) -> Result<Command, Refusal> {
    let (verb, request, response, handler): (_, _, _, Handler) = match code {
        GET_CONTEXT => ("ibv_open_device", 0, 8, get_context),
        QUERY_DEVICE => ("ibv_query_device", 0, 176, |c, x| serve(c, x, |c, ()| c.query_device())),
        QUERY_PORT => ("ibv_query_port", 8, 40, |c, x| serve(c, x, Call::query_port)),
        ALLOC_PD => ("ibv_alloc_pd", 0, 4, |c, x| serve(c, x, |c, ()| c.alloc_pd())),
        DEALLOC_PD => ("ibv_dealloc_pd", 4, 0, |c, x| destroy(c, x, ObjectType::Pd)),
        REG_MR => ("ibv_reg_mr", 32, 12, |c, x| serve(c, x, Call::reg_mr)),
        REREG_MR => ("ibv_rereg_mr", 40, 8, |c, x| serve(c, x, Call::rereg_mr)),
        DEREG_MR => ("ibv_dereg_mr", 4, 0, |c, x| destroy(c, x, ObjectType::Mr)),
        ALLOC_MW => ("ibv_alloc_mw", 8, 8, |c, x| serve(c, x, Call::alloc_mw)),
        DEALLOC_MW => ("ibv_dealloc_mw", 4, 0, |c, x| destroy(c, x, ObjectType::Mw)),
        CREATE_COMP_CHANNEL => ("ibv_create_comp_channel", 0, 4, create_comp_channel),
        CREATE_CQ => ("ibv_create_cq", 24, 8, create_cq),
        RESIZE_CQ => ("ibv_resize_cq", 8, 8, |c, x| serve(c, x, Call::resize_cq)),
        DESTROY_CQ => ("ibv_destroy_cq", 8, 8, destroy_cq),
        CREATE_QP => ("ibv_create_qp", 48, 32, create_qp),
        QUERY_QP => ("ibv_query_qp", 8, 128, |c, x| serve(c, x, Call::query_qp)),
        MODIFY_QP => ("ibv_modify_qp", 112, 0, |c, x| serve(c, x, Call::modify_qp)),
        DESTROY_QP => ("ibv_destroy_qp", 8, 4, |c, x| destroy(c, x, ObjectType::Qp)),
        ATTACH_MCAST => ("ibv_attach_mcast", 24, 0, |c, x| serve(c, x, Call::attach_mcast)),
        DETACH_MCAST => ("ibv_detach_mcast", 24, 0, |c, x| serve(c, x, Call::detach_mcast)),
        CREATE_SRQ => ("ibv_create_srq", 24, 16, create_basic_srq),
        MODIFY_SRQ => ("ibv_modify_srq", 16, 0, |c, x| serve(c, x, Call::modify_srq)),
        QUERY_SRQ => ("ibv_query_srq", 8, 16, |c, x| serve(c, x, Call::query_srq)),
        DESTROY_SRQ => ("ibv_destroy_srq", 8, 4, |c, x| destroy(c, x, ObjectType::Srq)),
        OPEN_XRCD => ("ibv_open_xrcd", 8, 4, |c, x| serve(c, x, Call::open_xrcd)),
        CLOSE_XRCD => ("ibv_close_xrcd", 4, 0, |c, x| destroy(c, x, ObjectType::Xrcd)),
        CREATE_XSRQ => ("ibv_create_srq_ex", 40, 16, |c, x| serve(c, x, Call::create_srq)),
        OPEN_QP => ("ibv_open_qp", 24, 32, |c, x| serve(c, x, Call::open_qp)),
        EX_QUERY_DEVICE => ("ibv_query_device_ex", 8, 184, |c, x| serve(c, x, |c, ()| c.query_device())),
        EX_CREATE_CQ => ("ibv_create_cq_ex", 24, 16, |c, x| serve(c, x, Call::create_cq)),
        EX_CREATE_QP => ("ibv_create_qp_ex", 52, 40, |c, x| serve(c, x, Call::create_qp)),
        EX_MODIFY_QP => ("ibv_modify_qp", 112, 8, modify_qp_extended),
        EX_CREATE_FLOW => ("ibv_create_flow", 24, 8, create_flow),
        EX_DESTROY_FLOW => ("ibv_destroy_flow", 8, 0, |c, x| destroy_extended(c, x, ObjectType::Flow)),
        EX_CREATE_WQ => ("ibv_create_wq", 32, 24, |c, x| serve(c, x, Call::create_wq)),
        EX_MODIFY_WQ => ("ibv_modify_wq", 16, 0, |c, x| serve(c, x, Call::modify_wq)),
        EX_DESTROY_WQ => ("ibv_destroy_wq", 8, 16, |c, x| destroy_extended(c, x, ObjectType::Wq)),
        EX_CREATE_RWQ_IND_TBL => ("ibv_create_rwq_ind_table", 8, 16, create_table),
        EX_DESTROY_RWQ_IND_TBL => ("ibv_destroy_rwq_ind_table", 8, 0, |c, x| destroy_extended(c, x, ObjectType::RwqIndTable)),
        EX_MODIFY_CQ => ("ibv_modify_cq", 16, 0, |c, x| serve(c, x, Call::modify_cq)),
        _ => return Err(Refusal::UnknownCommand(code)),
    };
    Ok(Command { code, verb, request, response, handler })
}

impl Command {
    fn run(&self, call: &mut Call, core: &Udata) -> Result<(), Refusal> {
        call.verb = self.verb;
        Refusal::unless_room("request", core.request.len(), self.request)?;
        Refusal::unless_room("response", core.response.len, self.response)?;
        if self.code != GET_CONTEXT {
            call.require_context()?;
        }
        (self.handler)(call, core).map_err(|refusal| match refusal {
            Refusal::UnusedHandle { kind, handle } if !self.reports_unused(kind) => {
                Refusal::UnknownHandle { kind, handle }
            }
            refusal => refusal,
        })
    }

    /// Linux gives ENOENT for the object that a `write` command destroys or re-registers, and EINVAL for any other.
    fn reports_unused(&self, kind: ObjectType) -> bool {
        kind == ObjectType::Mr
            || ["ibv_destroy_", "ibv_dealloc_", "ibv_close_"]
                .iter()
                .any(|verb| self.verb.starts_with(verb))
    }
}

/// Carries out the command in the `len` bytes at `address`.
pub fn write(call: &mut Call, address: u64, len: usize) -> Result<(), Refusal> {
    let wrong_length =
        || Refusal::Invalid("the length written is not the one in the command's header");
    if len > LONGEST_WRITE {
        return Err(wrong_length());
    }
    let bytes = call.program.read_bytes(address, len)?;
    let (header, body) = WriteHeader::read_from_prefix(&bytes).map_err(|_| wrong_length())?;
    let command = find(header.command)?;
    let (words_in, words_out) = (usize::from(header.in_words), usize::from(header.out_words));

    // Driver data directly follows the core request, and the driver's response the core's.
    let (body, room, core_in, core_out) = if header.command & EXTENDED != 0 {
        let (extension, body) =
            ExtendedHeader::read_from_prefix(body).map_err(|_| wrong_length())?;
        if body.len() != 8 * (words_in + usize::from(extension.driver_in_words)) {
            return Err(wrong_length());
        }
        let len = 8 * (words_out + usize::from(extension.driver_out_words));
        (body, UserBuffer { address: extension.response, len }, 8 * words_in, 8 * words_out)
    } else if len == 4 * words_in {
        let (address, body) = take_response_address(&command, body);
        (
            body,
            UserBuffer { address, len: 4 * words_out },
            command.request.min(body.len()),
            command.response,
        )
    } else {
        return Err(wrong_length());
    };
    let (request, driver_request) = body.split_at(core_in);
    let (response, driver_response) = room.split_at(core_out);
    call.udata = Udata { request: driver_request.to_vec(), response: driver_response };
    command.run(call, &Udata { request: request.to_vec(), response })
}

/// Carries out a command that came inside an ioctl.
pub fn invoke(call: &mut Call, code: u32, mut core: Udata) -> Result<(), Refusal> {
    if code == QUERY_DEVICE && core.request.is_empty() {
        return Err(Refusal::IoctlProbe);
    }
    let command = find(code)?;
    if code & EXTENDED == 0 {
        core.request = take_response_address(&command, &core.request).1.to_vec();
    }
    command.run(call, &core)
}

/// A request that is not extended starts with the address of its response, if it has one.
fn take_response_address<'a>(command: &Command, body: &'a [u8]) -> (u64, &'a [u8]) {
    if command.response == 0 { (0, body) } else { u64::read_from_prefix(body).unwrap_or_default() }
}

fn serve<'a, Request: FromBytes + IntoBytes, Response: IntoBytes + Immutable>(
    call: &mut Call<'a>,
    core: &Udata,
    handler: impl FnOnce(&mut Call<'a>, Request) -> Result<Response, Refusal>,
) -> Result<(), Refusal> {
    let response = handler(call, zero_extend(&core.request))?;
    Ok(call.program.fill(core.response, &response)?)
}

fn get_context(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    call.get_context()?;
    call.program.fill(
        core.response,
        &ContextResponse { async_fd: 0, num_comp_vectors: COMPLETION_VECTORS },
    )?;
    call.open_event_file(
        FileKind::AsyncEvents,
        UserBuffer { len: size_of::<u32>(), ..core.response },
    )
}

fn create_comp_channel(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    call.open_event_file(
        FileKind::CompletionChannel,
        UserBuffer { len: size_of::<u32>(), ..core.response },
    )
}

fn create_cq(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    serve(call, core, |call, request: CreateCq| {
        call.create_cq(CreateCq { comp_mask: 0, flags: 0, ..request })
    })
}

fn create_qp(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    serve(call, core, |call, request| {
        call.create_qp(CreateQp { comp_mask: 0, create_flags: 0, ..request })
    })
}

fn modify_qp_extended(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    serve(call, core, |call, request| {
        call.modify_qp(request).map(|()| Extension::of::<Extension>())
    })
}

fn create_basic_srq(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    serve(call, core, |call, CreateSrq { user_handle, pd, attributes }| {
        call.create_srq(CreateXsrq { user_handle, pd, attributes, ..CreateXsrq::default() })
    })
}

fn create_flow(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    let specs = &core.request[size_of::<CreateFlow>()..];
    serve(call, core, |call, request| {
        Ok(ExtendedHandleRequest { comp_mask: 0, handle: call.create_flow(request, specs)? })
    })
}

fn create_table(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    let handles = core.request[size_of::<CreateTable>()..].as_chunks().0;
    let wqs: Vec<_> = handles.iter().copied().map(u32::from_ne_bytes).collect();
    serve(call, core, |call, request| call.create_table(request, &wqs))
}

fn destroy(call: &mut Call, core: &Udata, kind: ObjectType) -> Result<(), Refusal> {
    serve(call, core, |call, HandleRequest { handle }| Ok(call.destroy(kind, handle)?.asynchronous))
}

fn destroy_cq(call: &mut Call, core: &Udata) -> Result<(), Refusal> {
    serve(call, core, |call, HandleRequest { handle }| call.destroy(ObjectType::Cq, handle))
}

fn destroy_extended(call: &mut Call, core: &Udata, kind: ObjectType) -> Result<(), Refusal> {
    serve(call, core, |call, target: ExtendedHandleRequest| {
        let events_reported = call.destroy(kind, target.handle)?.asynchronous;
        Ok(DestroyWqResponse {
            extension: Extension::of::<DestroyWqResponse>(),
            events_reported,
            reserved: 0,
        })
    })
}
