//! The stops on one reliable connection.

use qedr_os_bare::ring::{Operation, Payload, QpState, SendRequest};

use super::{LONG, SHORT, SOURCE, TARGET, Tour, post};
use crate::{Endpoint, Fault};

const IMMEDIATE: u32 = 0x1234_5678;
/// The aligned word that atomics work on, at both ends.
const WORD: usize = 64;

pub(super) fn gathered_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.expect_message()?;
    tour.near.fill(SOURCE, LONG, tour.id)?;
    let sges = [0..1, 1..LONG / 3, LONG / 3..LONG].map(|part| {
        tour.near
            .region
            .sge((SOURCE + part.start) as u64, part.len() as u32)
    });
    tour.request(Operation::send(), Payload::Sges(&sges))?;
    tour.received(LONG).map(|_| LONG)
}

fn inline_message(tour: &Tour<'_, '_>) -> [u8; SHORT] {
    core::array::from_fn(|position| Endpoint::pattern(tour.id, position))
}

pub(super) fn inline_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.expect_message()?;
    tour.request(Operation::send(), Payload::Inline(&inline_message(tour)))?;
    tour.received(SHORT).map(|_| SHORT)
}

fn with_immediate(tour: &mut Tour<'_, '_>, operation: Operation) -> Result<usize, Fault> {
    const LENGTH: usize = 5000;
    tour.expect_message()?;
    tour.request_message(operation, LENGTH)?;
    let immediate = tour.received(LENGTH)?.immediate();
    Fault::unless(
        immediate == Some(IMMEDIATE),
        "the immediate value did not arrive",
    )?;
    Ok(LENGTH)
}

pub(super) fn send_with_immediate(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    with_immediate(tour, Operation::send_with_immediate(IMMEDIATE))
}

pub(super) fn write_with_immediate(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let target = tour.far.region.remote(TARGET as u64);
    with_immediate(tour, Operation::write_with_immediate(target, IMMEDIATE))
}

fn write_to_target(tour: &Tour<'_, '_>) -> Operation {
    Operation::write(tour.far.region.remote(TARGET as u64))
}

pub(super) fn write(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.request_message(write_to_target(tour), LONG)?;
    tour.far.verify(TARGET, LONG, tour.id).map(|()| LONG)
}

pub(super) fn inline_write(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.request(
        write_to_target(tour),
        Payload::Inline(&inline_message(tour)),
    )?;
    tour.far.verify(TARGET, SHORT, tour.id).map(|()| SHORT)
}

pub(super) fn read(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.far.fill(SOURCE, LONG, tour.id)?;
    let read = Operation::read(tour.far.region.remote(SOURCE as u64));
    tour.request(
        read,
        Payload::Sges(&[tour.near.region.sge(TARGET as u64, LONG as u32)]),
    )?;
    tour.near.verify(TARGET, LONG, tour.id).map(|()| LONG)
}

/// Checks that `operation` takes the far word from `old` to `new`, and brings `old` back.
fn atomic(
    tour: &mut Tour<'_, '_>,
    operation: Operation,
    old: u64,
    new: u64,
) -> Result<usize, Fault> {
    let mut word = old.to_ne_bytes();
    tour.far.region.write(WORD, &word)?;
    tour.request(
        operation,
        Payload::Sges(&[tour.near.region.sge(WORD as u64, word.len() as u32)]),
    )?;
    for (end, expected) in [(&tour.near, old), (&tour.far, new)] {
        end.region.read(WORD, &mut word)?;
        Fault::unless(
            u64::from_ne_bytes(word) == expected,
            "an atomic left the wrong value",
        )?;
    }
    Ok(word.len())
}

pub(super) fn compare_swap(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let (old, new) = (0x0102_0304_0506_0708, 0x1112_1314_1516_1718);
    atomic(
        tour,
        Operation::compare_swap(tour.far.region.remote(WORD as u64), old, new),
        old,
        new,
    )
}

pub(super) fn fetch_add(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let (old, add) = (u32::MAX.into(), 3);
    atomic(
        tour,
        Operation::fetch_add(tour.far.region.remote(WORD as u64), add),
        old,
        old + add,
    )
}

/// Takes every ring across its pages and round its end.
pub(super) fn batches(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    const BATCHES: u64 = 20;
    const BATCH: usize = 50;
    let Tour { near, far, .. } = tour;
    for batch in 0..BATCHES {
        let seed = tour.id * BATCHES + batch;
        near.fill(0, BATCH * SHORT, seed)?;
        for index in 0..BATCH {
            let sges =
                |end: &Endpoint<'_, '_>| [end.region.sge((index * SHORT) as u64, SHORT as u32)];
            let (source, target) = (sges(near), sges(far));
            let send = SendRequest::new(batch, Operation::send(), Payload::Sges(&source));
            // SAFETY: the regions outlive the queue pairs, and are reached only by copying.
            unsafe {
                far.qp.stage_receive(index as u64, &target)?;
                near.qp.stage_send(&send.signaled(index == BATCH - 1))?;
            }
        }
        far.qp.publish_receives();
        near.qp.publish_sends();
        tour.testbed.run()?;
        near.completion(batch)?;
        (0..BATCH).try_for_each(|index| far.completion(index as u64).map(drop))?;
        far.verify(0, BATCH * SHORT, seed)?;
    }
    Ok(BATCHES as usize * BATCH * SHORT)
}

pub(super) fn awaited_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    tour.expect_message()?;
    let message = inline_message(tour);
    post(
        &mut tour.near.qp,
        SendRequest::new(tour.id, Operation::send(), Payload::Inline(&message)),
    )?;
    tour.testbed
        .block_on(tour.devices, tour.far.cq.next())??
        .result()?;
    tour.near.completion(tour.id)?;
    tour.far.verify(TARGET, SHORT, tour.id).map(|()| SHORT)
}

/// The stop before has left the queue pair in the error state.
pub(super) fn flushed_write(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    Fault::unless(
        tour.near.qp.state()? == QpState::Error,
        "the queue pair has not failed",
    )?;
    match tour.request_message(write_to_target(tour), LONG) {
        Err(Fault::Completion(failure)) if failure.is_flush() => Ok(0),
        other => other.and(Err(Fault::Unexpected("a request was not flushed"))),
    }
}
