//! Destroying queue pairs.

use qedr_ring::QpState;

use crate::cq::Seat;
use crate::error::failed;
use crate::{ControlPlane, Cq, Error, Qp, Refused};

impl<C: ControlPlane> Qp<'_, C> {
    /// Destroys the queue pair. `cqs` must include those that it completes on,
    /// and its completions there are forgotten. But each shared receive that it had
    /// taken comes back from a [poll](Cq::poll).
    ///
    /// The core driver destroys no live connection, so it goes to the error state
    /// first. If the step after that is refused, it comes back flushed, and the core
    /// driver has [forgotten](Error::Forgotten) it. It then has no queues to post to. A
    /// second `destroy` succeeds with no command, and leaves the rings to the card for good.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy(mut self, cqs: &mut [&mut Cq<'_, C>]) -> Result<(), Refused<Self, C::Error>> {
        if let Err(error) = self.take_from_card(cqs) {
            return Err(Refused {
                object: self,
                error,
            });
        }
        self.release(cqs);
        Ok(())
    }

    /// Destroys it for a caller that cannot take it back. If the card refuses, it keeps
    /// the memory, but a second try still frees the seats.
    pub(crate) fn give_up(mut self, cqs: &mut [&mut Cq<'_, C>]) -> Result<(), Error<C::Error>> {
        let taken = self.take_from_card(cqs);
        if taken.is_ok() || self.take_from_card(cqs).is_ok() {
            self.release(cqs);
        }
        taken
    }

    fn take_from_card(&mut self, cqs: &[&mut Cq<'_, C>]) -> Result<(), Error<C::Error>> {
        Seat::check_all_among(&self.seats, cqs)?;
        if self.is_forgotten {
            return Ok(());
        }
        if !matches!(self.state, QpState::Reset | QpState::Error) {
            self.modify(QpState::Error, None)?;
        }
        self.holdings.send_record.withdraw(self.device);
        self.holdings.receive_record.withdraw(self.device);
        let destroyed = self.device.control.destroy_qp(self.ids);
        // Ref: qed `qed_rdma_destroy_qp`.
        self.is_forgotten = destroyed.is_err();
        if self.is_forgotten {
            // Its doorbells may soon be another queue pair's.
            (self.queues.send, self.queues.receive) = (None, None);
        }
        destroyed.map_err(failed("destroy_qp"))
    }

    fn release(mut self, cqs: &mut [&mut Cq<'_, C>]) {
        Seat::leave(&mut self.seats, cqs);
        if let Some(srq) = self.srq {
            srq.end();
        }
        if !self.is_forgotten {
            self.queues.end_with(self.holdings);
        }
    }
}
