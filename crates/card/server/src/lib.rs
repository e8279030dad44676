//! The software card's process: its socket, clients and event loop.
