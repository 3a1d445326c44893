//! The verbs that post, poll and arm.

mod list;
pub mod poll;
pub mod poll_ex;
pub mod post;
pub mod post_ex;
pub mod receive;
mod setters;
