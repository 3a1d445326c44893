//! What the card's thread asks of Linux's scheduler. None of it needs privileges, and the card
//! works without it.

use std::num::NonZero;
use std::time::Duration;

use rustix::thread::{self, CpuSet};

/// The least that Linux allows.
const TIME_SLICE: Duration = Duration::from_micros(100);

/// Asks for precise timers, and for a short time slice, with which Linux 6.12 and later let this
/// thread interrupt a polling program.
pub fn ask_for_prompt_wakeups() {
    let _ = thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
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

/// Keeps this thread to the even or the `odd` ones of its CPUs.
///
/// Where no CPU is idle, Linux wakes a packet's receiver on that of its sender. Two cards on one
/// machine would then take turns on one CPU, so each keeps to a half of its own.
pub fn keep_to_half_of_the_cpus(odd: bool) {
    if let Ok(allowed) = thread::sched_getaffinity(None) {
        // This fails for the empty half of a single CPU.
        let _ = thread::sched_setaffinity(None, &half_of(&allowed, odd));
    }
}

fn half_of(all: &CpuSet, odd: bool) -> CpuSet {
    let mut half = CpuSet::new();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| all.is_set(cpu));
    cpus.skip(odd.into())
        .step_by(2)
        .for_each(|cpu| half.set(cpu));
    half
}

#[test]
fn the_halves_share_out_the_allowed_cpus_whatever_their_numbers() {
    let set = |cpus: &[usize]| {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        set
    };
    let allowed = set(&[2, 4, 6]);
    assert_eq!(half_of(&allowed, false), set(&[2, 6]));
    assert_eq!(half_of(&allowed, true), set(&[4]));
}
