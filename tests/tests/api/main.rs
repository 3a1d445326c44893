//! The safe Rust API of `qedr-os-linux`, on the software card.

mod allocation;
mod errors;
mod fixture;
mod ownership;
mod programs;
mod raw;
mod sharing;
mod soak;
mod waiting;
