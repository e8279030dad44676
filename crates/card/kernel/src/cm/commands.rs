//! From a `write` to the handler of its command.

use zerocopy::FromBytes;

use super::request::Request;
use crate::abi::cm::Header;
use crate::abi::commands::cm::*;
use crate::program::zero_extend;
use crate::refusal::Refusal;

/// No command is longer.
const LONGEST_WRITE: usize = 1024;

type Handler = fn(&mut Request, &[u8]) -> Result<(), Refusal>;

fn find(command: u32) -> Result<(&'static str, Handler), Refusal> {
    Ok(match command {
        CREATE_ID => ("rdma_create_id", |r, body| r.create_id(zero_extend(body))),
        DESTROY_ID => ("rdma_destroy_id", |r, body| r.destroy_id(zero_extend(body))),
        BIND_IP => ("rdma_bind_addr", |r, body| r.bind(zero_extend(body))),
        RESOLVE_IP => ("rdma_resolve_addr", |r, body| r.resolve_address(zero_extend(body))),
        RESOLVE_ROUTE => ("rdma_resolve_route", |r, body| r.resolve_route(zero_extend(body))),
        QUERY_ROUTE => ("the query of a route", |r, body| r.query_route(zero_extend(body))),
        CONNECT => ("rdma_connect", |r, body| r.connect(&zero_extend(body))),
        LISTEN => ("rdma_listen", |r, body| r.listen(zero_extend(body))),
        ACCEPT => ("rdma_accept", |r, body| r.accept(&zero_extend(body))),
        REJECT => ("rdma_reject", |r, body| r.reject(&zero_extend(body))),
        DISCONNECT => ("rdma_disconnect", |r, body| r.disconnect(zero_extend(body))),
        INIT_QP_ATTR => ("rdma_init_qp_attr", |r, body| r.init_qp_attributes(zero_extend(body))),
        GET_EVENT => ("rdma_get_cm_event", |r, body| r.get_event(zero_extend(body))),
        SET_OPTION => ("rdma_set_option", |r, body| r.set_option(zero_extend(body))),
        NOTIFY => ("rdma_notify", |r, body| r.notify(zero_extend(body))),
        JOIN_IP_MCAST => ("rdma_join_multicast", |r, body| r.join(zero_extend(body))),
        LEAVE_MCAST => ("rdma_leave_multicast", |r, body| r.leave(zero_extend(body))),
        MIGRATE_ID => ("rdma_migrate_id", |r, body| r.migrate(zero_extend(body))),
        // librdmacm tries a bind to an AF_IB address once, and keeps to the commands above when that fails.
        _ => return Err(Refusal::UnknownCommand(command)),
    })
}

impl Request<'_> {
    /// Carries out the command in the `len` bytes at `address`.
    pub fn write(&mut self, address: u64, len: usize) -> Result<(), Refusal> {
        let bytes = self.program.read_bytes(address, len.min(LONGEST_WRITE))?;
        let too_short =
            || Refusal::Invalid("the length written is less than the one in the command's header");
        let (header, body) = Header::read_from_prefix(&bytes).map_err(|_| too_short())?;
        let (verb, handler) = find(header.command)?;
        self.verb = verb;
        handler(self, body.get(..header.request_len.into()).ok_or_else(too_short)?)
    }
}
