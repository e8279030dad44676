//! What the providers write to rings and device pages, as the card's trace shows it.

mod differential;
mod fixtures;
mod prefetch;
mod stepping;
mod trace;
