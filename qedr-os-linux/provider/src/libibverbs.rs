//! The library that loads the provider: its structures, its releases and its symbols.

pub mod library;
pub mod release;
pub mod sys;
