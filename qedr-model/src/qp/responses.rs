//! The requester's way in: ACKs, NAKs, and the results of reads and atomics.

use super::requester::{Requester, Timer};
use super::{Connection, Failure};
use crate::Bus;
use crate::host::{Data, Host, SendStatus};
use crate::wire::{Headers, Nak, Operation, PSN_MASK, Syndrome, rnr_wait};

const RETRY_FOR_EVER: u8 = 7;

impl Requester {
    pub fn receive(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        headers: &Headers,
        data: &[u8],
    ) -> Result<(), Failure> {
        let ahead = headers.psn.wrapping_sub(self.unanswered_psn as u32) & PSN_MASK;
        let psn = self.unanswered_psn + u64::from(ahead);
        if psn >= self.fresh_psn {
            host.counters.stale_responses += 1;
            return Ok(());
        }
        // Any response acknowledges the packets before its own.
        let plain = headers.opcode.operation == Operation::Ack;
        let acknowledges_own = plain && matches!(headers.syndrome, Syndrome::Ack { .. });
        if !self.acknowledge(psn + u64::from(acknowledges_own)) {
            host.counters.implied_naks += u64::from(!self.recovering);
            return self.recover(connection);
        }
        if !plain {
            self.take_result(host, connection, headers, data)?;
        }
        match headers.syndrome {
            _ if !headers.opcode.has_aeth() => Ok(()),
            Syndrome::Ack { credits } => {
                let used = self
                    .outstanding
                    .front()
                    .map_or(self.receives, |r| r.receives_before);
                self.receive_limit = credits.map_or(u64::MAX, |credits| used + u64::from(credits));
                Ok(())
            }
            Syndrome::Rnr { timer } => {
                host.counters.rnr_naks_received += 1;
                self.wait_for_receiver(connection, timer)
            }
            Syndrome::Nak(nak) => {
                let status = match nak {
                    Nak::Sequence => {
                        host.counters.sequence_naks_received += 1;
                        return self.recover(connection);
                    }
                    Nak::InvalidRequest => SendStatus::RemoteInvalidRequest,
                    Nak::Access => SendStatus::RemoteAccess,
                    Nak::Operational => SendStatus::RemoteOperation,
                };
                host.counters.fatal_naks_received += 1;
                Err(self.fail(status))
            }
            Syndrome::Reserved => Err(self.fail(SendStatus::BadResponse)),
        }
    }

    /// Counts the packets before `end` as answered. Returns false if it had to stop at a read or
    /// atomic, whose response must then have been lost.
    #[inline]
    fn acknowledge(&mut self, end: u64) -> bool {
        while self.unanswered_psn < end {
            match self.outstanding.front() {
                Some(oldest) if !oldest.transfer.operation.returns_data() => {
                    self.advance(end.min(oldest.end_psn()));
                }
                _ => return false,
            }
        }
        true
    }

    /// Moves `unanswered_psn` forward within the oldest request, or to its end.
    #[inline]
    fn advance(&mut self, psn: u64) {
        self.unanswered_psn = psn;
        (self.retries, self.rnr_retries, self.recovering) = (0, 0, false);
        self.timer = Timer::Off;
        self.read_ends.pop_front_if(|end| *end <= psn);
        // Answers to an earlier round can overtake a rewind.
        self.next_psn = self.next_psn.max(psn);
        if let Some(oldest) = self
            .outstanding
            .pop_front_if(|oldest| oldest.end_psn() == psn)
        {
            self.cursor = self.cursor.saturating_sub(1);
            self.succeed(oldest.elements, oldest.signaled);
        }
    }

    /// Resends after a gap. Every packet behind a gap shows it, so only the first one counts.
    fn recover(&mut self, connection: &Connection) -> Result<(), Failure> {
        if core::mem::replace(&mut self.recovering, true) {
            Ok(())
        } else {
            self.retry(connection)
        }
    }

    fn wait_for_receiver(&mut self, connection: &Connection, timer: u8) -> Result<(), Failure> {
        if matches!(self.timer, Timer::RnrAsked { .. } | Timer::Rnr { .. }) {
            return Ok(());
        }
        if connection.rnr_retry_count != RETRY_FOR_EVER {
            if self.rnr_retries >= connection.rnr_retry_count {
                return Err(self.fail(SendStatus::RnrRetriesExceeded));
            }
            self.rnr_retries += 1;
        }
        self.rewind();
        // The peer has answered, so the losses before this no longer count against it.
        (self.retries, self.recovering) = (0, true);
        self.timer = Timer::RnrAsked {
            wait: rnr_wait(timer),
        };
        Ok(())
    }

    /// Stores a read response or an atomic's result that has come in its turn.
    fn take_result(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        headers: &Headers,
        data: &[u8],
    ) -> Result<(), Failure> {
        let Some(request) = self.outstanding.front() else {
            return Ok(());
        };
        let (transfer, opcode) = (&request.transfer, headers.opcode);
        let index = (self.unanswered_psn - request.first_psn) as u32;
        let offset = index << connection.mtu_log;
        let original = headers.operand.to_ne_bytes();
        let (fits, data) = if opcode.operation == Operation::AtomicAck {
            (transfer.operation.is_atomic(), &original[..])
        } else {
            // After a retry any packet may be a first one, but the last stays the last.
            let last = index + 1 == request.part_end(index);
            let size = connection.mtu().min((transfer.length - offset) as usize);
            (
                transfer.operation == Operation::Read && opcode.last == last && data.len() == size,
                data,
            )
        };
        let positive = !opcode.has_aeth() || matches!(headers.syndrome, Syndrome::Ack { .. });
        let (Data::Buffers(buffers), true) = (&transfer.data, fits && positive) else {
            return Err(self.fail(SendStatus::BadResponse));
        };
        if host
            .regions
            .scatter(&mut host.bus, self.domain, buffers, offset, data)
            .is_err()
        {
            return Err(self.fail(SendStatus::LocalProtection));
        }
        if transfer.invalidate_after
            && index + 1 == request.packets
            && host
                .regions
                .invalidate(self.domain.pd, buffers.first_key())
                .is_err()
        {
            return Err(self.fail(SendStatus::MemoryManagement));
        }
        self.advance(self.unanswered_psn + 1);
        Ok(())
    }
}
