//! Runs the program, passes signals on to it, and reports how it ended.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use qedr_stand_in::report;
use rustix::process::{self, Resource, Rlimit, Signal};

const WATCHED: [c_int; 8] = [
    libc::SIGCHLD,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGALRM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// The shell's statuses.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: i32 = 128;

/// What this process has changed about itself, and the program must not inherit.
#[derive(Clone, Copy)]
pub struct Supervisor {
    watched: libc::sigset_t,
    original_mask: libc::sigset_t,
    original_file_limit: Rlimit,
}

impl Supervisor {
    /// Call this before starting a thread, so that every thread blocks the signals.
    pub fn new() -> io::Result<Self> {
        // We hold a descriptor for each completion channel of every process.
        let original_file_limit = process::getrlimit(Resource::Nofile);
        let current = original_file_limit.maximum;
        process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current,
                ..original_file_limit
            },
        )?;
        // SAFETY: `sigset_t` is plain data, and the signals are valid. No handler is installed.
        unsafe {
            let (mut watched, mut original_mask) = (zeroed(), zeroed());
            libc::sigemptyset(&mut watched);
            for signal in WATCHED {
                libc::sigaddset(&mut watched, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut original_mask);
            // If it were ignored, the program's status would be thrown away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Ok(Self {
                watched,
                original_mask,
                original_file_limit,
            })
        }
    }

    /// Returns the status that a shell would give.
    pub fn run(self, command: &mut Command, nice: u8) -> io::Result<u8> {
        // SAFETY: between fork and exec this makes only system calls.
        unsafe { command.pre_exec(move || self.prepare_child(nice)) };
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                report!("cannot run {}: {error}", command.get_program().display());
                return Ok(if error.kind() == ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    NOT_EXECUTABLE
                });
            }
        };
        loop {
            if let Some(status) = child.try_wait()? {
                let killed = status.signal().map(|signal| KILLED + signal);
                return Ok(status.code().or(killed).unwrap_or(KILLED) as u8);
            }
            // SAFETY: `siginfo_t` is plain data. The child has not been reaped, so its id is its own.
            unsafe {
                let mut info: libc::siginfo_t = zeroed();
                let signal = libc::sigwaitinfo(&self.watched, &mut info);
                // The terminal sends these to the whole process group, so the program has its own.
                let is_from_keyboard = matches!(signal, libc::SIGINT | libc::SIGQUIT)
                    && info.si_code == libc::SI_KERNEL;
                if signal > 0 && signal != libc::SIGCHLD && !is_from_keyboard {
                    libc::kill(child.id() as libc::pid_t, signal);
                }
            }
        }
    }

    fn prepare_child(&self, nice: u8) -> io::Result<()> {
        // SAFETY: the mask is one that libc filled in.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.original_mask, std::ptr::null_mut()) };
        process::setrlimit(Resource::Nofile, self.original_file_limit)?;
        // The card works without this, only more slowly.
        let _ = process::nice(nice.into());
        // A program that lost its card would poll for ever.
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    }
}
