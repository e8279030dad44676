//! The rings against hand-made WQEs, doorbells and records: above all the ones that no correct
//! provider writes. The stock providers exercise the rest, end to end.

mod completions;
mod dumps;
mod garbage;
mod infinihost;
mod mlx4;
mod program;
