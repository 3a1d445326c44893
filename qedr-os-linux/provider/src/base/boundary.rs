//! Where Rust's results become C's, and where a panic or a cancellation stops.

use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use qedr_os_linux::{Error, Result};

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// Runs `body`, and gives `fallback` if it panics.
///
/// A pending `pthread_cancel` waits until afterwards. It would otherwise act in the
/// first `write` or `close`, by an unwinding that Rust's frames answer with an abort.
pub fn contain<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: the state is valid, and the old one has a place.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback);
    // SAFETY: as above. Only asynchronous cancellation could act here, and no verb allows that.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    outcome
}

/// Runs a verb that returns zero or an `errno` value. It sets `errno` too, since
/// many programs print that.
pub fn status(verb: impl FnOnce() -> Result<()>) -> c_int {
    run(verb).err().unwrap_or(0)
}

/// Runs a verb that returns an object, or null with `errno` set.
pub fn pointer<T>(verb: impl FnOnce() -> Result<*mut T>) -> *mut T {
    run(verb).unwrap_or(ptr::null_mut())
}

fn run<T>(verb: impl FnOnce() -> Result<T>) -> Result<T, c_int> {
    let logged = |error: Error| {
        log!(Error, Init, "{error}");
        error.errno()
    };
    contain(Err(libc::EIO), || verb().map_err(logged)).map_err(set_errno)
}

pub fn set_errno(errno: c_int) -> c_int {
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = errno };
    errno
}

pub fn invalid(operation: &'static str, reason: impl Display) -> Error {
    Error::refused(operation, libc::EINVAL, reason)
}

pub fn unsupported(operation: &'static str, reason: impl Display) -> Error {
    Error::refused(operation, libc::EOPNOTSUPP, reason)
}

/// Refuses the bits of the field called `name` that are not `known`.
pub fn only_known<T: Into<u64>>(
    operation: &'static str,
    name: &str,
    bits: T,
    known: T,
) -> Result<()> {
    match bits.into() & !known.into() {
        0 => Ok(()),
        unknown => Err(unsupported(
            operation,
            format_args!("{name} {unknown:#x} is not supported"),
        )),
    }
}

/// Refuses a `comp_mask` that lacks one of the `needed` bits.
pub fn require(operation: &'static str, comp_mask: u32, needed: u32) -> Result<()> {
    match needed & !comp_mask {
        0 => Ok(()),
        missing => Err(invalid(
            operation,
            format_args!("comp_mask lacks {missing:#x}"),
        )),
    }
}
