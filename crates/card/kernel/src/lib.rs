//! The kernel drivers that the software card plays.
