//! As many bytes as a driver must store and load, and the same fences, with
//! nothing checked and nothing remembered. The bytes themselves are nonsense.

use std::hint::black_box;
use std::ops::Range;
use std::ptr::NonNull;

use qedr_os_linux::raw::Mapping;
use qedr_ring::barrier;
use qedr_ring::hsi::limits::{CQE_SIZE, ELEMENT_SIZE, MAX_WQE_ELEMENTS, PAGE_SIZE};
use qedr_ring::hsi::{DPM_FLUSH_INTERVAL, doorbell_offset};

use super::{CQ_DEPTH, Contender, QpSpec, Sends};
use crate::card::{Qp, Ring, card};
use crate::kernel::new_doorbell_page;

const SRQ_ELEMENTS: usize = 2;

/// A ring that starts again when a WQE of any size might not fit, and its doorbell record.
struct Queue {
    memory: Mapping,
    record: Mapping,
    offset: usize,
}

impl Queue {
    fn new(bytes: usize) -> Self {
        let map = |bytes: usize| Mapping::anonymous(bytes).unwrap();
        Self {
            memory: map(bytes.next_multiple_of(PAGE_SIZE)),
            record: map(PAGE_SIZE),
            offset: 0,
        }
    }

    fn as_ring(&self) -> Ring {
        Ring::new(
            self.memory.start().as_ptr().expose_provenance() as u64,
            self.memory.length() as u64,
        )
    }

    #[inline(always)]
    fn next<T>(&mut self) -> NonNull<T> {
        if self.offset + size_of::<T>() > self.memory.length() {
            std::hint::cold_path();
            self.offset = 0;
        }
        // SAFETY: the offset was just checked.
        let place = unsafe { self.memory.start().add(self.offset) };
        self.offset += size_of::<T>();
        place.cast()
    }

    #[inline(always)]
    fn store<const ELEMENTS: usize>(&mut self) {
        // SAFETY: `next` gives room in our own mapping.
        unsafe {
            self.next::<[[u64; 2]; ELEMENTS]>()
                .write([[1, 2]; ELEMENTS])
        };
        barrier::to_device();
    }

    /// Stores `words` words to the doorbell page from `offset` on, as a burst or as one doorbell.
    #[inline(always)]
    fn ring(&self, page: NonNull<u64>, offset: u32, words: usize) {
        barrier::write_combining();
        // SAFETY: the record is our own mapping, and no burst is longer than the page.
        unsafe {
            self.record.start().cast::<u64>().write_volatile(1);
            for word in 0..words {
                if word != 0
                    && (word * size_of::<u64>()).is_multiple_of(DPM_FLUSH_INTERVAL as usize)
                {
                    barrier::write_combining();
                }
                page.byte_add(offset as usize).add(word).write_volatile(1);
            }
        }
        barrier::write_combining();
    }
}

pub struct Floor {
    page: NonNull<u64>,
    cq: Queue,
    receives: Queue,
    sends: Vec<Queue>,
    shared: bool,
}

impl Floor {
    pub fn open() -> Self {
        let cq = Queue::new(CQ_DEPTH as usize * CQE_SIZE);
        *card() = Default::default();
        card().cq = cq.as_ring();
        let page = NonNull::new(new_doorbell_page()).unwrap().cast();
        Self {
            page,
            cq,
            receives: Queue::new(1),
            sends: Vec::new(),
            shared: false,
        }
    }

    #[inline(always)]
    fn post_lists<const ELEMENTS: usize>(&mut self, qps: Range<usize>, lists: u32, sends: Sends) {
        // A lone request on an idle queue is a burst: a header, and the payload or the WQE.
        let body = if sends.inline == 0 {
            ELEMENTS * ELEMENT_SIZE
        } else {
            (ELEMENTS - 2) * ELEMENT_SIZE
        };
        for queue in &mut self.sends[qps] {
            for _ in 0..lists {
                (0..sends.list).for_each(|_| queue.store::<ELEMENTS>());
                match lists * sends.list {
                    1 => queue.ring(self.page, doorbell_offset::DPM, 1 + body / size_of::<u64>()),
                    _ => queue.ring(self.page, doorbell_offset::SQ, 1),
                }
            }
        }
    }
}

fn send_elements(inline: u32) -> usize {
    (2 + (inline as usize).div_ceil(ELEMENT_SIZE).max(1)).min(MAX_WQE_ELEMENTS)
}

impl Contender for Floor {
    fn add_qp(
        &mut self,
        QpSpec {
            depth,
            inline,
            shared,
        }: QpSpec,
    ) {
        let bytes = |elements: usize| depth as usize * elements * ELEMENT_SIZE;
        self.sends.push(Queue::new(bytes(send_elements(inline))));
        self.receives = Queue::new(bytes(if shared { SRQ_ELEMENTS } else { 1 }));
        self.shared = shared;
        card().srq = self.receives.as_ring();
        card().qps.push(Qp {
            handle: 0,
            sends_finished: 0,
        });
    }

    fn remove_last_qp(&mut self) {
        self.sends.pop();
    }

    fn post_sends(&mut self, qps: Range<usize>, lists: u32, sends: Sends) {
        match send_elements(sends.inline) {
            3 => self.post_lists::<3>(qps, lists, sends),
            4 => self.post_lists::<4>(qps, lists, sends),
            16 => self.post_lists::<16>(qps, lists, sends),
            other => panic!("the floor has no loop for {other} elements"),
        }
    }

    fn post_receives(&mut self, lists: u32, list: u32) {
        for _ in 0..lists {
            if self.shared {
                (0..list).for_each(|_| self.receives.store::<SRQ_ELEMENTS>());
                // SAFETY: the record is our own mapping; here it stands for the producer counters.
                unsafe { self.receives.record.start().cast::<u64>().write_volatile(1) };
            } else {
                (0..list).for_each(|_| self.receives.store::<1>());
                self.receives.ring(self.page, doorbell_offset::ROCE_RQ, 1);
            }
        }
    }

    fn poll(&mut self, total: u32, at_once: u32) {
        // A driver saves its doorbell while more completions wait.
        let at_once = at_once.max(32).min(total);
        for _ in 0..total.div_ceil(at_once) {
            for _ in 0..at_once {
                // SAFETY: `next` gives a place in our own mapping.
                black_box(unsafe { self.cq.next::<[u64; CQE_SIZE / 8]>().read() });
            }
            self.cq.ring(self.page, doorbell_offset::CQ, 1);
        }
    }

    fn poll_empty(&mut self, times: u32) {
        for _ in 0..times {
            // SAFETY: this is the start of our own mapping.
            unsafe { self.cq.memory.start().read_volatile() };
        }
    }
}
