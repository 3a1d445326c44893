//! Allocation-free send, receive and completion queues for FastLinQ RDMA cards.
