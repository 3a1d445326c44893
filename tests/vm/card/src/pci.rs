//! The card's PCI configuration space, and the decoding of its two BARs.

use qedr_model::{Dpi, Resource};

use crate::proxy::ConfigAccess;

const IDENTITY: usize = 0;
const COMMAND: usize = 1;
const CLASS: usize = 2;
const COMMAND_BAR: usize = 4;
const DOORBELL_BAR: usize = 6;
const REGISTERS: usize = 16;

const FASTLINQ_41000: u32 = 0x8070_1077;
const ETHERNET_CONTROLLER: u32 = 0x0200_0000;
const MEMORY_AND_BUS_MASTER: u32 = 0b110;

const PAGE: u32 = 4096;
const DOORBELL_BAR_SIZE: u32 = Resource::Dpi.limit() * PAGE;

/// Where a store has landed.
pub enum Target {
    CommandRegister,
    DoorbellPage(Dpi, usize),
}

pub struct ConfigSpace([u32; REGISTERS]);

impl ConfigSpace {
    pub fn new() -> Self {
        let mut registers = [0; REGISTERS];
        registers[IDENTITY] = FASTLINQ_41000;
        registers[CLASS] = ETHERNET_CONTROLLER;
        Self(registers)
    }

    pub fn read(&self, access: &ConfigAccess) -> u32 {
        let (index, shift, mask) = lanes(access);
        self.0
            .get(index)
            .map_or(0, |register| (register & mask) >> shift)
    }

    pub fn write(&mut self, access: &ConfigAccess) {
        let (index, shift, mask) = lanes(access);
        // The bits of a BAR that stay zero tell the host its size.
        let writable = match index {
            COMMAND => MEMORY_AND_BUS_MASTER,
            COMMAND_BAR => !(PAGE - 1),
            DOORBELL_BAR => !(DOORBELL_BAR_SIZE - 1),
            _ => return,
        };
        let mask = mask & writable;
        self.0[index] = self.0[index] & !mask | access.value << shift & mask;
    }

    pub fn decode(&self, address: u64) -> Option<Target> {
        let address = u32::try_from(address).ok()?;
        if address == self.0[COMMAND_BAR] {
            return Some(Target::CommandRegister);
        }
        let offset = address.checked_sub(self.0[DOORBELL_BAR])?;
        let page = Dpi((offset / PAGE).try_into().ok()?);
        Some(Target::DoorbellPage(page, (offset % PAGE) as usize))
    }
}

/// The register that an access touches, and the position and mask of its bits there.
fn lanes(access: &ConfigAccess) -> (usize, u32, u32) {
    const WIDTH: u32 = u32::BITS / u8::BITS;
    let shift = access.offset % WIDTH * u8::BITS;
    let mask = !u32::MAX.unbounded_shl(access.size * u8::BITS) << shift;
    ((access.offset / WIDTH) as usize, shift, mask)
}
