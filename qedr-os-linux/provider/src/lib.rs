//! A libibverbs provider for FastLinQ RDMA cards.
