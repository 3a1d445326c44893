//! A HAL that records every call, on a bus whose DMA is not coherent.
//!
//! The card has its own copy of each page, and only the cache hooks move bytes
//! between the two. So every test also shows that no hook is missing.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
#[cfg(not(loom))]
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

#[cfg(loom)]
use loom::sync::atomic::AtomicU32;
use qedr_ring::{Hal, Pages};

pub const PAGE: usize = 4096;
pub const ELEMENT: usize = 16;

/// One call to the HAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Start,
    Store32(u32, u32),
    Store64(u32, u64),
    Flush,
    ToDeviceBarrier,
    ReadBarrier,
    /// This many bytes went from the CPU's copy to the card's.
    Clean(usize),
    /// This many bytes went from the card's copy to the CPU's.
    Invalidate(usize),
}

#[derive(Default)]
struct State {
    events: Vec<Event>,
    /// The card's copy of each page, by the CPU's address of it.
    pages: BTreeMap<usize, Vec<u8>>,
    digest: u64,
}

impl State {
    /// FNV-1a, from a basis of zero.
    fn absorb(&mut self, bytes: &[u8]) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        for &byte in bytes {
            self.digest = (self.digest ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        }
    }

    /// The card's copy of up to `length` bytes, as far as the end of their page.
    fn card_copy(&mut self, address: usize, length: usize) -> &mut [u8] {
        let offset = address % PAGE;
        let page = self.pages.get_mut(&(address - offset));
        &mut page.expect("the address is in a ring")[offset..PAGE.min(offset + length)]
    }

    /// Pairs each piece of the CPU's bytes with the card's copy of it.
    fn sync(&mut self, start: NonNull<u8>, length: usize, copy: impl Fn(&mut [u8], &mut [u8])) {
        let mut done = 0;
        while done < length {
            let cpu = start.as_ptr().wrapping_add(done);
            let card = self.card_copy(cpu.addr(), length - done);
            // SAFETY: the piece is inside one of the rig's pages, which its queue is not using
            // during the hook.
            let cpu = unsafe { std::slice::from_raw_parts_mut(cpu, card.len()) };
            copy(cpu, card);
            done += card.len();
        }
    }
}

/// All that lies between the queues and the card.
#[derive(Default)]
pub struct Bus {
    state: Mutex<State>,
    /// Apart from the state, so that loom can switch threads at a doorbell.
    acknowledged: AtomicU32,
    /// What the HAL gives as its cache line, if not 1. The hooks move single bytes all the same.
    pub cache_line: Option<usize>,
}

impl Bus {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no test thread has failed")
    }

    fn record(&self, event: Event) -> MutexGuard<'_, State> {
        let mut state = self.state();
        state.events.push(event);
        state
    }

    /// The count of consumed entries in the last doorbell of any completion queue.
    pub fn acknowledged(&self) -> u32 {
        self.acknowledged.load(Relaxed)
    }

    /// Takes the calls made since the last time.
    pub fn events(&self) -> Vec<Event> {
        std::mem::take(&mut self.state().events)
    }

    /// Like [`events`](Self::events), but keeps only those on the doorbell page.
    pub fn doorbells(&self) -> Vec<Event> {
        use Event::{Flush, Start, Store32, Store64};
        let mut events = self.events();
        events.retain(|event| matches!(event, Start | Store32(..) | Store64(..) | Flush));
        events
    }

    /// A hash of every ring and doorbell byte that has reached the card, in order.
    pub fn digest(&self) -> u64 {
        self.state().digest
    }

    /// Gives the card its copy of `pages`, all of whose bytes are `fill`.
    pub fn map(&self, pages: &[NonNull<u8>], fill: u8) -> Memory<'_> {
        let pages: Vec<_> = pages
            .iter()
            .map(|page| page.as_ptr().expose_provenance())
            .collect();
        self.state()
            .pages
            .extend(pages.iter().map(|&page| (page, vec![fill; PAGE])));
        Memory { bus: self, pages }
    }
}

/// A ring as the card sees it. Offsets wrap at its end.
pub struct Memory<'a> {
    bus: &'a Bus,
    pages: Vec<usize>,
}

impl Memory<'_> {
    pub fn size(&self) -> usize {
        self.pages.len() * PAGE
    }

    fn address(&self, offset: usize) -> usize {
        self.pages[offset % self.size() / PAGE] + offset % PAGE
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut state = self.bus.state();
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let address = self.address(offset + bytes.len());
            bytes.extend_from_slice(state.card_copy(address, length - bytes.len()));
        }
        bytes
    }

    pub fn elements(&self, first: usize, count: usize) -> Vec<u8> {
        self.read(first * ELEMENT, count * ELEMENT)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0, self.size())
    }

    /// Writes `bytes`, which must lie within one page.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let mut state = self.bus.state();
        state
            .card_copy(self.address(offset), bytes.len())
            .copy_from_slice(bytes);
    }

    /// Lets the CPU see what the card has written, as a coherent bus would.
    pub fn snoop(&self) {
        for &page in &self.pages {
            let start = NonNull::new(ptr::with_exposed_provenance_mut(page)).expect("a page");
            self.bus
                .state()
                .sync(start, PAGE, |cpu, card| cpu.copy_from_slice(card));
        }
    }
}

/// The HAL, for rings in pages of the kind `P`.
pub struct Recorder<'a, P>(&'a Bus, PhantomData<P>);

impl<'a, P> Recorder<'a, P> {
    pub fn new(bus: &'a Bus) -> Self {
        Self(bus, PhantomData)
    }
}

// SAFETY: the card's side is plain memory behind a lock, which the hooks keep up to date.
unsafe impl<P: Pages> Hal for Recorder<'_, P> {
    type Pages = P;

    fn doorbell_size(&self) -> usize {
        PAGE
    }

    unsafe fn store32(&self, offset: u32, value: u32) {
        self.0
            .record(Event::Store32(offset, value))
            .absorb(&value.to_le_bytes());
    }

    fn cache_line_size(&self) -> usize {
        self.0.cache_line.unwrap_or(1)
    }

    unsafe fn store64(&self, offset: u32, value: u64) {
        if offset == super::wire::CQ_DOORBELL {
            self.0.acknowledged.store((value >> 32) as u32, Relaxed);
        }
        self.0
            .record(Event::Store64(offset, value))
            .absorb(&value.to_le_bytes());
    }

    fn doorbell_start(&self) {
        drop(self.0.record(Event::Start));
    }

    fn doorbell_flush(&self) {
        drop(self.0.record(Event::Flush));
    }

    fn to_device_barrier(&self) {
        drop(self.0.record(Event::ToDeviceBarrier));
    }

    fn read_barrier(&self) {
        drop(self.0.record(Event::ReadBarrier));
    }

    fn sync_for_device(&self, start: NonNull<u8>, length: usize) {
        let mut state = self.0.record(Event::Clean(length));
        state.sync(start, length, |cpu, card| card.copy_from_slice(cpu));
        // SAFETY: `sync` has checked that the bytes are inside the rig's pages.
        state.absorb(unsafe { NonNull::slice_from_raw_parts(start, length).as_ref() });
    }

    fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        let mut state = self.0.record(Event::Invalidate(length));
        state.sync(start, length, |cpu, card| cpu.copy_from_slice(card));
    }
}
