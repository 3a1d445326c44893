//! What a destroyed queue pair leaves in its completion queue and its shared receive queue.

use qedr_model::Faults;
use qedr_os_bare::ring::{Completion, Failure, Operation, Payload, SendRequest};
use qedr_os_bare::{Access, Cq, CqSettings, Qp, QpSettings, SrqSettings};
use qedr_testbed::{Device, Endpoint, Fault, Host, Testbed};

use crate::{Outcome, PAGE, drain, ping, post, post_sges, receive, testbed};

/// A message of many packets.
const LONG: usize = 16 * PAGE;

fn poll_all(cq: &mut Cq<&Host>) -> Vec<Completion> {
    std::iter::from_fn(|| cq.try_next().unwrap()).collect()
}

fn client_of<'a, 'h>(
    device: &'a Device<'h>,
    qp: &mut Qp<&Host>,
) -> Result<Endpoint<'a, 'h>, Fault> {
    let mut end = Endpoint::new(device, LONG, |_| {})?;
    Testbed::connect(&mut end.qp, qp)?;
    Ok(end)
}

fn is_orphan(done: &Completion) -> bool {
    done.qp_number() == 0 && done.result().is_err_and(Failure::is_flush)
}

/// Has the first host lose most of its packets, so that a long message starts and never ends.
fn run_lossily(testbed: &Testbed, seed: u64) -> Outcome {
    let mut faults = Faults::default();
    (faults.seed, faults.drop) = (seed, 0.8);
    testbed.hosts()[0].set_faults(&faults).unwrap();
    testbed.run()?;
    testbed.hosts()[0].set_faults(&Faults::default()).unwrap();
    Ok(())
}

#[test]
fn dead_cqes_are_freed_at_the_destroy_and_no_flush_shows() -> Outcome {
    for coherent in [true, false] {
        let testbed = testbed(128, |settings| settings.coherent = coherent);
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        let (settings, mut kept) = (QpSettings::new(far.pd), 0..0);
        // Many times what the ring holds, with no poll, and a live CQE now and then.
        for round in 0..1000 {
            if round % 33 == 0 {
                receive(&mut far, kept.end, 0, 1)?;
                ping(&mut near, kept.end)?;
                kept.end += 1;
            }
            let mut qp = far.device.create_qp(&settings, &mut far.cq, None)?;
            let mut client = client_of(near.device, &mut qp)?;
            // SAFETY: there is no buffer.
            (0..3).try_for_each(|_| unsafe { qp.post_receive(u64::MAX, &[]) })?;
            (0..round % 3).try_for_each(|id| ping(&mut client, id))?;
            testbed.run()?;
            qp.destroy(&mut [&mut far.cq])?;
            client.destroy()?;
            testbed.run()?;
            assert_eq!(far.device.next_event(), None);
        }
        let summary = |done: Completion| (done.id(), done.qp_number(), done.result());
        let found: Vec<_> = drain(&mut far).into_iter().map(summary).collect();
        let expected: Vec<_> = kept.map(|id| (id, far.qp.number(), Ok(()))).collect();
        assert_eq!(found, expected);
    }
    Ok(())
}

#[test]
fn a_dead_queue_pairs_message_is_not_taken_for_its_successors() -> Outcome {
    for coherent in [true, false] {
        let testbed = testbed(128, |settings| settings.coherent = coherent);
        let [client, server] = &testbed.open()?;
        let (pd, mut cq) = (
            server.create_pd()?,
            server.create_cq(&CqSettings::default())?,
        );
        let mut srq = server.create_srq(&SrqSettings::new(pd), &mut [&mut cq])?;
        let mut numbers = Vec::new();
        for id in 0..3 {
            let mut qp = server.create_qp_on_srq(&QpSettings::new(pd), &srq, &mut cq, None)?;
            let mut end = client_of(client, &mut qp)?;
            // SAFETY: there is no buffer.
            unsafe { srq.post(id, &[]) }?;
            ping(&mut end, id)?;
            testbed.run()?;
            end.destroy()?;
            numbers.push(qp.number());
            if id < 2 {
                qp.destroy(&mut [&mut cq])?;
            }
        }
        assert_eq!(numbers, [numbers[0]; 3], "the card must reuse the number");
        let [first, second, last] = poll_all(&mut cq).try_into().unwrap();
        assert_eq!([first, second, last].map(|done| done.id()), [0, 1, 2]);
        assert!(is_orphan(&first) && is_orphan(&second));
        assert_eq!((last.qp_number(), last.result()), (numbers[2], Ok(())));
    }
    Ok(())
}

#[test]
fn every_id_comes_back_from_queue_pairs_that_die_in_mid_message() -> Outcome {
    const POOL: u32 = 8;
    for (coherent, xrc) in [(true, false), (false, false), (true, true), (false, true)] {
        let testbed = testbed(128, |settings| settings.coherent = coherent);
        let [client, server] = &testbed.open()?;
        let (pd, domain) = (server.create_pd()?, server.create_xrc_domain()?);
        let mut cq = server.create_cq(&CqSettings::default())?;
        let sge = server
            .create_region(pd, LONG, Access::ALL)?
            .sge(0, LONG as u32);
        let mut settings = SrqSettings::new(pd);
        settings.depth = POOL;
        let mut srq = match xrc {
            true => server.create_xrc_srq(&settings, domain, &mut cq)?,
            false => server.create_srq(&settings, &mut [&mut cq])?,
        };
        // SAFETY: the region is never destroyed.
        (0..POOL).try_for_each(|id| unsafe { srq.post(id.into(), &[sge]) })?;

        let (mut end, mut returned) = (Endpoint::new(client, LONG, |_| {})?, 0);
        for seed in 0..40 {
            end.qp.destroy(&mut [&mut end.cq])?;
            let (near, far) = (QpSettings::new(end.pd), QpSettings::new(pd));
            let mut qp;
            (end.qp, qp) = match xrc {
                true => (
                    client.create_xrc_initiator(&near, &mut end.cq)?,
                    server.create_xrc_target(domain)?,
                ),
                false => (
                    client.create_qp(&near, &mut end.cq, None)?,
                    server.create_qp_on_srq(&far, &srq, &mut cq, None)?,
                ),
            };
            Testbed::connect(&mut end.qp, &mut qp)?;
            let message = [end.region.sge(0, LONG as u32)];
            let request = SendRequest::new(0, Operation::send(), Payload::Sges(&message));
            post(
                &mut end,
                request.via_srq(if xrc { srq.number().into() } else { 0 }),
            )?;
            run_lossily(&testbed, seed)?;
            assert_eq!(cq.try_next()?, None, "the message must not have ended");

            qp.destroy(&mut [&mut cq])?;
            for done in poll_all(&mut cq) {
                assert!(is_orphan(&done), "{done:?}");
                // The card takes receives in order, so one that was lost would leave a gap.
                assert_eq!(done.id(), returned % u64::from(POOL));
                // SAFETY: as above.
                unsafe { srq.post(done.id(), &[sge]) }?;
                returned += 1;
            }
        }
        assert!(
            returned > 2 * u64::from(POOL),
            "only {returned} messages began"
        );
    }
    Ok(())
}

#[test]
fn a_shared_queue_may_go_while_its_orphans_wait() -> Outcome {
    for coherent in [true, false] {
        let testbed = testbed(128, |settings| settings.coherent = coherent);
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        receive(&mut far, 7, 0, 1)?;
        ping(&mut near, 7)?;
        let (server, settings) = (far.device, QpSettings::new(far.pd));
        let before = testbed.hosts()[1].arena().usage();
        for round in 0..300 {
            let mut srq = server.create_srq(&SrqSettings::new(far.pd), &mut [&mut far.cq])?;
            let mut qp = server.create_qp_on_srq(&settings, &srq, &mut far.cq, None)?;
            let mut client = client_of(near.device, &mut qp)?;
            for id in 0..=round % 3 {
                // SAFETY: there is no buffer.
                unsafe { srq.post(id, &[]) }?;
                post_sges(&mut client, id, Operation::send(), &[])?;
            }
            testbed.run()?;
            client.destroy()?;
            qp.destroy(&mut [&mut far.cq])?;
            srq.destroy(&mut [&mut far.cq])?;
        }
        assert_eq!(testbed.hosts()[1].arena().usage(), before);
        far.completion(7)?;
        assert_eq!((far.cq.try_next()?, server.next_event()), (None, None));
    }
    Ok(())
}
