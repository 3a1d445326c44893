//! Each kind of request, with its bytes verified.

use anyhow::{Context as _, Result, ensure};
use qedr_os_linux::{Access, Buffers, ExposedMemory, Opcode, Operation, Remote, Request};

use super::loopback::{
    Loopback, MAX_INLINE, MAX_SGES, compare, contents, pattern, snapshot, succeeded,
};

/// Its bytes all differ, so that a swap shows.
const IMMEDIATE: u32 = 0x0102_03f4;
/// Bytes on each side of a write that must stay zero. It is odd, so that the write is not aligned.
const MARGIN: usize = 13;

/// Runs `step` on a message of each telling length.
pub fn each_length(
    link: &mut Loopback,
    mut step: impl FnMut(&mut Loopback, &[u8]) -> Result<()>,
) -> Result<String> {
    let lengths = link.lengths();
    for length in lengths {
        step(link, &pattern(length, length)).with_context(|| format!("with {length} bytes"))?;
    }
    let [shortest, .., longest] = lengths;
    Ok(format!(
        "{} messages of {shortest} to {longest} bytes",
        lengths.len()
    ))
}

fn sends(link: &mut Loopback, immediate: Option<u32>) -> Result<String> {
    let operation = immediate.map_or(Operation::send(), Operation::send_with_immediate);
    each_length(link, |link, bytes| {
        link.far.receive(0, link.pd.buffer(bytes.len() + MARGIN)?)?;
        link.run(
            Request::new(0, operation, link.buffer_of(bytes)?),
            Opcode::Send,
        )?;
        link.expect_message(bytes, immediate)
    })
}

pub fn send(link: &mut Loopback) -> Result<String> {
    sends(link, None)
}

pub fn send_with_immediate(link: &mut Loopback) -> Result<String> {
    sends(link, Some(IMMEDIATE))
}

/// Memory with room for a message between two margins.
struct Target(ExposedMemory);

impl Target {
    fn new(link: &Loopback, length: usize) -> Result<Self> {
        Ok(Self(link.pd.expose(
            length + 2 * MARGIN,
            Access::REMOTE_READ | Access::REMOTE_WRITE,
        )?))
    }

    fn remote(&self) -> Remote {
        let start = self.0.remote();
        Remote {
            address: start.address + MARGIN as u64,
            ..start
        }
    }

    fn expect(&self, bytes: &[u8]) -> Result<()> {
        compare(
            &snapshot(&self.0)?,
            &[&[0; MARGIN], bytes, &[0; MARGIN]].concat(),
        )
    }
}

/// A write's acknowledgement may come before its bytes are visible. A read's response cannot.
fn settle(link: &mut Loopback, target: &Target) -> Result<()> {
    let read = Request::new(0, Operation::read(target.remote()), link.pd.buffer(1)?);
    link.run(read, Opcode::Read).map(drop)
}

pub fn write(link: &mut Loopback) -> Result<String> {
    each_length(link, |link, bytes| {
        let target = Target::new(link, bytes.len())?;
        link.run(
            Request::new(0, Operation::write(target.remote()), link.buffer_of(bytes)?),
            Opcode::Write,
        )?;
        settle(link, &target)?;
        target.expect(bytes)
    })
}

pub fn write_with_immediate(link: &mut Loopback) -> Result<String> {
    each_length(link, |link, bytes| {
        let target = Target::new(link, bytes.len())?;
        let operation = Operation::write_with_immediate(target.remote(), IMMEDIATE);
        link.far.receive(0, [])?;
        link.run(
            Request::new(0, operation, link.buffer_of(bytes)?),
            Opcode::Write,
        )?;
        let notice = succeeded(link.next_far()?, Opcode::ReceiveWrite)?;
        let is_right =
            notice.immediate() == Some(IMMEDIATE) && notice.length() as usize == bytes.len();
        ensure!(is_right, "{notice:?} has the wrong immediate or length");
        target.expect(bytes)
    })
}

pub fn read(link: &mut Loopback) -> Result<String> {
    each_length(link, |link, bytes| {
        let mut target = Target::new(link, bytes.len())?;
        target.0.write_at(MARGIN, bytes)?;
        let request = Request::new(
            0,
            Operation::read(target.remote()),
            link.pd.buffer(bytes.len())?,
        );
        compare(
            &contents(link.run(request, Opcode::Read)?.into_buffers()),
            bytes,
        )
    })
}

pub fn inline(link: &mut Loopback) -> Result<String> {
    let target = Target::new(link, MAX_INLINE)?;
    for (length, buffer) in link
        .pd
        .buffers(MAX_INLINE + 1, MAX_INLINE)?
        .into_iter()
        .enumerate()
    {
        let mut bytes = pattern(length, length);
        link.far.receive(0, buffer)?;
        link.near
            .post(Request::inline(0, Operation::write(target.remote()), &bytes).unsignaled())?;
        link.run(Request::inline(0, Operation::send(), &bytes), Opcode::Send)?;
        link.expect_message(&bytes, None)
            .with_context(|| format!("in a send of {length} bytes"))?;
        bytes.resize(MAX_INLINE, 0);
        target
            .expect(&bytes)
            .with_context(|| format!("in a write of {length} bytes"))?;
    }
    Ok(format!(
        "a send and a write of each length up to {MAX_INLINE} bytes"
    ))
}

pub fn gather_and_scatter(link: &mut Loopback) -> Result<String> {
    const GATHERED: usize = 3001;
    let bytes = pattern(0, GATHERED * MAX_SGES);
    let pieces: Buffers = bytes
        .chunks(GATHERED)
        .map(|piece| link.buffer_of(piece))
        .collect::<Result<_>>()?;
    // These end at other places in the message than the pieces do.
    let places: Buffers = link
        .pd
        .buffers(MAX_SGES, GATHERED + MARGIN)?
        .into_iter()
        .collect();
    link.far.receive(0, places)?;
    link.run(Request::new(0, Operation::send(), pieces), Opcode::Send)?;
    link.expect_message(&bytes, None)?;
    Ok(format!(
        "{} bytes from {MAX_SGES} buffers into {MAX_SGES}",
        bytes.len()
    ))
}

pub fn fence(link: &mut Loopback) -> Result<String> {
    const LENGTH: usize = 64 << 10;
    let (old, new) = (pattern(0, LENGTH), pattern(1, LENGTH));
    let mut target = Target::new(link, LENGTH)?;
    target.0.write_at(MARGIN, &old)?;
    let read = Request::new(0, Operation::read(target.remote()), link.pd.buffer(LENGTH)?);
    let write = Request::new(0, Operation::write(target.remote()), link.buffer_of(&new)?);
    link.near.post(read.unsignaled())?;
    let mut completion = link.run(write.fenced(), Opcode::Write)?;
    compare(
        &completion.take_buffer().context("no buffer came back")?,
        &old,
    )?;
    settle(link, &target)?;
    target.expect(&new)?;
    Ok("a write waited for the read before it".into())
}

/// Runs each operation on a word, which must then have the value beside it.
fn atomics(
    link: &mut Loopback,
    first: u64,
    steps: impl FnOnce(Remote) -> [(Operation, u64); 2],
) -> Result<()> {
    let mut word = link.pd.expose(size_of::<u64>(), Access::REMOTE_ATOMIC)?;
    let mut before = first.to_ne_bytes();
    word.write_at(0, &before)?;
    for (operation, after) in steps(word.remote()) {
        let request = Request::new(0, operation, link.pd.buffer(size_of::<u64>())?);
        let completion = link.run(request, operation.opcode())?;
        compare(&contents(completion.into_buffers()), &before).context("in the old value")?;
        before = after.to_ne_bytes();
        compare(&snapshot(&word)?, &before).context("in the new value")?;
    }
    Ok(())
}

const FIRST: u64 = 0x0102_0304_0506_07f8;
const SECOND: u64 = 0x1112_1314_1516_1718;

pub fn compare_swap(link: &mut Loopback) -> Result<String> {
    atomics(link, FIRST, |at| {
        [
            (Operation::compare_swap(at, SECOND, 0), FIRST),
            (Operation::compare_swap(at, FIRST, SECOND), SECOND),
        ]
    })?;
    Ok("one that missed and one that matched".into())
}

pub fn fetch_add(link: &mut Loopback) -> Result<String> {
    atomics(link, FIRST, |at| {
        [
            (Operation::fetch_add(at, SECOND), FIRST + SECOND),
            (Operation::fetch_add(at, SECOND.wrapping_neg()), FIRST),
        ]
    })?;
    Ok("one that carried and one that wrapped".into())
}
