//! A provider under libibverbs. The loops are in `verbs.c`, where they can inline
//! the header's functions as any verbs program does.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;

use super::{CQ_DEPTH, Contender, Name, QpSpec, Receives, Sends};
use crate::card::Finished;
use crate::shape::Shape;

unsafe extern "C" {
    fn bench_open(
        cq_depth: u32,
        extended: bool,
        thread_domain: bool,
        lock_polls: bool,
    ) -> *mut c_void;
    fn bench_provider(bench: *mut c_void) -> *const c_char;
    fn bench_add_qp(bench: *mut c_void, spec: QpSpec);
    fn bench_remove_last_qp(bench: *mut c_void);
    fn bench_post_sends(bench: *mut c_void, first: usize, end: usize, lists: u32, sends: Sends);
    fn bench_post_mix(bench: *mut c_void, shapes: *const Shape, count: usize, list: u32);
    fn bench_post_receives(bench: *mut c_void, lists: u32, receives: Receives);
    fn bench_poll(bench: *mut c_void, total: u32, at_once: u32, flushed: bool);
    fn bench_serve(bench: *mut c_void, turns: u32);
    fn bench_poll_empty(bench: *mut c_void, times: u32);
}

#[derive(Clone)]
pub struct Verbs(*mut c_void);

// SAFETY: verbs belong to no thread, and only a context from `open_shared` is cloned.
unsafe impl Send for Verbs {}

impl Verbs {
    pub fn open(name: Name) -> Self {
        Self::open_with(name, name == Name::Extended, false)
    }

    /// The stock provider's poll takes no lock, so a program with several pollers brings its own.
    pub fn open_shared(name: Name, pollers: usize) -> Self {
        Self::open_with(name, false, name == Name::Stock && pollers > 1)
    }

    fn open_with(name: Name, thread_domain: bool, lock_polls: bool) -> Self {
        // SAFETY: the C side exits if it fails, and the file name is the loader's own.
        let (bench, provider) = unsafe {
            let bench = bench_open(CQ_DEPTH, name == Name::Extended, thread_domain, lock_polls);
            (
                bench,
                CStr::from_ptr(bench_provider(bench)).to_string_lossy(),
            )
        };
        assert_eq!(
            provider.contains("libqedr_provider"),
            name.needs_our_provider(),
            "{name:?} got {provider}"
        );
        Self(bench)
    }
}

/// Passes a call on to the C side.
macro_rules! forward {
    ($function:ident($($argument:expr),+)) => {
        // SAFETY: the pointer is from `bench_open`, and the C side checks the other arguments.
        unsafe { $function($($argument),+) }
    };
}

impl Contender for Verbs {
    fn add_qp(&mut self, spec: QpSpec) {
        forward!(bench_add_qp(self.0, spec));
    }

    fn remove_last_qp(&mut self) {
        forward!(bench_remove_last_qp(self.0));
    }

    fn post_sends(&mut self, qps: Range<usize>, lists: u32, sends: Sends) {
        forward!(bench_post_sends(self.0, qps.start, qps.end, lists, sends));
    }

    fn post_mix(&mut self, shapes: &[Shape], list: u32) {
        forward!(bench_post_mix(self.0, shapes.as_ptr(), shapes.len(), list));
    }

    fn post_receives(&mut self, lists: u32, receives: Receives) {
        forward!(bench_post_receives(self.0, lists, receives));
    }

    fn poll(&mut self, finished: Finished, at_once: u32) {
        forward!(bench_poll(
            self.0,
            finished.completions,
            at_once,
            finished.flushed
        ));
    }

    fn poll_empty(&mut self, times: u32) {
        forward!(bench_poll_empty(self.0, times));
    }

    fn serve(&mut self, turns: u32) {
        forward!(bench_serve(self.0, turns));
    }
}
