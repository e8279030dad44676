//! An rdma-core provider for ConnectX-2/3 and InfiniHost cards.
