//! The copies of inline data, with a fault waiting on each side of the caller's bytes.

use std::ptr;

use qedr_ring::{Operation, Payload, PostError, SendRequest, Simd};

use crate::roce;
use crate::support::rig::Rig;
use crate::support::wire::Work;

/// A page of bytes between two that may not be touched.
struct GuardedPage {
    mapping: *mut libc::c_void,
    size: usize,
}

impl GuardedPage {
    fn new() -> Self {
        // SAFETY: the calls make a new private mapping, and then use only its middle page.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let mapping = libc::mmap(ptr::null_mut(), 3 * size, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let page = mapping.byte_add(size);
            assert_eq!(
                libc::mprotect(page, size, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            // No byte is zero, so none can pass for padding.
            (0..size).for_each(|i| page.cast::<u8>().add(i).write((i % 251) as u8 + 1));
            Self { mapping, size }
        }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the middle page is readable, and nothing writes it.
        unsafe { std::slice::from_raw_parts(self.mapping.byte_add(self.size).cast(), self.size) }
    }
}

impl Drop for GuardedPage {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        unsafe { libc::munmap(self.mapping, 3 * self.size) };
    }
}

fn check_every_length_and_alignment(simd: Simd) {
    let (rig, page) = (Rig::new(), GuardedPage::new());
    let mut sq = rig.sender_with(&mut rig.cq(1), roce(4), |config| config.simd = simd);
    for length in 0..=256 {
        for gap in 0..32 {
            for start in [gap, page.size - length - gap] {
                let bytes = &page.bytes()[start..][..length];
                let request = SendRequest::new(0, Operation::send(), Payload::Inline(bytes));
                // SAFETY: the request has no buffers.
                unsafe { sq.queue.stage(&request) }.unwrap();
                let wqe = Work {
                    inline: Some(bytes.to_vec()),
                    ..Work::default()
                }
                .wqe(0);
                assert_eq!(
                    sq.ring.read(0, wqe.len()),
                    wqe,
                    "{length} bytes from {start}"
                );
                sq.queue.discard();
            }
        }
    }
}

#[test]
fn the_scalar_copy_is_right_and_reads_only_its_bytes() {
    check_every_length_and_alignment(Simd::NONE);
}

#[test]
fn the_vector_copy_gives_the_same_and_reads_only_its_bytes() {
    #[cfg(target_arch = "x86_64")]
    let has_vectors = is_x86_feature_detected!("ssse3");
    #[cfg(not(target_arch = "x86_64"))]
    let has_vectors = cfg!(target_arch = "aarch64");
    assert_eq!(Simd::detect().is_vector(), has_vectors);
    check_every_length_and_alignment(Simd::detect());
}

#[test]
fn pieces_give_the_same_as_their_sum_and_read_only_their_bytes() {
    let (rig, page) = (Rig::new(), GuardedPage::new());
    let mut sq = rig.sender(&mut rig.cq(1), 4);
    let lengths = || (0..=17).chain([24, 31, 85]);
    for (a, b) in lengths().flat_map(|a| lengths().map(move |b| (a, b))) {
        for c in lengths().chain([256 - a - b]) {
            let bytes = page.bytes();
            let pieces = [&bytes[..a], &bytes[page.size - b..], &bytes[..c]];
            let request = SendRequest::new(0, Operation::send(), Payload::InlinePieces(&pieces));
            // SAFETY: the request has no buffers.
            unsafe { sq.queue.stage(&request) }.unwrap();
            let wqe = Work {
                inline: Some(pieces.concat()),
                ..Work::default()
            }
            .wqe(0);
            assert_eq!(sq.ring.read(0, wqe.len()), wqe, "{a}, {b} and {c} bytes");
            sq.queue.discard();
        }
    }
    let too_long = [&page.bytes()[..200], &page.bytes()[..57]];
    let request = SendRequest::new(0, Operation::send(), Payload::InlinePieces(&too_long));
    let (length, limit) = (257, 256);
    // SAFETY: as above.
    let refusal = unsafe { sq.queue.stage(&request) };
    assert_eq!(refusal, Err(PostError::InlineTooLong { length, limit }));
}
