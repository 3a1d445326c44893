//! A message of any size passes through the cards without their heap growing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use qedr_model_rig::*;

const GIBIBYTE: u32 = 1 << 30;
/// Where the large region lies on the bus.
const STREAM: u64 = 1 << 48;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract, which is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had this block from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Memory with a region that is not stored: reads make its bytes up, and writes are checked.
struct Streaming {
    ram: Ram,
    /// The region repeats this, whose length is a prime so that no packet passes for a neighbour.
    cycle: Vec<u8>,
    written: u64,
}

impl Streaming {
    const PERIOD: usize = 1_000_003;

    fn new() -> Self {
        let (ram, cycle) = (Ram::new(BASE, 1 << 20), pattern(1, Self::PERIOD).repeat(2));
        Self {
            ram,
            cycle,
            written: 0,
        }
    }

    fn bytes(&self, offset: u64, length: usize) -> &[u8] {
        &self.cycle[(offset % Self::PERIOD as u64) as usize..][..length]
    }
}

impl Bus for Streaming {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), BusError> {
        let Some(offset) = address.checked_sub(STREAM) else {
            return self.ram.read(address, buffer);
        };
        buffer.copy_from_slice(self.bytes(offset, buffer.len()));
        Ok(())
    }

    fn write(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let Some(offset) = address.checked_sub(STREAM) else {
            return self.ram.write(address, data);
        };
        assert!(
            data == self.bytes(offset, data.len()),
            "wrong bytes at {offset}"
        );
        self.written += data.len() as u64;
        Ok(())
    }
}

#[test]
fn a_gibibyte_is_written_and_read_without_an_allocation() {
    let [a, b] = [(); 2].map(|()| Node::on(Streaming::new(), Config::default()));
    let mut pair = Pair {
        a,
        b,
        link: Link::new(),
    }
    .rc(false, |qp| qp.mtu = Some(4096));
    let [local, remote] = [&mut pair.a, &mut pair.b].map(|node| {
        let mapping = Mapping::Contiguous { address: STREAM };
        node.register(&RegionParams::new(
            node.pd,
            0,
            GIBIBYTE.into(),
            mapping,
            Access::ALL,
        ))
    });
    let mut transfer = |length| {
        pair.a.post(Wqe::write(&[local.part(0, length)], remote));
        pair.a.post(Wqe::read(remote, &[local.part(0, length)]));
        (pair.a.card.bus_mut().written, pair.b.card.bus_mut().written) = (0, 0);
        let before = ALLOCATIONS.get();
        pair.settle();
        let allocations = ALLOCATIONS.get() - before;
        assert_eq!(
            pair.a.outcomes().last(),
            Some(&(pair.a.sq.wqes, status::OK))
        );
        assert_eq!(
            [pair.a.card.bus().written, pair.b.card.bus().written],
            [length.into(); 2]
        );
        allocations
    };
    assert_ne!(
        transfer(1 << 20),
        0,
        "the first message makes the cards' queues"
    );
    assert_eq!(transfer(GIBIBYTE), 0);
}
