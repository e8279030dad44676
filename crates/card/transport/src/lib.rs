//! The software card's queue pairs, memory protection and message delivery.
