//! The checker, which names a driver's mistakes.

pub(crate) mod dpm;
mod finding;

pub use finding::{Finding, Mistake};
