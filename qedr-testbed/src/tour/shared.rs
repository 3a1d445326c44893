//! The stops that receive through shared receive queues.

use qedr_os_bare::ring::{Completion, Operation, Payload, SendRequest};
use qedr_os_bare::{Qp, QpSettings, Srq, SrqSettings};

use super::{LONG, SOURCE, TARGET, Tour, post};
use crate::{Fault, Host, Testbed};

pub(super) fn srq_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let Tour { near, far, .. } = tour;
    let srq = far
        .device
        .create_srq(&SrqSettings::new(far.pd), &mut [&mut far.cq])?;
    let receiver =
        far.device
            .create_qp_on_srq(&QpSettings::new(far.pd), &srq, &mut far.cq, None)?;
    let sender = near
        .device
        .create_qp(&QpSettings::new(near.pd), &mut near.cq, None)?;
    let number = receiver.number();
    let completion = send_through(tour, sender, receiver, srq, 0)?;
    Fault::unless(
        completion.qp_number() == number,
        "a receive names the wrong queue pair",
    )?;
    Ok(LONG)
}

pub(super) fn xrc_send(tour: &mut Tour<'_, '_>) -> Result<usize, Fault> {
    let Tour { near, far, .. } = tour;
    let domain = far.device.create_xrc_domain()?;
    let srq = far
        .device
        .create_xrc_srq(&SrqSettings::new(far.pd), domain, &mut far.cq)?;
    let receiver = far.device.create_xrc_target(domain)?;
    let sender = near
        .device
        .create_xrc_initiator(&QpSettings::new(near.pd), &mut near.cq)?;
    let number = srq.number();
    let completion = send_through(tour, sender, receiver, srq, number)?;
    Fault::unless(
        completion.xrc_srq_number() == Some(number),
        "a receive names the wrong SRQ",
    )?;
    tour.far.device.destroy_xrc_domain(domain)?;
    Ok(LONG)
}

/// Sends one message, destroys the three queues, and returns the receive's completion.
fn send_through<'a, 'h>(
    tour: &mut Tour<'a, 'h>,
    mut sender: Qp<'a, &'h Host<'h>>,
    mut receiver: Qp<'a, &'h Host<'h>>,
    mut srq: Srq<'a, &'h Host<'h>>,
    xrc_number: u16,
) -> Result<Completion, Fault> {
    Testbed::connect(&mut sender, &mut receiver)?;
    // SAFETY: the region outlives the queue, and is reached only by copying.
    unsafe { srq.post(tour.id, &[tour.far.region.sge(TARGET as u64, LONG as u32)]) }?;
    tour.near.fill(SOURCE, LONG, tour.id)?;
    let sges = [tour.near.region.sge(SOURCE as u64, LONG as u32)];
    let request = SendRequest::new(tour.id, Operation::send(), Payload::Sges(&sges));
    post(&mut sender, request.via_srq(xrc_number.into()))?;
    tour.testbed.run()?;
    tour.near.completion(tour.id)?;
    let completion = tour.received(LONG)?;
    sender.destroy(&mut [&mut tour.near.cq])?;
    receiver.destroy(&mut [&mut tour.far.cq])?;
    srq.destroy(&mut [&mut tour.far.cq])?;
    Ok(completion)
}
