//! The verbs that create, change, query and destroy objects.

pub mod ah;
pub mod context;
pub mod cq;
pub mod domain;
pub mod qp;
pub mod qp_attr;
pub mod srq;
