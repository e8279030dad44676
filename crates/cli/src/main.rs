//! The `ferrule` tool.

fn main() {}
