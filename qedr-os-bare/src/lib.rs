//! The FastLinQ RDMA datapath on bare metal.
