//! Blocking waits, descriptors and asynchronous events.

use std::fs::File;
use std::io::{Error, ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use qedr_os_linux::raw::abi::CompEventDesc;
use qedr_os_linux::{Access, Arm, Completion, Cq, EventKind, Operation, Request};
use tokio::io::unix::AsyncFd;

use crate::fixture::{PATIENCE, SIZE, on_card, tags};

#[test]
fn a_wait_with_nothing_to_come_times_out() {
    on_card(|mut host| {
        let error = host.cq.wait(Duration::from_millis(2)).unwrap_err();
        assert_eq!(
            error.to_string(),
            "cannot wait for a completion: none came within 2ms"
        );
        assert_eq!(Error::from(error).kind(), ErrorKind::TimedOut);
        assert!(host.context.poll_event().unwrap().is_none());
        assert_eq!(
            Error::from(host.context.wait_event(Duration::ZERO).unwrap_err()).kind(),
            ErrorKind::TimedOut
        );
    });
}

#[test]
fn polling_after_a_wait_raises_no_more_events() {
    on_card(|mut host| {
        let (mut near, _far) = host.pair();
        let target = host.pd.expose(SIZE, Access::REMOTE_WRITE).unwrap();
        host.cq.wait(Duration::ZERO).unwrap_err();
        let start = Instant::now();
        for id in 0..100 {
            near.post(Request::inline(id, Operation::write(target.remote()), &[1]))
                .unwrap();
            while host.cq.poll().unwrap().is_none() {
                assert!(start.elapsed() < PATIENCE);
                std::thread::yield_now();
            }
        }
        let mut channel = File::from(host.cq.as_fd().try_clone_to_owned().unwrap());
        let mut bytes = Vec::new();
        let end = channel.read_to_end(&mut bytes).unwrap_err();
        assert_eq!(end.kind(), ErrorKind::WouldBlock);
        // One for the wait, and one for the doorbell of the first poll that found something.
        let events = bytes.len() / size_of::<CompEventDesc>();
        assert!((1..=2).contains(&events), "{events} events");
    });
}

#[test]
fn an_event_names_its_queue() {
    on_card(|host| {
        let (mut near, far) = host.pair();
        let gone = host.pd.expose(SIZE, Access::REMOTE_WRITE).unwrap().remote();
        near.post(Request::inline(0, Operation::write(gone), b"too late"))
            .unwrap();
        let event = host.context.wait_event(Duration::MAX).unwrap();
        assert_eq!(
            (event.kind, event.source),
            (EventKind::QpAccessError, Some(far.event_source()))
        );
        assert_ne!(near.event_source(), far.event_source());
    });
}

async fn next(cq: &mut AsyncFd<Cq>) -> std::io::Result<Completion> {
    loop {
        if let Some(completion) = cq.get_mut().poll_or_arm(Arm::Any)? {
            return Ok(completion);
        }
        cq.readable().await?.clear_ready();
    }
}

#[test]
fn tokio_awaits_completions() {
    on_card(|host| {
        let (mut near, mut far) = host.pair();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let task = runtime.spawn(async move {
            // SAFETY: a `Cq` has one descriptor for life, and this one is never replaced.
            let mut cq = unsafe { AsyncFd::register(host.cq) }.unwrap();
            for tag in 0..=u8::MAX {
                far.receive(0, host.pd.buffer(SIZE).unwrap()).unwrap();
                near.post(Request::inline(0, Operation::send(), &[tag]))
                    .unwrap();
                let both = [next(&mut cq).await, next(&mut cq).await];
                assert_eq!(
                    tags(
                        both.into_iter()
                            .flat_map(|each| each.unwrap().into_buffers())
                    ),
                    [tag]
                );
            }
        });
        runtime
            .block_on(async { tokio::time::timeout(PATIENCE, task).await })
            .unwrap()
            .unwrap();
    });
}
