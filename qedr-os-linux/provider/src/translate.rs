//! Between the structures of verbs and the core's requests and completions.

pub mod payload;
pub mod refusal;
pub mod send_wr;
pub mod work_completion;
