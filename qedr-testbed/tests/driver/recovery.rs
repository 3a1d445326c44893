//! A card that drops doorbells, corrupts CQEs, or is told to stop.

use qedr_model::Faults;
use qedr_os_bare::ring::hsi::RoceEvent;
use qedr_os_bare::ring::{Operation, QpState};
use qedr_os_bare::{Error, Event};
use qedr_testbed::{Endpoint, Testbed};

use crate::{Outcome, PAGE, drain, ping, plain_testbed, post_sges, receive};

fn inject(testbed: &Testbed, adjust: impl FnOnce(&mut Faults)) {
    let mut faults = Faults::default();
    adjust(&mut faults);
    testbed
        .hosts()
        .iter()
        .for_each(|host| host.set_faults(&faults).unwrap());
}

/// A replay can be dropped too, and is then asked for again.
fn replay(end: &mut Endpoint) {
    while let Some(event) = end.device.next_event() {
        assert_eq!(event, Event::DoorbellOverflow);
        end.qp.replay_doorbells();
        end.cq.replay_doorbell();
    }
}

#[test]
fn a_lost_doorbell_stalls_until_it_is_replayed() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    inject(&testbed, |faults| faults.lose_doorbell = 1.0);
    receive(&mut far, 1, 0, 1)?;
    ping(&mut near, 2)?;
    inject(&testbed, |_| {});
    testbed.run()?;
    assert!(drain(&mut near).is_empty());

    replay(&mut near);
    testbed.run()?;
    assert!(
        drain(&mut near).is_empty(),
        "the peer's card knows of no receive yet"
    );

    replay(&mut far);
    testbed.run()?;
    far.completion(1).and(near.completion(2)).map(drop)
}

#[test]
fn traffic_survives_the_loss_of_two_doorbells_in_five() -> Outcome {
    const SIZE: usize = 64;
    for seed in 0..4 {
        let testbed = plain_testbed();
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        inject(&testbed, |faults| {
            (faults.seed, faults.lose_doorbell) = (seed, 0.4)
        });
        // The completion queues go round twice, which takes their doorbells too.
        for round in 0..300 {
            let ids = (0..=round % 3).map(|index| (round * 3 + index, index as usize * SIZE));
            for (id, offset) in ids.clone() {
                near.fill(offset, SIZE, id)?;
                receive(&mut far, id, offset, SIZE)?;
                let sge = near.region.sge(offset as u64, SIZE as u32);
                post_sges(&mut near, id, Operation::send(), &[sge])?;
            }
            replay(&mut near);
            replay(&mut far);
            testbed.run()?;
            for (id, offset) in ids {
                near.completion(id).and(far.completion(id))?;
                far.verify(offset, SIZE, id)?;
            }
        }
        assert!(
            testbed
                .hosts()
                .iter()
                .all(|host| host.counters().doorbells_lost > 100)
        );
    }
    Ok(())
}

#[test]
fn corrupt_cqes_complete_no_request_twice() -> Outcome {
    let mut reported = 0;
    for seed in 0..50 {
        let testbed = plain_testbed();
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        inject(&testbed, |faults| {
            (faults.seed, faults.corrupt_cqe) = (seed, 0.3)
        });
        for id in 0..20 {
            receive(&mut far, id, 0, 1)?;
            ping(&mut near, id)?;
        }
        testbed.run()?;
        for end in [&mut near, &mut far] {
            let mut ids = Vec::new();
            for _ in 0..=20 {
                let polled = end
                    .cq
                    .poll(usize::MAX, |completion| ids.push(completion.id()));
                reported += u32::from(polled.is_err());
            }
            assert!(
                ids.is_sorted_by(|a, b| a < b) && ids.iter().all(|&id| id < 20),
                "{ids:?}"
            );
        }
    }
    assert!(reported > 0, "no CQE was reported as bad");
    Ok(())
}

#[test]
fn a_drained_queue_holds_requests_until_it_resumes() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    receive(&mut far, 1, 0, 1)?;
    near.qp.set_state(QpState::SendQueueDrain)?;
    ping(&mut near, 2)?;
    testbed.run()?;
    let drained = Event::Qp {
        handle: near.qp.event_handle(),
        code: RoceEvent::SQ_DRAINED,
    };
    assert_eq!(near.device.next_event(), Some(drained));
    assert!(drain(&mut near).is_empty());

    near.qp.set_state(QpState::ReadyToSend)?;
    testbed.run()?;
    near.completion(2).map(drop)
}

#[test]
fn the_error_state_flushes_every_request() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, _far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    receive(&mut near, 1, 0, 1)?;
    ping(&mut near, 2)?;
    assert_eq!(
        near.qp.set_state(QpState::Reset),
        Err(Error::BadState(QpState::Reset))
    );
    near.qp.set_state(QpState::Error)?;
    testbed.run()?;
    let flushed = drain(&mut near);
    assert_eq!(flushed.len(), 2);
    assert!(
        flushed
            .iter()
            .all(|completion| completion.result().unwrap_err().is_flush())
    );
    Ok(())
}

#[test]
fn an_overflow_names_its_completion_queue() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| qp.receive_depth = 256)?;
    for id in 0..=u64::from(far.cq.depth()) {
        receive(&mut far, id, 0, 1)?;
        ping(&mut near, id)?;
        testbed.run()?;
        drain(&mut near);
    }
    let overflow = Event::Cq {
        handle: far.cq.event_handle(),
        code: RoceEvent::CQ_OVERFLOW,
    };
    assert!(std::iter::from_fn(|| far.device.next_event()).any(|event| event == overflow));
    Ok(())
}
