//! What can be tested without a card. The rest runs on the model, in `qedr-testbed`.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use qedr_os_bare::ring::Hal;
use qedr_os_bare::{
    Arena, Bar, BarError, Buffer, BusAddress, Coherent, ControlPlane, Cq, Device, MemoryError,
    Page, Platform, Qp, Region, Srq,
};

const PAGE: usize = size_of::<Page>();

fn start_of(pages: &mut [Page]) -> NonNull<u8> {
    NonNull::from(pages).cast()
}

#[test]
fn doorbells_are_little_endian_and_land_at_their_offsets() {
    let mut page = [Page::ZERO];
    // SAFETY: the page stands in for the mapping, and both words are aligned and inside it.
    unsafe {
        let bar = Bar::new(start_of(&mut page), PAGE, Coherent).unwrap();
        assert_eq!(bar.cache_line_size(), 1);
        bar.store32(4, 0x0403_0201);
        bar.store64(8, 0x0c0b_0a09_0807_0605);
    }
    assert_eq!(
        page[0].0[3..17],
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 0]
    );
}

#[test]
fn a_bar_that_cannot_work_is_refused() {
    #[derive(Clone)]
    struct Narrow;
    // SAFETY: it claims nothing.
    unsafe impl Platform for Narrow {
        const HAS_WIDE_STORE: bool = false;
    }
    let mut pages = [Page::ZERO; 2];
    let start = start_of(&mut pages);
    // SAFETY: the pages stand in for the mapping.
    unsafe {
        assert_eq!(
            Bar::new(start, PAGE, Narrow).err(),
            Some(BarError::NoWideStore)
        );
        assert_eq!(
            Bar::new(start.add(8), PAGE, Coherent).err(),
            Some(BarError::Misaligned)
        );
        assert_eq!(
            Bar::new(start, 512, Coherent).err(),
            Some(BarError::TooSmall(512))
        );
    }
}

type Calls = RefCell<Vec<(&'static str, usize)>>;

/// Calls the unsafe hooks of a bar, and then the safe ones.
#[expect(deprecated)]
fn call_hooks(platform: impl Platform) {
    let mut page = [Page::ZERO];
    let start = start_of(&mut page);
    // SAFETY: the page stands in for the mapping and for a ring, and the word is inside it.
    let bar = unsafe {
        let bar = Bar::new(start, PAGE, platform).unwrap();
        bar.clean_cache(start, 16);
        bar.store64(8, 1);
        bar.invalidate_cache(start, 32);
        bar
    };
    bar.sync_for_device(NonNull::dangling(), 1);
    bar.sync_for_cpu(NonNull::dangling(), 2);
}

#[test]
fn a_bar_goes_through_its_platforms_hooks_and_safe_code_reaches_no_unsafe_one() {
    #[derive(Clone)]
    struct Recorder<'a>(&'a Calls);
    // SAFETY: there is no card.
    unsafe impl Platform for Recorder<'_> {
        unsafe fn store64(&self, word: NonNull<u64>, _: u64) {
            let offset = word.addr().get() % PAGE;
            self.0.borrow_mut().push(("store64", offset));
        }
        unsafe fn clean_cache(&self, _: NonNull<u8>, length: usize) {
            self.0.borrow_mut().push(("clean", length));
        }
        unsafe fn invalidate_cache(&self, _: NonNull<u8>, length: usize) {
            self.0.borrow_mut().push(("invalidate", length));
        }
    }
    let calls = Calls::default();
    call_hooks(Recorder(&calls));
    assert_eq!(
        calls.take(),
        [("clean", 16), ("store64", 8), ("invalidate", 32)]
    );
}

#[test]
fn a_platform_with_only_the_safe_hooks_gets_every_call() {
    #[derive(Clone)]
    struct Recorder<'a>(&'a Calls);
    // SAFETY: there is no card.
    unsafe impl Platform for Recorder<'_> {
        fn clean(&self, _: NonNull<u8>, length: usize) {
            self.0.borrow_mut().push(("clean", length));
        }
        fn invalidate(&self, _: NonNull<u8>, length: usize) {
            self.0.borrow_mut().push(("invalidate", length));
        }
    }
    let calls = Calls::default();
    call_hooks(Recorder(&calls));
    let expected = [
        ("clean", 16),
        ("invalidate", 32),
        ("clean", 1),
        ("invalidate", 2),
    ];
    assert_eq!(calls.take(), expected);
}

#[test]
fn an_arena_refuses_memory_that_it_cannot_use() {
    let mut pages = [Page::ZERO; 2];
    let start = start_of(&mut pages);
    let add = |words: usize, offset: usize, length: usize, bus: u64| {
        let mut bookkeeping = vec![MaybeUninit::new(u64::MAX); words];
        let mut arena = Arena::from_uninit(&mut bookkeeping);
        // SAFETY: the memory is inside the pages, and no card sees it.
        let added = unsafe {
            arena.add(
                NonNull::slice_from_raw_parts(start.add(offset), length),
                BusAddress(bus),
            )
        };
        assert_eq!(arena.usage().bookkeeping > 0, added.is_ok());
        added
    };
    let misaligned = |address| {
        Err(MemoryError::Misaligned {
            address,
            page_size: 4096,
        })
    };
    assert_eq!(add(64, 0, PAGE, 0x1000), Ok(()));
    assert_eq!(add(64, 0, PAGE, 0x1010), misaligned(0x1010));
    assert_eq!(
        add(64, 16, PAGE, 0),
        misaligned(start.addr().get() as u64 + 16)
    );
    assert_eq!(add(64, 0, PAGE - 1, 0), Err(MemoryError::BadLength(4095)));
    assert_eq!(
        add(64, 0, 2 * PAGE, u64::MAX - 4095),
        Err(MemoryError::BadLength(8192))
    );
    for words in 0..17 {
        assert!(matches!(
            add(words, 0, PAGE, 0),
            Err(MemoryError::OutOfBookkeeping { .. })
        ));
    }
}

/// That this compiles is the test.
#[expect(dead_code)]
fn queues_move_between_cpus<C: ControlPlane<Hal = Bar, Platform = Coherent> + Sync + 'static>() {
    fn is_send<T: Send>() {}
    is_send::<(&Device<C>, Cq<C>, Qp<C>, Srq<C>, Region<C>, Buffer<C>)>();
}

#[test]
fn only_two_events_carry_the_number_of_a_shared_receive_queue() {
    use qedr_os_bare::Event;
    use qedr_os_bare::ring::hsi::RoceEvent;
    let names_srq = |code: &RoceEvent| matches!(Event::from_firmware(*code, 1), Event::Srq { .. });
    let codes: Vec<_> = (0..=u8::MAX).map(RoceEvent).filter(names_srq).collect();
    assert_eq!(codes, [RoceEvent::SRQ_LIMIT, RoceEvent::SRQ_EMPTY]);
}
