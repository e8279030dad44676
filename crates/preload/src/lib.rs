//! The library that forwards a program's device accesses to the software card.
