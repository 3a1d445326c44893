//! Recognises the device node and the files opened on it. Nothing here changes `errno`.

use std::ffi::{CStr, c_char, c_int, c_void};

use qedr_preload_wire::{DEVICE_FILE_MODE, DEVICE_NUMBER, Message};
use rustix::io::{Errno, FdFlags, Result};

use crate::descriptor::borrow;
use crate::link;

const NODE: &CStr = c"/dev/infiniband/uverbs0";
const NODE_MODE: libc::mode_t = libc::S_IFCHR | 0o666;

/// # Safety
/// `path` is null or a C string.
pub unsafe fn is_node(path: *const c_char) -> bool {
    // SAFETY: the caller vouches for a `path` that is not null.
    !path.is_null() && unsafe { CStr::from_ptr(path) } == NODE
}

/// What names `fd` to the card, if it is a device file.
pub fn file_id(fd: c_int) -> Option<u64> {
    let status = rustix::fs::fstat(borrow(fd).ok()?).ok()?;
    file_id_given(fd, status.st_mode)
}

/// The same, for a descriptor whose mode is known.
pub fn file_id_given(fd: c_int, mode: libc::mode_t) -> Option<u64> {
    if mode != libc::S_IFREG | DEVICE_FILE_MODE {
        return None;
    }
    let position = rustix::fs::tell(borrow(fd).ok()?).ok()?;
    (position != 0).then_some(position)
}

pub fn describe(status: &mut libc::stat) {
    status.st_mode = NODE_MODE;
    status.st_size = 0;
    status.st_rdev = libc::makedev(DEVICE_NUMBER.0, DEVICE_NUMBER.1);
}

pub fn open(flags: c_int) -> Result<u64> {
    let fd = link::call(Message::Open {})?;
    if flags & libc::O_CLOEXEC == 0 {
        rustix::io::fcntl_setfd(borrow(fd as c_int)?, FdFlags::empty())?;
    }
    Ok(fd)
}

/// Has `map` map the shared memory that holds the page at `offset` of a device file.
///
/// The file would map by itself, but at any offset, where Linux wants that of one of its pages.
pub fn map(
    file: u64,
    (offset, len, flags): (libc::off_t, usize, c_int),
    map: impl FnOnce(c_int) -> *mut c_void,
) -> Result<*mut c_void> {
    if flags & libc::MAP_SHARED == 0 {
        return Err(Errno::INVAL);
    }
    let (offset, len) = (offset as u64, len as u64);
    link::call_with_pages(Message::Mmap { file, offset, len }, |_, pages| map(pages))
}
