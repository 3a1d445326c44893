//! Fast registration and invalidation, by the bare-metal driver on the model. The peer must reach
//! exactly the bytes that a valid key opens, and no others.

#![no_main]

use arbitrary::Arbitrary;
use qedr_os_bare::ring::hsi::RequesterStatus;
use qedr_os_bare::ring::{Failure, KeyRequest, Operation, Payload, Remote, SendRequest};
use qedr_os_bare::{Access, Buffer, FastRegion, Page, QpSettings, Span};
use qedr_testbed::{Endpoint, Fault, Host, Settings, Testbed};

const MAX_ACTIONS: usize = 40;
const PAGE: usize = size_of::<Page>();
const MEMORY_PAGES: usize = 48;
const BUFFER_PAGES: usize = 3;
const MESSAGE_SIZE: usize = 256;

#[derive(Arbitrary, Debug)]
enum Action {
    /// Invalidates the region's key if it is valid, and registers the next.
    Register {
        span: Extent,
        writable: bool,
        readable: bool,
        discard: bool,
    },
    Invalidate {
        by_peer: bool,
    },
    /// The peer uses the key that is `age` registrations old.
    Transfer {
        write: bool,
        age: u8,
        offset: i16,
        length: u8,
    },
    /// Destroys the region, and creates another.
    Replace {
        max_pages: u8,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Extent {
    Small {
        address: u64,
        length: u16,
    },
    Any {
        address: u64,
        length: u64,
        page_size: u32,
    },
}

/// What a valid key opens.
#[derive(Clone, Copy)]
struct Window {
    span: Span,
    writable: bool,
    readable: bool,
}

struct Slot<'a, 'h> {
    region: FastRegion<'a, &'h Host<'h>>,
    window: Option<Window>,
}

struct Bench<'a, 'h> {
    testbed: &'a Testbed<'h>,
    near: Endpoint<'a, 'h>,
    far: Endpoint<'a, 'h>,
    /// The memory behind every region, and what it should hold.
    buffer: Buffer<'a, &'h Host<'h>>,
    expected: Vec<u8>,
    id: u64,
}

fn privileged(settings: &mut QpSettings) {
    (
        settings.privileged,
        settings.send_depth,
        settings.receive_depth,
    ) = (true, 2, 1);
}

impl Bench<'_, '_> {
    fn change_key(&mut self, request: KeyRequest, publish: bool) -> Result<(), Fault> {
        // SAFETY: the buffer and the page list outlive every run of the cards.
        unsafe { self.far.qp.stage_key(&request.signaled(true)) }?;
        if !publish {
            self.far.qp.discard_sends();
            return Ok(());
        }
        self.far.qp.publish_sends();
        self.testbed.run()?;
        self.far.completion(self.id).map(drop)
    }

    fn request(&mut self, operation: Operation, length: usize) -> Result<(), Fault> {
        let sges = [self.near.region.sge(0, length as u32)];
        let request = SendRequest::new(self.id, operation, Payload::Sges(&sges));
        // SAFETY: the region outlives every run of the cards, and is reached only by copying.
        unsafe { self.near.qp.post_send(&request.signaled(true)) }?;
        self.testbed.run()?;
        self.near.completion(self.id).map(drop)
    }

    fn invalidate(&mut self, slot: &mut Slot, by_peer: bool) -> Result<(), Fault> {
        let Some(window) = slot.window.take() else {
            return Ok(());
        };
        if !(by_peer && (window.readable || window.writable)) {
            return self.change_key(slot.region.invalidate(self.id), true);
        }
        // SAFETY: it has no buffer.
        unsafe { self.far.qp.post_receive(self.id, &[]) }?;
        self.request(Operation::send_with_invalidate(slot.region.key()), 0)?;
        let received = self.far.completion(self.id)?;
        assert_eq!(received.invalidated_key(), Some(slot.region.key()));
        Ok(())
    }

    fn register(&mut self, slot: &mut Slot, window: Window, discard: bool) -> Result<(), Fault> {
        self.invalidate(slot, false)?;
        let right = |on, right| if on { right } else { Access::LOCAL_READ };
        let access = right(window.writable, Access::LOCAL_WRITE | Access::REMOTE_WRITE)
            | right(window.readable, Access::REMOTE_READ);
        let key = slot.region.key();
        // SAFETY: the last registration has been invalidated.
        match unsafe {
            slot.region
                .map(self.id, window.span, self.buffer.pages(), access)
        } {
            // Larger pages would open memory beyond the buffer.
            Ok(request) if discard || window.span.page_size != PAGE as u32 => {
                self.change_key(request, false)?;
                slot.region.undo_map();
            }
            Ok(request) => {
                self.change_key(request, true)?;
                slot.window = Some(window);
            }
            Err(refusal) => assert!(!refusal.to_string().is_empty()),
        }
        assert_eq!(slot.region.key() != key, slot.window.is_some());
        Ok(())
    }

    fn transfer(
        &mut self,
        slot: &Slot,
        write: bool,
        age: u8,
        offset: i64,
        length: usize,
    ) -> Result<(), Fault> {
        let Remote { address, key } = slot.region.remote(offset.cast_unsigned());
        let key = key & !0xff | u32::from((key as u8).wrapping_sub(age));
        let allowed = slot.window.filter(|window| {
            let right = if write {
                window.writable
            } else {
                window.readable
            };
            right && age == 0 && offset >= 0 && offset as u64 + length as u64 <= window.span.length
        });
        let operation = if write {
            Operation::write
        } else {
            Operation::read
        };
        self.near.fill(0, length, self.id)?;
        let outcome = self.request(operation(Remote { address, key }), length);
        let Some(window) = allowed else {
            let denied = Failure::Requester(RequesterStatus::REMOTE_ACCESS);
            assert!(
                matches!(outcome, Err(Fault::Completion(failure)) if failure == denied),
                "{outcome:?}"
            );
            return self.reconnect();
        };
        outcome?;
        let start = window.span.address as usize % PAGE + offset as usize;
        let (expected, message) = (
            &mut self.expected[start..][..length],
            &mut [0; MESSAGE_SIZE][..length],
        );
        self.near.region.read(0, message)?;
        if write {
            expected.copy_from_slice(message);
        }
        assert_eq!(message, expected);
        Ok(())
    }

    /// Replaces the queue pairs, which a denied request has failed.
    fn reconnect(&mut self) -> Result<(), Fault> {
        for end in [&mut self.near, &mut self.far] {
            let mut settings = QpSettings::new(end.pd);
            privileged(&mut settings);
            let new = end.device.create_qp(&settings, &mut end.cq, None)?;
            std::mem::replace(&mut end.qp, new).destroy(&mut [&mut end.cq])?;
        }
        Testbed::connect(&mut self.near.qp, &mut self.far.qp)
    }
}

fn play(testbed: &Testbed, actions: &[(bool, Action)]) -> Result<(), Fault> {
    let devices = testbed.open()?;
    let [near, far] = Endpoint::pair(&devices, MESSAGE_SIZE, privileged)?;
    let (device, pd) = (far.device, far.pd);
    let (mut buffer, expected) = (
        device.create_buffer(BUFFER_PAGES * PAGE)?,
        vec![0; BUFFER_PAGES * PAGE],
    );
    buffer.write(0, &expected)?;
    let mut bench = Bench {
        testbed,
        near,
        far,
        buffer,
        expected,
        id: 0,
    };
    let new_slot = |max_pages| {
        let region = device.create_fast_region(pd, max_pages);
        region.map(|region| Slot {
            region,
            window: None,
        })
    };
    let mut slots = [new_slot(1)?, new_slot(BUFFER_PAGES as u32)?];

    for (second, action) in actions.iter().take(MAX_ACTIONS) {
        let slot = &mut slots[usize::from(*second)];
        bench.id += 1;
        match *action {
            Action::Register {
                span,
                writable,
                readable,
                discard,
            } => {
                let span = match span {
                    Extent::Small { address, length } => Span {
                        address,
                        length: length.into(),
                        page_size: PAGE as u32,
                    },
                    Extent::Any {
                        address,
                        length,
                        page_size,
                    } => Span {
                        address,
                        length,
                        page_size,
                    },
                };
                bench.register(
                    slot,
                    Window {
                        span,
                        writable,
                        readable,
                    },
                    discard,
                )?;
            }
            Action::Invalidate { by_peer } => bench.invalidate(slot, by_peer)?,
            // A transfer of no bytes needs no key.
            Action::Transfer {
                write,
                age,
                offset,
                length,
            } => {
                bench.transfer(slot, write, age % 4, offset.into(), usize::from(length) + 1)?;
            }
            Action::Replace { max_pages } => {
                if let Ok(new) = new_slot(max_pages.into()) {
                    std::mem::replace(slot, new).region.destroy()?;
                }
            }
        }
    }

    let mut found = vec![0; bench.expected.len()];
    bench.buffer.read(0, &mut found)?;
    assert!(found == bench.expected, "a write went astray");
    for slot in slots {
        slot.region.destroy()?;
    }
    bench.near.destroy()?;
    bench.far.destroy()
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(bool, Action)>)| {
    let mut settings = Settings::default();
    settings.coherent = input.0;
    let mut memory = vec![Page::ZERO; MEMORY_PAGES];
    play(&Testbed::new(&mut memory, &settings).unwrap(), &input.1).unwrap();
});
