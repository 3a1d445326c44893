//! The objects that one end of a connection needs.

use qedr_os_bare::ring::Completion;
use qedr_os_bare::{Access, Cq, CqSettings, Pd, Qp, QpSettings, Region};

use crate::{Device, Fault, Host, Testbed};

/// Completions that two pages hold.
const CQ_DEPTH: u32 = 255;
/// The bytes that are filled or checked at a time.
const BLOCK_SIZE: usize = 256;

/// One end of a reliable connection.
#[non_exhaustive]
pub struct Endpoint<'a, 'h> {
    /// The device.
    pub device: &'a Device<'h>,
    /// The domain of the objects below.
    pub pd: Pd,
    /// Where everything completes.
    pub cq: Cq<'a, &'h Host<'h>>,
    /// The queue pair.
    pub qp: Qp<'a, &'h Host<'h>>,
    /// Memory that allows everything.
    pub region: Region<'a, &'h Host<'h>>,
}

impl<'a, 'h> Endpoint<'a, 'h> {
    /// Connects the two devices. Each end has a region of `size` bytes, and a
    /// queue pair whose settings `adjust` has seen.
    pub fn pair(
        [first, second]: &'a [Device<'h>; 2],
        size: usize,
        adjust: impl Fn(&mut QpSettings),
    ) -> Result<[Self; 2], Fault> {
        let (mut first, mut second) = (
            Self::new(first, size, &adjust)?,
            Self::new(second, size, &adjust)?,
        );
        Testbed::connect(&mut first.qp, &mut second.qp)?;
        Ok([first, second])
    }

    /// Like one end of a [`pair`](Self::pair), but not connected.
    pub fn new(
        device: &'a Device<'h>,
        size: usize,
        adjust: impl Fn(&mut QpSettings),
    ) -> Result<Self, Fault> {
        let pd = device.create_pd()?;
        let mut cq_settings = CqSettings::default();
        cq_settings.depth = CQ_DEPTH;
        let mut cq = device.create_cq(&cq_settings)?;
        let mut qp_settings = QpSettings::new(pd);
        adjust(&mut qp_settings);
        let qp = device.create_qp(&qp_settings, &mut cq, None)?;
        let region = device.create_region(pd, size, Access::ALL)?;
        Ok(Self {
            device,
            pd,
            cq,
            qp,
            region,
        })
    }

    /// Destroys the objects.
    pub fn destroy(mut self) -> Result<(), Fault> {
        self.qp.destroy(&mut [&mut self.cq])?;
        self.cq.destroy()?;
        self.region.destroy()?;
        Ok(self.device.destroy_pd(self.pd)?)
    }

    /// Takes the next completion, which must be the success of the request `id`.
    pub fn completion(&mut self, id: u64) -> Result<Completion, Fault> {
        let completion = self
            .cq
            .try_next()?
            .ok_or(Fault::Unexpected("a completion is missing"))?;
        completion.result()?;
        Fault::unless(completion.id() == id, "a completion has the wrong id")?;
        Ok(completion)
    }

    /// The byte at `position` in the message `seed`. No page of it repeats an earlier one.
    pub fn pattern(seed: u64, position: usize) -> u8 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (seed.rotate_left(u32::BITS) ^ position as u64).wrapping_mul(GOLDEN_RATIO);
        mixed.to_be_bytes()[0]
    }

    /// Puts the first `length` bytes of the message `seed` in the region at `offset`.
    pub fn fill(&mut self, offset: usize, length: usize, seed: u64) -> Result<(), Fault> {
        for (start, size, block) in blocks(length, seed) {
            self.region.write(offset + start, &block[..size])?;
        }
        Ok(())
    }

    /// Checks that the region holds what [`fill`](Self::fill) would put there.
    pub fn verify(&self, offset: usize, length: usize, seed: u64) -> Result<(), Fault> {
        verify(length, seed, |start, bytes| {
            Ok(self.region.read(offset + start, bytes)?)
        })
    }
}

/// Checks the bytes that `read` gives against the message `seed`.
pub(crate) fn verify(
    length: usize,
    seed: u64,
    read: impl Fn(usize, &mut [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut found = [0; BLOCK_SIZE];
    for (start, size, block) in blocks(length, seed) {
        read(start, &mut found[..size])?;
        Fault::unless(
            found[..size] == block[..size],
            "the bytes that arrived are not those sent",
        )?;
    }
    Ok(())
}

/// Where each block of a message starts, how much of it counts, and its bytes.
fn blocks(length: usize, seed: u64) -> impl Iterator<Item = (usize, usize, [u8; BLOCK_SIZE])> {
    (0..length).step_by(BLOCK_SIZE).map(move |start| {
        let block = core::array::from_fn(|index| Endpoint::pattern(seed, start + index));
        (start, BLOCK_SIZE.min(length - start), block)
    })
}
