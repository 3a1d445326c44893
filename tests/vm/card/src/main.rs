//! Plugs a model card into a QEMU guest.

fn main() {}
