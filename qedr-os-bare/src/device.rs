//! An open card.

use core::mem::ManuallyDrop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::control::Capabilities;
use crate::error::failed;
use crate::generations::Generations;
use crate::notify::{MAX_CQS, Notifier};
use crate::{Arena, ControlPlane, Error, Event, Pd, Refused, XrcDomain};

/// What is fixed when a device is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
#[repr(C)]
pub struct DeviceSettings {
    /// Completion queues that may exist at once, up to 16,384. Default: 16.
    pub max_cqs: u32,
    /// Interrupt vectors, each with a CNQ. There is always at least one. Default: 1.
    pub vectors: u8,
}

impl Default for DeviceSettings {
    fn default() -> Self {
        Self {
            max_cqs: 16,
            vectors: 1,
        }
    }
}

/// A card whose RDMA function has been started, with one doorbell page.
#[must_use = "a device that is dropped is never stopped"]
pub struct Device<'a, C: ControlPlane> {
    pub(crate) control: C,
    pub(crate) arena: &'a Arena<'a>,
    pub(crate) platform: C::Platform,
    pub(crate) hal: C::Hal,
    pub(crate) dpi: u16,
    pub(crate) capabilities: Capabilities,
    pub(crate) notifier: ManuallyDrop<Notifier<'a>>,
    pub(crate) generations: Generations,
    serial: AtomicU32,
}

describe!(Device<>, dpi: dpi);

impl<'a, C: ControlPlane> Device<'a, C> {
    /// Starts RDMA on the card behind `control`.
    #[doc(alias = "ibv_open_device")]
    pub fn open(
        control: C,
        arena: &'a Arena<'a>,
        settings: &DeviceSettings,
    ) -> Result<Self, Error<C::Error>> {
        if settings.max_cqs > MAX_CQS {
            return Err(Error::TooManyCqs { limit: MAX_CQS });
        }
        let platform = control.platform();
        let notifier = Notifier::new(arena, &platform, settings)?;
        // SAFETY: from here on the CNQs are freed only after a `stop` has succeeded.
        let started = unsafe { control.start(&notifier.tables(arena)?) };
        let capabilities = started.map_err(failed("start"))?;
        let notifier = ManuallyDrop::new(notifier);
        match control.add_user() {
            Ok((dpi, hal)) => {
                log!(
                    debug,
                    "opened a device on doorbell page {}: {:?}",
                    dpi,
                    capabilities
                );
                let serial = AtomicU32::new(0);
                Ok(Self {
                    control,
                    arena,
                    platform,
                    hal,
                    dpi,
                    capabilities,
                    notifier,
                    generations: Generations::new(),
                    serial,
                })
            }
            Err(cause) => {
                if control.stop().is_ok() {
                    drop(ManuallyDrop::into_inner(notifier));
                }
                Err(failed("add_user")(cause))
            }
        }
    }

    /// Stops RDMA, and returns the control plane.
    ///
    /// The doorbell page must go first, so the device cannot be handed back if the
    /// card then refuses to stop. The refusal holds the control plane, and the
    /// CNQs keep their memory.
    #[doc(alias = "ibv_close_device")]
    pub fn close(self) -> Result<C, Refused<C, C::Error>> {
        // SAFETY: a device has one arena.
        unsafe { self.generations.free(self.arena) };
        self.control.remove_user(self.dpi);
        let control = Refused::unless(self.control, |control| {
            control.stop().map_err(failed("stop"))
        })?;
        drop(ManuallyDrop::into_inner(self.notifier));
        Ok(control)
    }

    /// What the card can do here.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Takes a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn create_pd(&self) -> Result<Pd, Error<C::Error>> {
        self.control.alloc_pd().map_err(failed("alloc_pd"))
    }

    /// Gives back a protection domain that nothing uses any more.
    #[doc(alias = "ibv_dealloc_pd")]
    pub fn destroy_pd(&self, pd: Pd) -> Result<(), Error<C::Error>> {
        self.control.dealloc_pd(pd).map_err(failed("dealloc_pd"))
    }

    /// Takes an XRC domain.
    #[doc(alias = "ibv_open_xrcd")]
    pub fn create_xrc_domain(&self) -> Result<XrcDomain, Error<C::Error>> {
        self.control.alloc_xrcd().map_err(failed("alloc_xrcd"))
    }

    /// Gives back an XRC domain that nothing uses any more.
    pub fn destroy_xrc_domain(&self, domain: XrcDomain) -> Result<(), Error<C::Error>> {
        self.control
            .dealloc_xrcd(domain)
            .map_err(failed("dealloc_xrcd"))
    }

    /// Serves an interrupt: wakes each completion queue that the vector's CNQ
    /// names, and returns how many notifications there were.
    ///
    /// It never blocks, and needs no access to the queues. Call it for each vector
    /// from one place only, which is normally that vector's handler.
    pub fn interrupt(&self, vector: u8) -> u32 {
        if !self.notifier.has_vector(vector) {
            return 0;
        }
        let producer = self.control.cnq_producer(vector);
        let Some(raised) = self.notifier.process(&self.platform, vector, producer) else {
            return 0;
        };
        // The card may overwrite the entries as soon as it hears of this.
        qedr_ring::barrier::from_device();
        self.control.cnq_prod_update(vector, producer);
        raised
    }

    /// Takes the oldest asynchronous event.
    #[doc(alias = "ibv_get_async_event")]
    pub fn next_event(&self) -> Option<Event> {
        self.control.next_event().inspect(|_event| {
            log!(info, "event: {:?}", _event);
        })
    }

    /// A number that no recent object of this device has.
    pub(crate) fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub(crate) fn check_owns(&self, owner: &Self) -> Result<(), Error<C::Error>> {
        if core::ptr::eq(self, owner) {
            Ok(())
        } else {
            Err(Error::OtherDevice)
        }
    }
}
