//! Taking receives from receive queues, plain and shared.

use super::{Domain, Host, RingMemory, SgList, WorkQueue, WqeError};
use crate::layout::{ELEMENT, MAX_SGES, RECEIVE_SGE, RECEIVE_SGE_COUNT, SHARED_SGE, shared};
use crate::{Bus, ControlError, CqId, Event, Mistake, Queue, SrqId, SrqParams};

/// The queue that a receive came from, as its CQE must name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A QP's own queue, with the number of its WQEs up to and including this one.
    Own {
        consumer: u16,
    },
    Shared {
        srq: SrqId,
        xrc: bool,
        id: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceiveWqe {
    pub buffers: SgList,
    pub domain: Domain,
    pub origin: Origin,
    pub cq: CqId,
}

pub(crate) enum TakeError {
    Empty,
    /// The queue cannot be read, or holds nonsense.
    Broken,
}

/// The size in elements of the receive queue WQE that starts with `first`.
#[inline]
pub(crate) fn receive_wqe_size(first: &[u8]) -> Result<u8, Mistake> {
    match RECEIVE_SGE_COUNT.get(first) as u8 {
        count if (1..=MAX_SGES).contains(&count.into()) => Ok(count),
        count => Err(Mistake::WrongSgeCount(count)),
    }
}

pub(crate) struct Srq {
    pub params: SrqParams,
    pub limit: u32,
    ring: RingMemory,
    offset: u32,
    wqes_taken: u32,
    elements_taken: u32,
}

impl Srq {
    pub fn new(params: &SrqParams) -> Result<Self, ControlError> {
        if !params
            .producers_address
            .is_multiple_of(size_of::<u32>() as u64)
        {
            return Err(ControlError::Invalid(
                "the SRQ's producers are not aligned to 4 bytes",
            ));
        }
        let ring = RingMemory::new(params.ring)?;
        Ok(Self {
            params: *params,
            limit: 0,
            ring,
            offset: 0,
            wqes_taken: 0,
            elements_taken: 0,
        })
    }

    pub fn domain(&self) -> Domain {
        Domain {
            pd: self.params.pd,
            privileged: self.params.privileged,
        }
    }

    /// Reads the next WQE's id and buffers, with the number of WQEs left behind it.
    fn take(&mut self, bus: &mut impl Bus) -> Result<Option<(u64, SgList, u32)>, WqeError> {
        // The driver writes the element count first, so reading it second never finds it behind.
        let address = self.params.producers_address;
        let wqes = u32::from_le_bytes(bus.load(address.wrapping_add(size_of::<u32>() as u64))?);
        let wqes = wqes.wrapping_sub(self.wqes_taken);
        if wqes == 0 {
            return Ok(None);
        }
        let elements = u32::from_le_bytes(bus.load(address)?).wrapping_sub(self.elements_taken);
        if elements > self.ring.size() / ELEMENT as u32 {
            return Err(Mistake::RingOverrun.into());
        }

        let mut header = [0; ELEMENT];
        self.ring.read(bus, self.offset, &mut header)?;
        let count = shared::SGE_COUNT.get(&header) as u8;
        let mut sges = [0; MAX_SGES * ELEMENT];
        let sges = sges
            .get_mut(..usize::from(count) * ELEMENT)
            .ok_or(Mistake::WrongSgeCount(count))?;
        if elements <= count.into() {
            return Err(Mistake::SrqProducersDisagree.into());
        }
        self.ring
            .read(bus, self.ring.advance(self.offset, ELEMENT), sges)?;

        self.offset = self.ring.advance(self.offset, ELEMENT + sges.len());
        self.wqes_taken = self.wqes_taken.wrapping_add(1);
        self.elements_taken = self.elements_taken.wrapping_add(1 + u32::from(count));
        Ok(Some((
            shared::ID.get(&header),
            SgList::decode(&SHARED_SGE, sges),
            wqes - 1,
        )))
    }
}

#[inline]
fn read_own(bus: &mut impl Bus, queue: &mut WorkQueue) -> Result<SgList, WqeError> {
    let mut wqe = [0; MAX_SGES * ELEMENT];
    queue.ring.read(bus, queue.offset, &mut wqe[..ELEMENT])?;
    let size = receive_wqe_size(&wqe)?;
    let end = usize::from(size) * ELEMENT;
    queue.ring.read(
        bus,
        queue.ring.advance(queue.offset, ELEMENT),
        &mut wqe[ELEMENT..end],
    )?;
    queue.take(size);
    queue.release(size);
    Ok(SgList::decode(&RECEIVE_SGE, &wqe[..end]))
}

impl<B: Bus> Host<B> {
    #[inline]
    pub fn take_own_receive(
        &mut self,
        queue: &mut WorkQueue,
        domain: Domain,
        cq: CqId,
    ) -> Result<ReceiveWqe, TakeError> {
        if queue.waiting() == 0 {
            return Err(TakeError::Empty);
        }
        let buffers = read_own(&mut self.bus, queue)
            .map_err(|error| self.broken(error, queue.name, queue.taken))?;
        Ok(ReceiveWqe {
            buffers,
            domain,
            origin: Origin::Own {
                consumer: queue.taken,
            },
            cq,
        })
    }

    pub fn take_shared_receive(&mut self, srq: SrqId, cq: CqId) -> Result<ReceiveWqe, TakeError> {
        let queue = self.srqs.get_mut(srq.0).ok_or(TakeError::Broken)?;
        let (id, buffers, left) = match queue.take(&mut self.bus) {
            Ok(wqe) => wqe.ok_or(TakeError::Empty)?,
            Err(error) => {
                let wqe = queue.wqes_taken as u16;
                return Err(self.broken(error, Queue::SharedReceive(srq), wqe));
            }
        };
        if left < queue.limit {
            queue.limit = 0;
            self.events.push_back(Event::SrqLimit { srq });
        }
        let origin = Origin::Shared {
            srq,
            xrc: queue.params.xrc.is_some(),
            id,
        };
        Ok(ReceiveWqe {
            buffers,
            domain: queue.domain(),
            origin,
            cq,
        })
    }

    fn broken(&mut self, error: WqeError, queue: Queue, wqe: u16) -> TakeError {
        if let WqeError::Malformed(mistake) = error {
            self.report(mistake, Some(queue), Some(wqe));
        }
        TakeError::Broken
    }
}
