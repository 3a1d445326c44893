//! What a program holds as a device file: an open file description of the shared pages.
//!
//! So it maps even in a program whose memory hooks take `mmap` past the preloaded library. Its
//! position names it, and it holds a lock on the byte there, which Linux drops with its last
//! reference, through `dup`, `fork`, `exec` and exit.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use qedr_preload_wire::DEVICE_FILE_MODE;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{self, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, Result, retry_on_intr};

/// Far past the end of the pages, where nothing can be read or written.
pub const FIRST_POSITION: u64 = 1 << 62;

/// Makes an epoll instance report a description's position, once its last reference has gone.
pub struct Watch {
    position: u64,
    closed: Arc<OwnedFd>,
}

/// Opens a description at `position`, and has `hangups` watch it.
pub fn open(pages: &Arc<OwnedFd>, position: u64, hangups: &OwnedFd) -> Result<(OwnedFd, Watch)> {
    fs::fchmod(pages, Mode::from_raw_mode(DEVICE_FILE_MODE))?;
    let path = format!("/proc/self/fd/{}", pages.as_raw_fd());
    let description = fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    fs::seek(&description, SeekFrom::Start(position))?;
    lock(&description, libc::F_OFD_SETLK, libc::F_WRLCK, position)?;

    let closed = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
    let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
    epoll::add(hangups, &closed, epoll::EventData::new_u64(position), once)?;
    let (pages, signal) = (pages.clone(), closed.clone());
    // No descriptor tells of a lock, so a thread has to wait for it.
    let wait = move || {
        retry_on_intr(|| lock(&pages, libc::F_OFD_SETLKW, libc::F_RDLCK, position))?;
        raise(&signal);
        lock(&pages, libc::F_OFD_SETLK, libc::F_UNLCK, position)
    };
    let thread = std::thread::Builder::new().name("qedr-file".into());
    thread.spawn(wait).map_err(|_| Errno::NOMEM)?;
    Ok((description, Watch { position, closed }))
}

impl Watch {
    /// Reports a closing now, which the thread may have yet to see.
    pub fn catch_up(&self, pages: &OwnedFd) {
        if lock(pages, libc::F_OFD_GETLK, libc::F_RDLCK, self.position) == Ok(libc::F_UNLCK) {
            raise(&self.closed);
        }
    }
}

fn raise(event: &OwnedFd) {
    // This fails only when the count is about to overflow.
    let _ = rustix::io::write(event, &1u64.to_ne_bytes());
}

/// Runs a locking command on one byte. For `F_OFD_GETLK`, returns the kind of lock in the way.
fn lock(file: &OwnedFd, command: c_int, kind: c_int, position: u64) -> Result<c_int> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: position as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: each of these commands takes a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
