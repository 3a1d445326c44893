//! An open `/dev/infiniband/rdma_cm`, and its unread events.
//!
//! The program holds the reading end of a pipe, which has bytes in it while there are events. So
//! `poll` and `epoll` need no help, and the preloaded library waits for an event in `read`.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use qedr_preload_wire::CHANNEL_MODE;
use qedr_uverbs_abi::cm::EventResp;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;
use rustix::pipe::{self, PipeFlags};
use rustix::process::Pid;

use crate::kernel::pipes;

/// A waiter wakes by taking one byte. The other keeps the channel readable until the event has been
/// fetched, even if that waiter is stopped or cancelled first.
const SIGNAL: [u8; 2] = [0; 2];

pub struct Event {
    /// The id that it counts against. For a request, that is the listener.
    pub owner: u32,
    pub response: EventResp,
}

impl Event {
    fn concerns(&self, number: u32) -> bool {
        self.owner == number || self.response.id == number
    }
}

pub struct Channel {
    pipe: OwnedFd,
    pub opener: Pid,
    events: VecDeque<Event>,
}

impl Channel {
    /// Returns the program's end too.
    pub fn new(opener: Pid) -> Result<(Self, OwnedFd)> {
        let (reader, pipe) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        fs::fchmod(&pipe, Mode::from_raw_mode(CHANNEL_MODE))?;
        fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let channel = Self {
            pipe,
            opener,
            events: VecDeque::new(),
        };
        Ok((channel, reader))
    }

    pub fn first(&self) -> Option<&Event> {
        self.events.front()
    }

    pub fn push(&mut self, event: Event) {
        self.events.push_back(event);
        self.signal();
    }

    pub fn pop(&mut self) {
        self.events.pop_front();
        self.settle();
    }

    /// Makes the channel unreadable if every event concerns an id. Returns whether that is a change.
    pub fn hush(&self, number: u32) -> bool {
        self.events.iter().all(|event| event.concerns(number)) && self.empty_pipe() != 0
    }

    /// Takes out the events that concern an id.
    pub fn withdraw(&mut self, number: u32) -> VecDeque<Event> {
        let concerns = |event: &Event| event.concerns(number);
        if !self.events.iter().any(concerns) {
            return VecDeque::new();
        }
        let withdrawn;
        (withdrawn, self.events) = self.events.drain(..).partition(concerns);
        self.settle();
        withdrawn
    }

    fn signal(&self) {
        // A full pipe is readable already, and a closed one has nobody to tell.
        let _ = rustix::io::write(&self.pipe, &SIGNAL);
    }

    /// Leaves the pipe readable only if there are events.
    fn settle(&self) {
        if self.events.is_empty() {
            self.empty_pipe();
        } else if self.unread() < SIGNAL.len() {
            self.signal();
        }
    }

    fn unread(&self) -> usize {
        rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize
    }

    fn empty_pipe(&self) -> usize {
        match self.unread() {
            0 => 0,
            unread => pipes::take_back(&self.pipe, unread),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
