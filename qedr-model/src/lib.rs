//! A software FastLinQ RDMA card that speaks RoCEv2.
