//! The process's connection to `qedr run`.
//!
//! Linux's verbs need no free descriptor, and no rights beyond an open device. So a process keeps a
//! line from its first call until it has closed its device files. A thread that finds that line in
//! use makes another, for the one call.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use qedr_preload_wire::{Message, SOCKET_NAME};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::SocketAddrUnix;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::Timespec;

/// With no descriptor free, a thread waits this many pauses for the kept line: ten seconds or more.
const PAUSES: u32 = 100_000;
const PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000,
};
/// The size of `sockaddr_un`'s path.
const MAX_PATH: usize = 108;

pub struct Line {
    pub socket: OwnedFd,
    /// The shared memory behind every page that a device file maps.
    pub pages: OwnedFd,
}

impl Line {
    fn connect() -> Result<Self> {
        let socket = qedr_preload_wire::socket()?;
        let address = server_address().ok_or(Errno::IO)?;
        retry_on_intr(|| rustix::net::connect(&socket, &address)).map_err(|_| Errno::IO)?;
        Message::Hello {}.send(&socket, Some(open_memory()?.as_fd()))?;
        let (answer, pages) = Message::receive(&socket)?;
        answer.result().ok_or(Errno::IO)??;
        let pages = pages.ok_or(Errno::MFILE)?;
        Ok(Self { socket, pages })
    }
}

/// Runs `call` on a line.
pub fn with_line<T>(call: impl FnOnce(&Line) -> Result<T>) -> Result<T> {
    for _ in 0..PAUSES {
        if let Some(mut slot) = Slot::take(true) {
            let line = slot.line.take().map_or_else(Line::connect, Ok)?;
            return call(slot.line.insert(line));
        }
        match Line::connect() {
            Err(Errno::MFILE) => drop(rustix::thread::nanosleep(&PAUSE)),
            line => return call(&line?),
        }
    }
    Err(Errno::MFILE)
}

/// Runs `call` on a line, and hangs up unless it returns true.
///
/// This makes no line to keep, so it is safe in a child of `vfork`, which shares our variables.
pub fn with_last_line(call: impl FnOnce(&Line) -> Result<bool>) -> Result<()> {
    let Some(mut slot) = Slot::take(false) else {
        return call(&Line::connect()?).map(drop);
    };
    let line = slot.line.take().map_or_else(Line::connect, Ok)?;
    slot.line = call(&line)?.then_some(line);
    Ok(())
}

/// A descriptor between calls, when the program may close it and reuse its number.
#[derive(Clone, Copy)]
struct Parked {
    fd: c_int,
    identity: Option<(u64, u64)>,
}

impl Parked {
    fn identity(fd: c_int) -> Option<(u64, u64)> {
        let status = rustix::fs::fstat(crate::descriptor::borrow(fd).ok()?).ok()?;
        Some((status.st_dev, status.st_ino))
    }

    fn new(fd: OwnedFd) -> Self {
        let fd = fd.into_raw_fd();
        let identity = Self::identity(fd);
        Self { fd, identity }
    }

    fn resume(self) -> Option<OwnedFd> {
        let is_ours = self.identity.is_some() && self.identity == Self::identity(self.fd);
        // SAFETY: the descriptor is open, on the file that we parked there.
        is_ours.then(|| unsafe { OwnedFd::from_raw_fd(self.fd) })
    }
}

struct Kept {
    /// The id of the process whose line it is, with `IN_USE`. A lock would stay locked in a child.
    owner: AtomicU32,
    line: UnsafeCell<Option<[Parked; 2]>>,
}

// SAFETY: only the thread that has set `IN_USE` reaches `line`.
unsafe impl Sync for Kept {}

const IN_USE: u32 = 1 << 31;
static KEPT: Kept = Kept {
    owner: AtomicU32::new(0),
    line: UnsafeCell::new(None),
};

/// The sole use of the kept line, or of its place.
struct Slot {
    line: Option<Line>,
}

impl Slot {
    /// A child of `fork` finds its parent's line, which it closes if it may `take_over`.
    fn take(take_over: bool) -> Option<Self> {
        let pid = process::getpid().as_raw_pid() as u32;
        let seize =
            |owner| (owner == pid || take_over && owner != pid | IN_USE).then_some(pid | IN_USE);
        let owner = KEPT
            .owner
            .try_update(Ordering::Acquire, Ordering::Relaxed, seize)
            .ok()?;
        // SAFETY: this thread has just set `IN_USE`.
        let parked = unsafe { KEPT.line.get().read() };
        let line = match parked.map(|both| both.map(Parked::resume)) {
            Some([Some(socket), Some(pages)]) if owner == pid => Some(Line { socket, pages }),
            _ => None,
        };
        Some(Self { line })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let line = self.line.take();
        let parked = line.map(|line| [line.socket, line.pages].map(Parked::new));
        // SAFETY: this thread set `IN_USE`, and has yet to clear it.
        unsafe { KEPT.line.get().write(parked) };
        KEPT.owner.fetch_and(!IN_USE, Ordering::Release);
    }
}

/// A descriptor for this process's memory. It needs no right to trace us, and reaches nothing after
/// an exec.
fn open_memory() -> Result<OwnedFd> {
    /// Another thread may be doing the same, and clear the flag between our two steps.
    const ATTEMPTS: usize = 100;
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let open = || rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty());
    let mut memory = open();
    // The file belongs to root while the process is not dumpable, as after a change of user.
    for _ in 0..ATTEMPTS {
        if !matches!(memory, Err(Errno::ACCESS)) {
            break;
        }
        if process::dumpable_behavior()? == DumpableBehavior::Dumpable {
            memory = open();
            continue;
        }
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        memory = open();
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    memory
}

fn server_address() -> Option<SocketAddrUnix> {
    SocketAddrUnix::new(beside_library(SOCKET_NAME.as_bytes(), &mut [0; MAX_PATH])?).ok()
}

/// The path of `name` in the run's directory, where this library lies, if it fits in `room`.
pub fn beside_library<'room>(name: &[u8], room: &'room mut [u8]) -> Option<&'room [u8]> {
    let library = library_at(beside_library as *const c_void)?;
    let directory = &library[..=library.iter().rposition(|&byte| byte == b'/')?];
    let path = room.get_mut(..directory.len() + name.len())?;
    path[..directory.len()].copy_from_slice(directory);
    path[directory.len()..].copy_from_slice(name);
    Some(path)
}

/// The path by which the library that holds `code` was loaded. The code is running, so it stays.
pub fn library_at<'call>(code: *const c_void) -> Option<&'call [u8]> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` gives a C string or null for the name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).to_bytes())
    }
}
