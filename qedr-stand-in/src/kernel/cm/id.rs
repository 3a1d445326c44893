//! What a program knows as an `rdma_cm_id`.

use std::net::{IpAddr, SocketAddr};

use qedr_cm::{Id, PortSpace, Route, Service, Transport};
use qedr_uverbs_abi::qp_type;

/// How far an id has come.
#[derive(Clone, Copy)]
pub enum Stage {
    Idle,
    Bound(SocketAddr),
    /// It knows both ends, and the address that packets go to.
    Resolved(SocketAddr, SocketAddr, IpAddr),
    Routed(Route),
    Listening(SocketAddr, Id),
    /// It is a connection, or has been.
    Connected(Route, Id),
}

#[derive(Clone, Copy)]
pub struct CmId {
    pub channel: u64,
    /// The program's name for it. A request has none, and no events, until it is accepted.
    pub uid: u64,
    pub port_space: PortSpace,
    pub qp_type: u8,
    pub stage: Stage,
    pub events_reported: u32,
    /// What it offered in its request, which decides its QP's rights until there is a response.
    pub responder_resources: u8,
    /// Whether binding alone does not give it to the card.
    pub defers_device: bool,
    pub reuses_address: bool,
    pub af_only: Option<bool>,
    pub traffic_class: u8,
    pub ack_timeout: Option<u8>,
}

impl CmId {
    pub fn new(channel: u64, uid: u64, port_space: PortSpace, qp_type: u8) -> Self {
        Self {
            channel,
            uid,
            port_space,
            qp_type,
            stage: Stage::Idle,
            events_reported: 0,
            responder_resources: 0,
            defers_device: false,
            reuses_address: false,
            af_only: None,
            traffic_class: 0,
            ack_timeout: None,
        }
    }

    pub fn transport(&self) -> Transport {
        match self.qp_type {
            qp_type::RC => Transport::Rc,
            _ => Transport::Xrc,
        }
    }

    pub fn local(&self) -> Option<SocketAddr> {
        match self.stage {
            Stage::Idle => None,
            Stage::Bound(local) | Stage::Resolved(local, ..) | Stage::Listening(local, _) => {
                Some(local)
            }
            Stage::Routed(route) | Stage::Connected(route, _) => Some(route.local),
        }
    }

    /// Whether it has an address other than a wildcard, and so belongs to the card.
    pub fn has_device(&self) -> bool {
        let is_deferred = self.defers_device && matches!(self.stage, Stage::Bound(_));
        !is_deferred
            && self
                .local()
                .is_some_and(|local| !local.ip().is_unspecified())
    }

    /// The manager's name for it.
    pub fn handle(&self) -> Option<Id> {
        match self.stage {
            Stage::Listening(_, handle) | Stage::Connected(_, handle) => Some(handle),
            _ => None,
        }
    }

    /// The requests that it would take as a listener at `address`.
    pub fn service(&self, address: SocketAddr) -> Service {
        let mut service = Service::new(address);
        service.af_only = self.af_only.unwrap_or(service.af_only);
        (service.port_space, service.transport) = (self.port_space, self.transport());
        service
    }
}
