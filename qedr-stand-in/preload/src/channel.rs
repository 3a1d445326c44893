//! `/dev/infiniband/rdma_cm`. A file that is open on it is an event channel.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::AsRawFd;

use qedr_preload_wire::{CHANNEL_MODE, Message, channel_name};
use qedr_uverbs_abi::cm::Header;
use qedr_uverbs_abi::cm::command::GET_EVENT;
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags, Result};

use crate::descriptor::borrow;
use crate::errno::{errno, set_errno};
use crate::link;
use crate::turns::in_turn;

const NODE: &CStr = c"/dev/infiniband/rdma_cm";
/// Linux gives it a minor number among the miscellaneous devices.
const NUMBER: (u32, u32) = (10, 121);

/// The size of a command's header, which starts with its number.
const HEADER_SIZE: u64 = size_of::<Header>() as u64;

// libc's, through which `pthread_cancel` may unwind.
unsafe extern "C-unwind" {
    fn sem_wait(semaphore: *mut libc::sem_t) -> c_int;
    fn sleep(seconds: c_uint) -> c_uint;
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
    let run = || loop {
        match in_turn(|| link::call(command)) {
            Err(Errno::RESTART) => {}
            result => return result,
        }
    };
    if !asks_for_event(buffer, len) {
        return run();
    }
    let flags = rustix::fs::fcntl_getfl(borrow(fd)?);
    let is_blocking = !flags.is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
    let fetch = || {
        // Programs ask in their polling loops, so finding nothing must be cheap.
        if !is_blocking && rustix::io::ioctl_fionread(borrow(fd)?) == Ok(0) {
            wait(fd, channel)?;
        }
        loop {
            match run() {
                Err(Errno::AGAIN) => wait(fd, channel)?,
                result => return result,
            }
        }
    };
    match fetch() {
        // Another thread has closed the channel. On Linux a call that has begun does not notice.
        Err(Errno::BADF) if is_blocking => Err(wait_for_signal()),
        Err(Errno::BADF) => Err(Errno::AGAIN),
        result => result,
    }
}

/// Holds back the failure of a request for an event on a closed descriptor.
///
/// A program may close its channel and exit, while a thread of its own is about to ask again. On
/// Linux the exit comes first. Here the close waits for the card, which lets that thread run.
pub fn delay_failure(buffer: u64, len: u64) {
    if errno() == libc::EBADF && asks_for_event(buffer, len) {
        // SAFETY: the call takes no memory.
        unsafe { sleep(1) };
        set_errno(libc::EBADF);
    }
}

fn asks_for_event(buffer: u64, len: u64) -> bool {
    len >= HEADER_SIZE && starts_with(buffer, GET_EVENT)
}

/// Whether there is such a word at `address`, which may be a bad one. Linux does the reading, for a
/// futex call that wakes and moves nobody.
fn starts_with(address: u64, word: u32) -> bool {
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let errno_before = errno();
    // SAFETY: the call checks the address, and changes nothing.
    let result = unsafe {
        libc::syscall(
            libc::SYS_futex,
            address,
            operation,
            0,
            0usize,
            address,
            word,
        )
    };
    set_errno(errno_before);
    result == 0
}

fn wait(fd: c_int, channel: u64) -> Result<()> {
    // Once it has been closed, the descriptor's number may be another file's.
    if name(fd) != Some(channel) {
        return Err(Errno::BADF);
    }
    let mut byte = 0u8;
    // SAFETY: there is room for one byte.
    match unsafe { read(fd, (&raw mut byte).cast(), 1) } {
        1 => Ok(()),
        // The card has gone.
        0 => Err(Errno::IO),
        _ => Err(Errno::from_raw_os_error(errno())),
    }
}

/// Blocks as a `read` that gets nothing would. Unlike `pause`, it heeds `SA_RESTART`.
fn wait_for_signal() -> Errno {
    // SAFETY: `sem_t` is plain data, and nothing else knows of this one.
    unsafe {
        let mut never = std::mem::zeroed();
        libc::sem_init(&mut never, 0, 0);
        sem_wait(&mut never);
    }
    Errno::INTR
}
