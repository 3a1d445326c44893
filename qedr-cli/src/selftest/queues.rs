//! Batches, shared queues, XRC and events.

use anyhow::{Context as _, Result, ensure};
use qedr_os_linux::{Arm, Cq, EventKind, Opcode, Operation, Request, Srq};
use rustix::event::{PollFd, PollFlags};

use super::loopback::{DEPTH, Loopback, compare, pattern, succeeded};
use super::transfers::each_length;

const SHORT: usize = 100;

/// Enough for every ring to wrap several times.
pub fn batches(link: &mut Loopback) -> Result<String> {
    const ROUNDS: usize = 64;
    const EACH: usize = DEPTH as usize;
    let (mut sources, mut sinks) = (link.pd.buffers(EACH, SHORT)?, link.pd.buffers(EACH, SHORT)?);
    for round in 0..ROUNDS {
        let serials = round * EACH..(round + 1) * EACH;
        let (mut receives, mut sends) = (link.far.receive_batch(), link.near.batch());
        for ((serial, sink), mut source) in
            serials.clone().zip(sinks.drain(..)).zip(sources.drain(..))
        {
            receives.push(serial as u64, sink)?;
            source.set(&pattern(serial, SHORT))?;
            let request = Request::new(serial as u64, Operation::send(), source);
            sends.push(if serial + 1 == serials.end {
                request
            } else {
                request.unsignaled()
            })?;
        }
        receives.publish();
        sends.publish();
        sources.extend(succeeded(link.next_near()?, Opcode::Send)?.into_buffers());
        ensure!(
            sources.len() == EACH,
            "{} of {EACH} sends completed",
            sources.len()
        );
        for serial in serials {
            let mut completion = succeeded(link.next_far()?, Opcode::Receive)?;
            let sink = completion.take_buffer().context("no buffer came back")?;
            compare(&sink, &pattern(serial, SHORT))
                .with_context(|| format!("in message {serial}"))?;
            sinks.push(sink);
        }
    }
    Ok(format!(
        "{} sends, {EACH} to a doorbell and a completion",
        ROUNDS * EACH
    ))
}

fn switch_to_srq(link: &mut Loopback) -> Result<Srq> {
    let srq = link.pd.create_srq(DEPTH, 1)?;
    link.replace(
        link.pd.qp(&link.near_cq).create()?,
        link.pd.qp(&link.far_cq).srq(&srq).create()?,
    )?;
    Ok(srq)
}

fn send_through(link: &mut Loopback, srq: &mut Srq, xrc_number: u32, bytes: &[u8]) -> Result<()> {
    srq.receive(0, link.pd.buffer(bytes.len().max(1))?)?;
    let request = Request::new(0, Operation::send(), link.buffer_of(bytes)?);
    link.run(request.via_srq(xrc_number), Opcode::Send)?;
    link.expect_message(bytes, None)
}

pub fn shared(link: &mut Loopback) -> Result<String> {
    let mut srq = switch_to_srq(link)?;
    each_length(link, |link, bytes| send_through(link, &mut srq, 0, bytes))
}

pub fn limit_event(link: &mut Loopback) -> Result<String> {
    const LIMIT: u32 = DEPTH / 2;
    let mut srq = switch_to_srq(link)?;
    for buffer in link.pd.buffers(DEPTH as usize, SHORT)? {
        srq.receive(0, buffer)?;
    }
    srq.set_limit(LIMIT)?;
    for _ in 0..DEPTH {
        link.run(
            Request::inline(0, Operation::send(), b"take one"),
            Opcode::Send,
        )?;
    }
    loop {
        let event = link.pd.context().wait_event(link.timeout)?;
        if event.source == Some(srq.event_source()) {
            ensure!(
                event.kind == EventKind::SrqLimitReached,
                "{:?} came in its place",
                event.kind
            );
            return Ok(format!("it came with a limit of {LIMIT} in {DEPTH}"));
        }
    }
}

pub fn xrc(link: &mut Loopback) -> Result<String> {
    let domain = link.pd.context().create_xrc_domain()?;
    let create = || link.pd.create_xrc_srq(&domain, &link.far_cq, DEPTH, 1);
    let mut srqs = [create()?, create()?];
    link.replace(
        link.pd.qp(&link.near_cq).create_xrc_initiator()?,
        domain.create_target()?,
    )?;
    let messages = each_length(link, |link, bytes| {
        srqs.iter_mut()
            .try_for_each(|srq| send_through(link, srq, srq.number(), bytes))
    })?;
    Ok(format!("{messages}, to each of {} SRQs", srqs.len()))
}

pub fn completion_events(link: &mut Loopback) -> Result<String> {
    for arm in [Arm::Any, Arm::Solicited, Arm::Any] {
        let bytes = pattern(0, SHORT);
        link.far.receive(0, link.pd.buffer(SHORT)?)?;
        ensure!(
            link.far_cq.poll_or_arm(arm)?.is_none(),
            "a completion came before its message"
        );
        let request = Request::inline(0, Operation::send(), &bytes);
        link.run(
            if arm == Arm::Any {
                request
            } else {
                request.solicited()
            },
            Opcode::Send,
        )?;
        ensure!(
            wakes(&link.far_cq, link)?,
            "no event came within {:?} of arming for {arm:?}",
            link.timeout
        );
        link.expect_message(&bytes, None)?;
    }
    Ok("for any completion, and for a solicited one".into())
}

fn wakes(cq: &Cq, link: &Loopback) -> Result<bool> {
    let mut waits = [PollFd::new(cq, PollFlags::IN)];
    Ok(rustix::event::poll(&mut waits, Some(&link.timeout.try_into()?))? == 1)
}
