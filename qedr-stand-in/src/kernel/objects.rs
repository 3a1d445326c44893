//! Device files, their contexts, and the objects that a context owns.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use qedr_model::{CqId, PdId, QpId, Queue, Ring, SrqId, Tid, XrcdId};
use qedr_preload_wire::DEVICE_FILE_MODE;
use rustix::event::{Timespec, epoll};
use rustix::fs::{self, Mode};
use rustix::io::{Errno, Result};
use rustix::pipe::{self, PipeFlags};
use rustix::process::Pid;
use slab::Slab;

use super::call::Call;
use super::events::Source;
use super::{Kernel, refused, require};
use crate::card::Space;

const RING_PAGE: u64 = qedr_hsi::limits::PAGE_SIZE as u64;

pub struct DeviceFile {
    /// The writing end of the pipe whose reading end the program holds. It is in `hangups`.
    _pipe: OwnedFd,
    pub opener: Pid,
    pub context: Option<Context>,
}

pub struct Context {
    pub objects: Slab<Object>,
    pub async_channel: u64,
    /// The processes that have pinned memory through this context.
    spaces: HashMap<Pid, Space>,
}

/// An object as a program names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle {
    pub file: u64,
    pub number: u32,
}

/// An object may depend only on those of the kinds after its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Qp(QpObject),
    Srq(SrqObject),
    Mr(Tid),
    Cq(CqId),
    Xrcd(XrcdId),
    Pd(PdId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QpObject {
    pub id: QpId,
    pub xrcd_handle: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SrqObject {
    pub id: SrqId,
    pub xrcd_handle: Option<u32>,
    pub max_wr: u32,
    pub limit: u32,
}

/// How many of a destroyed object's events the program has read.
#[derive(Default)]
pub struct Reported {
    pub completion_events: u32,
    pub async_events: u32,
}

macro_rules! lookups {
    ($($name:ident: $variant:ident -> $type:ty,)*) => {$(
        pub fn $name(&mut self, number: u32) -> Result<&mut $type> {
            match self.objects.get_mut(number as usize).ok_or(Errno::NOENT)? {
                Object::$variant(object) => Ok(object),
                _ => Err(Errno::INVAL),
            }
        }
    )*};
}

impl Context {
    pub fn new(async_channel: u64) -> Self {
        Self {
            objects: Slab::new(),
            async_channel,
            spaces: HashMap::new(),
        }
    }

    lookups! {
        qp: Qp -> QpObject,
        srq: Srq -> SrqObject,
        mr: Mr -> Tid,
        cq: Cq -> CqId,
        xrcd: Xrcd -> XrcdId,
        pd: Pd -> PdId,
    }

    fn uses_xrcd(&self, number: u32) -> bool {
        self.objects.iter().any(|(_, object)| match object {
            Object::Qp(QpObject { xrcd_handle, .. })
            | Object::Srq(SrqObject { xrcd_handle, .. }) => *xrcd_handle == Some(number),
            _ => false,
        })
    }
}

impl Kernel {
    /// Makes a device file, and returns the program's descriptor for it.
    pub(super) fn open_file(&mut self, opener: Pid) -> Result<OwnedFd> {
        let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        fs::fchmod(&writer, Mode::from_raw_mode(DEVICE_FILE_MODE))?;
        let file = fs::fstat(&writer)?.st_ino;
        epoll::add(
            &self.hangups,
            &writer,
            epoll::EventData::new_u64(file),
            epoll::EventFlags::ONESHOT,
        )?;
        self.files.insert(
            file,
            DeviceFile {
                _pipe: writer,
                opener,
                context: None,
            },
        );
        Ok(reader)
    }

    pub(super) fn file(&mut self, file: u64) -> Result<&mut DeviceFile> {
        self.files.get_mut(&file).ok_or(Errno::BADF)
    }

    pub(super) fn context(&mut self, file: u64) -> Result<&mut Context> {
        self.file(file)?.context.as_mut().ok_or(Errno::INVAL)
    }

    pub(super) fn has_files_of(&self, opener: Pid) -> bool {
        self.files.values().any(|file| file.opener == opener)
    }

    /// Succeeds if a device file has such a page.
    pub(super) fn may_map(&mut self, file: u64, offset: u64, len: u64) -> Result<()> {
        self.context(file)?;
        require(
            self.card.bus().records.has_page(file, offset, len),
            Errno::INVAL,
        )
    }

    /// Destroys whatever was made through the device files that nobody holds any more.
    pub(super) fn release_closed_files(&mut self) {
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
        }
    }

    /// The bus address of memory in the calling process.
    pub(super) fn bus_address(&mut self, call: &Call<'_>, address: u64, len: u64) -> Result<u64> {
        let pid = call.caller.pid;
        let space = match self.context(call.file)?.spaces.get(&pid) {
            Some(&space) => space,
            None => {
                let memory = call.caller.memory.try_clone().map_err(|_| Errno::NOMEM)?;
                let space = self.card.bus_mut().attach(memory)?;
                self.context(call.file)?.spaces.insert(pid, space);
                space
            }
        };
        space.bus_address(address, len)
    }

    /// A ring as firmware sees it: every page that the buffer touches.
    pub(super) fn ring(&mut self, call: &Call<'_>, address: u64, len: u64) -> Result<Ring> {
        let start = self.bus_address(call, address, len)?;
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
    pub(super) fn adopt(&mut self, file: u64, object: Object, user_handle: u64) -> Result<Handle> {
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

    pub(super) fn destroy(&mut self, handle: Handle) -> Result<Reported> {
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

impl Call<'_> {
    /// Destroys an object, if `lookup` finds it to be of the kind that the command is for.
    pub fn destroy<T>(
        &self,
        number: u32,
        lookup: fn(&mut Context, u32) -> Result<&mut T>,
    ) -> Result<Reported> {
        let mut kernel = self.kernel()?;
        lookup(kernel.context(self.file)?, number)?;
        kernel.destroy(Handle {
            file: self.file,
            number,
        })
    }
}
