//! A shared receive queue, basic or XRC.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use qedr_ring::{Key, SetupError, SrqIdentity, SrqShape};
use qedr_uverbs_abi::{self as abi, qedr, srq_attr, srq_type};

use super::cq::Place;
use super::memory::Shadow;
use super::object::KernelObject;
use super::{Context, Cq, Guard, Lock, Options, RingPurpose, SharedReceiveQueue};
use crate::{Error, Result};

/// What an XRC shared receive queue has besides a protection domain.
#[derive(Clone, Copy)]
pub struct XrcTarget<'a> {
    /// The handle of its XRC domain.
    pub domain: u32,
    /// The completion queue of its requests.
    pub cq: &'a Arc<Cq>,
}

/// A basic queue's places on the completion queues of its queue pairs. It keeps
/// each for life, but does not keep those queues alive.
#[derive(Default)]
struct Places(Vec<(Weak<Cq>, Key)>);

impl Drop for Places {
    fn drop(&mut self) {
        for (cq, key) in &self.0 {
            if let Some(cq) = cq.upgrade() {
                cq.detach(*key);
            }
        }
    }
}

/// A shared receive queue.
pub struct Srq {
    // Fields drop in order: the card lets go, then the completing halves, then the memory.
    kernel: KernelObject<abi::DestroySrq>,
    xrc_place: Option<Place>,
    places: Mutex<Places>,
    queue: Lock<SharedReceiveQueue>,
    _shadow: Shadow,
    shape: SrqShape,
    number: u16,
}

impl Srq {
    /// Creates a queue for `depth` requests of `sges` SGEs each.
    pub fn create(
        context: &Arc<Context>,
        pd_handle: u32,
        depth: u32,
        sges: u32,
        xrc: Option<XrcTarget<'_>>,
        options: Options<'_>,
    ) -> Result<Arc<Self>> {
        const OPERATION: &str = "create an SRQ";
        let refuse = Error::setup(OPERATION);
        if depth == 0 {
            let resource = qedr_ring::Resource::Depth;
            return Err(refuse(SetupError::TooFew {
                resource,
                given: 0,
                needed: 1,
            }));
        }
        let shape = SrqShape::new(depth, sges).map_err(refuse)?;
        let ring = options.ring(shape.pages(), RingPurpose::SharedReceive)?;
        let producers = options.ring(1, RingPurpose::SharedProducers)?;
        let memory = qedr::CreateSrqUreq {
            prod_pair_addr: producers.address(),
            srq_addr: ring.address(),
            srq_len: ring.length(),
        };
        // SAFETY: the storage is declared before the place, here, and after it in `Self`.
        let (shadow, words) = unsafe { Shadow::new(shape.shadow_words()) }?;
        let xrc_place = xrc
            .map(|xrc| Place::reserve(OPERATION, context, xrc.cq))
            .transpose()?;

        let (user_handle, max_wr, max_sge) = (options.event_tag, shape.depth(), shape.sges());
        let (core, card): (_, qedr::CreateSrqUresp) = match xrc {
            None => {
                let request = abi::CreateSrq {
                    user_handle,
                    pd_handle,
                    max_wr,
                    max_sge,
                    ..Default::default()
                };
                context.call_driver(OPERATION, &request, &memory)?
            }
            Some(XrcTarget { domain, cq }) => {
                context.require_roce(OPERATION)?;
                let request = abi::CreateXsrq {
                    user_handle,
                    srq_type: srq_type::XRC,
                    pd_handle,
                    max_wr,
                    max_sge,
                    xrcd_handle: domain,
                    cq_handle: cq.handle(),
                    ..Default::default()
                };
                context.call_driver(OPERATION, &request, &memory)?
            }
        };
        let destroy = abi::DestroySrq {
            srq_handle: core.srq_handle,
            ..Default::default()
        };
        let kernel = KernelObject::new(context, destroy);

        let identity = match &xrc_place {
            Some(place) => SrqIdentity::xrc(place.key, card.srq_id),
            None => SrqIdentity::basic(context.new_srq_serial()),
        };
        // SAFETY: the queue is stored with a hold on the context.
        let hal = unsafe { context.hal() };
        let mut queue = SharedReceiveQueue::new(hal, ring, producers, words, shape, identity)
            .map_err(refuse)?;
        if let Some(Place { cq, key }) = &xrc_place {
            cq.visit(|cq| cq.attach_srq(*key, queue.completer()))
                .map_err(refuse)?;
        }
        Ok(Arc::new(Self {
            kernel,
            xrc_place,
            places: Mutex::default(),
            queue: Lock::new(queue, options.threading),
            _shadow: shadow,
            shape,
            number: card.srq_id,
        }))
    }

    /// The kernel's handle.
    pub fn handle(&self) -> u32 {
        self.kernel.command().srq_handle
    }

    /// The card's number for the queue, by which an XRC peer names it.
    pub fn number(&self) -> u32 {
        self.number.into()
    }

    /// Whether this is an XRC queue.
    pub fn is_xrc(&self) -> bool {
        self.xrc_place.is_some()
    }

    /// The depth and the SGEs that the queue has room for.
    pub fn shape(&self) -> SrqShape {
        self.shape
    }

    /// The posting half.
    ///
    /// # Safety
    ///
    /// The queue must stay where it is: its memory belongs to `self`, whatever
    /// its lifetime says. Its completers are this layer's to make.
    #[inline(always)]
    pub unsafe fn queue(&self) -> Guard<'_, SharedReceiveQueue> {
        self.queue.lock()
    }

    /// Asks for one event when fewer than `limit` requests are left.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        const OPERATION: &str = "set the SRQ's limit";
        let depth = self.shape.depth();
        if limit >= depth {
            let reason = format!("{limit} is not below its depth of {depth}");
            return Err(Error::refused(OPERATION, libc::EINVAL, reason));
        }
        let request = abi::ModifySrq {
            srq_handle: self.handle(),
            attr_mask: srq_attr::LIMIT,
            srq_limit: limit,
            ..Default::default()
        };
        self.kernel.call(OPERATION, &request)
    }

    /// The limit that was last set.
    pub fn limit(&self) -> Result<u32> {
        let request = abi::QuerySrq {
            srq_handle: self.handle(),
            ..Default::default()
        };
        Ok(self.kernel.call("query the SRQ", &request)?.srq_limit)
    }

    /// Destroys the queue in the kernel, as dropping it would, and returns how
    /// many events were read for it.
    pub fn destroy(&self) -> Result<u32> {
        Ok(self.kernel.destroy("destroy the SRQ")?.events_reported)
    }

    /// The queue's key on `cq`, where it is attached now if it was not before.
    pub(super) fn key_on(
        &self,
        operation: &'static str,
        context: &Arc<Context>,
        cq: &Arc<Cq>,
    ) -> Result<Key> {
        self.kernel.check_context(operation, context)?;
        if self.is_xrc() {
            return Err(Error::refused(
                operation,
                libc::EINVAL,
                "an XRC SRQ serves no RC queue pair",
            ));
        }
        let Places(places) = &mut *self.places.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, key)) = places
            .iter()
            .find(|(known, _)| known.as_ptr() == Arc::as_ptr(cq))
        {
            return Ok(*key);
        }
        let completer = self.queue.visit(SharedReceiveQueue::completer);
        // A first completer works without atomic operations until it learns of a second.
        if let [(first, _)] = &places[..]
            && let Some(first) = first.upgrade()
        {
            first.visit(|_| ());
        }
        let attached = cq.visit(|cq| {
            let key = cq.reserve()?;
            cq.attach_srq(key, completer).map(|()| key)
        });
        let key = attached.map_err(Error::setup(operation))?;
        places.retain(|(known, _)| known.strong_count() > 0);
        places.push((Arc::downgrade(cq), key));
        Ok(key)
    }
}
