//! What lies behind each pointer that a program holds.

pub mod batch;
pub mod context;
pub mod cq;
pub mod domain;
pub mod object;
pub mod queues;
pub mod rings;
