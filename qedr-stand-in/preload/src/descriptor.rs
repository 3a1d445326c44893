//! The program's descriptors.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};

/// One of them, for the length of the program's call.
pub fn borrow<'call>(fd: c_int) -> Result<BorrowedFd<'call>> {
    if fd < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the descriptor only goes to the kernel, which refuses it if it is not open.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) })
}
