//! A libibverbs provider for FastLinQ RDMA cards.
//!
//! Loading the library registers it. It exports nothing: libibverbs reaches it
//! through the tables in `dispatch`. The work is done by
//! `qedr_os_linux::raw` and `qedr_ring`; this crate translates to and from C.
//!
//! Each folder uses only those after it: `dispatch`, `control`, `datapath`,
//! `objects`, `translate`, and then `libibverbs` and `base`.
//!
//! # Safety
//!
//! Every `extern "C"` function here is a verb, and has the one contract that
//! verbs have: an object pointer is to a live object that this provider made,
//! and any other pointer is to what the verb's manual page says.
//!
//! No verb may abort when memory runs out. So allocate through `base::heap`, write
//! `format_args!` and not `format!`, and keep clear of thread-local storage,
//! which glibc allocates on first use.

#[macro_use]
mod base;

mod control;
mod datapath;
mod dispatch;
mod libibverbs;
mod objects;
mod translate;

use crate::base::{boundary, log};
use crate::dispatch::device;
use crate::libibverbs::library;

#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    boundary::contain((), || match library::load() {
        Ok(library) => device::register(library),
        // Not a matter for the log: the program is about to run on another provider, or on none.
        Err(reason) => log::to_stderr(format_args!("the provider stands aside: {reason}")),
    });
}
