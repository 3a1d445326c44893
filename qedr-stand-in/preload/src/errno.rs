//! This thread's `errno`.

use std::ffi::c_int;

pub fn errno() -> c_int {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() = value };
}
