//! Requests that must fail, and in the right way.

use anyhow::{Result, ensure};
use qedr_os_linux::{
    Access, Completion, Failure, Operation, Request, RequesterStatus, ResponderStatus,
};

use super::loopback::{DEPTH, Loopback, compare, pattern, snapshot};

const LENGTH: usize = 64;

fn expect_failure(completion: &Completion, id: u64, failure: Failure) -> Result<()> {
    let is_right = completion.id() == id && completion.result() == Err(failure);
    ensure!(
        is_right,
        "{completion:?} came in place of {failure:?} for request {id}"
    );
    Ok(())
}

pub fn flush(link: &mut Loopback) -> Result<String> {
    let ids = 0..u64::from(DEPTH);
    // The peer neither sends nor receives, so none of these can finish.
    for id in ids.clone() {
        link.near.receive(id, [])?;
        link.near
            .post(Request::inline(id, Operation::send(), b"unheard").unsignaled())?;
    }
    link.near.disconnect()?;
    let completions = (0..2 * DEPTH)
        .map(|_| link.next_near())
        .collect::<Result<Vec<_>>>()?;
    let (receives, sends): (Vec<_>, Vec<_>) = completions
        .iter()
        .partition(|each| each.opcode().is_receive());
    ensure!(
        receives.len() == sends.len(),
        "{} receives and {} sends came back",
        receives.len(),
        sends.len()
    );
    for ((id, receive), send) in ids.zip(receives).zip(sends) {
        expect_failure(receive, id, Failure::Responder(ResponderStatus::FLUSHED))?;
        expect_failure(send, id, Failure::Requester(RequesterStatus::FLUSHED))?;
    }
    Ok(format!("{DEPTH} receives and {DEPTH} unsignaled sends"))
}

pub fn not_ready(link: &mut Loopback) -> Result<String> {
    link.route.rnr_retry_count = 1;
    link.replace(
        link.pd.qp(&link.near_cq).create()?,
        link.pd.qp(&link.far_cq).create()?,
    )?;
    link.near
        .post(Request::inline(0, Operation::send(), b"unexpected"))?;
    expect_failure(
        &link.next_near()?,
        0,
        Failure::Requester(RequesterStatus::RNR_RETRY_EXCEEDED),
    )?;
    Ok("a send that found no receive gave up".into())
}

pub fn protection(link: &mut Loopback) -> Result<String> {
    let memory = link.pd.expose(LENGTH, Access::REMOTE_READ)?;
    link.near.post(Request::inline(
        0,
        Operation::write(memory.remote()),
        &pattern(0, LENGTH),
    ))?;
    expect_failure(
        &link.next_near()?,
        0,
        Failure::Requester(RequesterStatus::REMOTE_ACCESS),
    )?;
    compare(&snapshot(&memory)?, &[0; LENGTH])?;
    Ok("a write to read-only memory was refused".into())
}
