//! A connection from a program, and what can be done in its process during a call.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use qedr_preload_wire::{Message, Provider};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::require;

/// The favours wait for the program, so nobody asks for one while holding the kernel's lock.
pub struct Caller {
    socket: OwnedFd,
    pub pid: Pid,
    pub memory: File,
}

impl Caller {
    /// Takes the program's memory, and gives it the shared `pages`.
    pub fn greet(socket: OwnedFd, pages: BorrowedFd<'_>) -> Result<Self> {
        let pid = rustix::net::sockopt::socket_peercred(&socket)?.pid;
        let (hello, memory) = Message::receive(&socket)?;
        require(hello == Message::Hello {}, Errno::INVAL)?;
        let memory = memory.ok_or(Errno::NFILE)?.into();
        Message::done(Ok(0)).send(&socket, Some(pages))?;
        Ok(Self {
            socket,
            pid,
            memory,
        })
    }

    pub fn next_call(&self) -> Result<Message> {
        Ok(Message::receive(&self.socket)?.0)
    }

    pub fn finish(&self, result: Result<u64>) -> Result<()> {
        Message::done(result).send(&self.socket, None)
    }

    pub fn read_bytes(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.memory
            .read_exact_at(&mut bytes, address)
            .map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    pub fn read<T: FromBytes>(&self, address: u64) -> Result<T> {
        T::read_from_bytes(&self.read_bytes(address, size_of::<T>())?).map_err(|_| Errno::FAULT)
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) -> Result<()> {
        self.memory
            .write_all_at(value.as_bytes(), address)
            .map_err(|_| Errno::FAULT)
    }

    fn ask(&self, favour: Message, with: Option<BorrowedFd<'_>>) -> Result<(u64, Option<OwnedFd>)> {
        favour.send(&self.socket, with)?;
        let (answer, attached) = Message::receive(&self.socket)?;
        Ok((answer.result().ok_or(Errno::IO)??, attached))
    }

    /// Fails where Linux could not pin the memory, with the errno of `ib_umem_get`.
    pub fn pin(&self, address: u64, len: u64, writable: bool) -> Result<()> {
        // Linux counts pages, and an empty range has one unless it lies on a boundary.
        let has_pages = len > 0 || !address.is_multiple_of(rustix::param::page_size() as u64);
        require(
            has_pages && address.checked_add(len).is_some(),
            Errno::INVAL,
        )?;
        let writable = writable.into();
        self.ask(
            Message::Pin {
                address,
                len,
                writable,
            },
            None,
        )
        .map(drop)
    }

    /// Gives the program a descriptor, and returns the number that it has there.
    pub fn install(&self, fd: OwnedFd) -> Result<u32> {
        Ok(self.ask(Message::Install {}, Some(fd.as_fd()))?.0 as u32)
    }

    /// A copy of one of the program's descriptors.
    pub fn fetch(&self, fd: u32) -> Result<OwnedFd> {
        self.ask(Message::Fetch { fd: fd.into() }, None)?
            .1
            .ok_or(Errno::MFILE)
    }

    /// The provider that is making the call. A program that speaks uverbs itself has none.
    pub fn provider(&self) -> Result<Option<Provider>> {
        let (code, _) = self.ask(Message::WhoCalls {}, None)?;
        Ok([Provider::Rust, Provider::Stock]
            .into_iter()
            .find(|&each| each as u64 == code))
    }
}
