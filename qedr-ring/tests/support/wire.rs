//! The bytes that the card expects for each request and doorbell.

use qedr_ring::{Operation, Payload, Remote, SendRequest, Sge};

use super::bus::{ELEMENT, Event};

pub const SQ_DOORBELL: u32 = 0x210;
pub const CQ_DOORBELL: u32 = 0x260;
pub const RQ_DOORBELL: u32 = 0x2c8;
pub const IWARP_RQ_DOORBELL: u32 = 0x2d8;
pub const IWARP_FLAGS_DOORBELL: u32 = 0x358;
pub const SQ_ICID: u16 = 0x0a0b;
pub const RQ_ICID: u16 = 0x0a0a;
pub const CQ_ICID: u16 = 0x0c0d;
pub const ARM_SOLICITED: u8 = 1 << 3;
pub const ARM_ANY: u8 = 1 << 4;

/// The type of a send queue's WQE, in the order of the card's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Send,
    SendImmediate,
    SendInvalidate,
    Write,
    WriteImmediate,
    Read,
    CompareSwap,
    FetchAdd,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Send,
        Self::SendImmediate,
        Self::SendInvalidate,
        Self::Write,
        Self::WriteImmediate,
        Self::Read,
        Self::CompareSwap,
        Self::FetchAdd,
    ];

    pub fn is_send(self) -> bool {
        matches!(
            self,
            Self::Send | Self::SendImmediate | Self::SendInvalidate
        )
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    pub fn has_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::WriteImmediate)
    }

    fn has_value(self) -> bool {
        self.has_immediate() || self == Self::SendInvalidate
    }
}

/// A send queue's request as plain fields. Those that its kind lacks are ignored.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub id: u64,
    pub kind: Kind,
    /// The immediate value, or the key to invalidate.
    pub value: u32,
    pub remote: Remote,
    pub compare: u64,
    pub swap_or_add: u64,
    pub sges: Vec<Sge>,
    /// Takes the place of `sges`.
    pub inline: Option<Vec<u8>>,
    pub signaled: bool,
    pub fenced: bool,
    pub solicited: bool,
    pub srq: u32,
}

impl Work {
    /// The request in the driver's terms.
    pub fn request(&self) -> SendRequest<'_> {
        let operation = match self.kind {
            Kind::Send => Operation::send(),
            Kind::SendImmediate => Operation::send_with_immediate(self.value),
            Kind::SendInvalidate => Operation::send_with_invalidate(self.value),
            Kind::Write => Operation::write(self.remote),
            Kind::WriteImmediate => Operation::write_with_immediate(self.remote, self.value),
            Kind::Read => Operation::read(self.remote),
            Kind::CompareSwap => {
                Operation::compare_swap(self.remote, self.compare, self.swap_or_add)
            }
            Kind::FetchAdd => Operation::fetch_add(self.remote, self.swap_or_add),
        };
        let payload = self
            .inline
            .as_deref()
            .map_or(Payload::Sges(&self.sges), Payload::Inline);
        SendRequest::new(self.id, operation, payload)
            .signaled(self.signaled)
            .fenced(self.fenced)
            .solicited(self.solicited)
            .via_srq(self.srq)
    }

    /// Bytes in the message.
    pub fn length(&self) -> u64 {
        match &self.inline {
            _ if self.kind.is_atomic() => 8,
            Some(bytes) => bytes.len() as u64,
            None => self.sges.iter().map(|sge| u64::from(sge.length)).sum(),
        }
    }

    /// Its WQE, after one of `previous_size` elements.
    pub fn wqe(&self, previous_size: u8) -> Vec<u8> {
        let body = self.body();
        let has_inline = self.inline.as_ref().is_some_and(|bytes| !bytes.is_empty());
        let flags = u8::from(self.signaled)
            | u8::from(self.fenced) << 1
            | u8::from(self.solicited) << 3
            | u8::from(has_inline) << 4;
        let value = if self.kind.has_value() { self.value } else { 0 };
        let remote = if self.kind.is_send() {
            Remote::default()
        } else {
            self.remote
        };
        let size = 2 + body.len() / ELEMENT;
        [
            &value.to_le_bytes()[..],
            &(self.length() as u32).to_le_bytes(),
            &self.srq.to_le_bytes(),
            &[self.kind as u8, flags, size as u8, previous_size],
            &remote.address.to_le_bytes(),
            &remote.key.to_le_bytes(),
            &[0; 4],
            &body,
        ]
        .concat()
    }

    fn body(&self) -> Vec<u8> {
        if let Some(bytes) = &self.inline {
            return each_eight_reversed(&padded(bytes, ELEMENT));
        }
        let mut body = match self.kind {
            Kind::CompareSwap => [self.compare, self.swap_or_add]
                .map(u64::to_le_bytes)
                .concat(),
            Kind::FetchAdd => [0, self.swap_or_add].map(u64::to_le_bytes).concat(),
            _ => Vec::new(),
        };
        for sge in &self.sges {
            body.extend(sge.length.to_le_bytes());
            body.extend(sge.address.to_le_bytes());
            body.extend(sge.key.to_le_bytes());
        }
        body
    }

    /// The enhanced DPM burst of an inline request.
    pub fn enhanced_burst(&self, producer: u16, always_acknowledge: bool) -> Vec<Event> {
        let opcode: u32 = match self.kind {
            Kind::Send => 0x04,
            Kind::SendImmediate => 0x05,
            Kind::Write => 0x0a,
            Kind::WriteImmediate => 0x0b,
            Kind::SendInvalidate => 0x17,
            other => panic!("{other:?} cannot be inline"),
        };
        let mut packet = Vec::new();
        if !self.kind.is_send() {
            packet.extend(self.remote.address.to_be_bytes());
            packet.extend(self.remote.key.to_be_bytes());
            packet.extend((self.length() as u32).to_be_bytes());
        }
        if self.kind.has_value() {
            packet.extend(self.value.to_be_bytes());
        }
        packet.extend(self.inline.as_ref().expect("the request is inline"));
        let parameters = 1 << 6
            | opcode << 8
            | (packet.len() as u32) << 16
            | u32::from(always_acknowledge || self.signaled) << 28
            | u32::from(self.solicited) << 29
            | u32::from(self.signaled) << 30;
        burst(producer, parameters, &padded(&packet, 8))
    }
}

fn padded(bytes: &[u8], unit: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().next_multiple_of(unit), 0);
    bytes
}

fn each_eight_reversed(bytes: &[u8]) -> Vec<u8> {
    bytes
        .chunks(8)
        .flat_map(|eight| eight.iter().rev().copied())
        .collect()
}

pub fn legacy_burst(producer: u16, wqe: &[u8]) -> Vec<Event> {
    burst(producer, 0, &each_eight_reversed(wqe))
}

fn burst(producer: u16, parameters: u32, body: &[u8]) -> Vec<Event> {
    let parameters = parameters | (1 + body.len() as u32 / 8);
    let header = u64::from(parameters) << 32 | u64::from(queue_word(SQ_ICID, producer));
    let mut events = vec![Event::Start, Event::Store64(0, header)];
    for (offset, word) in (8..).step_by(8).zip(body.as_chunks().0) {
        if offset % 64 == 0 {
            events.push(Event::Flush);
        }
        events.push(Event::Store64(offset, u64::from_le_bytes(*word)));
    }
    events.push(Event::Flush);
    events
}

fn receive_sge(sge: &Sge, last_word: u32) -> Vec<u8> {
    [
        &sge.address.to_le_bytes()[..],
        &sge.length.to_le_bytes(),
        &last_word.to_le_bytes(),
    ]
    .concat()
}

pub fn receive_wqe(sges: &[Sge]) -> Vec<u8> {
    let empty = Sge::default();
    let (first, rest) = sges.split_first().unwrap_or((&empty, &[]));
    let mut wqe = receive_sge(first, first.key | (1 + rest.len() as u32) << 26);
    wqe.extend(rest.iter().flat_map(|sge| receive_sge(sge, sge.key)));
    wqe
}

/// `echo` is the id in the header, which the driver chooses.
pub fn srq_wqe(echo: u64, sges: &[Sge]) -> Vec<u8> {
    let mut wqe = [echo, sges.len() as u64].map(u64::to_le_bytes).concat();
    wqe.extend(sges.iter().flat_map(|sge| receive_sge(sge, sge.key)));
    wqe
}

pub fn queue_word(icid: u16, producer: u16) -> u32 {
    u32::from(producer) << 16 | u32::from(icid)
}

pub fn cq_word(consumed: u32, arm: u8) -> u64 {
    const SET: u64 = 1;
    u64::from(consumed) << 32 | SET << 24 | u64::from(arm) << 16 | u64::from(CQ_ICID)
}

fn doorbell(store: Event) -> Vec<Event> {
    vec![Event::Start, store, Event::Flush]
}

pub fn sq_doorbell(producer: u16) -> Vec<Event> {
    doorbell(Event::Store32(SQ_DOORBELL, queue_word(SQ_ICID, producer)))
}

pub fn rq_doorbell(producer: u16) -> Vec<Event> {
    doorbell(Event::Store32(RQ_DOORBELL, queue_word(RQ_ICID, producer)))
}

pub fn iwarp_rq_doorbells(producer: u16) -> Vec<Event> {
    let mut events = doorbell(Event::Store32(
        IWARP_RQ_DOORBELL,
        queue_word(RQ_ICID, producer),
    ));
    events.extend([
        Event::Store32(IWARP_FLAGS_DOORBELL, queue_word(RQ_ICID, 2)),
        Event::Flush,
    ]);
    events
}

pub fn cq_doorbell(consumed: u32, arm: u8) -> Vec<Event> {
    doorbell(Event::Store64(CQ_DOORBELL, cq_word(consumed, arm)))
}
