//! Protection, parent, thread and XRC domains, memory regions and address handles.

use std::mem::offset_of;

use qedr_os_linux::raw::{Options, Threading};

use super::object::{Private, Use, Users};
use super::rings::{DefaultRings, ProgramRings};
use crate::libibverbs::sys::*;

/// A protection domain, or a parent domain that stands for one.
#[derive(Default)]
pub struct Pd {
    pub parent: Option<Parent>,
    pub users: Users,
}

pub struct Parent {
    pub rings: Option<ProgramRings>,
    pub thread_domain: Option<Use>,
    pub _protection_domain: Use,
}

impl Private for Pd {
    type Public = ibv_pd;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(ibv_pd, handle));
}

/// The choices for a queue that is in `domain`, or in none.
pub fn options(domain: Option<&Pd>, event_tag: u64) -> Options<'_> {
    let mut options = Options::default();
    options.event_tag = event_tag;
    options.rings = &DefaultRings;
    if let Some(parent) = domain.and_then(|domain| domain.parent.as_ref()) {
        if let Some(rings) = &parent.rings {
            options.rings = rings;
        }
        if parent.thread_domain.is_some() {
            // SAFETY: a thread domain is the program's promise that its objects' uses do not overlap.
            options.threading = unsafe { Threading::single() };
        }
    }
    options
}

impl Pd {
    pub fn is_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// Keeps the domain from being freed while the result lives.
    pub fn hold(&self) -> Use {
        // SAFETY: a domain is shared only once it is on the heap, and `dealloc_pd` checks the count.
        unsafe { self.users.add() }
    }
}

/// A thread domain. It needs nothing of the card, whose doorbells any thread may ring.
pub struct Td(pub Users);

impl Private for Td {
    type Public = ibv_td;
}

pub struct Mr {
    pub _domain: Use,
}

impl Private for Mr {
    type Public = verbs_mr;
    const HANDLE_OFFSET: Option<usize> = Some(offset_of!(verbs_mr, mr.handle));
}

pub struct Xrcd {
    pub handle: u32,
}

impl Private for Xrcd {
    type Public = ibv_xrcd;
}

/// An address handle. The kernel gives programs none, and no queue pair here takes one.
pub struct Ah {
    pub _domain: Use,
}

impl Private for Ah {
    type Public = ibv_ah;
}
