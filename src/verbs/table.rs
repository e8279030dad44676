//! Which function serves which verb.

use std::ptr;

use super::{context, cq, memory, queues, receive, send};
use crate::family::Family;
use crate::object::{Qp, Srq};
use crate::sys::{Function, VERB_COUNT, Verb};

/// A function for each verb, or null. The signatures are those of `struct verbs_context_ops`.
pub struct Verbs([Function; VERB_COUNT]);

/// `set_verbs!(table, verb: function, ...)`.
macro_rules! set_verbs {
    ($table:expr, $($verb:ident: $function:expr),* $(,)?) => {
        $($table.set($crate::sys::Verb::$verb, $function as $crate::sys::Function);)*
    };
}
pub(super) use set_verbs;

impl Verbs {
    pub(super) fn of<F: Family>() -> Self {
        let mut verbs = Self([ptr::null(); VERB_COUNT]);
        set_verbs!(
            verbs,
            free_context: context::close::<F>,
            query_device_ex: context::query_device::<F>,
            query_port: context::query_port::<F>,
            alloc_pd: memory::alloc_pd::<F>,
            alloc_parent_domain: memory::alloc_parent_domain::<F>,
            dealloc_pd: memory::dealloc_pd::<F>,
            alloc_td: memory::alloc_td::<F>,
            dealloc_td: memory::dealloc_td,
            reg_mr: memory::reg_mr::<F>,
            dereg_mr: memory::dereg_mr,
            create_ah: memory::create_ah::<F>,
            destroy_ah: memory::destroy_ah::<F>,
            create_cq: cq::create::<F>,
            create_cq_ex: cq::create_extended::<F>,
            poll_cq: cq::poll::<F>,
            req_notify_cq: cq::arm::<F>,
            cq_event: cq::count_event::<F>,
            resize_cq: cq::resize::<F>,
            destroy_cq: cq::destroy::<F>,
            create_srq: queues::create_srq::<F>,
            create_srq_ex: queues::create_srq_ex::<F>,
            modify_srq: queues::modify_srq::<F>,
            query_srq: queues::query_srq::<F>,
            destroy_srq: queues::destroy_srq::<F>,
            create_qp: queues::create_qp::<F>,
            create_qp_ex: queues::create_qp_ex::<F>,
            modify_qp: queues::modify_qp::<F>,
            query_qp: queues::query_qp::<F>,
            destroy_qp: queues::destroy_qp::<F>,
            attach_mcast: queues::attach_mcast::<F>,
            detach_mcast: queues::detach_mcast::<F>,
            post_send: send::post::<F>,
            post_recv: receive::post::<Qp<F>>,
            post_srq_recv: receive::post::<Srq<F>>,
        );
        F::add_verbs(&mut verbs);
        verbs
    }

    pub(super) fn set(&mut self, verb: Verb, function: Function) {
        if let Some(slot) = self.0.get_mut(verb as usize) {
            *slot = function;
        }
    }

    pub(super) fn get(&self, verb: Verb) -> Function {
        self.0.get(verb as usize).copied().unwrap_or(ptr::null())
    }
}
