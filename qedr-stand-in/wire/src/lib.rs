//! The messages between `qedr run` and the library that it preloads. Not a public interface.
//!
//! A connection starts with [`Message::Hello`], and then carries one call at a time. During a call
//! `qedr run` may ask for favours that only the program can do, each of which gets a
//! [`Message::Done`], and it ends with a `Done` of its own.
#![forbid(unsafe_code)]

use std::ffi::CStr;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use zerocopy::IntoBytes;

/// The socket's name, in the directory from which the library is preloaded.
pub const SOCKET_NAME: &str = "socket";

/// The permission bits that mark a file as the shared pages.
///
/// A device file is that file, opened anew, and named by a position other than 0.
pub const DEVICE_FILE_MODE: u32 = 0o1606;

/// The major and minor number of the device, as Linux assigns them to `uverbs0`.
pub const DEVICE_NUMBER: (u32, u32) = (231, 192);

/// The permission bits that mark a pipe as an open `rdma_cm`, which is called a channel.
pub const CHANNEL_MODE: u32 = 0o1660;

/// The environment variable that holds the card's address.
pub const ADDRESS_VARIABLE: &CStr = c"QEDR_ADDRESS";

/// What names a channel, if `fd` is one. No device file has such a name.
pub fn channel_name(fd: impl AsFd) -> Option<u64> {
    let status = rustix::fs::fstat(fd).ok()?;
    let is_channel = status.st_mode == FileType::Fifo.as_raw_mode() | CHANNEL_MODE;
    is_channel.then_some(status.st_ino | 1 << 63)
}

/// A libibverbs provider for the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// This project's.
    Rust = 1,
    /// rdma-core's.
    Stock = 2,
}

impl Provider {
    /// The provider in the shared library at `path`, going by its name.
    pub fn in_library(path: &[u8]) -> Option<Self> {
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        if name.starts_with(b"libqedr_provider") {
            Some(Self::Rust)
        } else {
            name.starts_with(b"libqedr-rdmav").then_some(Self::Stock)
        }
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $tag:literal => $name:ident { $($field:ident),* },)*) => {
        /// One packet on the socket. `file` names a device file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the fields are arguments of system calls")]
        pub enum Message {
            $($(#[$doc])* $name { $($field: u64),* },)*
        }

        impl Message {
            fn encode(self) -> Packet {
                let mut packet = Packet::default();
                let words: &[u64] = match self {
                    $(Self::$name { $($field),* } => &[$tag, $($field),*],)*
                };
                packet[..words.len()].copy_from_slice(words);
                packet
            }

            fn decode(packet: Packet) -> Option<Self> {
                match packet {
                    $([$tag, $($field,)* ..] => Some(Self::$name { $($field),* }),)*
                    _ => None,
                }
            }
        }
    };
}

type Packet = [u64; 4];

messages! {
    /// Call: open the device.
    1 => Open {},
    /// Call: a descriptor of a device file or a channel has been closed. The answer is 1 while one
    /// that this process opened is still open.
    2 => Closed {},
    /// Call: `ioctl`.
    3 => Ioctl { file, request, argument },
    /// Call: `write`.
    4 => Write { file, buffer, len },
    /// Call: `mmap`. On success, the shared pages are mapped in its place, at the same offset.
    5 => Mmap { file, offset, len },
    /// Favour: fault these pages in, as pinning them would.
    6 => Pin { address, len, writable },
    /// Favour: keep the attached descriptor, and answer with its number.
    7 => Install {},
    /// Favour: attach this descriptor to the answer.
    8 => Fetch { fd },
    /// Favour: answer with the [`Provider`] that is making this call, or 0.
    9 => WhoCalls {},
    /// The result of a call or favour. `errno` is 0 on success.
    10 => Done { value, errno },
    /// The first call, with a descriptor for the process's memory. The answer carries the shared
    /// pages.
    11 => Hello {},
    /// Call: open `rdma_cm`.
    12 => OpenChannel {},
    /// Call: `write` on a channel. It fails with `EAGAIN` where Linux would wait for an event, and
    /// with `ERESTART` if it must be made again, after the commands that other threads have begun.
    13 => Command { channel, buffer, len },
}

impl Message {
    /// The message that reports `result`.
    pub fn done(result: Result<u64>) -> Self {
        Self::Done {
            value: result.unwrap_or(0),
            errno: result.map_or_else(|errno| errno.raw_os_error() as u64, |_| 0),
        }
    }

    /// The result that this message reports, if it reports one.
    pub fn result(self) -> Option<Result<u64>> {
        match self {
            Self::Done { value, errno: 0 } => Some(Ok(value)),
            Self::Done { errno, .. } => Some(Err(Errno::from_raw_os_error(errno as i32))),
            _ => None,
        }
    }

    /// Sends the message, and a descriptor with it.
    pub fn send(self, socket: &OwnedFd, attached: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = net::SendAncillaryBuffer::new(&mut space);
        if attached.is_some() {
            control.push(SendAncillaryMessage::ScmRights(attached.as_slice()));
        }
        let packet = self.encode();
        let data = [IoSlice::new(packet.as_bytes())];
        retry_on_intr(|| net::sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL)).map(drop)
    }

    /// Waits for a message. Fails with `EIO` if the other side has gone.
    pub fn receive(socket: &OwnedFd) -> Result<(Self, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = net::RecvAncillaryBuffer::new(&mut space);
        let mut packet = Packet::default();
        let mut data = [IoSliceMut::new(packet.as_mut_bytes())];
        retry_on_intr(|| net::recvmsg(socket, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC))?;
        let attached = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((Self::decode(packet).ok_or(Errno::IO)?, attached))
    }
}

/// A new socket of the kind that carries [`Message`]s.
pub fn socket() -> Result<OwnedFd> {
    let (family, kind) = (net::AddressFamily::UNIX, net::SocketType::SEQPACKET);
    net::socket_with(family, kind, net::SocketFlags::CLOEXEC, None)
}
