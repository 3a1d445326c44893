//! Which ids hold which ports. Ref: cma.c, `cma_get_port`.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use qedr_cm::PortSpace;

/// Linux's default for `net.ipv4.ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

pub struct Ports {
    /// By port space and port.
    holders: HashMap<(u16, u16), Vec<u32>>,
    /// Where the search for a free port starts, so that a port rests between uses.
    latest: u16,
}

impl Ports {
    pub fn new(seed: u64) -> Self {
        Self {
            holders: HashMap::new(),
            latest: EPHEMERAL.start() + (seed % EPHEMERAL.len() as u64) as u16,
        }
    }

    pub fn len(&self) -> usize {
        self.holders.len()
    }

    pub fn holders(&self, space: PortSpace, port: u16) -> &[u32] {
        self.holders
            .get(&(space as u16, port))
            .map_or(&[], Vec::as_slice)
    }

    pub fn find_free(&mut self, space: PortSpace) -> Option<u16> {
        let mut ports = (self.latest + 1..=*EPHEMERAL.end()).chain(EPHEMERAL);
        self.latest = ports.find(|&port| self.holders(space, port).is_empty())?;
        Some(self.latest)
    }

    pub fn hold(&mut self, space: PortSpace, port: u16, number: u32) {
        let holders = self.holders.entry((space as u16, port)).or_default();
        holders.push(number);
    }

    pub fn release(&mut self, space: PortSpace, port: u16, number: u32) {
        let key = (space as u16, port);
        if let Some(holders) = self.holders.get_mut(&key) {
            holders.retain(|&holder| holder != number);
            if holders.is_empty() {
                self.holders.remove(&key);
            }
        }
    }
}
