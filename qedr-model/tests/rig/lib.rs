//! Two cards, connected. The tests, the speed example and the fuzz targets share this.

#![allow(
    missing_docs,
    clippy::new_without_default,
    reason = "only tests use it"
)]

mod node;
mod wqe;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

pub use node::*;
pub use qedr_model::*;
pub use wqe::*;

pub const A: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub const B: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub const TIMEOUT: Duration = Duration::from_millis(4);
/// Close enough to the end that most tests cross it.
pub const FIRST_PSN: u32 = 0xff_fffd;

/// The attributes that connect a QP from A to B.
pub fn attributes() -> QpAttributes {
    let mut attributes = QpAttributes::default();
    attributes.path = Some(Path {
        source: A,
        destination: B,
    });
    attributes.access = Some(Access::ALL);
    attributes.mtu = Some(1024);
    (attributes.send_psn, attributes.receive_psn) = (Some(FIRST_PSN), Some(FIRST_PSN));
    (attributes.max_reads_out, attributes.max_reads_in) = (Some(4), Some(4));
    (attributes.retry_count, attributes.rnr_retry_count) = (Some(7), Some(7));
    (attributes.ack_timeout, attributes.min_rnr_timer) = (Some(TIMEOUT), Some(12));
    attributes
}

impl<M: Bus> Node<M> {
    pub fn connect(&mut self, peer: QpId, mut attributes: QpAttributes) {
        attributes.peer_qp = Some(peer.number());
        attributes.state = Some(QpState::Init);
        self.card.modify_qp(self.qp, &attributes).unwrap();
        self.enter(QpState::ReadyToReceive);
        self.enter(QpState::ReadyToSend);
    }

    /// Steps the card, and returns the packets instead of delivering them.
    pub fn packets(&mut self, now: Duration) -> Vec<Vec<u8>> {
        let mut packets = Vec::new();
        self.card.step(now, &mut |packet: &Packet<'_>| {
            packets.push(packet.payload.to_vec())
        });
        packets
    }

    pub fn deliver(&mut self, from: IpAddr, to: IpAddr, payload: &[u8]) {
        self.card
            .receive(&Packet::new((from, ROCE_PORT).into(), to, payload));
    }
}

/// Gives a changed packet the ICRC that it needs.
pub fn reseal(from: IpAddr, to: IpAddr, payload: &mut [u8]) {
    let icrc = Packet::new((from, ROCE_PORT).into(), to, payload).icrc();
    if let Some(place) = payload.last_chunk_mut() {
        *place = icrc;
    }
}

pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub struct Pair<M = Ram> {
    pub a: Node<M>,
    pub b: Node<M>,
    pub link: Link,
}

impl Pair {
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    /// An RC connection, with changes to the attributes of both ends.
    pub fn with(adjust: impl FnOnce(&mut QpAttributes)) -> Self {
        Self::unconnected(Config::default()).rc(false, adjust)
    }

    pub fn unconnected(config: Config) -> Self {
        Self {
            a: Node::new(config.clone()),
            b: Node::new(config),
            link: Link::new(),
        }
    }
}

impl<M: Bus> Pair<M> {
    pub fn rc(mut self, privileged: bool, adjust: impl FnOnce(&mut QpAttributes)) -> Self {
        self.a.create_qp(self.a.plain_rc(), privileged);
        self.b.create_qp(self.b.plain_rc(), privileged);
        self.connect(adjust);
        self
    }

    /// Makes an XRC connection from A to B, and returns an SRQ that it can reach.
    pub fn xrc(&mut self, adjust: impl FnOnce(&mut QpAttributes)) -> SharedQueue {
        let (a, b) = (&mut self.a, &mut self.b);
        let xrcd = b.card.alloc_xrcd().unwrap();
        a.create_qp(
            QpKind::XrcInitiator {
                pd: a.pd,
                send_ring: a.sq.ring(),
                send_cq: a.cq,
            },
            false,
        );
        b.create_qp(QpKind::XrcTarget { xrcd }, false);
        self.connect(adjust);
        self.b.create_srq(Some(xrcd))
    }

    pub fn connect(&mut self, adjust: impl FnOnce(&mut QpAttributes)) {
        let mut attributes = attributes();
        adjust(&mut attributes);
        self.a.connect(self.b.qp, attributes);
        let Path {
            source,
            destination,
        } = attributes.path.unwrap();
        attributes.path = Some(Path {
            source: destination,
            destination: source,
        });
        self.b.connect(self.a.qp, attributes);
    }

    /// Runs without moving the clock.
    pub fn settle(&mut self) {
        self.link.settle(&mut self.a.card, &mut self.b.card);
    }

    /// Runs for at most this long, and returns whether the cards are idle.
    pub fn run_for(&mut self, limit: Duration) -> bool {
        self.link.run(&mut self.a.card, &mut self.b.card, limit)
    }

    /// Runs until the cards are idle. The drivers must have made no mistake.
    pub fn run(&mut self) {
        assert!(
            self.run_for(Duration::from_secs(60)),
            "the cards never became idle"
        );
        assert_eq!((self.a.mistakes(), self.b.mistakes()), (vec![], vec![]));
    }

    /// Posts a request on A, and returns the counter and status of A's CQEs.
    pub fn execute(&mut self, wqe: Wqe) -> Vec<(u16, u8)> {
        self.a.post(wqe);
        self.run();
        self.a.outcomes()
    }
}
