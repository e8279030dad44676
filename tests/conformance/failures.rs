//! Each allocation, mapping and kernel command of a life cycle fails in turn.

use crate::support::*;

cases! {
    "failures":
    &[Card::Roce, Card::Arbel, Card::Tavor], OURS => [
        each_allocation,
        each_mapping,
        each_kernel_command,
    ];
}
