//! The pipes that carry events to programs.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};

/// Reads up to `len` bytes out of a pipe, given its writing end, and returns their number.
///
/// It is one read, so each byte goes either to the program or to us. A reading end of our own would
/// hide the closing of the program's, so this has one only for a moment.
pub fn take_back(pipe: &OwnedFd, len: usize) -> usize {
    let path = format!("/proc/self/fd/{}", pipe.as_raw_fd());
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let reader = fs::open(path, flags, Mode::empty());
    let read = reader.and_then(|reader| rustix::io::read(reader, &mut vec![0; len]));
    read.unwrap_or(0)
}
