//! Lists of buffers, linked through their records.

use std::fmt::{self, Debug, Formatter};
use std::mem::MaybeUninit;
use std::slice;

use qedr_ring::Sge;

use super::record::{Link, Record};
use crate::Buffer;

/// How much of a buffer a request offers to the card.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Length,
    Capacity,
}

impl Record {
    #[inline]
    pub(super) fn sge(&self, extent: Extent) -> Sge {
        match extent {
            Extent::Length => self.sge,
            Extent::Capacity => Sge {
                length: self.capacity,
                ..self.sge
            },
        }
    }
}

/// Buffers on their way into a request or back from the card, as an iterator that owns them.
///
/// It is made from one buffer, an array or an iterator, and allocates nothing.
#[derive(Default)]
pub struct Buffers(Link);

// SAFETY: a list owns its records, as their buffers did.
unsafe impl Send for Buffers {}
// SAFETY: as above.
unsafe impl Sync for Buffers {}

impl Buffers {
    /// Whether there is none left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn records(&self) -> impl Iterator<Item = &Record> {
        // SAFETY: the list owns every record that it links, and is borrowed.
        let follow = |link: Link| link.map(|record| unsafe { record.as_ref() });
        std::iter::successors(follow(self.0), move |record| follow(record.next))
    }

    /// Runs `visit` on each record, and returns the last.
    #[inline]
    fn walk(&mut self, mut visit: impl FnMut(&mut Record)) -> Option<&mut Record> {
        let mut link = self.0?;
        loop {
            // SAFETY: the list owns every record that it links, and is borrowed exclusively.
            let record = unsafe { link.as_mut() };
            visit(record);
            match record.next {
                Some(next) => link = next,
                None => return Some(record),
            }
            std::hint::cold_path();
        }
    }

    /// Puts all of `front` before these.
    #[inline]
    pub(crate) fn prepend(&mut self, mut front: Self) {
        if let Some(last) = front.walk(|_| ()) {
            last.next = self.0;
            self.0 = front.0.take();
        }
    }

    /// The buffer's SGE, if there is exactly one.
    #[inline]
    pub(crate) fn only(&self, extent: Extent) -> Option<Sge> {
        let first = self.records().next()?;
        first.next.is_none().then(|| first.sge(extent))
    }

    /// The buffers' SGEs and then `last`, or their count if `room` is too small.
    #[inline(always)]
    pub(crate) fn describe<'a>(
        &self,
        room: &'a mut [MaybeUninit<Sge>],
        extent: Extent,
        last: Option<Sge>,
    ) -> Result<&'a [Sge], usize> {
        let mut count = 0;
        for sge in self.records().map(|record| record.sge(extent)).chain(last) {
            let Some(place) = room.get_mut(count) else {
                std::hint::cold_path();
                return Err(self.records().count() + usize::from(last.is_some()));
            };
            place.write(sge);
            count += 1;
        }
        // SAFETY: the loop wrote that many.
        Ok(unsafe { slice::from_raw_parts(room.as_ptr().cast(), count) })
    }

    /// The sum of their lengths.
    #[cfg(feature = "tokio")]
    pub(crate) fn length(&self) -> usize {
        self.records()
            .map(|record| record.sge.length as usize)
            .sum()
    }

    /// Shares out a message's `length`, which comes from a CQE and may exceed the capacity.
    #[inline]
    pub(crate) fn set_received(&mut self, mut length: u32) {
        self.walk(|record| {
            record.sge.length = length.min(record.capacity);
            length -= record.sge.length;
        });
    }

    #[cold]
    #[inline(never)]
    fn free(mut self) {
        self.by_ref().for_each(drop);
    }
}

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        // SAFETY: each link was a buffer, and the next line takes this one out of the list.
        let mut first = unsafe { Buffer::from_record(self.0?) };
        self.0 = first.record_mut().next.take();
        Some(first)
    }
}

impl Drop for Buffers {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            Self(self.0.take()).free();
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Some(buffer.into_record()))
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    #[inline]
    fn from(buffers: [Buffer; N]) -> Self {
        buffers.into_iter().collect()
    }
}

impl FromIterator<Buffer> for Buffers {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let mut list = Self::default();
        let mut end = &mut list.0;
        for buffer in buffers {
            let record = end.insert(buffer.into_record());
            // SAFETY: the list now owns the record, and is borrowed exclusively.
            end = unsafe { &mut record.as_mut().next };
        }
        list
    }
}

impl Debug for Buffers {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.records()).finish()
    }
}
