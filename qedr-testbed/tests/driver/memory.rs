//! Buffers, and the test bed's own memory.

use std::ptr::NonNull;

use qedr_os_bare::{ControlPlane, Page, Platform};
use qedr_testbed::{Endpoint, Settings, Testbed};

use crate::{Outcome, PAGE, testbed};

#[test]
fn a_buffer_copies_any_range_across_its_pages() -> Outcome {
    const WINDOW: usize = 48;
    const START: usize = PAGE - WINDOW / 2;
    let testbed = testbed(32, |settings| settings.coherent = false);
    let [device, _] = &testbed.open()?;
    let mut buffer = device.create_buffer(2 * PAGE)?;
    let (mut expected, mut found) = ([0; WINDOW], [0; WINDOW]);
    for range in (0..WINDOW).flat_map(|start| (start..=WINDOW).map(move |end| start..end)) {
        let (offset, seed) = (
            START + range.start,
            (range.start * WINDOW + range.end) as u64,
        );
        let bytes: Vec<_> = range
            .clone()
            .map(|at| Endpoint::pattern(seed, at))
            .collect();
        expected[range.clone()].copy_from_slice(&bytes);
        buffer.write(offset, &bytes)?;
        buffer.read(offset, &mut found[range])?;
        assert_eq!(found, expected);
        buffer.read(START, &mut found)?;
        assert_eq!(found, expected);
    }
    Ok(())
}

#[test]
#[expect(deprecated)]
fn the_safe_cache_hooks_ignore_memory_that_is_not_the_hosts() {
    let testbed = testbed(32, |settings| settings.coherent = false);
    let host = &testbed.hosts()[0];
    let (mut outside, inside) = ([7_u8; 64], host.dma_memory()[0].0.cast());
    let stack = NonNull::from(&mut outside).cast();
    for (start, length) in [(stack, 64), (NonNull::dangling(), 1), (inside, usize::MAX)] {
        host.platform().clean(start, length);
        host.platform().invalidate(start, length);
    }
    assert_eq!(outside, [7; 64]);
}

#[test]
fn the_callers_pages_hold_no_record_of_the_drivers() -> Outcome {
    let mut memory = vec![Page::ZERO; 64];
    let testbed = Testbed::new(&mut memory, &Settings::default())?;
    let pieces = testbed.hosts().iter().flat_map(|host| host.dma_memory());
    assert_eq!(pieces.map(|piece| piece.0.len()).sum::<usize>(), 64 * PAGE);
    Ok(())
}
