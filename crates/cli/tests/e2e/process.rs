//! The card beside what else a process does, and under debugging tools.

use crate::support::*;

cases! {
    "process", elsewhere [inline_and_gathered_sends]:
    CONNECTX3, BOTH => [
        an_earlier_fault_handler_gets_only_its_own_faults,
        a_later_fault_handler_gets_only_its_own_faults,
        a_child_of_vfork_resets_only_its_own_fault_handler,
        a_real_crash_still_kills,
        stack_overflow_reaches_the_alternate_stack,
        memory_in_place_of_a_closed_context_faults_as_usual,
        a_thread_that_blocks_all_signals_can_post,
        a_signal_handler_can_post_while_its_thread_is_in_a_command,
        a_signal_handler_can_post_under_the_mask_of_a_wait,
        the_thread_of_a_timer_can_post,
        the_device_opens_again_after_every_descriptor_is_closed,
        children_open_their_own_contexts_and_leave_the_parents_alone,
        exec_with_the_device_open,
        a_context_lives_until_its_last_descriptor_closes,
        a_wait_for_an_event_can_be_cancelled_interrupted_or_declined,
        each_of_many_waiting_events_is_read_and_wakes_an_edge_triggered_poller,
        the_events_of_a_destroyed_queue_leave_its_channel_unreadable,
    ];
    FORMATS, BOTH => [contexts_in_one_process_reach_each_other];
}

mod stacks {
    use crate::support::*;

    cases! {
        "stacks": CONNECTX3, BOTH => [
            a_doorbell_stays_within_any_alternate_stack,
            a_handler_runs_on_the_stack_that_it_asked_for,
            a_doorbell_takes_only_a_signal_frame_of_a_coroutines_stack,
            a_crash_inside_the_fault_handler_kills,
            a_fault_handler_can_post_and_can_nest_if_it_asks_to,
            a_fault_kills_a_thread_that_has_blocked_it,
            every_way_to_block_faults_leaves_doorbells_working,
            every_way_to_set_the_fault_action_leaves_doorbells_working,
        ];
    }
}

mod lifetimes {
    use crate::support::*;

    cases! {
        "lifetimes": CONNECTX3, BOTH => [
            a_context_outlives_the_main_thread,
            the_device_opens_after_the_main_thread_has_ended,
            children_without_atfork_handlers_open_their_own_contexts,
            a_context_outlives_the_closing_of_unknown_descriptors,
            a_process_that_is_not_dumpable_works_and_stays_so,
        ];
    }
}
