//! `/dev/infiniband/rdma_cm`. A file that is open on it is an event channel.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::AsRawFd;

use qedr_preload_wire::{CHANNEL_MODE, Message, channel_name};
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags, Result};

use crate::descriptor::borrow;
use crate::link;
use crate::turns::in_turn;

const NODE: &CStr = c"/dev/infiniband/rdma_cm";
/// Linux gives it a minor number among the miscellaneous devices.
const NUMBER: (u32, u32) = (10, 121);

unsafe extern "C-unwind" {
    /// libc's, through which `pthread_cancel` may unwind.
    fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize;
}

/// # Safety
/// `path` is null or a C string.
pub unsafe fn is_node(path: *const c_char) -> bool {
    // SAFETY: the caller vouches for a `path` that is not null.
    !path.is_null() && unsafe { CStr::from_ptr(path) } == NODE
}

pub fn is_file_mode(mode: libc::mode_t) -> bool {
    mode == libc::S_IFIFO | CHANNEL_MODE
}

/// What names `fd` to the card, if it is a channel. This leaves `errno` as it is.
pub fn name(fd: c_int) -> Option<u64> {
    channel_name(borrow(fd).ok()?)
}

pub fn describe(status: &mut libc::stat) {
    status.st_mode = libc::S_IFCHR | 0o666;
    status.st_rdev = libc::makedev(NUMBER.0, NUMBER.1);
}

pub fn open(flags: c_int) -> Result<u64> {
    let fd = borrow(link::call(Message::OpenChannel {})? as c_int)?;
    if flags & libc::O_CLOEXEC == 0 {
        rustix::io::fcntl_setfd(fd, FdFlags::empty())?;
    }
    if flags & libc::O_NONBLOCK != 0 {
        rustix::fs::fcntl_setfl(fd, OFlags::NONBLOCK)?;
    }
    Ok(fd.as_raw_fd() as u64)
}

/// Runs a command. One that asks for an event waits for it here, holding nothing, in a `read` of
/// the channel's pipe. So Linux itself sees to `O_NONBLOCK`, signals and cancellation.
pub fn write(fd: c_int, channel: u64, buffer: u64, len: u64) -> Result<u64> {
    let command = Message::Command {
        channel,
        buffer,
        len,
    };
    loop {
        match in_turn(|| link::call(command)) {
            Err(Errno::RESTART) => {}
            // Another thread may have closed the descriptor, and its number be another file's.
            Err(Errno::AGAIN) if name(fd) != Some(channel) => return Err(Errno::BADF),
            Err(Errno::AGAIN) => wait(fd)?,
            result => return result,
        }
    }
}

fn wait(fd: c_int) -> Result<()> {
    let mut byte = 0u8;
    // SAFETY: there is room for one byte.
    match unsafe { read(fd, (&raw mut byte).cast(), 1) } {
        1 => Ok(()),
        // The card has gone.
        0 => Err(Errno::IO),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
