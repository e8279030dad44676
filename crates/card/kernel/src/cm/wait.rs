//! Explains a wait for an event that is not going to come.

use std::collections::BTreeSet;

use ferrule_transport::{ProcessId, Stall};

use super::id::State;
use super::manager::ConnectionManager;
use crate::file::FileId;

const CONFIRM: &str =
    "an id without a QP gets RDMA_CM_EVENT_CONNECT_RESPONSE, and has to call rdma_establish";
const ANSWER: &str = "the server has to call rdma_accept or rdma_reject";
const DISCONNECT: &str =
    "RDMA_CM_EVENT_DISCONNECTED comes only once a side calls rdma_disconnect, or ends";
const OTHER_CHANNEL: &str =
    "an id's events go to the channel that rdma_create_id or rdma_migrate_id was given";

impl ConnectionManager {
    /// `blocked` has the processes of which every thread waits for the card.
    pub fn explain_wait(
        &self,
        process: ProcessId,
        file: FileId,
        blocked: &BTreeSet<ProcessId>,
    ) -> Option<Stall> {
        let ids =
            || self.handles_on(file).filter_map(|handle| Some((handle, self.ids.get(&handle)?)));
        let is_unanswered = |state| matches!(state, State::Requested | State::Replied);
        if let Some((handle, id)) = ids().find(|(_, id)| is_unanswered(id.state)) {
            let (is, next) = match id.state {
                State::Replied => ("has had the server's reply", CONFIRM),
                state => state.describe(),
            };
            return Some(Stall {
                progress: handle,
                ..Stall::new(format!("an id of the channel {is}"), next)
            });
        }
        if !blocked.contains(&process) || self.has_time_wait_on(file) {
            return None;
        }

        let mut stall = Stall::new("no id belongs to this channel".to_owned(), OTHER_CHANNEL);
        for (_, id) in ids() {
            let peer = id.peer.and_then(|peer| self.ids.get(&peer));
            if id.is_listening() || peer.is_some_and(|peer| !blocked.contains(&peer.process)) {
                return None;
            }
            let (is, next) = id.state.describe();
            let next = match id.state {
                State::Connecting => ANSWER,
                State::Accepted => CONFIRM,
                State::Established => DISCONNECT,
                _ => next,
            };
            let peer = if peer.is_some() { ", and its peer is waiting too" } else { "" };
            stall = Stall::new(
                format!("nothing is under way on the channel: its newest id {is}{peer}"),
                next,
            );
        }
        Some(stall)
    }
}
