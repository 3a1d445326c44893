//! Two hosts, whose datagrams each test carries or loses by hand.

pub use std::net::SocketAddr;
pub use std::time::Duration;

pub use qedr_cm::*;

pub type Host = Manager<Vec<Slot>>;

pub const REQ: u8 = 0x10;
pub const MRA: u8 = 0x11;
pub const REJ: u8 = 0x12;
pub const REP: u8 = 0x13;
pub const RTU: u8 = 0x14;
pub const DREQ: u8 = 0x15;
pub const DREP: u8 = 0x16;

/// Where a message starts in its datagram.
pub const BODY: usize = 24;

pub const CLIENT_GUID: u64 = 0x0102_0304_0506_0708;
pub const SERVER_GUID: u64 = 0x1112_1314_1516_1718;
pub const CLIENT_QP: u32 = 0xa1_a2a3;
pub const SERVER_QP: u32 = 0xb1_b2b3;
pub const DISCONNECTED: EventKind = EventKind::Disconnected { timed_out: false };

pub fn host(guid: u64, slots: usize) -> Host {
    Manager::new(Config::new(guid, guid), vec![Slot::EMPTY; slots]).unwrap()
}

pub fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub fn route() -> Route {
    Route::new(address("192.0.2.1:50000"), address("192.0.2.2:7471"))
}

pub fn wait(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent)
}

pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    array[..bytes.len()].copy_from_slice(bytes);
    array
}

pub fn rejected(reason: u16, data: &[u8]) -> EventKind {
    EventKind::Rejected {
        reason: RejectReason(reason),
        private_data: padded(data),
    }
}

pub fn kind(datagram: &Datagram) -> u8 {
    datagram.mad[17]
}

pub fn reason(rej: &Datagram) -> u16 {
    assert_eq!(kind(rej), REJ);
    u16::from_be_bytes([rej.mad[BODY + 10], rej.mad[BODY + 11]])
}

/// A copy with other bytes at an offset in the message.
pub fn altered(mut datagram: Datagram, offset: usize, bytes: &[u8]) -> Datagram {
    datagram.mad[BODY + offset..][..bytes.len()].copy_from_slice(bytes);
    datagram
}

pub trait Drive {
    /// Receives, and returns the answer.
    fn take(&mut self, datagram: &Datagram) -> Option<Datagram>;
    fn sent(&mut self, now: Duration) -> Vec<Datagram>;
    fn events(&mut self) -> Vec<EventKind>;
    /// Runs every timer out with no peer, and checks that nothing is left.
    fn assert_empties(&mut self);

    /// Receives a datagram that needs no answer.
    #[track_caller]
    fn absorb(&mut self, datagram: &Datagram) {
        assert_eq!(self.take(datagram), None);
    }

    /// The one datagram that waits, which is of this kind.
    #[track_caller]
    fn sends(&mut self, expected: u8) -> Datagram {
        let sent = self.sent(Duration::ZERO);
        assert_eq!(sent.iter().map(kind).collect::<Vec<_>>(), [expected]);
        sent[0]
    }
}

impl Drive for Host {
    fn take(&mut self, datagram: &Datagram) -> Option<Datagram> {
        self.receive(datagram.source, datagram.destination, &datagram.mad)
    }

    fn sent(&mut self, now: Duration) -> Vec<Datagram> {
        std::iter::from_fn(|| self.poll_transmit(now)).collect()
    }

    fn events(&mut self) -> Vec<EventKind> {
        std::iter::from_fn(|| Some(self.poll_event()?.kind)).collect()
    }

    #[track_caller]
    fn assert_empties(&mut self) {
        self.sent(Duration::ZERO);
        while let Some(now) = self.next_deadline() {
            self.handle_timeout(now);
            self.sent(now);
        }
        assert_eq!((self.slots_in_use(), self.slots_lingering()), (0, 0));
        assert_eq!(self.poll_event(), None);
    }
}

/// Carries datagrams between two hosts, with no loss, until there are none.
pub fn exchange(a: &mut Host, b: &mut Host) {
    let hosts = &mut [a, b];
    for first in 0..2 {
        for datagram in hosts[first].sent(Duration::ZERO) {
            let (mut next, mut holder) = (Some(datagram), first);
            while let Some(datagram) = next {
                holder ^= 1;
                next = hosts[holder].take(&datagram);
            }
        }
    }
}

/// A server, and a client that has sent its REQ.
pub struct Pair {
    pub client: Host,
    pub server: Host,
    pub listener: Id,
    pub active: Id,
    /// It is the listener until the request arrives.
    pub passive: Id,
    pub req: Datagram,
}

impl Pair {
    pub fn new() -> Self {
        Self::with(route(), Params::new(CLIENT_QP))
    }

    pub fn with(route: Route, params: Params) -> Self {
        let (mut client, mut server) = (host(CLIENT_GUID, 8), host(SERVER_GUID, 8));
        let mut service = Service::new(route.remote);
        (service.port_space, service.transport) = (route.port_space, route.transport);
        let listener = server.listen(service, 4).unwrap();
        let active = client.connect(route, params, b"hello").unwrap();
        let req = client.sends(REQ);
        Self {
            client,
            server,
            listener,
            active,
            passive: listener,
            req,
        }
    }

    pub fn requested() -> Self {
        let mut pair = Self::new();
        pair.request();
        pair
    }

    pub fn established() -> Self {
        let mut pair = Self::requested();
        pair.finish_handshake();
        pair
    }

    pub fn request(&mut self) -> EventKind {
        self.server.absorb(&self.req);
        let event = self.server.poll_event().unwrap();
        self.passive = event.id;
        event.kind
    }

    pub fn accept(&mut self) -> Datagram {
        self.accept_with(Params::new(SERVER_QP))
    }

    pub fn accept_with(&mut self, params: Params) -> Datagram {
        self.server
            .accept(self.passive, params, b"welcome")
            .unwrap();
        self.server.sends(REP)
    }

    pub fn respond(&mut self, rep: &Datagram) -> EventKind {
        self.client.absorb(rep);
        self.client.poll_event().unwrap().kind
    }

    pub fn establish(&mut self, rep: &Datagram) -> Datagram {
        self.respond(rep);
        self.client.establish(self.active).unwrap();
        self.client.sends(RTU)
    }

    pub fn finish_handshake(&mut self) -> [Datagram; 2] {
        let rep = self.accept();
        let rtu = self.establish(&rep);
        self.server.absorb(&rtu);
        assert_eq!(self.server.events(), [EventKind::Established]);
        [rep, rtu]
    }

    pub fn exchange(&mut self) {
        exchange(&mut self.client, &mut self.server);
    }
}

/// Terms in which no two numbers are alike.
pub fn distinct_params(qp_num: u32, first: u8) -> Params {
    let mut params = Params::new(qp_num);
    (params.retry_count, params.rnr_retry_count) = (first, first + 1);
    (params.responder_resources, params.initiator_depth) = (first + 8, first + 9);
    (params.flow_control, params.srq) = (true, true);
    params
}

pub fn distinct_route(mut route: Route) -> Route {
    (route.mtu, route.traffic_class, route.hop_limit) = (4096, 0x68, 33);
    (route.flow_label, route.ack_timeout) = (0xabcde, 14);
    route
}

/// One message of each kind, in the order of their attribute ids.
pub fn every_message(route: Route) -> [Datagram; 7] {
    let mut pair = Pair::with(distinct_route(route), distinct_params(CLIENT_QP, 2));
    pair.request();
    let mra = pair.server.take(&pair.req).unwrap();
    let rep = pair.accept_with(distinct_params(SERVER_QP, 4));
    let rtu = pair.establish(&rep);
    pair.client.disconnect(pair.active).unwrap();
    let dreq = pair.client.sends(DREQ);
    pair.server.absorb(&dreq);
    pair.server.disconnect(pair.passive).unwrap();
    let drep = pair.server.sends(DREP);

    // The seeds are the same, and so the ids are too.
    let mut refused = Pair::with(route, Params::new(CLIENT_QP));
    refused.request();
    refused
        .server
        .reject(refused.passive, RejectReason::CONSUMER_DEFINED, b"sorry")
        .unwrap();
    [
        pair.req,
        mra,
        refused.server.sends(REJ),
        rep,
        rtu,
        dreq,
        drep,
    ]
}
