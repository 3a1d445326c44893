//! The requester's way out: from WQEs to packets.

use super::requester::{Outstanding, Requester, Timer};
use super::{Connection, Failure};
use crate::host::{Data, Host, MemoryError, Request, SendStatus, SendWqe, Transfer, WqeError};
use crate::layout::{self, MAX_INLINE, MAX_MESSAGE, WORD};
use crate::schedule::Allowance;
use crate::wire::{Operation, PSN_MASK, Sender};
use crate::{Access, Bus, Mistake};

/// Why the requester sends no more for now.
enum Stop {
    /// It waits for an answer, a doorbell or its turn.
    Wait,
    /// The request at the cursor cannot be carried out. It fails once it is the oldest.
    Error(SendStatus, Option<Mistake>),
}

impl From<MemoryError> for Stop {
    fn from(_: MemoryError) -> Self {
        Self::Error(SendStatus::LocalProtection, None)
    }
}

impl From<WqeError> for Stop {
    fn from(error: WqeError) -> Self {
        match error {
            WqeError::Unreachable => Self::Error(SendStatus::LocalQpOperation, None),
            WqeError::Malformed(mistake @ Mistake::WrongLength { .. }) => {
                Self::Error(SendStatus::LocalLength, Some(mistake))
            }
            WqeError::Malformed(mistake) => {
                Self::Error(SendStatus::LocalQpOperation, Some(mistake))
            }
        }
    }
}

impl Requester {
    /// Runs the timers, and sends what the allowance has room for.
    pub fn transmit(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        allowance: &mut Allowance,
        may_begin: bool,
    ) -> Result<(), Failure> {
        let now = sender.now;
        match self.timer {
            Timer::RnrAsked { wait } => {
                self.timer = Timer::Rnr {
                    until: now.saturating_add(wait),
                };
                return Ok(());
            }
            Timer::Rnr { until } if now < until => return Ok(()),
            Timer::Rnr { .. } => (self.timer, self.recovering) = (Timer::Off, false),
            Timer::Ack { until } if now >= until => {
                host.counters.timeouts += 1;
                self.recovering = false;
                self.retry(connection)?;
            }
            Timer::Ack { .. } | Timer::Off => {}
        }

        let stop = loop {
            let probing = self.probe_psn.is_some_and(|psn| psn >= self.unanswered_psn);
            let outcome = if self.in_flight() >= allowance.share || probing {
                Err(Stop::Wait)
            } else if self.cursor < self.outstanding.len() {
                self.send_packet(host, connection, sender, allowance)
            } else if may_begin && self.queue.waiting() != 0 {
                self.begin(host, connection, allowance.share)
            } else {
                Err(Stop::Wait)
            };
            if let Err(stop) = outcome {
                break stop;
            }
        };
        if let (Stop::Error(status, mistake), 0) = (stop, self.cursor) {
            if let Some(mistake) = mistake {
                host.report(mistake, Some(self.queue.name), Some(self.queue.taken));
            }
            return Err(self.fail(status));
        }

        // A retry that still waits for its turn is not timed.
        let waiting = self.in_flight() != 0;
        if self.timer == Timer::Off && waiting && connection.ack_timeout != 0 {
            self.timer = Timer::Ack {
                until: now.saturating_add(connection.ack_timeout),
            };
        }
        Ok(())
    }

    /// Takes the next WQE from the ring, unless it has to wait for those before it.
    #[inline]
    fn begin(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        window: u32,
    ) -> Result<(), Stop> {
        let wqe = SendWqe::fetch(&mut host.bus, &mut self.queue.ring, self.queue.offset)?;
        let signaled = wqe.signaled || self.signal_all;
        if let Request::Transfer(transfer) = wqe.request {
            if wqe.read_fence && !self.read_ends.is_empty() {
                return Err(Stop::Wait);
            }
            self.admit(host, connection, &transfer)?;
            self.outstanding.push_back(Outstanding {
                transfer,
                signaled,
                elements: wqe.size,
                first_psn: self.next_psn,
                packets: connection.packets(transfer.length),
                part: window / 2,
                receives_before: self.receives,
            });
            self.receives += u64::from(transfer.takes_receive());
        } else {
            self.run_local(host, &wqe.request)?;
            self.succeed(wqe.size, signaled);
        }

        let (found, expected) = (wqe.previous_size, self.previous_size);
        if found != expected {
            let mistake = Mistake::WrongPreviousSize { found, expected };
            host.report(mistake, Some(self.queue.name), Some(self.queue.taken));
        }
        self.previous_size = wqe.size;
        self.queue.take(wqe.size);
        Ok(())
    }

    /// Checks what can be known of a request before any of it is sent.
    #[inline]
    fn admit<B>(
        &self,
        host: &Host<B>,
        connection: &Connection,
        transfer: &Transfer,
    ) -> Result<(), Stop> {
        let returns_data = transfer.operation.returns_data();
        if u64::from(transfer.length) > MAX_MESSAGE {
            return Err(Stop::Error(SendStatus::LocalLength, None));
        }
        if returns_data && connection.max_reads_out == 0 {
            return Err(Stop::Error(SendStatus::LocalQpOperation, None));
        }
        if connection.iwarp {
            transfer.check_for_iwarp().map_err(WqeError::Malformed)?;
        }
        if transfer.invalidate_after && !self.domain.privileged {
            return Err(WqeError::Malformed(Mistake::Unprivileged).into());
        }
        if let Data::Buffers(buffers) = &transfer.data {
            let rights = if returns_data {
                Access::LOCAL_WRITE
            } else {
                Access::NONE
            };
            host.regions.check(self.domain, buffers, rights)?;
        }
        Ok(())
    }

    /// Carries out a request that changes a key. It waits for all before it, fenced or not, since
    /// a retry may still need the old key.
    fn run_local<B>(&self, host: &mut Host<B>, request: &Request) -> Result<(), Stop> {
        if !self.domain.privileged {
            return Err(WqeError::Malformed(Mistake::Unprivileged).into());
        }
        let outcome = match request {
            Request::LocalInvalidate { key } if self.is_drained() => {
                host.regions.invalidate(self.domain.pd, *key)
            }
            Request::FastRegister(region) if self.is_drained() => {
                host.regions.fast_register(self.domain.pd, region)
            }
            _ => return Err(Stop::Wait),
        };
        outcome.map_err(|_| Stop::Error(SendStatus::MemoryManagement, None))
    }

    /// Sends the packet at `next_psn`.
    #[inline]
    fn send_packet(
        &mut self,
        host: &mut Host<impl Bus>,
        connection: &Connection,
        sender: &mut Sender<'_>,
        allowance: &mut Allowance,
    ) -> Result<(), Stop> {
        let (in_flight, window) = (self.in_flight(), allowance.share);
        let request = &self.outstanding[self.cursor];
        let transfer = &request.transfer;
        let index = (self.next_psn - request.first_psn) as u32;
        let offset = index << connection.mtu_log;
        let left = transfer.length - offset;

        let (mut headers, psns, size) = if transfer.operation.returns_data() {
            let mut headers = transfer.headers(connection.xrc, true, true);
            let psns = request.part_end(index) - index;
            let too_many = self.read_ends.len() >= connection.max_reads_out.max(1);
            if too_many || in_flight != 0 && in_flight + psns > window {
                return Err(Stop::Wait);
            }
            if transfer.operation == Operation::Read {
                headers.address = headers.address.wrapping_add(offset.into());
                headers.length = left.min(psns << connection.mtu_log);
            }
            (headers, psns, 0)
        } else {
            let headers =
                transfer.headers(connection.xrc, index == 0, index + 1 == request.packets);
            (headers, 1, connection.mtu().min(left as usize))
        };
        if psns > allowance.room {
            allowance.wants_room = true;
            return Err(Stop::Wait);
        }
        let probe = headers.opcode.takes_receive() && request.receives_before >= self.receive_limit;
        // Asking halfway too lets the window reopen before it has closed.
        let window_mark = in_flight + 1 == window || in_flight + 1 == window / 2;
        headers.ack_request = headers.opcode.last || probe || window_mark || psns == allowance.room;
        headers.destination_qp = connection.peer_qp;
        headers.psn = self.next_psn as u32 & PSN_MASK;

        let mut draft = sender.draft(&headers, size);
        match &transfer.data {
            Data::Buffers(buffers) => {
                host.regions
                    .gather(&mut host.bus, self.domain, buffers, offset, draft.data())?;
            }
            Data::Inline { offset } => {
                let mut inline = [0; MAX_INLINE];
                let words = &mut inline[..size.next_multiple_of(WORD)];
                self.queue
                    .ring
                    .read(&mut host.bus, *offset, words)
                    .map_err(WqeError::from)?;
                layout::reverse_words(words);
                draft.data().copy_from_slice(&words[..size]);
            }
        }
        draft.send(connection.path, &mut host.faults, &mut host.counters);

        host.counters.retransmissions += u64::from(self.next_psn < self.fresh_psn);
        self.probe_psn = probe.then_some(self.next_psn);
        self.next_psn += u64::from(psns);
        if transfer.operation.returns_data() {
            self.read_ends.push_back(self.next_psn);
        }
        allowance.room -= psns;
        allowance.used += psns;
        self.fresh_psn = self.fresh_psn.max(self.next_psn);
        self.cursor += usize::from(self.next_psn == request.end_psn());
        Ok(())
    }
}
