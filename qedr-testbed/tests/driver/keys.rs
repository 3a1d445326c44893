//! A stale key stays dead until its slot has had all 255 others.

use std::collections::HashSet;

use qedr_os_bare::ring::{KeyRequest, Remote};
use qedr_os_bare::{Access, Buffer, Error, FastRegion, MemoryError};
use qedr_testbed::{Endpoint, Fault, Host, Testbed};

use crate::regions::{is_denied, span, write};
use crate::{Outcome, PAGE, plain_testbed, testbed};

const KEYS: usize = 256;

fn map(region: &mut FastRegion<&Host>, buffer: &Buffer<&Host>) -> Result<KeyRequest, Fault> {
    // SAFETY: each test invalidates a registration that it has posted before it maps again.
    Ok(unsafe { region.map(1, span(0, PAGE, PAGE), buffer.pages(), Access::ALL) }?)
}

fn change(testbed: &Testbed, end: &mut Endpoint, request: KeyRequest) -> Outcome {
    // SAFETY: the buffers outlive every run of the cards.
    unsafe { end.qp.stage_key(&request.signaled(true)) }?;
    end.qp.publish_sends();
    testbed.run()?;
    end.completion(1).map(drop)
}

/// Checks that the keys are of one slot, and that none comes back before all the others.
fn assert_go_round(keys: &[u32]) {
    assert!(keys.len() > KEYS && keys.iter().all(|key| key >> 8 == keys[0] >> 8));
    for lap in keys.windows(KEYS) {
        assert_eq!(lap.iter().collect::<HashSet<_>>().len(), KEYS);
    }
}

#[test]
fn each_of_128_regions_goes_through_every_key() -> Outcome {
    let testbed = testbed(256, |_| {});
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| qp.privileged = true)?;
    let buffer = far.device.create_buffer(PAGE)?;
    let mut regions = Vec::new();
    for _ in 0..128 {
        regions.push((far.device.create_fast_region(far.pd, 1)?, Vec::new()));
    }
    for round in 0..KEYS + 3 {
        for (region, keys) in &mut regions {
            if round > 0 {
                change(&testbed, &mut far, region.invalidate(1))?;
            }
            change(&testbed, &mut far, map(region, &buffer)?)?;
            keys.push(region.key());
        }
    }
    regions.iter().for_each(|(_, keys)| assert_go_round(keys));

    let keys = &regions[0].1;
    let [current, stale] = [1, 3].map(|age| Remote {
        address: 0,
        key: keys[keys.len() - age],
    });
    write(&testbed, &mut near, current, 8, 1)?;
    assert!(is_denied(write(&testbed, &mut near, stale, 8, 2)));
    Ok(())
}

#[test]
fn a_slot_goes_on_counting_through_one_region_after_another() -> Outcome {
    // A slot whose count is in the device, and one whose count is in the arena.
    for others in [0, 500] {
        let testbed = testbed(1024, |_| {});
        let [device, _] = &testbed.open()?;
        let (pd, buffer) = (device.create_pd()?, device.create_buffer(PAGE)?);
        let mut neighbour = device.create_fast_region(pd, 1)?;
        for _ in 0..others {
            let _kept = device.create_fast_region(pd, 1)?;
        }
        let mut keys = Vec::new();
        while keys.len() < 2 * KEYS {
            let region = device.create_region(pd, 1, Access::ALL)?;
            keys.push(region.key());
            region.destroy()?;
            // Neither a refusal, nor a region that is never mapped, nor a neighbour spends a key.
            testbed.hosts()[0].refuse_command(1);
            assert!(device.create_region(pd, 1, Access::ALL).is_err());
            device.create_fast_region(pd, 1)?.destroy()?;
            map(&mut neighbour, &buffer).map(drop)?;

            let mut fast = device.create_fast_region(pd, 1)?;
            map(&mut fast, &buffer).map(drop)?;
            keys.push(fast.key());
            fast.destroy()?;
        }
        assert_go_round(&keys);
    }
    Ok(())
}

#[test]
fn a_registration_that_is_discarded_and_undone_spends_no_key() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| qp.privileged = true)?;
    let buffer = far.device.create_buffer(PAGE)?;
    let (mut region, mut keys) = (far.device.create_fast_region(far.pd, 1)?, Vec::new());
    for _ in 0..2 * KEYS {
        let before = region.key();
        // SAFETY: it is never published.
        unsafe { far.qp.stage_key(&map(&mut region, &buffer)?) }?;
        far.qp.discard_sends();
        // The second call takes back nothing more.
        (0..2).for_each(|_| region.undo_map());
        assert_eq!(region.key(), before);

        change(&testbed, &mut far, map(&mut region, &buffer)?)?;
        keys.push(region.key());
        write(&testbed, &mut near, region.remote(0), 8, 1)?;
        change(&testbed, &mut far, region.invalidate(1))?;

        // SAFETY: the invalidation has completed.
        assert!(unsafe { region.map(0, buffer.span(), [], Access::ALL) }.is_err());
        region.undo_map();
    }
    assert_go_round(&keys);
    Ok(())
}

#[test]
fn a_slot_whose_count_finds_no_room_is_given_back() -> Outcome {
    let testbed = testbed(512, |_| {});
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let pd = device.create_pd()?;
    while device.create_fast_region(pd, 1)?.key() >> 8 < 239 {}

    // A buffer takes as much bookkeeping as a page list. A CQ's table uses up the bulk.
    let spare = device.create_buffer(PAGE)?;
    let mut settings = qedr_os_bare::CqSettings::default();
    for size in (0..16).rev() {
        settings.max_queues = 1 << size;
        while device.create_cq(&settings).is_ok() {}
    }
    let _hoard: Vec<_> = std::iter::from_fn(|| device.create_buffer(PAGE).ok()).collect();
    drop(spare);

    let before = (host.arena().usage(), host.objects());
    assert!(matches!(
        device.create_fast_region(pd, 1),
        Err(Error::Memory(MemoryError::OutOfBookkeeping {
            bytes: 248..=256
        }))
    ));
    assert_eq!((host.arena().usage(), host.objects()), before);
    Ok(())
}
