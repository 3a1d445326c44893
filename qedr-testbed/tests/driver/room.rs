//! A completion queue that is exactly as deep as its queues.

use qedr_os_bare::ring::{Completion, CqShape, Operation, Payload, SendRequest};
use qedr_os_bare::{CqSettings, QpSettings};
use qedr_testbed::{Endpoint, Testbed};

use crate::{Outcome, PAGE, drain, ping, receive, testbed};

const LAPS: u64 = 3;

/// Plays another CPU, which fills each place in a queue the moment that a poll frees it.
/// The cards then answer before the poll goes on.
#[test]
fn it_cannot_overflow_when_a_post_follows_each_completion_at_once() -> Outcome {
    let cases = [(127, 1), (127, 16), (127, 127), (255, 100)];
    for (depth, batch) in cases {
        for (coherent, sends) in [(true, true), (true, false), (false, true), (false, false)] {
            let testbed = testbed(128, |settings| settings.coherent = coherent);
            let [device, peer] = &testbed.open()?;
            let mut exact = CqSettings::default();
            exact.depth = depth;
            let (mut cq, mut unused) = (device.create_cq(&exact)?, device.create_cq(&exact)?);
            assert_eq!(cq.depth(), depth);
            let mut settings = QpSettings::new(device.create_pd()?);
            (settings.send_depth, settings.receive_depth) = (depth, depth);
            let [send_cq, receive_cq] = if sends {
                [&mut cq, &mut unused]
            } else {
                [&mut unused, &mut cq]
            };
            let mut qp = device.create_qp(&settings, send_cq, Some(receive_cq))?;
            let mut far = Endpoint::new(peer, PAGE, |_| {})?;
            Testbed::connect(&mut qp, &mut far.qp)?;

            let mut exchange = |id| {
                if sends {
                    receive(&mut far, id, 0, 1)?;
                    let request = SendRequest::new(id, Operation::send(), Payload::Sges(&[]));
                    // SAFETY: there is no buffer.
                    unsafe { qp.post_send(&request.signaled(true)) }?;
                } else {
                    // SAFETY: as above.
                    unsafe { qp.post_receive(id, &[]) }?;
                    ping(&mut far, id)?;
                }
                testbed.run()?;
                far.completion(id).map(drop)
            };
            (0..depth.into()).try_for_each(&mut exchange)?;
            let mut next = 0;
            while next < LAPS * u64::from(depth) {
                let refill = |done: Completion| {
                    assert_eq!((done.id(), done.result()), (next, Ok(())));
                    exchange(next + u64::from(depth)).unwrap();
                    next += 1;
                };
                assert_eq!(cq.poll(batch, refill)?, batch);
                assert_eq!(device.next_event(), None);
            }
        }
    }
    Ok(())
}

#[test]
fn spare_entries_save_doorbells() -> Outcome {
    const BATCH: u64 = CqShape::SPARE as u64;
    for (queue_depth, doorbells) in [(64, 1), (128, BATCH)] {
        let testbed = testbed(128, |_| {});
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| {
            (qp.send_depth, qp.receive_depth) = (queue_depth, queue_depth);
        })?;
        for id in 0..BATCH {
            receive(&mut far, id, 0, 1)?;
            ping(&mut near, id)?;
        }
        testbed.run()?;
        let before = testbed.hosts()[1].counters().doorbells;
        assert_eq!(drain(&mut far).len() as u64, BATCH);
        assert_eq!(testbed.hosts()[1].counters().doorbells - before, doorbells);
    }
    Ok(())
}
