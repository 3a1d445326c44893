//! A creation that fails gives back what it took, and a destruction that fails changes nothing.

use qedr_model::ControlError;
use qedr_os_bare::ring::{Operation, PostError, QpState, Resource, SetupError};
use qedr_os_bare::{
    Access, Connection, CqSettings, DeviceSettings, Error, MemoryError, QpSettings, SrqSettings,
    Usage,
};
use qedr_testbed::{Endpoint, Host};

use crate::{Outcome, PAGE, drain, ping, plain_testbed, post_sges, receive, testbed};

type Refusal = Error<ControlError>;

fn holdings(host: &Host) -> (Usage, u32) {
    (host.arena().usage(), host.objects())
}

/// Refuses each command of `create` in turn, and then none. Returns their names.
fn refuse_each<T>(
    host: &Host,
    mut create: impl FnMut() -> Result<T, Refusal>,
) -> (Vec<&'static str>, T) {
    let (before, mut commands) = (holdings(host), Vec::new());
    loop {
        host.refuse_command(commands.len() as u32);
        match create() {
            Err(Error::Control { command, .. }) => commands.push(command),
            Err(error) => panic!("{error}"),
            Ok(object) => {
                host.refuse_command(u32::MAX);
                return (commands, object);
            }
        }
        assert_eq!(holdings(host), before, "after {commands:?}");
    }
}

#[test]
fn a_refused_command_leaves_nothing_behind() -> Outcome {
    let testbed = plain_testbed();
    let host = &testbed.hosts()[0];
    let mut one_cq = DeviceSettings::default();
    one_cq.max_cqs = 16_385;
    assert_eq!(
        host.open(&one_cq).err(),
        Some(Error::TooManyCqs { limit: 16_384 })
    );
    one_cq.max_cqs = 1;
    let (commands, device) = refuse_each(host, || host.open(&one_cq));
    assert_eq!(commands, ["start", "add_user"]);

    // The queue has room for just what follows, so a seat that was kept would show.
    let mut settings = CqSettings::default();
    settings.max_queues = 5;
    let (commands, mut cq) = refuse_each(host, || device.create_cq(&settings));
    assert_eq!(commands, ["create_cq"]);
    assert_eq!(
        device.create_cq(&settings).err(),
        Some(Error::TooManyCqs { limit: 1 })
    );

    let pd = device.create_pd()?;
    let (commands, _) = refuse_each(host, || device.create_region(pd, 3 * PAGE, Access::ALL));
    assert_eq!(commands, ["alloc_tid", "register_tid"]);
    let (commands, srq) = refuse_each(host, || {
        device.create_srq(&SrqSettings::new(pd), &mut [&mut cq])
    });
    assert_eq!(commands, ["create_srq"]);
    let settings = QpSettings::new(pd);
    let (commands, _) = refuse_each(host, || device.create_qp(&settings, &mut cq, None));
    assert_eq!(commands, ["create_qp", "modify_qp"]);
    let (commands, qp) = refuse_each(host, || {
        device.create_qp_on_srq(&settings, &srq, &mut cq, None)
    });
    assert_eq!(commands, ["create_qp", "modify_qp"]);

    let before = holdings(host);
    let full = Some(Error::Setup(SetupError::TableFull));
    // A full table must show before the card has anything to undo, which it might refuse.
    host.refuse_command(1);
    assert_eq!(device.create_qp(&settings, &mut cq, None).err(), full);
    assert_eq!(
        device
            .create_srq(&SrqSettings::new(pd), &mut [&mut cq])
            .err(),
        full
    );
    assert_eq!(holdings(host), before);
    host.refuse_command(u32::MAX);
    qp.destroy(&mut [&mut cq])?;
    Ok(srq.destroy(&mut [&mut cq])?)
}

#[test]
fn running_out_of_pages_at_any_step_leaves_nothing_behind() -> Outcome {
    let testbed = testbed(32, |_| {});
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let (settings, mut cq) = (
        QpSettings::new(device.create_pd()?),
        device.create_cq(&CqSettings::default())?,
    );
    let mut hoard: Vec<_> = std::iter::from_fn(|| device.create_buffer(PAGE).ok()).collect();
    // Each queue takes a page and a page list.
    for _ in 0..4 {
        let before = holdings(host);
        let error = device.create_qp(&settings, &mut cq, None).err();
        assert_eq!(
            error,
            Some(Error::Memory(MemoryError::OutOfPages { pages: 1, run: 1 }))
        );
        assert_eq!(holdings(host), before);
        hoard.pop();
    }
    Ok(device
        .create_qp(&settings, &mut cq, None)?
        .destroy(&mut [&mut cq])?)
}

#[test]
fn sizes_past_the_limits_are_refused() -> Outcome {
    let testbed = plain_testbed();
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let (pd, mut cq) = (
        device.create_pd()?,
        device.create_cq(&CqSettings::default())?,
    );
    let before = holdings(host);
    let mut settings = QpSettings::new(pd);
    settings.receive_sges = 5;
    let too_many = SetupError::TooMany {
        resource: Resource::Sges,
        given: 5,
        limit: 4,
    };
    assert_eq!(
        device.create_qp(&settings, &mut cq, None).err(),
        Some(Error::Setup(too_many))
    );
    (settings.receive_sges, settings.receive_depth) = (1, 8192);
    let error = device.create_qp(&settings, &mut cq, None).err();
    assert!(
        matches!(
            error,
            Some(Error::Memory(MemoryError::OutOfBookkeeping { .. }))
        ),
        "{error:?}"
    );
    assert_eq!(
        device.create_buffer(0).err(),
        Some(MemoryError::BadLength(0))
    );
    assert!(device.create_buffer(usize::MAX).is_err());
    assert_eq!(holdings(host), before);
    Ok(())
}

#[test]
fn a_refused_destruction_hands_back_a_working_object() -> Outcome {
    let testbed = plain_testbed();
    let (devices, host) = (testbed.open()?, &testbed.hosts()[0]);
    let [mut near, far] = Endpoint::pair(&devices, PAGE, |_| {})?;

    let refused = near.cq.destroy().unwrap_err();
    assert_eq!(refused.error, Error::InUse { users: 2 });
    near.cq = refused.object;
    let mut other = near.device.create_cq(&CqSettings::default())?;
    let refused = near.qp.destroy(&mut [&mut other]).unwrap_err();
    assert_eq!(refused.error, Error::WrongCq);
    host.refuse_command(0);
    near.qp = refused
        .object
        .destroy(&mut [&mut near.cq])
        .unwrap_err()
        .object;
    host.refuse_command(0);
    near.region = near.region.destroy().err().unwrap().object;

    near.fill(0, 10, 1)?;
    let sge = near.region.sge(0, 10);
    post_sges(&mut near, 1, Operation::write(far.region.remote(0)), &[sge])?;
    testbed.run()?;
    near.completion(1)?;
    far.verify(0, 10, 1)?;
    near.destroy()
}

#[test]
fn a_dropped_object_keeps_its_memory_from_others() -> Outcome {
    let testbed = plain_testbed();
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let held = {
        let _end = Endpoint::new(device, PAGE, |_| {})?;
        holdings(host)
    };
    assert_eq!(holdings(host), held);
    Ok(())
}

#[test]
fn queues_of_another_device_or_kind_are_refused() -> Outcome {
    let testbed = plain_testbed();
    let [device, other] = &testbed.open()?;
    let (pd, mut cq) = (
        device.create_pd()?,
        device.create_cq(&CqSettings::default())?,
    );
    let (settings, mut foreign) = (
        QpSettings::new(pd),
        other.create_cq(&CqSettings::default())?,
    );
    assert_eq!(
        device
            .create_qp(&settings, &mut cq, Some(&mut foreign))
            .err(),
        Some(Error::OtherDevice)
    );
    assert_eq!(
        device.create_srq(&SrqSettings::new(pd), &mut []).err(),
        Some(Error::WrongCq)
    );

    let xrc_srq =
        device.create_xrc_srq(&SrqSettings::new(pd), device.create_xrc_domain()?, &mut cq)?;
    assert_eq!(
        device
            .create_qp_on_srq(&settings, &xrc_srq, &mut cq, None)
            .err(),
        Some(Error::WrongCq)
    );
    let mut initiator = device.create_xrc_initiator(&settings, &mut cq)?;
    // SAFETY: there is no buffer.
    let refused = unsafe { initiator.post_receive(1, &[]) };
    assert_eq!(refused, Err(PostError::NoSuchQueue));
    Ok(())
}

#[test]
fn only_a_new_queue_pair_connects_and_only_with_sound_values() -> Outcome {
    let testbed = plain_testbed();
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let mut end = Endpoint::new(device, PAGE, |_| {})?;
    let sound = Connection::new(host.address(), host.address(), end.qp.number());
    let (mut odd_mtu, mut wide_psn) = (sound, sound);
    (odd_mtu.mtu, wide_psn.send_psn) = (1500, 1 << 24);
    for (connection, field, value) in [(odd_mtu, "mtu", 1500), (wide_psn, "send_psn", 1 << 24)] {
        assert_eq!(
            end.qp.connect(&connection),
            Err(Error::BadConnection { field, value })
        );
    }
    for state in [QpState::SendQueueDrain, QpState::ReadyToSend] {
        assert_eq!(end.qp.set_state(state), Err(Error::BadState(state)));
    }

    // A receive that is posted before the connection is not lost.
    receive(&mut end, 1, 0, 1)?;
    end.qp.connect(&sound)?;
    let again = Err(Error::BadState(QpState::ReadyToReceive));
    assert_eq!(end.qp.connect(&sound), again);
    ping(&mut end, 2)?;
    testbed.run()?;
    assert_eq!(
        drain(&mut end)
            .iter()
            .filter(|done| done.result().is_ok())
            .count(),
        2
    );

    for step in 0..2 {
        let mut end = Endpoint::new(device, PAGE, |_| {})?;
        host.refuse_command(step);
        assert!(matches!(end.qp.connect(&sound), Err(Error::Control { .. })));
        assert_eq!(end.qp.connect(&sound), again);
        end.destroy()?;
    }
    Ok(())
}

#[test]
fn pages_are_reused_and_a_dead_queue_pairs_completions_are_forgotten() -> Outcome {
    let testbed = testbed(32, |_| {});
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    for round in 0..300 {
        (0..2).try_for_each(|id| receive(&mut far, id, 0, 1))?;
        ping(&mut near, round)?;
        testbed.run()?;
        near.completion(round)?;
        near.qp.destroy(&mut [&mut near.cq])?;
        far.qp.destroy(&mut [&mut far.cq])?;
        near.qp = near
            .device
            .create_qp(&QpSettings::new(near.pd), &mut near.cq, None)?;
        far.qp = far
            .device
            .create_qp(&QpSettings::new(far.pd), &mut far.cq, None)?;
        qedr_testbed::Testbed::connect(&mut near.qp, &mut far.qp)?;
        assert!(drain(&mut far).is_empty());
    }
    Ok(())
}
