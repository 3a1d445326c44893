//! Takes the calls that the preloaded library forwards.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use qedr_preload_wire::Message;
use rustix::io::{Errno, Result};
use rustix::net::{self, SocketAddrUnix, SocketFlags};

use super::caller::Caller;
use super::engine::Engine;
use super::framing;

/// How many calls are served at once, so that a stopped program does not hold up the others.
pub const THREADS: usize = 4;
/// The wait after a failure to accept, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

pub fn listen(path: &Path) -> Result<OwnedFd> {
    let listener = qedr_preload_wire::socket()?;
    net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener)
}

pub fn serve(engine: &Engine, listener: &OwnedFd) -> ! {
    loop {
        match net::accept_with(listener, SocketFlags::CLOEXEC) {
            // A failure here means that the caller has died, and its files close by themselves.
            Ok(socket) => drop(answer(engine, socket)),
            Err(_) => std::thread::sleep(ACCEPT_PAUSE),
        }
    }
}

fn answer(engine: &Engine, socket: OwnedFd) -> Result<()> {
    let (caller, message) = Caller::greet(socket)?;
    let mut attached = None;
    let result = match message {
        Message::Open {} => {
            let opened = engine.lock().open_file(caller.pid);
            engine.wake();
            opened.and_then(|file| caller.install(file).map(u64::from))
        }
        Message::Closed {} => {
            engine.lock().release_closed_files();
            Ok(0)
        }
        Message::Ioctl {
            file,
            request,
            argument,
        } => framing::ioctl(engine, &caller, file, request as u32, argument).map(|()| 0),
        Message::Write { file, buffer, len } => {
            framing::write(engine, &caller, file, buffer, len).map(|()| len)
        }
        Message::Mmap { file, offset, len } => engine.lock().map(file, offset, len).map(|memory| {
            attached = Some(memory);
            0
        }),
        _ => Err(Errno::INVAL),
    };
    caller.finish(result, attached.as_ref().map(AsFd::as_fd))
}
