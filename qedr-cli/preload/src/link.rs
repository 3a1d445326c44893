//! Makes one call to `qedr run`, and does the favours that it asks meanwhile.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use qedr_preload_wire::{Message, Provider, SOCKET_NAME};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::mm::{self, Advice};
use rustix::net::SocketAddrUnix;

use crate::device;

/// Deep enough to reach the provider from inside libibverbs.
const STACK_FRAMES: usize = 24;

/// Returns the call's value and descriptor. Without a card it fails as a removed device does.
pub fn call(message: Message) -> Result<(u64, Option<OwnedFd>)> {
    std::panic::catch_unwind(|| converse(message)).unwrap_or(Err(Errno::IO))
}

fn converse(call: Message) -> Result<(u64, Option<OwnedFd>)> {
    let socket = connect()?;
    // This descriptor needs no right to trace us, and reaches nothing after an exec.
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let memory = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty())?;
    call.send(&socket, Some(memory.as_fd()))?;
    drop(memory);
    loop {
        let (message, attached) = Message::receive(&socket)?;
        let mut lent = None;
        let result = match message {
            Message::Pin {
                address,
                len,
                writable,
            } => pin(address, len, writable != 0),
            Message::Install {} => attached
                .map(|fd| fd.into_raw_fd() as u64)
                .ok_or(Errno::MFILE),
            Message::Fetch { fd } => device::borrow(fd as c_int).and_then(|fd| {
                rustix::io::fcntl_getfd(fd)?;
                lent = Some(fd);
                Ok(0)
            }),
            Message::WhoCalls {} => Ok(calling_provider().map_or(0, |provider| provider as u64)),
            done => return Ok((done.result().ok_or(Errno::IO)??, attached)),
        };
        Message::done(result).send(&socket, lent)?;
    }
}

fn connect() -> Result<OwnedFd> {
    let ourselves = library_at(connect as *const c_void).ok_or(Errno::IO)?;
    let path = Path::new(OsStr::from_bytes(ourselves)).with_file_name(SOCKET_NAME);
    let address = SocketAddrUnix::new(path)?;
    let socket = qedr_preload_wire::socket()?;
    retry_on_intr(|| rustix::net::connect(&socket, &address)).map_err(|_| Errno::IO)?;
    Ok(socket)
}

/// The path by which the library that holds `code` was loaded. The code is running, so it stays.
fn library_at<'call>(code: *const c_void) -> Option<&'call [u8]> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` gives a C string or null for the name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).to_bytes())
    }
}

fn calling_provider() -> Option<Provider> {
    let mut frames = [ptr::null_mut(); STACK_FRAMES];
    // SAFETY: `frames` has room for as many addresses as we ask for.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), STACK_FRAMES as c_int) };
    let mut frames = frames.into_iter().take(depth as usize);
    frames.find_map(|frame| Provider::in_library(library_at(frame)?))
}

fn pin(address: u64, len: u64, writable: bool) -> Result<u64> {
    // SAFETY: this only reads a setting. (rustix's way to it crashes under Valgrind.)
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    let offset = address as usize % page_size as usize;
    let start = ptr::without_provenance_mut(address as usize - offset);
    let len = (len as usize).checked_add(offset).ok_or(Errno::FAULT)?;
    // SAFETY: neither kind of advice changes what the memory holds.
    let advise = |len, advice| unsafe { mm::madvise(start, len, advice) };
    // Linux pins any mapped page for reading. Before 5.14 that is all that we can check.
    let result = if writable && advise(0, Advice::LinuxPopulateWrite).is_ok() {
        advise(len, Advice::LinuxPopulateWrite)
    } else {
        advise(len, Advice::WillNeed)
    };
    result.map(|()| 0).map_err(|_| Errno::FAULT)
}
