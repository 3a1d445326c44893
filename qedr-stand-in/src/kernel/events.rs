//! Completion channels and the descriptors for asynchronous events. Each is a pipe.
//!
//! When an object is destroyed, Linux withdraws its unread events and reports how many were read.
//! libibverbs then waits until that many are acknowledged, so the count has to be exact.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use qedr_model::{CqId, QpId, SrqId};
use qedr_uverbs_abi::{AsyncEventDesc, CompEventDesc};
use rustix::event::{Timespec, epoll};
use rustix::fs::{self, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PipeFlags};
use zerocopy::IntoBytes;

use super::objects::Handle;
use super::pipes;

/// What an event is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Completion(CqId),
    Cq(CqId),
    Qp(QpId),
    Srq(SrqId),
}

/// What a pipe carries. A completion event has the layout of an asynchronous one's first field.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Kind {
    Completion = size_of::<CompEventDesc>(),
    Async = size_of::<AsyncEventDesc>(),
}

struct Channel {
    pipe: OwnedFd,
    kind: Kind,
    /// The device file that it belongs to.
    file: u64,
    /// Events not known to have been read. The first `in_pipe` have been written.
    queue: VecDeque<(Handle, AsyncEventDesc)>,
    in_pipe: usize,
}

impl Channel {
    /// Writes as many events as the pipe takes, and says whether some are left.
    fn flush(&mut self) -> bool {
        if let Ok(unread) = rustix::io::ioctl_fionread(&self.pipe) {
            self.forget_all_but(unread as usize);
        }
        while let Some((_, event)) = self.queue.get(self.in_pipe) {
            match rustix::io::write(&self.pipe, &event.as_bytes()[..self.kind as usize]) {
                Ok(_) => self.in_pipe += 1,
                Err(errno) => return errno == Errno::AGAIN,
            }
        }
        false
    }

    fn forget_all_but(&mut self, unread_bytes: usize) {
        let read = self
            .in_pipe
            .saturating_sub(unread_bytes / self.kind as usize);
        self.queue.drain(..read);
        self.in_pipe -= read;
    }

    /// Takes back an object's unread events, and returns their number.
    fn withdraw(&mut self, object: Handle) -> u32 {
        if self.queue.iter().all(|(owner, _)| *owner != object) {
            return 0;
        }
        let unread = pipes::take_back(&self.pipe, self.in_pipe * self.kind as usize);
        self.forget_all_but(unread);
        self.in_pipe = 0;
        let before = self.queue.len();
        self.queue.retain(|(owner, _)| *owner != object);
        (before - self.queue.len()) as u32
    }
}

struct Listener {
    object: Handle,
    channel: u64,
    user_handle: u64,
    raised: u32,
}

pub struct Events {
    /// By the pipe's inode.
    channels: HashMap<u64, Channel>,
    /// An XRC receive QP has one for each time that it has been opened.
    listeners: HashMap<Source, Vec<Listener>>,
    /// Reports the channels that no program holds any more.
    hangups: OwnedFd,
    /// The channels with events that have found the pipe full.
    backlogged: HashSet<u64>,
}

impl Events {
    pub fn new() -> Result<Self> {
        Ok(Self {
            channels: HashMap::new(),
            listeners: HashMap::new(),
            hangups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            backlogged: HashSet::new(),
        })
    }

    /// Makes a channel, and returns its name and the program's end.
    pub fn open(&mut self, file: u64, kind: Kind) -> Result<(u64, OwnedFd)> {
        let (mut room, now) = ([MaybeUninit::uninit()], Timespec::default());
        while let Ok(([closed], _)) = epoll::wait(&self.hangups, &mut room, Some(&now)) {
            self.channels.remove(&closed.data.u64());
        }
        let (reader, pipe) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let name = fs::fstat(&pipe)?.st_ino;
        let data = epoll::EventData::new_u64(name);
        epoll::add(&self.hangups, &pipe, data, epoll::EventFlags::ONESHOT)?;
        let queue = VecDeque::new();
        self.channels.insert(
            name,
            Channel {
                pipe,
                kind,
                file,
                queue,
                in_pipe: 0,
            },
        );
        Ok((name, reader))
    }

    /// The name of the completion channel of `file` that `fd` reads.
    pub fn completion_channel(&self, file: u64, fd: &OwnedFd) -> Result<u64> {
        let name = fs::fstat(fd)?.st_ino;
        match self.channels.get(&name) {
            Some(channel) if channel.file == file && channel.kind == Kind::Completion => Ok(name),
            _ => Err(Errno::BADF),
        }
    }

    pub fn close_all(&mut self, file: u64) {
        self.channels.retain(|_, channel| channel.file != file);
    }

    pub fn listen(&mut self, source: Source, object: Handle, channel: u64, user_handle: u64) {
        let listener = Listener {
            object,
            channel,
            user_handle,
            raised: 0,
        };
        self.listeners.entry(source).or_default().push(listener);
    }

    /// Ends an object's events, and returns how many of them the program has read.
    pub fn unlisten(&mut self, source: Source, object: Handle) -> u32 {
        let listeners = self.listeners.entry(source).or_default();
        let Some(listener) = listeners
            .extract_if(.., |each| each.object == object)
            .next()
        else {
            return 0;
        };
        let Some(channel) = self.channels.get_mut(&listener.channel) else {
            return listener.raised;
        };
        let withdrawn = channel.withdraw(object);
        if channel.flush() {
            self.backlogged.insert(listener.channel);
        }
        listener.raised.wrapping_sub(withdrawn)
    }

    pub fn raise(&mut self, source: Source, event_type: u32) {
        for listener in self.listeners.get_mut(&source).into_iter().flatten() {
            if let Some(channel) = self.channels.get_mut(&listener.channel) {
                let element = listener.user_handle;
                let event = AsyncEventDesc {
                    element,
                    event_type,
                    reserved: 0,
                };
                channel.queue.push_back((listener.object, event));
                listener.raised = listener.raised.wrapping_add(1);
                if channel.flush() {
                    self.backlogged.insert(listener.channel);
                }
            }
        }
    }

    /// Writes the events that found their pipe full.
    pub fn retry_backlog(&mut self) {
        self.backlogged
            .retain(|name| self.channels.get_mut(name).is_some_and(Channel::flush));
    }
}

#[test]
fn closed_channels_go_when_the_next_is_made() {
    let mut events = Events::new().unwrap();
    let mut open = || events.open(0, Kind::Completion).unwrap();
    let (first, _reader) = open();
    drop([open(), open()]);
    let (last, _) = events.open(0, Kind::Completion).unwrap();
    assert_eq!(
        HashSet::from_iter(events.channels.into_keys()),
        HashSet::from([first, last])
    );
}

#[test]
fn a_full_pipe_loses_no_event_and_the_counts_stay_exact() {
    const EACH: u32 = 10_000;
    let mut events = Events::new().unwrap();
    let (channel, reader) = events.open(0, Kind::Async).unwrap();
    let objects = [0, 1].map(|number| {
        (
            Source::Srq(SrqId(number as u16)),
            Handle { file: 0, number },
        )
    });
    for (source, handle) in objects {
        events.listen(source, handle, channel, handle.number.into());
    }
    for _ in 0..EACH {
        objects
            .iter()
            .for_each(|&(source, _)| events.raise(source, 0));
    }
    let read = |events: &mut Events| {
        events.retry_backlog();
        let mut event = AsyncEventDesc::default();
        assert_ne!(rustix::io::ioctl_fionread(&reader), Ok(0));
        rustix::io::read(&reader, event.as_mut_bytes()).unwrap();
        event.element
    };
    assert_eq!([(); 3].map(|()| read(&mut events)), [0, 1, 0]);
    assert_eq!(events.unlisten(objects[0].0, objects[0].1), 2);
    assert!((1..EACH).all(|_| read(&mut events) == 1));
    assert_eq!(events.unlisten(objects[1].0, objects[1].1), EACH);
}
