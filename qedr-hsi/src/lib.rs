//! Layouts and constants that a FastLinQ card's RDMA firmware shares with its host.
