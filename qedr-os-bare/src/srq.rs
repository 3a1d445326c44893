//! Shared receive queues.

use core::mem::ManuallyDrop;

use qedr_ring::{PostError, SeatId, Sge, SharedReceiveQueue, SrqIdentity, SrqShape};

use crate::control::SrqCommand;
use crate::cq::Seat;
use crate::error::failed;
use crate::memory::{Borrower, DmaPages, QueueMemory, Stored};
use crate::users::Users;
use crate::{ControlPlane, Cq, Device, Error, Pd, Refused, XrcDomain};

/// The size and rights of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[non_exhaustive]
#[repr(C)]
pub struct SrqSettings {
    /// The domain of its buffers, and of the regions that XRC requests reach through it.
    pub pd: Pd,
    /// Receives that it holds. Default: 32.
    pub depth: u32,
    /// SGEs in each. Default: 1.
    pub sges: u32,
    /// Its buffers may use the [reserved local key](crate::BusAddress::sge). Except for XRC,
    /// the card then lets its queue pairs use that key too. Default: false.
    pub privileged: bool,
}

impl SrqSettings {
    /// The defaults, in `pd`.
    pub const fn new(pd: Pd) -> Self {
        Self {
            pd,
            depth: 32,
            sges: 1,
            privileged: false,
        }
    }
}

/// What the queue has taken from the arena.
struct Holdings<'a> {
    memory: QueueMemory<'a>,
    producers: DmaPages<'a>,
    seats: Stored<'a, Option<Seat<'a>>>,
    users: Users<'a>,
}

/// A receive queue that several queue pairs share.
#[must_use = "a queue that is dropped keeps its memory"]
pub struct Srq<'a, C: ControlPlane> {
    pub(crate) device: &'a Device<'a, C>,
    queue: Borrower<SharedReceiveQueue<'static, C::Hal>>,
    number: u16,
    is_xrc: bool,
    pub(crate) is_privileged: bool,
    holdings: ManuallyDrop<Holdings<'a>>,
}

describe!(Srq<>, number: number);

impl<C: ControlPlane> Device<'_, C> {
    /// Creates a shared receive queue for reliable connections that complete
    /// their receives on any of `cqs`.
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq<'a>(
        &'a self,
        settings: &SrqSettings,
        cqs: &mut [&mut Cq<'a, C>],
    ) -> Result<Srq<'a, C>, Error<C::Error>> {
        Srq::new(self, settings, None, cqs)
    }

    /// Creates a shared receive queue that XRC requests to `domain` can name.
    pub fn create_xrc_srq<'a>(
        &'a self,
        settings: &SrqSettings,
        domain: XrcDomain,
        cq: &mut Cq<'a, C>,
    ) -> Result<Srq<'a, C>, Error<C::Error>> {
        Srq::new(self, settings, Some((domain, cq.icid)), &mut [cq])
    }
}

impl<'a, C: ControlPlane> Srq<'a, C> {
    fn new(
        device: &'a Device<'a, C>,
        settings: &SrqSettings,
        xrc: Option<(XrcDomain, u16)>,
        cqs: &mut [&mut Cq<'a, C>],
    ) -> Result<Self, Error<C::Error>> {
        let Device {
            control,
            arena,
            platform,
            ..
        } = device;
        cqs.iter().try_for_each(|cq| device.check_owns(cq.device))?;
        let shape = SrqShape::new(settings.depth, settings.sges)?;
        let mut holdings = Holdings {
            memory: QueueMemory::new(arena, platform, shape.pages(), shape.shadow_words(), || 0)?,
            producers: DmaPages::new(arena, platform, 1, 1)?,
            seats: arena.place(cqs.len(), || None)?,
            users: Users::new(arena)?,
        };
        let (xrc_domain, cq) = xrc.unwrap_or_default();
        let command = SrqCommand {
            ring: holdings.memory.table(),
            producers: holdings.producers.start(),
            pd: settings.pd,
            privileged: settings.privileged,
            xrc: xrc.is_some(),
            xrc_domain,
            cq,
        };
        let created = Self::reserve(&mut holdings.seats, cqs).and_then(|first| {
            // SAFETY: from here on the pages are freed only after `destroy_srq` has succeeded.
            let number = unsafe { control.create_srq(&command) }.map_err(failed("create_srq"))?;
            Ok((first, number))
        });
        let (first, number) = created.inspect_err(|_| Seat::leave(&mut holdings.seats, cqs))?;
        let identity = match command.xrc {
            true => SrqIdentity::xrc(first, number),
            false => SrqIdentity::basic(device.next_serial()),
        };
        let mut holdings = ManuallyDrop::new(holdings);
        match Self::attach(device, &holdings, shape, identity, cqs) {
            Ok(queue) => {
                log!(debug, "created SRQ {}: {:?}", number, command);
                Ok(Self {
                    device,
                    queue: Borrower::new(queue),
                    number,
                    is_xrc: command.xrc,
                    is_privileged: command.privileged,
                    holdings,
                })
            }
            Err(error) => {
                Seat::leave(&mut holdings.seats, cqs);
                if destroy_on_card(control, number, command.xrc).is_ok() {
                    drop(ManuallyDrop::into_inner(holdings));
                }
                Err(error)
            }
        }
    }

    /// Takes a seat on each of `cqs`, and returns the first. It comes before the card's
    /// command, since the card may refuse to undo that.
    fn reserve(
        seats: &mut [Option<Seat<'a>>],
        cqs: &mut [&mut Cq<'a, C>],
    ) -> Result<SeatId, Error<C::Error>> {
        for (seat, cq) in seats.iter_mut().zip(cqs) {
            *seat = Some(cq.reserve()?);
        }
        Ok(seats.iter().flatten().next().ok_or(Error::WrongCq)?.id)
    }

    /// Makes the posting half, and seats a completing half on each of `cqs`.
    fn attach(
        device: &Device<'_, C>,
        holdings: &Holdings<'a>,
        shape: SrqShape,
        identity: SrqIdentity,
        cqs: &mut [&mut Cq<'a, C>],
    ) -> Result<SharedReceiveQueue<'static, C::Hal>, Error<C::Error>> {
        // SAFETY: the holdings are freed only with the posting half, and after the seats are left.
        let ((pages, shadow), producers) =
            unsafe { (holdings.memory.lend(), holdings.producers.lend()) };
        let hal = device.hal.clone();
        let mut queue = SharedReceiveQueue::new(hal, pages, producers, shadow, shape, identity)?;
        for (seat, cq) in holdings.seats.iter().flatten().zip(cqs) {
            cq.queue.attach_srq(seat.id, queue.completer())?;
        }
        Ok(queue)
    }

    /// Destroys a queue that no queue pair uses. `cqs` must include those that it was created on.
    ///
    /// The receives that no poll has returned are the caller's again, with no completion.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn destroy(self, cqs: &mut [&mut Cq<'_, C>]) -> Result<(), Refused<Self, C::Error>> {
        let mut srq = Refused::unless(self, |srq| {
            srq.holdings.users.check_none()?;
            Seat::check_all_among(&srq.holdings.seats, cqs)?;
            destroy_on_card(&srq.device.control, srq.number, srq.is_xrc)
        })?;
        Seat::leave(&mut srq.holdings.seats, cqs);
        srq.queue.end_with(srq.holdings);
        Ok(())
    }

    /// The number by which XRC requests and [events](crate::Event) name the queue.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Asks for one event when the queue holds fewer than `limit` receives.
    #[doc(alias = "ibv_modify_srq")]
    pub fn set_limit(&mut self, limit: u32) -> Result<(), Error<C::Error>> {
        let modify = if self.is_xrc {
            C::modify_xrc_srq
        } else {
            C::modify_srq
        };
        modify(&self.device.control, self.number, limit).map_err(failed("modify_srq"))
    }

    /// The limit, which is 0 once its event has come.
    pub fn limit(&self) -> Result<u32, Error<C::Error>> {
        self.device
            .control
            .query_srq(self.number)
            .map_err(failed("query_srq"))
    }

    /// Receives that have not completed.
    pub fn outstanding(&self) -> u32 {
        self.queue.outstanding()
    }

    /// Checks a receive and writes it into the ring, where it waits for [`publish`](Self::publish).
    ///
    /// # Safety
    ///
    /// Until the receive completes or the queue is destroyed, the card may write the buffers.
    #[inline]
    pub unsafe fn stage(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.queue.stage(id, sges) }
    }

    /// Hands the staged receives to the card.
    #[inline]
    pub fn publish(&mut self) {
        self.queue.publish();
    }

    /// Stages one receive, and publishes it with any that were staged before.
    ///
    /// # Safety
    ///
    /// As for [`stage`](Self::stage).
    #[inline]
    #[doc(alias = "ibv_post_srq_recv")]
    pub unsafe fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: passed on to the caller.
        unsafe { self.stage(id, sges) }.map(|()| self.publish())
    }

    /// The seat in which a reliable connection finds this queue on `cq`.
    pub(crate) fn seat_on(&self, cq: &Cq<'_, C>) -> Result<SeatId, Error<C::Error>> {
        let seat = self
            .holdings
            .seats
            .iter()
            .flatten()
            .find(|seat| seat.is_on(cq));
        seat.filter(|_| !self.is_xrc)
            .map(|seat| seat.id)
            .ok_or(Error::WrongCq)
    }

    pub(crate) fn users(&self) -> &Users<'a> {
        &self.holdings.users
    }
}

fn destroy_on_card<C: ControlPlane>(
    control: &C,
    number: u16,
    is_xrc: bool,
) -> Result<(), Error<C::Error>> {
    let destroy = if is_xrc {
        C::destroy_xrc_srq
    } else {
        C::destroy_srq
    };
    destroy(control, number).map_err(failed("destroy_srq"))
}
