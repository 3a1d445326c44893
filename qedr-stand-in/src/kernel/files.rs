//! Device files, and how the objects made through them come and go.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use qedr_model::{QpId, Queue, Ring, XrcdId};
use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::cm::Connections;
use super::events::Source;
use super::objects::{Context, DeviceFile, Handle, Object, Reported, queues};
use super::{Kernel, description};
use crate::caller::Caller;
use crate::errno::{refused, require};

const RING_PAGE: u64 = qedr_hsi::limits::PAGE_SIZE as u64;

impl Kernel {
    /// Makes a device file, and returns the program's descriptor for it.
    pub fn open_file(&mut self, opener: Pid) -> Result<OwnedFd> {
        let file = self.next_file;
        self.next_file += 1;
        let (description, watch) = description::open(&self.pages, file, &self.hangups)?;
        self.files.insert(
            file,
            DeviceFile {
                watch,
                opener,
                context: None,
            },
        );
        Ok(description)
    }

    /// Makes an `rdma_cm` channel, and returns the program's descriptor for it.
    pub fn open_channel(&mut self, opener: Pid) -> Result<OwnedFd> {
        let make = || Connections::new(self.port.guid());
        let connections = self.connections.get_or_insert_with(make);
        connections.open(opener, &self.hangups)
    }

    pub fn file(&mut self, file: u64) -> Result<&mut DeviceFile> {
        self.files.get_mut(&file).ok_or(Errno::BADF)
    }

    pub fn context(&mut self, file: u64) -> Result<&mut Context> {
        self.file(file)?.context.as_mut().ok_or(Errno::INVAL)
    }

    pub fn has_files_of(&self, opener: Pid) -> bool {
        let has_channels = |connections: &Connections| connections.has_channels_of(opener);
        self.files.values().any(|file| file.opener == opener)
            || self.connections.as_ref().is_some_and(has_channels)
    }

    /// Succeeds if a device file has such a page.
    pub fn may_map(&mut self, file: u64, offset: u64, len: u64) -> Result<()> {
        self.context(file)?;
        require(
            self.card.bus().records.has_page(file, offset, len),
            Errno::INVAL,
        )
    }

    /// Destroys whatever was made through the device files that nobody holds any more.
    pub fn release_closed_files(&mut self) {
        for file in self.files.values() {
            file.watch.catch_up(&self.pages);
        }
        let mut room = [MaybeUninit::uninit()];
        while let Ok(([closed], _)) =
            epoll::wait(&self.hangups, &mut room, Some(&Timespec::default()))
        {
            let file = closed.data.u64();
            if let Ok(context) = self.context(file) {
                let objects = context
                    .objects
                    .iter()
                    .map(|(number, &object)| (object, number as u32));
                let mut objects: Vec<_> = objects.collect();
                let spaces = std::mem::take(&mut context.spaces);
                objects.sort_unstable();
                for (_, number) in objects {
                    if let Err(errno) = self.destroy(Handle { file, number }) {
                        report!("cannot destroy object {number} of a closed context: {errno}");
                    }
                }
                spaces
                    .into_values()
                    .for_each(|space| self.card.bus_mut().detach(space));
            }
            self.events.close_all(file);
            self.files.remove(&file);
            if let Some(connections) = &mut self.connections {
                connections.close(file);
            }
        }
    }

    /// The bus address of memory in the calling process.
    pub fn bus_address(
        &mut self,
        file: u64,
        caller: &Caller,
        address: u64,
        len: u64,
    ) -> Result<u64> {
        let pid = caller.pid;
        let space = match self.context(file)?.spaces.get(&pid) {
            Some(&space) => space,
            None => {
                let memory = caller.memory.try_clone().map_err(|_| Errno::NOMEM)?;
                let space = self.card.bus_mut().attach(memory)?;
                self.context(file)?.spaces.insert(pid, space);
                space
            }
        };
        space.bus_address(address, len)
    }

    /// A ring as firmware sees it: every page that the buffer touches.
    pub fn ring(&mut self, file: u64, caller: &Caller, address: u64, len: u64) -> Result<Ring> {
        let start = self.bus_address(file, caller, address, len)?;
        let offset = start % RING_PAGE;
        let pages = (offset + len)
            .div_ceil(RING_PAGE)
            .try_into()
            .map_err(|_| Errno::INVAL)?;
        Ok(Ring::Contiguous {
            address: start - offset,
            pages,
        })
    }

    /// Gives an object to a context, which hears of its asynchronous events by `user_handle`.
    pub fn adopt(&mut self, file: u64, object: Object, user_handle: u64) -> Result<Handle> {
        let context = self.context(file)?;
        let handle = Handle {
            file,
            number: context.objects.insert(object) as u32,
        };
        let channel = context.async_channel;
        if let Some(source) = object.event_source() {
            self.events.listen(source, handle, channel, user_handle);
        }
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: Handle) -> Result<Reported> {
        let context = self.context(handle.file)?;
        let object = *context
            .objects
            .get(handle.number as usize)
            .ok_or(Errno::NOENT)?;
        let mut reported = Reported::default();
        match object {
            Object::Qp(qp) => self.release_qp(qp.id)?,
            Object::Srq(srq) => self.card.destroy_srq(srq.id).map_err(refused)?,
            Object::Mr(tid) => self.card.free_tid(tid).map_err(refused)?,
            Object::Cq(cq) => {
                self.card.destroy_cq(cq).map_err(refused)?;
                self.cqs -= 1;
                self.card.bus_mut().records.remove(Queue::Completion(cq));
                self.pass_events_on();
                reported.completion_events = self.events.unlisten(Source::Completion(cq), handle);
            }
            Object::Xrcd(xrcd) => {
                require(!context.uses_xrcd(handle.number), Errno::BUSY)?;
                self.release_xrcd(xrcd)?;
            }
            Object::Pd(pd) => self.card.dealloc_pd(pd).map_err(refused)?,
        }
        self.pass_events_on();
        if let Some(source) = object.event_source() {
            reported.async_events = self.events.unlisten(source, handle);
        }
        self.context(handle.file)?
            .objects
            .remove(handle.number as usize);
        Ok(reported)
    }

    /// Drops one reference to a QP, and the QP with the last.
    fn release_qp(&mut self, id: QpId) -> Result<()> {
        let qp = self.qps.get_mut(&id).ok_or(Errno::NOENT)?;
        if qp.references > 1 {
            qp.references -= 1;
            return Ok(());
        }
        self.catch_up(&queues(id));
        self.card.destroy_qp(id).map_err(refused)?;
        self.qps.remove(&id);
        queues(id)
            .into_iter()
            .for_each(|queue| self.card.bus_mut().records.remove(queue));
        Ok(())
    }

    /// Drops one reference to a domain, and the domain with the last.
    fn release_xrcd(&mut self, id: XrcdId) -> Result<()> {
        let domain = self.xrcds.get_mut(&id).ok_or(Errno::NOENT)?;
        if domain.references > 1 {
            domain.references -= 1;
        } else {
            self.card.dealloc_xrcd(id).map_err(refused)?;
            self.xrcds.remove(&id);
        }
        Ok(())
    }
}

impl Object {
    fn event_source(self) -> Option<Source> {
        match self {
            Self::Qp(qp) => Some(Source::Qp(qp.id)),
            Self::Srq(srq) => Some(Source::Srq(srq.id)),
            Self::Cq(cq) => Some(Source::Cq(cq)),
            Self::Mr(_) | Self::Xrcd(_) | Self::Pd(_) => None,
        }
    }
}
