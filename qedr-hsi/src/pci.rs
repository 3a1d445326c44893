//! PCI identifiers.

/// QLogic's vendor id.
pub const VENDOR: u16 = 0x1077;

/// The device ids of the FastLinQ 45000 (`0x16..`) and 41000 (`0x8...`) families,
/// virtual functions included.
pub const DEVICES: &[u16] = &[
    0x1629, 0x1634, 0x1636, 0x1644, 0x1654, 0x1656, 0x1664, 0x1666, 0x8070, 0x8071, 0x8072, 0x8073,
    0x8090, 0x8170, 0x8190,
];

/// Whether a PCI function with these ids is a FastLinQ card.
pub fn is_fastlinq(vendor: u16, device: u16) -> bool {
    vendor == VENDOR && DEVICES.contains(&device)
}
