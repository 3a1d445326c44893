//! What Linux's qed asks of a binding: the driver does each thing, and the test bed minds if not.

use qedr_model::Faults;
use qedr_os_bare::control::QpIds;
use qedr_os_bare::ring::{Dpm, Operation, Payload, PostError, QpState, SendRequest};
use qedr_os_bare::{Connection, ControlPlane, CqSettings, Error, QpSettings};
use qedr_testbed::{Endpoint, Host, Testbed};

use crate::careless::Slip;
use crate::{Outcome, PAGE, ping, plain_testbed, post, receive, testbed};

fn connection(local: &str, peer: &str) -> Connection {
    Connection::new(local.parse().unwrap(), peer.parse().unwrap(), 0)
}

pub fn lose_doorbells(host: &Host, seed: u64, chance: f64) {
    let mut faults = Faults::default();
    (faults.seed, faults.lose_doorbell) = (seed, chance);
    host.set_faults(&faults).unwrap();
}

#[test]
fn gids_become_host_order_words() {
    let ipv4 = connection("192.0.2.1", "198.51.100.7").gid_words();
    assert_eq!(
        (ipv4.local, ipv4.peer, ipv4.is_ipv4),
        ([0xc000_0201, 0, 0, 0], [0xc633_6407, 0, 0, 0], true)
    );
    let ipv6 = connection("2001:db8:1:2:3:4:5:6", "::1").gid_words();
    let local = [0x2001_0db8, 0x0001_0002, 0x0003_0004, 0x0005_0006];
    assert_eq!(
        (ipv6.local, ipv6.peer, ipv6.is_ipv4),
        (local, [0, 0, 0, 1], false)
    );
}

#[test]
fn mixed_addresses_and_too_many_reads_never_reach_the_core_driver() -> Outcome {
    let testbed = plain_testbed();
    let [device, _] = &testbed.open()?;
    let mut end = Endpoint::new(device, PAGE, |_| {})?;
    let mixed = connection("192.0.2.1", "2001:db8::1");
    assert_eq!(end.qp.connect(&mixed), Err(Error::MixedAddresses));
    let mut greedy = connection("192.0.2.1", "192.0.2.2");
    greedy.max_reads = 52;
    let refusal = Error::BadConnection {
        field: "max_reads",
        value: 52,
    };
    assert_eq!(end.qp.connect(&greedy), Err(refusal));
    // The model itself takes fewer than qed's page holds.
    greedy.max_reads = 51;
    assert!(matches!(
        end.qp.connect(&greedy),
        Err(Error::Control { .. })
    ));
    Ok(())
}

#[test]
fn a_failed_destroy_is_not_sent_again_and_keeps_the_rings() -> Outcome {
    let testbed = plain_testbed();
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let mut end = Endpoint::new(device, PAGE, |_| {})?;
    let pages = host.arena().usage().pages;
    // The change to the error state goes through.
    host.refuse_command(1);
    let refused = end.qp.destroy(&mut [&mut end.cq]).unwrap_err();
    assert!(matches!(
        refused.error,
        Error::Control {
            command: "destroy_qp",
            ..
        }
    ));
    end.qp = refused.object;
    assert_eq!(end.qp.state(), Err(Error::Forgotten));
    assert_eq!(end.qp.set_state(QpState::Error), Err(Error::Forgotten));
    let send = SendRequest::new(1, Operation::send(), Payload::Sges(&[]));
    // SAFETY: neither has a buffer.
    let posts = unsafe { [end.qp.post_send(&send), end.qp.post_receive(2, &[])] };
    assert_eq!(posts, [Err(PostError::NoSuchQueue); 2]);
    testbed.run()?;
    end.qp.destroy(&mut [&mut end.cq])?;
    assert_eq!(host.arena().usage().pages, pages);
    Ok(end.cq.destroy()?)
}

#[test]
fn a_connected_xrc_initiator_has_a_state_though_the_core_driver_gives_none() -> Outcome {
    let testbed = plain_testbed();
    let ([near, far], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let mut cq = near.create_cq(&CqSettings::default())?;
    let mut sender = near.create_xrc_initiator(&QpSettings::new(near.create_pd()?), &mut cq)?;
    let ids = QpIds {
        token: 1,
        number: sender.number(),
        icid: sender.number() as u16,
    };
    assert_eq!(host.query_qp(ids), Ok(QpState::Init));
    Testbed::connect(
        &mut sender,
        &mut far.create_xrc_target(far.create_xrc_domain()?)?,
    )?;
    assert!(host.query_qp(ids).is_err());
    assert_eq!(sender.state()?, QpState::ReadyToSend);
    Ok(())
}

#[test]
fn either_edpm_mode_agrees_with_its_bursts() -> Outcome {
    for always_acknowledge in [false, true] {
        let testbed = testbed(128, |settings| {
            settings.dpm = Dpm::OFF.with_enhanced(256, always_acknowledge)
        });
        let devices = testbed.open()?;
        let [mut near, far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        let write = Operation::write(far.region.remote(0));
        post(
            &mut near,
            SendRequest::new(0, write, Payload::Inline(b"unsignaled")),
        )?;
        testbed.run()?;
        assert_eq!(testbed.hosts()[0].counters().dpm_bursts, 1);
    }
    Ok(())
}

#[test]
fn records_make_up_for_lost_doorbells_with_no_event() -> Outcome {
    let testbed = plain_testbed();
    testbed.hosts().iter().for_each(Host::keep_doorbell_records);
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    // A queue whose destruction was refused has its record back.
    let idle = near.device.create_cq(&CqSettings::default())?;
    let objects = testbed.hosts()[0].objects();
    testbed.hosts()[0].refuse_command(0);
    let idle = idle.destroy().unwrap_err().object;
    assert_eq!(testbed.hosts()[0].objects(), objects);

    testbed
        .hosts()
        .iter()
        .for_each(|host| lose_doorbells(host, 0, 1.0));
    receive(&mut far, 1, 0, 1)?;
    ping(&mut near, 2)?;
    testbed
        .hosts()
        .iter()
        .for_each(|host| lose_doorbells(host, 0, 0.0));
    testbed.run()?;
    assert_eq!(near.cq.try_next()?, None);
    assert_eq!(
        devices.each_ref().map(|device| device.next_event()),
        [None; 2]
    );
    testbed.run()?;
    far.completion(1).and(near.completion(2))?;
    Ok(idle.destroy()?)
}

#[test]
fn the_tour_survives_lost_doorbells_by_events_and_by_records() -> Outcome {
    for seed in 0..6 {
        let testbed = plain_testbed();
        for host in testbed.hosts() {
            if seed % 2 == 0 {
                host.keep_doorbell_records();
            }
            lose_doorbells(host, seed, 0.3);
        }
        testbed.tour(|_| {})?;
        assert!(
            testbed
                .hosts()
                .iter()
                .all(|host| host.counters().doorbells_lost > 10)
        );
    }
    Ok(())
}

#[test]
fn the_tour_fails_a_binding_for_each_slip() {
    let expected = [
        (Slip::CopiesGidBytes, "send, gathered from 3 buffers: "),
        (
            Slip::LeavesOutIsXrc,
            "send to an XRC SRQ: destroy_srq failed: is_xrc is wrong",
        ),
        (
            Slip::LeavesOutEdpmMode,
            "does not agree with the QP's EDPM mode",
        ),
        (Slip::AsksForMoreReads, "setting up: modify_qp failed: "),
        (
            Slip::RetriesDestroy,
            "the core driver has freed that queue pair",
        ),
        (
            Slip::QueriesEveryQp,
            "it queries no connected XRC initiator",
        ),
        (Slip::KeepsNoRecords, "a completion is missing"),
    ];
    assert_eq!(crate::careless::tour(None), Ok(()));
    for (slip, sign) in expected {
        let failure = crate::careless::tour(Some(slip)).unwrap_err();
        assert!(failure.contains(sign), "{slip:?}: {failure}");
    }
}
