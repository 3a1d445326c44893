//! Keeps the card moving.
//!
//! A doorbell makes no system call, so the card has to poll for it, often on a core that a program
//! is polling on too. It therefore never spins: it naps, briefly just after some activity and for
//! longer as that recedes. Packets end any nap.

use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::kernel::Kernel;
use crate::scheduling;

/// Time for two switches of threads in a virtual machine, and for the program to answer between them.
const SHORTEST_NAP: Duration = Duration::from_micros(14);
/// A program that has not answered at once is working, and keeps most of its core with naps this long.
const USUAL_NAP: Duration = Duration::from_micros(40);
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// Past the usual length, a nap lasts this fraction of the time since the last activity.
const IDLE_TIME_PER_NAP: u32 = 16;

/// The kernel, as its threads share it.
pub struct Engine {
    kernel: Mutex<Kernel>,
    /// The memory behind every page that programs map.
    pub pages: Arc<OwnedFd>,
    /// The card's.
    pub address: IpAddr,
    alarm: OwnedFd,
    /// Copies of the port's descriptor and of the kernel's `hangups`, to wait on without the lock.
    socket: OwnedFd,
    hangups: OwnedFd,
}

impl Engine {
    pub fn new(kernel: Kernel) -> std::io::Result<Self> {
        Ok(Self {
            alarm: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            pages: kernel.pages.clone(),
            address: kernel.port.gid().to_canonical(),
            socket: kernel.port.as_fd().try_clone_to_owned()?,
            hangups: kernel.hangups.try_clone()?,
            kernel: Mutex::new(kernel),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, Kernel> {
        self.kernel.lock()
    }

    /// Ends the sleep that the card takes while no device file is open.
    pub fn wake(&self) {
        // This fails only when the alarm is already set.
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Does what a call has left for the card to do at once, which may also have set a timer.
    pub fn step_if_due(&self) {
        let mut kernel = self.lock();
        if kernel.time_to_deadline() == Some(Duration::ZERO) {
            kernel.step();
            drop(kernel);
            self.wake();
        }
    }

    pub fn run(&self) -> ! {
        scheduling::ask_for_prompt_wakeups();
        let mut has_a_half = false;
        let sources = [&self.hangups, &self.alarm, &self.socket];
        let mut waits = sources.map(|source| PollFd::new(source, PollFlags::IN));
        loop {
            let [hung_up, woken, has_packets] =
                waits.each_ref().map(|wait| !wait.revents().is_empty());
            if woken {
                let _ = rustix::io::read(&self.alarm, &mut [0; size_of::<u64>()]);
            }
            let mut kernel = self.lock();
            if hung_up {
                kernel.release_closed_files();
            }
            if !has_a_half && let Some(neighbour) = kernel.port.first_neighbour {
                scheduling::keep_to_half_of_the_cpus(self.address > neighbour);
                has_a_half = true;
            }
            let nap = kernel.work(has_packets);
            MutexGuard::unlock_fair(kernel);
            let timeout = nap.and_then(|nap| Timespec::try_from(nap).ok());
            // An interrupted nap is only a short one.
            let _ = rustix::event::poll(&mut waits, timeout.as_ref());
        }
    }
}

impl Kernel {
    /// Does one round of the card's work, and says how long to nap: for ever if `None`.
    fn work(&mut self, has_packets: bool) -> Option<Duration> {
        let was_due = self.time_to_deadline().is_some_and(|left| left.is_zero());
        // A timer must not run out on an answer that has come since the nap.
        let received =
            (has_packets || was_due) && self.port.receive(|packet| self.card.receive(packet));
        let doorbells = self.card.bus_mut().records.take_batch();
        let active = received || was_due || !doorbells.is_empty();
        self.card.bus_mut().read_ahead.start();
        doorbells
            .into_iter()
            .for_each(|doorbell| self.card.doorbell(doorbell));
        self.step();
        self.card.bus_mut().read_ahead.stop();

        let nap = if active {
            self.last_activity = Instant::now();
            SHORTEST_NAP
        } else {
            let idle = self.last_activity.elapsed();
            let records = &self.card.bus().records;
            let usual = idle.min(USUAL_NAP);
            let by_idleness = match records.is_settling() {
                true => usual,
                false => usual.max(idle / IDLE_TIME_PER_NAP),
            };
            let by_cost = records.pause();
            by_idleness.max(by_cost).clamp(SHORTEST_NAP, LONGEST_NAP)
        };
        let nap = (!self.files.is_empty()).then_some(nap);
        nap.into_iter().chain(self.time_to_deadline()).min()
    }
}
