//! Protection domains and XRC domains.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use crate::{Context, Result, raw};

type Free = fn(&raw::Context, u32) -> Result<()>;

/// A kernel handle, and the command that frees it when its last user has gone.
#[derive(Debug)]
struct Domain {
    context: Context,
    handle: u32,
    free: Free,
}

impl Domain {
    fn new(context: &Context, handle: u32, free: Free) -> Arc<Self> {
        let context = context.clone();
        Arc::new(Self {
            context,
            handle,
            free,
        })
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // If this fails, the kernel frees it when the device is closed.
        let _ = (self.free)(&self.context.shared().raw, self.handle);
    }
}

/// A protection domain: a queue can use only the memory of its own. Clones name the same one.
#[derive(Clone, Debug)]
pub struct Pd(Arc<Domain>);

/// A set of XRC targets, and of the shared receive queues that they deliver
/// to. Clones name the same one.
#[derive(Clone, Debug)]
pub struct XrcDomain(Arc<Domain>);

impl Context {
    /// Creates a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn create_pd(&self) -> Result<Pd> {
        let handle = self.shared().raw.allocate_pd()?;
        Ok(Pd(Domain::new(self, handle, raw::Context::free_pd)))
    }

    /// Creates an XRC domain for this context alone.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain> {
        const NO_FILE: RawFd = -1;
        self.xrc_domain(NO_FILE)
    }

    /// Joins the XRC domain of all who name the same `file`, or creates it.
    #[doc(alias = "ibv_open_xrcd")]
    pub fn open_xrc_domain(&self, file: impl AsFd) -> Result<XrcDomain> {
        self.xrc_domain(file.as_fd().as_raw_fd())
    }

    fn xrc_domain(&self, file: RawFd) -> Result<XrcDomain> {
        let handle = self.shared().raw.open_xrcd(file, libc::O_CREAT)?;
        Ok(XrcDomain(Domain::new(
            self,
            handle,
            raw::Context::close_xrcd,
        )))
    }
}

impl Pd {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The kernel's handle, for the [raw] layer.
    pub fn handle(&self) -> u32 {
        self.0.handle
    }
}

impl XrcDomain {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The kernel's handle, for the [raw] layer.
    pub fn handle(&self) -> u32 {
        self.0.handle
    }
}
