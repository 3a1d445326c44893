//! Counting the queues that depend on an object, so that it cannot go before them.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::Stored;
use crate::{Arena, Error, MemoryError};

/// The count. It stays in one place, so its address also tells the object from all others.
pub(crate) struct Users<'a>(Stored<'a, AtomicU32>);

impl<'a> Users<'a> {
    pub(crate) fn new(arena: &'a Arena<'a>) -> Result<Self, MemoryError> {
        arena.place(1, AtomicU32::default).map(Self)
    }

    fn address(&self) -> NonNull<AtomicU32> {
        self.0.as_non_null().cast()
    }

    fn count(&self) -> &'a AtomicU32 {
        // SAFETY: only a `Use` keeps the reference, and the count is not freed
        // until `check_none` has seen the last of them end.
        unsafe { self.address().as_ref() }
    }

    pub(crate) fn add(&self) -> Use<'a> {
        self.count().fetch_add(1, Relaxed);
        Use(self.count())
    }

    pub(crate) fn include(&self, user: &Use<'_>) -> bool {
        self.address() == NonNull::from(user.0)
    }

    pub(crate) fn check_none<E>(&self) -> Result<(), Error<E>> {
        match self.count().load(Acquire) {
            0 => Ok(()),
            users => Err(Error::InUse { users }),
        }
    }
}

/// One use. Dropping it does not end it, since a dropped queue lives on in the card.
pub(crate) struct Use<'a>(&'a AtomicU32);

impl Use<'_> {
    pub(crate) fn end(self) {
        self.0.fetch_sub(1, Release);
    }
}
