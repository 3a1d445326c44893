//! The responder's way out: ACKs, NAKs and replies in the order of their requests, and then the
//! CQEs that waited for them.

use core::ops::Range;

use super::responder::{Responder, Source};
use super::{Connection, Failure};
use crate::host::{Domain, Finished, Host, MemoryError, Origin, ReceiveStatus, Received};
use crate::wire::{Headers, Nak, Opcode, Operation, Sender, Syndrome};
use crate::{Access, Bus, QpEvent};

#[derive(Clone, Copy)]
pub(super) enum ReplyData {
    /// Memory is read as each packet leaves, so a long read needs no buffer.
    Read {
        domain: Domain,
        address: u64,
        key: u32,
        length: u32,
    },
    Atomic {
        original: u64,
    },
}

/// The answer to a read or an atomic.
pub(super) struct Reply {
    /// The sequence numbers of the original request.
    psns: Range<u64>,
    /// Those that the latest request, original or duplicate, asked for. `data` describes these.
    asked: Range<u64>,
    next_psn: u64,
    msn: u32,
    data: ReplyData,
    /// Whether the last packet has been sent at least once.
    pub delivered: bool,
}

impl Reply {
    pub fn new(psns: Range<u64>, msn: u32, data: ReplyData) -> Self {
        Self {
            asked: psns.clone(),
            next_psn: psns.start,
            psns,
            msn,
            data,
            delivered: false,
        }
    }

    fn is_due(&self) -> bool {
        self.next_psn < self.asked.end
    }

    fn send_packet(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        syndrome: Syndrome,
    ) -> Result<(), MemoryError> {
        let (first, last) = (
            self.next_psn == self.asked.start,
            self.next_psn + 1 == self.asked.end,
        );
        let opcode = Opcode {
            first,
            last,
            ..Opcode::only(Operation::ReadResponse, connection.xrc)
        };
        let mut headers = Headers::new(opcode, connection.peer_qp, self.next_psn);
        // A read counts as a message only once its last packet leaves.
        (headers.syndrome, headers.msn) = (syndrome, self.msn.wrapping_sub((!last).into()));
        let draft = match self.data {
            ReplyData::Atomic { original } => {
                (headers.opcode.operation, headers.operand) = (Operation::AtomicAck, original);
                sender.draft(&headers, 0)
            }
            ReplyData::Read {
                domain,
                address,
                key,
                length,
            } => {
                let offset = (self.next_psn - self.asked.start) << connection.mtu_log;
                let size = (u64::from(length) - offset).min(connection.mtu() as u64);
                let address = address.checked_add(offset).ok_or(MemoryError)?;
                let span = host
                    .regions
                    .resolve(domain, key, address, size, Access::REMOTE_READ)?;
                let mut draft = sender.draft(&headers, size as usize);
                span.read(&mut host.bus, draft.data())?;
                draft
            }
        };
        draft.send(connection.path, &mut host.faults, &mut host.counters);
        self.next_psn += 1;
        self.delivered |= last;
        Ok(())
    }
}

impl Responder {
    pub fn has_answers(&self) -> bool {
        self.ack_due || self.nak_due.is_some() || self.replies.iter().any(Reply::is_due)
    }

    /// Answers a duplicate: a read is read again, and nothing else is carried out twice.
    pub fn repeat_answer(&mut self, connection: &Connection, headers: &Headers, psn: u64) {
        let operation = headers.opcode.operation;
        if !operation.returns_data() {
            self.ack_due = true;
            return;
        }
        // A request older than those kept is one whose answer the requester already has.
        let Some(reply) = self
            .replies
            .iter_mut()
            .find(|reply| reply.psns.contains(&psn))
        else {
            return;
        };
        let &Headers {
            address,
            key,
            length,
            ..
        } = headers;
        let asked = psn..psn + u64::from(connection.packets(length));
        match reply.data {
            ReplyData::Read { domain, .. }
                if !operation.is_atomic() && asked.end <= reply.psns.end =>
            {
                reply.data = ReplyData::Read {
                    domain,
                    address,
                    key,
                    length,
                };
            }
            ReplyData::Atomic { .. } if operation.is_atomic() => {}
            _ => return,
        }
        (reply.next_psn, reply.asked) = (psn, asked);
    }

    /// Sends the answers that are due, with at most `budget` packets of replies.
    pub fn answer(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        mut budget: u32,
    ) -> Result<(), Failure> {
        let credits = self.source.queue().map(|queue| queue.waiting());
        let positive = Syndrome::Ack { credits };
        for index in 0..self.replies.len() {
            while self.replies[index].is_due() {
                let psn = self.replies[index].next_psn;
                self.acknowledge_up_to(host, connection, sender, psn, positive);
                if budget == 0 {
                    return Ok(());
                }
                budget -= 1;
                if self.replies[index]
                    .send_packet(host, connection, sender, positive)
                    .is_err()
                {
                    // The region has gone since the request was checked.
                    self.fall_silent();
                    self.send_ack(
                        host,
                        connection,
                        sender,
                        (psn, self.msn),
                        Syndrome::Nak(Nak::Access),
                    );
                    return Err(Failure(Some(QpEvent::AccessViolation)));
                }
                self.answered = self.answered.max(psn);
            }
        }
        self.acknowledge_up_to(host, connection, sender, u64::MAX, positive);
        Ok(())
    }

    /// Sends the ACK and the NAK that are due, unless they lie beyond `end`.
    #[inline]
    fn acknowledge_up_to(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        end: u64,
        positive: Syndrome,
    ) {
        let ack = Some(self.last_placed).filter(|&(psn, _)| self.ack_due && psn <= end);
        self.ack_due &= ack.is_none();
        let nak = self.nak_due.take_if(|(psn, _)| *psn <= end);
        let mut due = [
            nak.map(|(psn, syndrome)| ((psn, self.msn), syndrome)),
            ack.map(|place| (place, positive)),
        ];
        if ack
            .zip(nak)
            .is_some_and(|((acked, _), (refused, _))| acked < refused)
        {
            due.reverse();
        }
        for (place, syndrome) in due.into_iter().flatten() {
            self.send_ack(host, connection, sender, place, syndrome);
        }
    }

    fn send_ack(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        (psn, msn): (u64, u32),
        syndrome: Syndrome,
    ) {
        match syndrome {
            Syndrome::Ack { .. } | Syndrome::Reserved => self.answered = self.answered.max(psn + 1),
            Syndrome::Rnr { .. } => host.counters.rnr_naks_sent += 1,
            Syndrome::Nak(Nak::Sequence) => host.counters.sequence_naks_sent += 1,
            Syndrome::Nak(_) => host.counters.fatal_naks_sent += 1,
        }
        let opcode = Opcode::only(Operation::Ack, connection.xrc);
        let headers = Headers {
            syndrome,
            msn,
            ..Headers::new(opcode, connection.peer_qp, psn)
        };
        sender
            .draft(&headers, 0)
            .send(connection.path, &mut host.faults, &mut host.counters);
    }

    /// Stops reading memory for the peer.
    pub fn cancel_replies(&mut self) {
        self.replies.clear();
    }

    /// Gives up every answer.
    pub fn fall_silent(&mut self) {
        self.cancel_replies();
        (self.ack_due, self.nak_due) = (false, None);
    }

    /// Queues the CQEs whose messages have been answered. Returns whether a fault made a failure
    /// of one.
    #[inline]
    pub fn complete(&mut self, host: &mut Host<impl Bus>) -> bool {
        if self.held.is_empty() {
            return false;
        }
        let end = if self.has_answers() {
            self.answered
        } else {
            u64::MAX
        };
        while let Some((_, completion)) = self.held.pop_front_if(|(psn, _)| *psn < end) {
            if host.complete(completion) {
                for (_, later) in &mut self.held {
                    later.status = ReceiveStatus::Flushed as u8;
                }
                return true;
            }
        }
        false
    }

    /// Flushes every receive that the QP holds, once its last answers have left.
    pub fn flush(&mut self, host: &mut Host<impl Bus>, connection: &Connection) {
        if self.has_answers() {
            return;
        }
        self.abort_message(connection, ReceiveStatus::Flushed);
        while !self.held.is_empty() {
            self.complete(host);
        }
        if let Source::Own { queue, cq, .. } = &mut self.source {
            let (waiting, origin) = (
                queue.waiting(),
                Origin::Own {
                    consumer: queue.producer,
                },
            );
            queue.flush();
            if waiting != 0 {
                let finished = Finished::Receive(origin, Received::NOTHING);
                host.complete(connection.completion(*cq, ReceiveStatus::Flushed as u8, finished));
            }
        }
    }
}
