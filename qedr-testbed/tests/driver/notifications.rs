//! From the card's notification queue to a waiting task.

use qedr_os_bare::ring::{Arm, Operation, Payload, SendRequest};
use qedr_os_bare::{CqSettings, DeviceSettings, Error, QpSettings};
use qedr_testbed::{Endpoint, Fault, Testbed};

use crate::{Outcome, PAGE, drain, ping, plain_testbed, post, receive, testbed};

#[test]
fn tasks_are_woken_while_the_cnq_and_its_counter_wrap() -> Outcome {
    let testbed = testbed(32, |settings| {
        settings.checks = qedr_model::Checks::Doorbells
    });
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    for id in 0..u64::from(u16::MAX) + 600 {
        receive(&mut far, id, 0, 1)?;
        ping(&mut near, id)?;
        assert_eq!(testbed.block_on(&devices, far.cq.next())??.id(), id);
        near.completion(id)?;
    }
    Ok(())
}

#[test]
fn a_task_sleeps_until_there_is_a_completion() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    let waited = testbed.block_on(&devices, far.cq.next());
    assert!(matches!(
        waited,
        Err(Fault::Unexpected("nothing woke the task"))
    ));

    // The abandoned wait has lost nothing.
    receive(&mut far, 1, 0, 1)?;
    ping(&mut near, 2)?;
    assert_eq!(testbed.block_on(&devices, far.cq.next())??.id(), 1);
    Ok(())
}

#[test]
fn a_solicited_arming_ignores_other_messages_and_fires_once() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    far.cq.arm(Arm::Solicited);
    for (solicited, wakes) in [(false, false), (true, true)] {
        receive(&mut far, 1, 0, 1)?;
        post(
            &mut near,
            SendRequest::new(2, Operation::send(), Payload::Sges(&[])).solicited(solicited),
        )?;
        assert_eq!(testbed.block_on(&devices, far.cq.notified()).is_ok(), wakes);
        assert_eq!(drain(&mut far).len(), 1);
    }
    receive(&mut far, 1, 0, 1)?;
    post(
        &mut near,
        SendRequest::new(2, Operation::send(), Payload::Sges(&[])).solicited(true),
    )?;
    testbed.run()?;
    assert_eq!(far.device.interrupt(0), 0);
    Ok(())
}

#[test]
fn a_destroyed_queues_notification_does_not_reach_its_successor() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    far.cq.arm(Arm::Any);
    receive(&mut far, 1, 0, 1)?;
    ping(&mut near, 2)?;
    testbed.run()?;
    assert_eq!(testbed.hosts()[1].next_interrupt(), Some(0));
    far.destroy()?;
    let successor = devices[1].create_cq(&CqSettings::default())?;
    assert_eq!(devices[1].interrupt(0), 0);
    assert!(!successor.is_notified());
    Ok(())
}

#[test]
fn each_queue_interrupts_on_its_own_vector() -> Outcome {
    let testbed = plain_testbed();
    let mut settings = DeviceSettings::default();
    settings.vectors = 2;
    let [first, second] = testbed.hosts();
    let (device, peer) = (first.open(&settings)?, second.open(&settings)?);
    let mut on_vector = CqSettings::default();
    on_vector.vector = 2;
    assert_eq!(
        device.create_cq(&on_vector).err(),
        Some(Error::NoSuchVector(2))
    );

    on_vector.vector = 1;
    let (mut sends, mut receives) = (
        device.create_cq(&CqSettings::default())?,
        device.create_cq(&on_vector)?,
    );
    let mut qp = device.create_qp(
        &QpSettings::new(device.create_pd()?),
        &mut sends,
        Some(&mut receives),
    )?;
    let mut far = Endpoint::new(&peer, PAGE, |_| {})?;
    Testbed::connect(&mut qp, &mut far.qp)?;
    sends.arm(Arm::Any);
    receives.arm(Arm::Any);
    // SAFETY: there is no buffer.
    unsafe { qp.post_receive(1, &[]) }?;
    ping(&mut far, 2)?;
    testbed.run()?;
    assert_eq!([0, 1, 2].map(|vector| device.interrupt(vector)), [0, 1, 0]);
    assert_eq!((sends.is_notified(), receives.is_notified()), (false, true));
    assert_eq!(
        receives.try_next()?.map(|completion| completion.id()),
        Some(1)
    );
    Ok(qp.destroy(&mut [&mut receives, &mut sends])?)
}

/// Sends a message from `near` to `far`, and leaves its interrupt unserved.
fn message(testbed: &Testbed, [near, far]: &mut [Endpoint; 2], solicited: bool) -> Outcome {
    receive(far, 1, 0, 1)?;
    let request = SendRequest::new(2, Operation::send(), Payload::Sges(&[]));
    post(near, request.solicited(solicited))?;
    testbed.run()
}

/// An arm whose doorbell is lost lasts only as long as the driver remembers it.
fn lose_doorbells(testbed: &Testbed, all: bool) {
    let mut faults = qedr_model::Faults::default();
    faults.lose_doorbell = if all { 1.0 } else { 0.0 };
    testbed.hosts()[1].set_faults(&faults).unwrap();
}

#[test]
fn a_narrower_arm_leaves_a_wider_one_in_force_until_its_interrupt() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let mut ends = Endpoint::pair(&devices, PAGE, |_| {})?;
    for is_lost in [false, true] {
        lose_doorbells(&testbed, is_lost);
        ends[1].cq.arm(Arm::Any);
        lose_doorbells(&testbed, false);
        ends[1].cq.arm(Arm::Solicited);
        message(&testbed, &mut ends, false)?;
        assert_eq!(devices[1].interrupt(0), 1);
        assert_eq!(drain(&mut ends[1]).len(), 1);
    }

    // No poll has told the queue of this interrupt when the narrower arm comes.
    ends[1].cq.arm(Arm::Any);
    message(&testbed, &mut ends, false)?;
    assert_eq!(devices[1].interrupt(0), 1);
    ends[1].cq.arm(Arm::Solicited);
    message(&testbed, &mut ends, false)?;
    assert_eq!(devices[1].interrupt(0), 0);
    Ok(())
}

#[test]
fn an_older_interrupt_does_not_end_a_newer_arm() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let mut ends = Endpoint::pair(&devices, PAGE, |_| {})?;
    ends[1].cq.arm(Arm::Solicited);
    message(&testbed, &mut ends, true)?;
    lose_doorbells(&testbed, true);
    assert_eq!(drain(&mut ends[1]).len(), 1);
    ends[1].cq.arm(Arm::Solicited);
    lose_doorbells(&testbed, false);
    assert_eq!(devices[1].interrupt(0), 1);
    assert!(drain(&mut ends[1]).is_empty());

    // The signal is still raised during these polls, each of which rings a doorbell.
    for _ in 0..3 {
        message(&testbed, &mut ends, false)?;
        assert_eq!(drain(&mut ends[1]).len(), 1);
    }
    assert_eq!(devices[1].interrupt(0), 0);
    message(&testbed, &mut ends, true)?;
    assert_eq!(devices[1].interrupt(0), 1);
    Ok(())
}
