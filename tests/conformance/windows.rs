//! Memory windows, invalidation and re-registration.

use crate::support::*;

cases! {
    "windows":
    CONNECTX3, BOTH => [
        window_opens_its_span_and_no_more,
        window_gives_only_its_rights,
        window_on_uc,
        zero_based_window,
        binding_again_retires_the_old_key,
        region_must_allow_binding,
        local_invalidation,
        remote_invalidation,
        reregister_rights,
        reregister_translation,
        reregister_pd,
    ];
    CONNECTX3, OURS => [
        unbinding_without_a_region,
        remote_invalidation_leaves_no_stale_flags,
        entries_on_a_bind_or_invalidation_are_not_written,
    ];
}
