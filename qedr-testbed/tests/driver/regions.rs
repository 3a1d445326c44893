//! Page lists, keys and rights.

use qedr_os_bare::ring::hsi::{RequesterStatus, WqeType};
use qedr_os_bare::ring::{Failure, KeyRequest, Operation, PostError, Remote};
use qedr_os_bare::{Access, BusAddress, CqSettings, Error, MemoryError, Span};
use qedr_testbed::{Endpoint, Fault, Testbed};

use crate::{Outcome, PAGE, plain_testbed, post_sges, testbed};

pub fn span(address: u64, length: usize, page_size: usize) -> Span {
    Span {
        address,
        length: length as u64,
        page_size: page_size as u32,
    }
}

/// Writes the message `seed` to the peer.
pub fn write(
    testbed: &Testbed,
    near: &mut Endpoint,
    to: Remote,
    length: usize,
    seed: u64,
) -> Outcome {
    near.fill(0, length, seed)?;
    let sge = near.region.sge(0, length as u32);
    post_sges(near, seed, Operation::write(to), &[sge])?;
    testbed.run()?;
    near.completion(seed).map(drop)
}

fn message(length: usize, seed: u64) -> Vec<u8> {
    (0..length).map(|at| Endpoint::pattern(seed, at)).collect()
}

pub fn is_denied(outcome: Outcome) -> bool {
    matches!(
        outcome,
        Err(Fault::Completion(Failure::Requester(
            RequesterStatus::REMOTE_ACCESS
        )))
    )
}

#[test]
fn every_shape_of_page_list_leads_to_the_right_page() -> Outcome {
    // One level, two levels of one-page tables, and two levels of two-page tables.
    for (pages, table_pages) in [(512, 1), (513, 3), (512 * 512 + 1, 2 * 258)] {
        let testbed = testbed(if pages > 513 { 2500 } else { 64 }, |_| {});
        let devices = testbed.open()?;
        let [mut near, far] = Endpoint::pair(&devices, PAGE, |_| {})?;
        // The region's last two pages are real. The others are on no bus.
        let buffer = far.device.create_buffer(2 * PAGE)?;
        let list = std::iter::repeat_n(BusAddress(0), pages - 2).chain(buffer.pages());
        let before = testbed.hosts()[1].arena().usage().pages;
        // SAFETY: the buffer outlives every run of the cards.
        let region = unsafe {
            far.device.register(
                far.pd,
                span(0x7100, pages * PAGE - 0x100, PAGE),
                list,
                Access::ALL,
            )
        }?;
        assert_eq!(
            testbed.hosts()[1].arena().usage().pages - before,
            table_pages
        );

        write(
            &testbed,
            &mut near,
            region.remote(((pages - 1) * PAGE - 0x100 - 50) as u64),
            100,
            1,
        )?;
        let mut arrived = [0; 100];
        buffer.read(PAGE - 50, &mut arrived)?;
        assert_eq!(arrived.to_vec(), message(100, 1));
    }
    Ok(())
}

#[test]
fn a_region_may_have_large_pages() -> Outcome {
    const LARGE: usize = 4 * PAGE;
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, far] = Endpoint::pair(&devices, 2 * LARGE, |_| {})?;
    let buffer = far.device.create_contiguous_buffer(2 * LARGE)?;
    let halves: Vec<_> = buffer.pages().step_by(LARGE / PAGE).collect();
    // SAFETY: the buffer outlives every run of the cards.
    let region = unsafe {
        far.device.register(
            far.pd,
            span(0, 2 * LARGE, LARGE),
            [halves[1], halves[0]],
            Access::ALL,
        )
    }?;
    write(&testbed, &mut near, region.remote(0), 2 * LARGE, 1)?;
    let mut arrived = vec![0; 2 * LARGE];
    buffer.read(0, &mut arrived)?;
    arrived.rotate_left(LARGE);
    assert_eq!(arrived, message(2 * LARGE, 1));
    Ok(())
}

#[test]
fn a_ring_may_have_a_page_list_of_several_pages() -> Outcome {
    let testbed = testbed(700, |_| {});
    let [device, _] = &testbed.open()?;
    let mut settings = CqSettings::default();
    settings.depth = 513 * 128 - 1;
    let before = testbed.hosts()[0].arena().usage().pages;
    let cq = device.create_cq(&settings)?;
    assert_eq!(
        (
            cq.depth(),
            testbed.hosts()[0].arena().usage().pages - before
        ),
        (settings.depth, 515)
    );
    Ok(())
}

#[test]
fn badly_described_memory_is_refused() -> Outcome {
    use MemoryError::{BadLength, BadPageSize, Misaligned, OutOfBounds, TooFewPages, TooManyPages};
    let testbed = plain_testbed();
    let ([device, _], host) = (&testbed.open()?, &testbed.hosts()[0]);
    let (pd, mut buffer) = (device.create_pd()?, device.create_buffer(10)?);
    let before = (host.arena().usage(), host.objects());
    for (span, page, error) in [
        (
            span(0, 1, PAGE),
            0x1008,
            Misaligned {
                address: 0x1008,
                page_size: 4096,
            },
        ),
        (
            span(0, 1, 2 * PAGE),
            0x1000,
            Misaligned {
                address: 0x1000,
                page_size: 8192,
            },
        ),
        (
            span(1, PAGE, PAGE),
            0,
            TooFewPages {
                given: 1,
                needed: 2,
            },
        ),
        (span(0, 0, PAGE), 0, BadLength(0)),
        (span(0, 1 << 40, 1 << 30), 0, BadLength(1 << 40)),
        (span(u64::MAX, 2, PAGE), 0, BadLength(2)),
        (span(0, 1, 2048), 0, BadPageSize(2048)),
        (span(0, 1, 3 * PAGE), 0, BadPageSize(12288)),
        (
            span(0, 1 << 39, PAGE),
            0,
            TooManyPages {
                pages: 1 << 27,
                limit: 1 << 26,
            },
        ),
    ] {
        // SAFETY: it is refused.
        let refused = unsafe { device.register(pd, span, [BusAddress(page)], Access::ALL) };
        assert_eq!(refused.err(), Some(Error::Memory(error)));
    }
    let too_many = TooManyPages {
        pages: 8193,
        limit: 8192,
    };
    assert_eq!(
        device.create_fast_region(pd, 8193).err(),
        Some(Error::Memory(too_many))
    );
    assert_eq!((host.arena().usage(), host.objects()), before);
    assert_eq!(
        buffer.write(9, &[0; 2]),
        Err(OutOfBounds {
            offset: 9,
            length: 2,
            size: 10
        })
    );
    assert!(buffer.read(usize::MAX, &mut [0; 2]).is_err());
    Ok(())
}

#[test]
fn a_region_allows_only_its_rights() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    let readable = far
        .device
        .create_region(far.pd, PAGE, Access::REMOTE_READ)?;
    assert!(is_denied(write(
        &testbed,
        &mut near,
        readable.remote(0),
        1,
        1
    )));
    Ok(())
}

#[test]
fn each_fast_registration_has_a_new_key_and_the_old_one_is_dead() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| qp.privileged = true)?;
    let buffers = [
        far.device.create_buffer(PAGE)?,
        far.device.create_buffer(PAGE)?,
    ];
    let mut region = far.device.create_fast_region(far.pd, 1)?;
    let mut change = |request: KeyRequest, id| {
        // SAFETY: the buffers outlive every run of the cards.
        unsafe { far.qp.stage_key(&request.signaled(true)) }?;
        far.qp.publish_sends();
        testbed.run()?;
        far.completion(id)
    };
    let mut old = region.remote(0);
    // The key's low byte wraps on the way.
    for (id, buffer) in (0..300).zip(buffers.iter().cycle()) {
        if id > 0 {
            change(region.invalidate(id), id)?;
        }
        old = region.remote(0);
        // SAFETY: the last registration has been invalidated.
        let registration =
            unsafe { region.map(id, span(0, PAGE, PAGE), buffer.pages(), Access::ALL) }?;
        change(registration, id)?;
        write(&testbed, &mut near, region.remote(0), 8, id)?;
        let mut arrived = [0; 8];
        buffer.read(0, &mut arrived)?;
        assert_eq!(arrived.to_vec(), message(8, id));
    }
    assert!(is_denied(write(&testbed, &mut near, old, 8, 0)));
    Ok(())
}

#[test]
fn an_ordinary_queue_pair_has_no_privileges_and_some_hosts_no_atomics() -> Outcome {
    let testbed = testbed(64, |settings| settings.atomics = false);
    let devices = testbed.open()?;
    let [mut near, far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    // SAFETY: an invalidation opens no memory.
    let refused = unsafe { near.qp.stage_key(&KeyRequest::invalidate(1, 0x100)) };
    assert_eq!(
        refused,
        Err(PostError::Unsupported(WqeType::LOCAL_INVALIDATE))
    );
    let (target, sge) = (far.region.remote(0), near.region.sge(0, 8));
    let refused = post_sges(&mut near, 1, Operation::fetch_add(target, 1), &[sge]);
    assert!(matches!(
        refused,
        Err(Fault::Post(PostError::Unsupported(WqeType::FETCH_ADD)))
    ));

    let buffer = near.device.create_buffer(PAGE)?;
    post_sges(
        &mut near,
        1,
        Operation::write(target),
        &[buffer.bus_address().sge(8)],
    )?;
    testbed.run()?;
    let status = near.cq.try_next()?.map(|completion| completion.result());
    assert_eq!(
        status,
        Some(Err(Failure::Requester(RequesterStatus::LOCAL_PROTECTION)))
    );
    Ok(())
}
