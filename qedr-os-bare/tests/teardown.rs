//! What teardown leaves in the caller's memory, on a card that agrees to everything.

use std::cell::RefCell;
use std::ptr::NonNull;

use qedr_os_bare::control::{
    Capabilities, CqCommand, QpCommand, QpIds, RingTable, SrqCommand, TidCommand,
};
use qedr_os_bare::ring::{Hal, QpState};
use qedr_os_bare::{
    Access, Arena, BusAddress, Coherent, Connection, ControlPlane, CqSettings, Device,
    DeviceSettings, Error, Event, Page, Pd, QpSettings, RingPages, SrqSettings, Usage, XrcDomain,
};

/// The card, and its doorbell page. Each copy notes the arena's usage when it is dropped.
#[derive(Clone)]
struct Card<'a>(&'a Arena<'a>, &'a RefCell<Vec<Usage>>);

impl Drop for Card<'_> {
    fn drop(&mut self) {
        self.1.borrow_mut().push(self.0.usage());
    }
}

macro_rules! answer {
    ($($($word:ident)+ ($($type:ty),*) -> $output:ty = $value:expr;)+) => {$(
        $($word)+(&self, $(_: $type),*) -> $output {
            $value
        }
    )+};
}

// SAFETY: there is no card.
unsafe impl Hal for Card<'_> {
    type Pages = RingPages;

    answer! {
        fn doorbell_size() -> usize = size_of::<Page>();
        unsafe fn store32(u32, u32) -> () = ();
        unsafe fn store64(u32, u64) -> () = ();
    }
}

type Reply<T = ()> = Result<T, ()>;

// SAFETY: nothing touches the memory.
unsafe impl ControlPlane for Card<'_> {
    type Error = ();
    type Platform = Coherent;
    type Hal = Self;

    fn add_user(&self) -> Reply<(u16, Self)> {
        Ok((0, self.clone()))
    }

    answer! {
        fn platform() -> Coherent = Coherent;
        unsafe fn start(&[RingTable]) -> Reply<Capabilities> = Ok(Capabilities::BASIC);
        fn stop() -> Reply = Ok(());
        fn remove_user(u16) -> () = ();
        fn alloc_pd() -> Reply<Pd> = Ok(Pd(1));
        fn dealloc_pd(Pd) -> Reply = Ok(());
        fn alloc_xrcd() -> Reply<XrcDomain> = Ok(XrcDomain(1));
        fn dealloc_xrcd(XrcDomain) -> Reply = Ok(());
        fn alloc_tid() -> Reply<u32> = Ok(100_000);
        fn free_tid(u32) -> () = ();
        unsafe fn register_tid(&TidCommand) -> Reply = Ok(());
        fn deregister_tid(u32) -> Reply = Ok(());
        unsafe fn create_cq(&CqCommand) -> Reply<u16> = Ok(1);
        fn destroy_cq(u16) -> Reply = Ok(());
        unsafe fn create_qp(&QpCommand) -> Reply<QpIds> = Ok(QpIds::default());
        fn modify_qp(QpIds, QpState, Option<&Connection>) -> Reply = Ok(());
        fn query_qp(QpIds) -> Reply<QpState> = Err(());
        fn destroy_qp(QpIds) -> Reply = Ok(());
        unsafe fn create_srq(&SrqCommand) -> Reply<u16> = Ok(1);
        fn modify_srq(u16, u32) -> Reply = Ok(());
        fn query_srq(u16) -> Reply<u32> = Ok(0);
        fn destroy_srq(u16) -> Reply = Ok(());
        fn cnq_producer(u8) -> u16 = 0;
        fn cnq_prod_update(u8, u16) -> () = ();
        fn next_event() -> Option<Event> = None;
    }
}

/// Runs `work` on an arena of zeroed words and of `pages`, and returns the words.
#[expect(deprecated, reason = "only this arena's words can be read back")]
fn words_after(pages: &mut [Page], work: impl FnOnce(Card)) -> Vec<u64> {
    let mut words = vec![0; 2048];
    let mut arena = Arena::new(&mut words);
    let size = size_of_val(pages);
    if size > 0 {
        let memory = NonNull::slice_from_raw_parts(NonNull::from(pages).cast(), size);
        // SAFETY: no card sees the pages, and each test destroys all that it makes.
        unsafe { arena.add(memory, BusAddress(0)) }.unwrap();
    }
    work(Card(&arena, &RefCell::default()));
    words
}

/// Makes and destroys one of everything. No queue may outlast any of its memory.
fn live_and_end(card: Card) -> Result<(), Error<()>> {
    let Card(arena, drops) = card;
    let device = Device::open(card, arena, &DeviceSettings::default())?;
    let pd = device.create_pd()?;
    let region = device.create_region(pd, 1, Access::ALL)?;
    let mut cq = device.create_cq(&CqSettings::default())?;
    let srq = device.create_srq(&SrqSettings::new(pd), &mut [&mut cq])?;
    let qp = device.create_qp(&QpSettings::new(pd), &mut cq, None)?;

    drops.take();
    let before = arena.usage();
    qp.destroy(&mut [&mut cq])?;
    assert_eq!(drops.take(), [before; 2]);
    let before = arena.usage();
    srq.destroy(&mut [&mut cq])?;
    assert_eq!(drops.take(), [before]);
    let before = arena.usage();
    cq.destroy()?;
    assert_eq!(drops.take(), [before]);
    region.destroy()?;
    device.close()?;
    Ok(())
}

#[test]
fn queues_end_before_their_memory_and_leave_no_trace_in_it() {
    let mut pages = vec![Page::ZERO; 16];
    let untouched = words_after(&mut pages, |_| {});
    let used = words_after(&mut pages, |card| live_and_end(card).unwrap());
    // The record of the pages holds pointers, which differ.
    let count = |words: Vec<u64>| words.into_iter().filter(|&word| word != 0).count();
    assert_eq!(count(used), count(untouched));
}

#[test]
fn safe_code_alone_can_leave_no_record_behind() {
    let words = words_after(&mut [], |card| {
        assert!(matches!(live_and_end(card), Err(Error::Memory(_))));
    });
    assert!(words.iter().all(|&word| word == 0));
}
