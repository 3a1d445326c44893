//! Shared receive queues.

use qedr_os_bare::ring::Operation;
use qedr_os_bare::ring::hsi::RoceEvent;
use qedr_os_bare::{CqSettings, Error, Event, QpSettings, SrqSettings};
use qedr_testbed::{Endpoint, Testbed};

use crate::{Outcome, PAGE, ping, plain_testbed, post_sges, testbed};

#[test]
fn a_privileged_queue_serves_two_completion_queues_round_its_ring() -> Outcome {
    let testbed = testbed(128, |settings| settings.coherent = false);
    let [client, server] = &testbed.open()?;
    let (pd, buffer) = (server.create_pd()?, server.create_buffer(PAGE)?);
    let mut cqs = [
        server.create_cq(&CqSettings::default())?,
        server.create_cq(&CqSettings::default())?,
    ];
    let mut settings = SrqSettings::new(pd);
    (settings.depth, settings.privileged) = (200, true);
    let mut srq = server.create_srq(&settings, &mut cqs.each_mut())?;
    let mut connections = Vec::new();
    for cq in &mut cqs {
        let mut qp = server.create_qp_on_srq(&QpSettings::new(pd), &srq, cq, None)?;
        let mut end = Endpoint::new(client, PAGE, |_| {})?;
        Testbed::connect(&mut end.qp, &mut qp)?;
        connections.push((end, qp));
    }
    for id in 0..600 {
        let (end, qp) = &mut connections[id as usize % 2];
        // SAFETY: the buffer outlives every run of the cards.
        unsafe { srq.post(id, &[buffer.bus_address().sge(1)]) }?;
        end.fill(0, 1, id)?;
        let sge = end.region.sge(0, 1);
        post_sges(end, id, Operation::send(), &[sge])?;
        testbed.run()?;
        end.completion(id)?;
        let completion = cqs[id as usize % 2].try_next()?.unwrap();
        let mut arrived = [0];
        buffer.read(0, &mut arrived)?;
        assert_eq!((completion.id(), completion.qp_number()), (id, qp.number()));
        assert_eq!(arrived, [Endpoint::pattern(id, 0)]);
    }

    let refused = srq.destroy(&mut cqs.each_mut()).unwrap_err();
    assert_eq!(refused.error, Error::InUse { users: 2 });
    for (_, qp) in connections {
        qp.destroy(&mut cqs.each_mut())?;
    }
    let refused = refused.object.destroy(&mut [&mut cqs[0]]).unwrap_err();
    assert_eq!(refused.error, Error::WrongCq);
    refused.object.destroy(&mut cqs.each_mut())?;
    cqs.into_iter().try_for_each(|cq| Ok(cq.destroy()?))
}

#[test]
fn the_limit_fires_once_and_a_dead_queue_pair_gives_its_receives_back() -> Outcome {
    let testbed = plain_testbed();
    let [client, server] = &testbed.open()?;
    let (pd, mut cq) = (
        server.create_pd()?,
        server.create_cq(&CqSettings::default())?,
    );
    let mut srq = server.create_srq(&SrqSettings::new(pd), &mut [&mut cq])?;
    let mut qp = server.create_qp_on_srq(&QpSettings::new(pd), &srq, &mut cq, None)?;
    let mut end = Endpoint::new(client, PAGE, |_| {})?;
    Testbed::connect(&mut end.qp, &mut qp)?;
    // SAFETY: there is no buffer.
    (0..4).try_for_each(|id| unsafe { srq.post(id, &[]) })?;
    srq.set_limit(3)?;
    let event = Event::Srq {
        number: srq.number(),
        code: RoceEvent::SRQ_LIMIT,
    };
    for (limit, event) in [(3, None), (0, Some(event)), (0, None)] {
        ping(&mut end, 1)?;
        testbed.run()?;
        assert_eq!((srq.limit()?, server.next_event()), (limit, event));
    }
    assert_eq!(srq.outstanding(), 4);
    qp.destroy(&mut [&mut cq])?;
    assert_eq!(cq.poll(usize::MAX, drop)?, 3);
    assert_eq!(srq.outstanding(), 1);
    Ok(())
}
