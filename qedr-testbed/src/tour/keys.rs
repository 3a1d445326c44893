//! The stops that only privileged queue pairs can make.

use qedr_os_bare::ring::hsi::RequesterStatus;
use qedr_os_bare::ring::{Failure, KeyRequest, Operation, Payload};
use qedr_os_bare::{Access, FastRegion};

use super::{LONG, SHORT, Tour};
use crate::endpoint::verify;
use crate::{Endpoint, Fault, Host};

pub(super) fn reserved_key_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let mut buffer = tour.near.device.create_contiguous_buffer(LONG)?;
    for position in 0..LONG {
        buffer.write(position, &[Endpoint::pattern(tour.id, position)])?;
    }
    tour.expect_message()?;
    tour.request(
        Operation::send(),
        Payload::Sges(&[buffer.bus_address().sge(LONG as u32)]),
    )?;
    tour.received(LONG).map(|_| LONG)
}

pub(super) fn remote_invalidation(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    with_fast_region(tour, |tour, region| {
        tour.expect_message()?;
        tour.request_message(Operation::send_with_invalidate(region.key()), SHORT)?;
        let key = tour.received(SHORT)?.invalidated_key();
        Fault::unless(key == Some(region.key()), "a receive names the wrong key")
    })
    .map(|()| LONG + SHORT)
}

/// It ends by trying the dead key, which fails the connection.
pub(super) fn local_invalidation(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    with_fast_region(tour, |tour, region| {
        change_key(tour, region.invalidate(tour.id))?;
        match tour.request_message(Operation::write(region.remote(0)), SHORT) {
            Err(Fault::Completion(Failure::Requester(RequesterStatus::REMOTE_ACCESS))) => Ok(()),
            other => other.and(Err(Fault::Unexpected("an invalidated key still works"))),
        }
    })
    .map(|()| LONG)
}

/// Fast-registers scattered pages at the far end, and writes them before `finish` runs.
fn with_fast_region(
    tour: &mut Tour<'_, '_>,
    finish: impl FnOnce(&mut Tour<'_, '_>, &FastRegion<'_, &Host<'_>>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let buffer = tour.far.device.create_buffer(LONG)?;
    let mut region = tour
        .far
        .device
        .create_fast_region(tour.far.pd, buffer.pages().count() as u32)?;
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
    // SAFETY: the region is new.
    let request = unsafe { region.map(tour.id, buffer.span(), buffer.pages(), access) }?;
    change_key(tour, request)?;
    tour.request_message(Operation::write(region.remote(0)), LONG)?;
    verify(LONG, tour.id, |start, bytes| Ok(buffer.read(start, bytes)?))?;
    finish(tour, &region)?;
    Ok(region.destroy()?)
}

fn change_key(tour: &mut Tour<'_, '_>, request: KeyRequest) -> Result<(), Fault> {
    // SAFETY: the cards run only within the tour, which keeps the buffer until the key is gone.
    unsafe { tour.far.qp.stage_key(&request.signaled(true)) }?;
    tour.far.qp.publish_sends();
    tour.testbed.run()?;
    tour.far.completion(tour.id).map(drop)
}
