//! Takes the calls that the preloaded library forwards, and passes each to its device node.
//!
//! Each connection has a thread, so a program that is stopped in mid-call holds up only itself.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use qedr_preload_wire::Message;
use rustix::io::{Errno, Result};
use rustix::net::{self, SocketAddrUnix, SocketFlags};

use crate::caller::Caller;
use crate::engine::Engine;
use crate::{ucma, uverbs};

/// The wait after a failure to accept, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

pub fn listen(path: &Path) -> std::io::Result<OwnedFd> {
    let listener = qedr_preload_wire::socket()?;
    net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener)
}

pub fn serve(engine: &Arc<Engine>, listener: &OwnedFd) -> ! {
    loop {
        let Ok(socket) = net::accept_with(listener, SocketFlags::CLOEXEC) else {
            std::thread::sleep(ACCEPT_PAUSE);
            continue;
        };
        let engine = engine.clone();
        let thread = std::thread::Builder::new().name("qedr-call".into());
        if let Err(error) = thread.spawn(move || attend(&engine, socket)) {
            report!("cannot start a thread for a program's calls: {error}");
        }
    }
}

/// Ends when the caller hangs up or dies. Its files close by themselves.
fn attend(engine: &Engine, socket: OwnedFd) -> Result<Infallible> {
    let caller = Caller::greet(socket, engine.pages.as_fd())?;
    loop {
        let result = answer(engine, &caller, caller.next_call()?);
        caller.finish(result)?;
    }
}

fn answer(engine: &Engine, caller: &Caller, message: Message) -> Result<u64> {
    match message {
        Message::Open {} => {
            let file = engine.lock().open_file(caller.pid)?;
            engine.wake();
            caller.install(file).map(u64::from)
        }
        Message::Closed {} => {
            engine.lock().release_closed_files();
            engine.step_if_due();
            Ok(engine.lock().has_files_of(caller.pid).into())
        }
        Message::OpenChannel {} => {
            let channel = engine.lock().open_channel(caller.pid)?;
            caller.install(channel).map(u64::from)
        }
        Message::Command {
            channel,
            buffer,
            len,
        } => ucma::write(engine, caller, channel, buffer, len).map(|()| len),
        Message::Ioctl {
            file,
            request,
            argument,
        } => uverbs::ioctl(engine, caller, file, request as u32, argument).map(|()| 0),
        Message::Write { file, buffer, len } => {
            uverbs::write(engine, caller, file, buffer, len).map(|()| len)
        }
        Message::Mmap { file, offset, len } => engine.lock().may_map(file, offset, len).map(|()| 0),
        _ => Err(Errno::INVAL),
    }
}
