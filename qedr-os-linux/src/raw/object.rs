//! What completion queues, queue pairs and shared receive queues have in common.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use qedr_ring::hsi::limits::PAGE_SIZE;
use qedr_uverbs_abi::Command;

use super::memory::{PrivatePages, RingOwner};
use super::{Context, Mapping, RingMemory, RingPurpose, RingSource, Threading};
use crate::{Error, Result};

/// Choices for any kind of queue.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The value that names the queue in its events.
    pub event_tag: u64,
    /// How many threads use it. By default, any number.
    pub threading: Threading,
    /// Where its rings come from. By default they are anonymous pages that children do not inherit.
    pub rings: &'a dyn RingSource,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            event_tag: 0,
            threading: Threading::SHARED,
            rings: &PrivatePages,
        }
    }
}

impl Options<'_> {
    /// The kernel pins and counts whole system pages, so the ring uses all of them.
    pub(super) fn ring(&self, pages: u32, purpose: RingPurpose) -> Result<RingMemory> {
        let length = (pages as usize * PAGE_SIZE).next_multiple_of(Mapping::page_size());
        self.rings
            .allocate(length, purpose)
            .map_err(|error| Error::os("allocate a ring", error))
    }
}

/// A queue in the kernel, and the command that destroys it, which runs on drop at the
/// latest. The queue's rings are freed only after that has succeeded.
pub(super) struct KernelObject<C: Command> {
    context: Arc<Context>,
    destroy: C,
    destroyed: AtomicBool,
    rings: [RingOwner; 2],
}

impl<C: Command> KernelObject<C> {
    pub(super) fn new(
        context: &Arc<Context>,
        destroy: C,
        rings: [Option<&mut RingMemory>; 2],
    ) -> Self {
        let take_over = |ring: &mut RingMemory| mem::take(&mut ring.owner);
        Self {
            rings: rings.map(|ring| ring.map(take_over).unwrap_or_default()),
            context: Arc::clone(context),
            destroy,
            destroyed: AtomicBool::new(false),
        }
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The command, which holds the object's handle.
    pub(super) fn command(&self) -> &C {
        &self.destroy
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.destroyed.load(Relaxed)
    }

    /// The kernel reuses handles at once, so a destroyed object's would reach another.
    pub(super) fn check_alive(&self, operation: &'static str) -> Result<()> {
        if !self.is_alive() {
            return Err(already_destroyed(operation));
        }
        Ok(())
    }

    /// Runs a command that names this object.
    pub(super) fn call<D: Command>(
        &self,
        operation: &'static str,
        request: &D,
    ) -> Result<D::Response> {
        self.check_alive(operation)?;
        self.context.call(operation, request)
    }

    pub(super) fn destroy(&self, operation: &'static str) -> Result<C::Response> {
        if self.destroyed.swap(true, Relaxed) {
            return Err(already_destroyed(operation));
        }
        let result = self.context.call(operation, &self.destroy);
        self.destroyed.store(result.is_ok(), Relaxed);
        result
    }

    /// Refuses to mix objects of two contexts, whose handles could be mistaken for each other.
    pub(super) fn check_context(
        &self,
        operation: &'static str,
        context: &Arc<Context>,
    ) -> Result<()> {
        if Arc::ptr_eq(&self.context, context) {
            return self.check_alive(operation);
        }
        Err(Error::refused(
            operation,
            libc::EINVAL,
            "one of its queues belongs to another context",
        ))
    }
}

fn already_destroyed(operation: &'static str) -> Error {
    Error::refused(operation, libc::EINVAL, "the queue has been destroyed")
}

impl<C: Command> Drop for KernelObject<C> {
    fn drop(&mut self) {
        // The kernel gives EIO once the device has been unplugged, and its queues have gone with it.
        let is_gone = |error: Error| error.errno() == libc::EIO;
        if self.is_alive()
            && !self
                .destroy("destroy a queue")
                .map_or_else(is_gone, |_| true)
        {
            // The card may still use the pages, and their owner could hand them out again.
            mem::forget(mem::take(&mut self.rings));
        }
    }
}
