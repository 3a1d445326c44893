//! What a card has counted.

use alloc::string::ToString;
use core::fmt;

use crate::wire::{OPCODES, Opcode, UD_SEND_ONLY};

/// The packets that have passed the port in one direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// By transport (RC, XRC), then by opcode.
    packets: [[u64; OPCODES]; 2],
    datagrams: u64,
    bytes: u64,
}

impl Traffic {
    /// The number of packets.
    pub fn packets(&self) -> u64 {
        self.packets.as_flattened().iter().sum::<u64>() + self.datagrams
    }

    /// The size of their UDP payloads.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of packets with this BTH opcode.
    pub fn with_opcode(&self, opcode: u8) -> u64 {
        if opcode == UD_SEND_ONLY {
            return self.datagrams;
        }
        Opcode::from_byte(opcode).map_or(0, |opcode| {
            self.packets[usize::from(opcode.xrc)][usize::from(opcode.index())]
        })
    }

    #[inline]
    pub(crate) fn count(&mut self, opcode: Opcode, size: usize) {
        self.packets[usize::from(opcode.xrc)][usize::from(opcode.index())] += 1;
        self.bytes += size as u64;
    }

    pub(crate) fn count_datagram(&mut self, size: usize) {
        self.datagrams += 1;
        self.bytes += size as u64;
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A card's counters since it was made. `Display` prints those that are not zero.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            /// Packets sent, before any fault befell them.
            pub sent: Traffic,
            /// Well-formed packets received with a good ICRC.
            pub received: Traffic,
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// The name and value of every counter but `sent` and `received`.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }
        }
    };
}

counters! {
    /// Packets dropped for their size, version, partition key or opcode, and UD sends that are not
    /// management datagrams for QP 1.
    malformed,
    /// Packets dropped for their ICRC.
    bad_icrc,
    /// Packets dropped because their QP does not exist, or is not in a state or of a kind to take
    /// them.
    unknown_qp,
    /// Packets dropped because they did not come along their QP's path.
    wrong_peer,
    /// Requests that had been carried out before.
    duplicate_requests,
    /// Requests that came before their turn.
    out_of_sequence,
    /// Responses to nothing that was outstanding.
    stale_responses,
    /// Request packets sent again.
    retransmissions,
    /// Expiries of the acknowledgement timer.
    timeouts,
    /// Gaps in the responses to reads and atomics that caused a retry.
    implied_naks,
    /// Sequence-error NAKs sent.
    sequence_naks_sent,
    /// Sequence-error NAKs received.
    sequence_naks_received,
    /// RNR NAKs sent.
    rnr_naks_sent,
    /// RNR NAKs received.
    rnr_naks_received,
    /// Invalid-request, access and operational NAKs sent.
    fatal_naks_sent,
    /// Invalid-request, access and operational NAKs received.
    fatal_naks_received,
    /// Doorbells, DPM bursts included.
    doorbells,
    /// DPM bursts.
    dpm_bursts,
    /// CQEs written.
    cqes,
    /// CQEs written with a status other than success.
    error_cqes,
    /// Mistakes that the checker has found.
    findings,
    /// Packets lost to a fault, in either direction.
    packets_dropped,
    /// Packets that a fault sent twice.
    packets_duplicated,
    /// Packets that a fault reordered.
    packets_reordered,
    /// Packets that a fault delayed.
    packets_delayed,
    /// Packets that a fault corrupted.
    packets_corrupted,
    /// Doorbells lost to a fault.
    doorbells_lost,
    /// CQEs that a fault corrupted.
    cqes_corrupted,
    /// Datagrams of QP 1 that found no room, in either direction.
    datagrams_overflowed,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAME: usize = 32;
        const NUMBER: usize = 14;
        let (sent, received) = (&self.sent, &self.received);
        let mut row = |name: &str, sent: &dyn fmt::Display, received: &dyn fmt::Display| {
            writeln!(f, "{name:NAME$}{sent:>NUMBER$}{received:>NUMBER$}")
        };
        row("", &"sent", &"received")?;
        row("packets", &sent.packets(), &received.packets())?;
        row("bytes", &sent.bytes, &received.bytes)?;
        for opcode in (0..=u8::MAX).filter_map(Opcode::from_byte) {
            let byte = opcode.to_byte();
            let (sent, received) = (sent.with_opcode(byte), received.with_opcode(byte));
            if (sent, received) != (0, 0) {
                row(&opcode.to_string(), &sent, &received)?;
            }
        }
        if (sent.datagrams, received.datagrams) != (0, 0) {
            row("QP 1 datagram", &sent.datagrams, &received.datagrams)?;
        }
        let mut nonzero = self.iter().filter(|&(_, value)| value != 0);
        nonzero.try_for_each(|(name, value)| writeln!(f, "{name:NAME$}{value:>NUMBER$}"))
    }
}
