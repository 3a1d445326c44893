//! `qedr-vm-card roce|iwarp QEMU [ARGUMENTS]`: runs QEMU with a model card on its PCI bus.
//!
//! The card sees what a real one would: every store to its doorbell pages, and the guest's
//! memory by physical address. Its port is plugged into itself.

mod device;
mod firmware;
mod interrupts;
mod mailbox;
mod memory;
mod pci;
mod proxy;

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::io::dup;

use device::Device;
use interrupts::Interrupts;
use memory::GuestMemory;
use proxy::Proxy;

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let is_iwarp = arguments.next().is_some_and(|protocol| protocol == "iwarp");
    let program = arguments.next();
    let mut qemu =
        Command::new(program.context("usage: qedr-vm-card roce|iwarp QEMU [ARGUMENTS]")?);

    let (memory, memory_file) = GuestMemory::new()?;
    let (interrupts, interrupt_socket) = Interrupts::new()?;
    let (socket, proxy_socket) = UnixStream::pair()?;
    // A duplicate stays open across `exec`.
    let inherited = [
        dup(memory_file)?,
        dup(interrupt_socket)?,
        dup(proxy_socket)?,
    ];
    qemu.args(arguments)
        .args(wiring(&inherited).split_whitespace());
    let mut qemu = qemu.spawn().context("cannot start QEMU")?;
    drop(inherited);

    let served = Device::new(memory, interrupts, is_iwarp).serve(Proxy::new(socket));
    if served.is_err() {
        qemu.kill()?;
    }
    let status = qemu.wait()?;
    served?;
    Ok(if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The arguments that connect QEMU to the card.
fn wiring(descriptors: &[OwnedFd; 3]) -> String {
    let [memory, interrupts, proxy] = descriptors.each_ref().map(AsRawFd::as_raw_fd);
    let (size, vectors) = (GuestMemory::SIZE, Interrupts::VECTORS);
    format!(
        "-object memory-backend-file,id=ram,size={size},mem-path=/proc/self/fd/{memory},share=on
         -machine memory-backend=ram -m {size}B
         -chardev socket,id=interrupts,fd={interrupts}
         -device ivshmem-doorbell,chardev=interrupts,vectors={vectors}
         -device x-pci-proxy-dev,id=card,fd={proxy}"
    )
}
