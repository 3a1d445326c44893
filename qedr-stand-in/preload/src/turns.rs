//! Runs a process's `rdma_cm` commands in the order in which its threads began them.
//!
//! On Linux a command takes a microsecond, and programs rely on that: a thread that has seen an event
//! with `poll` fetches it before another can destroy its id. Here one call could overtake another.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

/// A turn that lasts this long is passed over. It may be that of a thread which `fork` left behind.
const PATIENCE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

static NEXT: AtomicU32 = AtomicU32::new(0);
static CURRENT: AtomicU32 = AtomicU32::new(0);

fn is_before(turn: u32, other: u32) -> bool {
    turn.wrapping_sub(other).cast_signed() < 0
}

/// Runs `call`, which must not unwind, after those that were begun before it.
pub fn in_turn<T>(call: impl FnOnce() -> T) -> T {
    let turn = NEXT.fetch_add(1, SeqCst);
    loop {
        let current = CURRENT.load(SeqCst);
        let wait = || futex::wait(&CURRENT, Flags::PRIVATE, current, Some(&PATIENCE));
        if !is_before(current, turn) || wait() == Err(Errno::TIMEDOUT) {
            break;
        }
    }
    let result = call();
    let next = turn.wrapping_add(1);
    let advance = |current| is_before(current, next).then_some(next);
    if CURRENT.try_update(SeqCst, SeqCst, advance).is_ok() && NEXT.load(SeqCst) != next {
        // This cannot fail, since the word is ours.
        let _ = futex::wake(&CURRENT, Flags::PRIVATE, i32::MAX as u32);
    }
    result
}
