//! Keeps the card moving.
//!
//! A doorbell makes no system call, so the card has to poll for it, often on a core that a program
//! is polling on too. It therefore never spins: it naps, briefly just after some activity and for
//! longer as that recedes. Packets end any nap but the shortest.

use std::net::IpAddr;
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::kernel::Kernel;

/// A thread that wakes sooner has had more than its share of a core, and Linux makes it wait for
/// the next tick, milliseconds away.
const SHORTEST_NAP: Duration = Duration::from_micros(40);
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// A nap lasts this fraction of the time since the last activity.
const IDLE_TIME_PER_NAP: u32 = 16;
/// The least that Linux allows.
const TIME_SLICE: Duration = Duration::from_micros(100);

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
        ask_for_prompt_wakeups();
        let sources = [&self.hangups, &self.alarm, &self.socket];
        let mut waits = sources.map(|source| PollFd::new(source, PollFlags::IN));
        loop {
            let [hung_up, woken, _] = waits.each_ref().map(|wait| !wait.revents().is_empty());
            if woken {
                let _ = rustix::io::read(&self.alarm, &mut [0; size_of::<u64>()]);
            }
            let mut kernel = self.lock();
            if hung_up {
                kernel.release_closed_files();
            }
            let nap = kernel.work();
            MutexGuard::unlock_fair(kernel);
            let [controls @ .., _] = &mut waits;
            let wakers: &mut [_] = if nap == Some(SHORTEST_NAP) {
                controls
            } else {
                &mut waits
            };
            let timeout = nap.and_then(|nap| Timespec::try_from(nap).ok());
            // An interrupted nap is only a short one.
            let _ = rustix::event::poll(wakers, timeout.as_ref());
        }
    }
}

/// Asks for precise timers, and for a short time slice, with which Linux 6.12 and later let this
/// thread interrupt a polling program. Neither needs privileges, and the card works without them.
fn ask_for_prompt_wakeups() {
    let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `sched_attr` is plain data, and both calls are given its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0) == 0 {
            attributes.sched_runtime = TIME_SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

impl Kernel {
    /// Does one round of the card's work, and says how long to nap: for ever if `None`.
    fn work(&mut self) -> Option<Duration> {
        let received = self.port.receive(|packet| self.card.receive(packet));
        let doorbells = self.card.bus_mut().records.take_batch();
        let was_due = self.time_to_deadline().is_some_and(|left| left.is_zero());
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
            let by_idleness = self.last_activity.elapsed() / IDLE_TIME_PER_NAP;
            let by_cost = self.card.bus().records.pause();
            by_idleness.max(by_cost).clamp(SHORTEST_NAP, LONGEST_NAP)
        };
        let nap = (!self.files.is_empty()).then_some(nap);
        nap.into_iter().chain(self.time_to_deadline()).min()
    }
}
