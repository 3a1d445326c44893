//! Copies of what programs have posted, so that one system call reads many WQEs or small buffers.
//!
//! A copy also holds bytes that have not been posted yet. So copies are kept only within one round
//! of the card's work, from after its packets and doorbells have been taken.

use std::collections::VecDeque;

use qedr_model::BusError;

/// Copying this much costs little beside the call.
const COPY_SIZE: usize = 1024;
/// No page is smaller. A copy stays in its page, so it fails only where the plain read would.
const PAGE: u64 = 4096;
/// A ring, and each buffer of a request.
const MAX_COPIES: usize = 5;

struct Piece {
    address: u64,
    len: usize,
    bytes: [u8; COPY_SIZE],
}

impl Piece {
    fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes[..self.len].get(start..)?.get(..len)
    }
}

#[derive(Default)]
pub struct ReadAhead {
    is_on: bool,
    /// The newest first.
    copies: VecDeque<Piece>,
}

impl ReadAhead {
    /// Until [`stop`](Self::stop), the card must get no packet or doorbell that is newer than this.
    pub fn start(&mut self) {
        self.is_on = true;
    }

    pub fn stop(&mut self) {
        self.is_on = false;
        self.forget();
    }

    pub(super) fn forget(&mut self) {
        self.copies.clear();
    }

    /// Fills `buffer` from a copy, or through `fetch`.
    pub(super) fn read(
        &mut self,
        address: u64,
        buffer: &mut [u8],
        fetch: impl FnOnce(u64, &mut [u8]) -> Result<(), BusError>,
    ) -> Result<(), BusError> {
        let wanted = buffer.len();
        if let Some(bytes) = self
            .copies
            .iter()
            .find_map(|copy| copy.get(address, wanted))
        {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        let len = COPY_SIZE.min((PAGE - address % PAGE) as usize);
        if !self.is_on || wanted >= len {
            return fetch(address, buffer);
        }
        let mut bytes = [0; COPY_SIZE];
        fetch(address, &mut bytes[..len])?;
        buffer.copy_from_slice(&bytes[..wanted]);
        self.copies.truncate(MAX_COPIES - 1);
        self.copies.push_front(Piece {
            address,
            len,
            bytes,
        });
        Ok(())
    }
}

#[test]
fn neighbours_share_a_fetch_that_stays_in_its_page() {
    let mut ahead = ReadAhead::default();
    let mut fetches = Vec::new();
    let mut read = |ahead: &mut ReadAhead, address: u64| {
        let mut buffer = [0; 16];
        let fetch = |from: u64, room: &mut [u8]| {
            fetches.push((from, room.len()));
            room.iter_mut()
                .zip(from..)
                .for_each(|(to, n)| *to = n as u8);
            Ok(())
        };
        ahead.read(address, &mut buffer, fetch).unwrap();
        assert!(buffer.into_iter().eq((address..).take(16).map(|n| n as u8)));
    };
    ahead.start();
    for address in [0, 4000, 16, 1008, 4080, 1009, 4090] {
        read(&mut ahead, address);
    }
    ahead.stop();
    read(&mut ahead, 16);
    let expected = [(0, 1024), (4000, 96), (1009, 1024), (4090, 16), (16, 16)];
    assert_eq!(fetches, expected);
}
