//! What completion queues, queue pairs and shared receive queues have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use qedr_ring::hsi::limits::PAGE_SIZE;
use qedr_uverbs_abi::Command;

use super::memory::PrivatePages;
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

/// A queue in the kernel, and the command that destroys it. That runs on drop
/// at the latest, so a field of this type goes before the queue's memory.
pub(super) struct KernelObject<C: Command> {
    context: Arc<Context>,
    destroy: C,
    destroyed: AtomicBool,
}

impl<C: Command> KernelObject<C> {
    pub(super) fn new(context: &Arc<Context>, destroy: C) -> Self {
        Self {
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

    /// The kernel reuses handles at once, so a destroyed object's would reach another.
    fn check_alive(&self, operation: &'static str) -> Result<()> {
        if self.destroyed.load(Relaxed) {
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
        if !*self.destroyed.get_mut() {
            // If this fails the kernel keeps the ring's pages pinned, so unmapping them is harmless.
            let _ = self.context.call("destroy a queue", &self.destroy);
        }
    }
}
