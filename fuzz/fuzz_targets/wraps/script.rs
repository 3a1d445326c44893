//! Reading an input: a byte of [settings](play), and then [steps](step).

use std::cell::RefCell;
use std::ffi::c_char;

use qedr_ring_rig::cqe::Cqe;

use crate::books::QUEUES;
use crate::queues::{Poll, Queues};
use crate::snapshot::{self, Snapshots};

thread_local! {
    static SNAPSHOTS: RefCell<Snapshots> = RefCell::new(Snapshots::take());
}

/// Moving each stack frame to the heap would take a fifth of the time.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"detect_stack_use_after_return=0".as_ptr()
}

pub fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*bytes)
}

pub fn steps(queues: &mut Queues, input: &mut &[u8], most: usize) {
    (0..most).try_for_each(|_| step(queues, input));
}

/// A step's first byte has its kind in the low three bits, and an argument above them.
fn step(queues: &mut Queues, input: &mut &[u8]) -> Option<()> {
    let [first] = take(input)?;
    let argument = usize::from(first >> 3);
    let (queue, pair) = (argument % QUEUES, argument & 1);
    match first & 7 {
        0 => queues.books.write(Cqe(take(input)?)),
        1 => {
            let [choice] = take(input)?;
            queues
                .books
                .write(queues.books.plausible_cqe(queue, choice));
        }
        2 => {
            let [choice, offset, bits] = take(input)?;
            let mut cqe = queues.books.plausible_cqe(queue, choice);
            cqe.0[usize::from(offset) % cqe.0.len()] ^= bits;
            queues.books.write(cqe);
        }
        3 => queues.post(queue, argument < 4 * QUEUES),
        4 => {
            let how = [Poll::Plain, Poll::Plain, Poll::Quiet, Poll::Quick][argument & 3];
            queues.poll(how, argument >> 2);
        }
        5 => queues.reset(pair),
        6 => queues.replace(pair),
        _ if argument < 24 => queues.mute(pair, argument & 2 == 0),
        _ => queues.take_orphans(),
    }
    Some(())
}

/// Gives `script` the queues that the input's first byte asks for, and the other bytes.
///
/// The byte's low four bits pick the snapshot. The next say whether orphans are reported and
/// whether a cache line holds four entries, and the top two count the spare entries.
pub fn play(input: &[u8], script: impl FnOnce(&mut Queues, &mut &[u8])) {
    let Some((&settings, mut input)) = input.split_first() else {
        return;
    };
    SNAPSHOTS.with_borrow_mut(|snapshots| {
        let queues = snapshots.restore(usize::from(settings) % snapshot::COUNT);
        let line = if settings & 0x20 == 0 { 1 } else { 128 };
        queues.configure(settings & 0x10 != 0, line, u32::from(settings >> 6));
        script(queues, &mut input);
    });
}

/// Takes the snapshots, and checks that one CQE for each queue takes any of them through the wraps.
pub fn prepare() {
    for settings in 0..snapshot::COUNT as u8 {
        play(&[settings], |queues, _| queues.finish());
    }
}
