//! As many bytes as a driver must store and load, and the same fences, with
//! nothing checked and nothing remembered. The bytes themselves are nonsense.

use std::hint::black_box;
use std::ops::Range;
use std::ptr::NonNull;

use qedr_os_linux::raw::Mapping;
use qedr_ring::barrier;
use qedr_ring::hsi::limits::{CQE_SIZE, ELEMENT_SIZE, PAGE_SIZE};
use qedr_ring::hsi::{DPM_FLUSH_INTERVAL, doorbell_offset};

use super::{CQ_DEPTH, Contender, QpSpec, Receives, Sends};
use crate::card::{Finished, Qp, Ring, card};
use crate::kernel::new_doorbell_page;
use crate::shape::Shape;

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

    /// Stores a WQE whose size is not known ahead.
    #[inline(always)]
    fn store_elements(&mut self, elements: usize) {
        for _ in 0..elements {
            // SAFETY: `next` gives room in our own mapping.
            unsafe { self.next::<[u64; 2]>().write([1, 2]) };
        }
        barrier::to_device();
    }

    #[inline(always)]
    fn load_cqe(&mut self) {
        // SAFETY: `next` gives a place in our own mapping.
        black_box(unsafe { self.next::<[u64; CQE_SIZE / 8]>().read() });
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

// SAFETY: the doorbell page is this contender's own mapping, which no thread owns.
unsafe impl Send for Floor {}

/// A driver saves its CQ doorbell while more completions wait.
const CQES_PER_DOORBELL: u32 = 32;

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
        let body = if !sends.shape.inline {
            ELEMENTS * ELEMENT_SIZE
        } else {
            (ELEMENTS - HEADER_ELEMENTS) * ELEMENT_SIZE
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

    #[inline(always)]
    fn post_receive_lists<const ELEMENTS: usize>(&mut self, lists: u32, list: u32) {
        for _ in 0..lists {
            (0..list).for_each(|_| self.receives.store::<ELEMENTS>());
            if self.shared {
                // SAFETY: the record is our own mapping; here it stands for the producer counters.
                unsafe { self.receives.record.start().cast::<u64>().write_volatile(1) };
            } else {
                self.receives.ring(self.page, doorbell_offset::ROCE_RQ, 1);
            }
        }
    }
}

/// Every WQE on a send queue starts with two elements.
const HEADER_ELEMENTS: usize = 2;

#[inline(always)]
fn send_elements(shape: Shape) -> usize {
    let sges = if shape.inline { 0 } else { shape.pieces };
    let inline = (shape.inline_bytes() as usize).div_ceil(ELEMENT_SIZE);
    HEADER_ELEMENTS + usize::from(shape.opcode.is_atomic()) + usize::from(sges) + inline
}

impl Contender for Floor {
    fn add_qp(&mut self, spec: QpSpec) {
        let QpSpec {
            depth,
            sges,
            inline,
            shared,
            ..
        } = spec;
        let bytes = |elements: usize| depth as usize * elements * ELEMENT_SIZE;
        let payload = (inline as usize).div_ceil(ELEMENT_SIZE).max(sges as usize);
        self.sends
            .push(Queue::new(bytes(HEADER_ELEMENTS + payload)));
        self.receives = Queue::new(bytes(sges as usize + usize::from(shared)));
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
        match send_elements(sends.shape) {
            2 => self.post_lists::<2>(qps, lists, sends),
            3 => self.post_lists::<3>(qps, lists, sends),
            4 => self.post_lists::<4>(qps, lists, sends),
            5 => self.post_lists::<5>(qps, lists, sends),
            6 => self.post_lists::<6>(qps, lists, sends),
            16 => self.post_lists::<16>(qps, lists, sends),
            other => panic!("the floor has no loop for {other} elements"),
        }
    }

    fn post_mix(&mut self, shapes: &[Shape], list: u32) {
        let queue = &mut self.sends[0];
        for shapes in shapes.chunks(list as usize) {
            for &shape in shapes {
                queue.store_elements(send_elements(shape));
            }
            queue.ring(self.page, doorbell_offset::SQ, 1);
        }
    }

    fn post_receives(&mut self, lists: u32, Receives { list, sges }: Receives) {
        // A shared receive has a header.
        match sges + u32::from(self.shared) {
            1 => self.post_receive_lists::<1>(lists, list),
            2 => self.post_receive_lists::<2>(lists, list),
            3 => self.post_receive_lists::<3>(lists, list),
            other => panic!("the floor has no loop for {other} elements"),
        }
    }

    fn poll(&mut self, Finished { cqes, .. }: Finished, _at_once: u32) {
        for done in (0..cqes).step_by(CQES_PER_DOORBELL as usize) {
            (0..CQES_PER_DOORBELL.min(cqes - done)).for_each(|_| self.cq.load_cqe());
            self.cq.ring(self.page, doorbell_offset::CQ, 1);
        }
    }

    fn serve(&mut self, turns: u32) {
        let sends = &mut self.sends[0];
        for turn in 1..=turns {
            self.cq.load_cqe();
            if turn.is_multiple_of(CQES_PER_DOORBELL) {
                self.cq.ring(self.page, doorbell_offset::CQ, 1);
            }
            self.receives.store::<1>();
            self.receives.ring(self.page, doorbell_offset::ROCE_RQ, 1);
            sends.store::<{ HEADER_ELEMENTS + 2 }>();
            sends.ring(self.page, doorbell_offset::SQ, 1);
        }
    }

    fn poll_empty(&mut self, times: u32) {
        for _ in 0..times {
            // SAFETY: this is the start of our own mapping.
            unsafe { self.cq.memory.start().read_volatile() };
        }
    }
}
