//! A libibverbs provider for FastLinQ RDMA cards.
//!
//! Loading the library registers it. It exports nothing: libibverbs reaches it
//! through the tables in `device` and `ops`. The work is done by
//! `qedr_os_linux::raw` and `qedr_ring`; this crate translates to and from C.
//!
//! # Safety
//!
//! Every `extern "C"` function here is a verb, and has the one contract that
//! verbs have: an object pointer is to a live object that this provider made,
//! and any other pointer is to what the verb's manual page says.
//!
//! No verb may abort when memory runs out. So allocate through `heap`, write
//! `format_args!` and not `format!`, and keep clear of thread-local storage,
//! which glibc allocates on first use.

#[macro_use]
mod log;

mod boundary;
mod cq;
mod cq_ex;
mod device;
mod domain;
mod heap;
mod library;
mod object;
mod ops;
mod payload;
mod post;
mod qp;
mod qp_attr;
mod qp_ex;
mod query;
mod refusal;
mod release;
mod rings;
mod send_wr;
mod srq;
mod sys;
mod work_completion;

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
