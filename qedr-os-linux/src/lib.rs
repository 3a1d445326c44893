//! FastLinQ RDMA cards on Linux, straight on uverbs.
