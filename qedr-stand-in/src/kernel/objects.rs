//! Device files, their contexts, and the objects that a context owns.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use qedr_model::{CqId, PdId, QpId, Queue, SrqId, Tid, XrcdId};
use qedr_uverbs_abi::{ExCreateQp, QpDest};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use slab::Slab;

use super::description::Watch;
use crate::card::Space;

pub struct DeviceFile {
    pub(super) watch: Watch,
    pub opener: Pid,
    pub context: Option<Context>,
}

pub struct Context {
    pub objects: Slab<Object>,
    pub async_channel: u64,
    /// The processes that have pinned memory through this context.
    pub(super) spaces: HashMap<Pid, Space>,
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

/// What the kernel knows of a QP that the card does not.
pub struct Qp {
    pub created_as: ExCreateQp,
    pub xrcd: Option<XrcdId>,
    /// An XRC receive QP lives until everyone who has opened it has destroyed it.
    pub references: usize,
    /// The state that a command last set.
    pub state: u8,
    /// The attributes that the card has no use for, or keeps in other units.
    pub path: QpDest,
    pub timeout: u8,
}

pub fn queues(id: QpId) -> [Queue; 2] {
    [Queue::Receive(id), Queue::Send(id)]
}

/// An XRC domain, which lives until everyone who has opened it has closed it.
pub struct Domain {
    /// The device and inode numbers.
    pub inode: Option<(u64, u64)>,
    /// Keeps those numbers from passing to another file.
    pub _file: Option<OwnedFd>,
    pub references: usize,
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

    pub(super) fn uses_xrcd(&self, number: u32) -> bool {
        self.objects.iter().any(|(_, object)| match object {
            Object::Qp(QpObject { xrcd_handle, .. })
            | Object::Srq(SrqObject { xrcd_handle, .. }) => *xrcd_handle == Some(number),
            _ => false,
        })
    }
}
