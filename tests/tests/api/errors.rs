//! A refusal names the operation, the value and the limit, and loses nothing.

use std::fmt::{Debug, Display};

use qedr_os_linux::{Access, Device, Endpoint, Operation, Qp, Request};

use crate::fixture::{DEPTH, Host, SIZE, join, on_card, tags};

#[track_caller]
fn refused<T: Debug>(result: Result<T, impl Display>, message: &str) {
    assert_eq!(
        result.map_err(|error| error.to_string()).unwrap_err(),
        format!("cannot {message}")
    );
}

#[test]
fn set_up_names_its_limits() {
    on_card(|Host { context, pd, cq }| {
        refused(
            Device::find(Some("mlx5_0")),
            "find a device: mlx5_0 is not among qedr0",
        );
        refused(
            context.route(Some(9)),
            "find a GID: index 9 is not among those in use, [0]",
        );
        refused(
            context.create_cq(0),
            "create a CQ: 0 queue entries are fewer than the 1 needed",
        );
        assert!(
            context
                .create_cq_on(1, 999)
                .unwrap_err()
                .to_string()
                .contains("vector 999 is not below")
        );
        refused(
            pd.qp(&cq).send_depth(40_000).create(),
            "create a QP: 40000 queue entries exceed the limit of 32767",
        );
        refused(
            pd.qp(&cq).sges(5).create(),
            "create a QP: 5 SGEs exceed the limit of 4",
        );
        refused(
            pd.qp(&cq).inline(257).create(),
            "create a QP: 257 inline bytes exceed the limit of 256",
        );
        refused(
            pd.create_srq(u32::MAX, 1),
            "create an SRQ: 4294967295 queue entries exceed the limit of 32767",
        );
        refused(
            pd.create_srq(4, 1).unwrap().set_limit(4),
            "set the SRQ's limit: 4 is not below its depth of 4",
        );

        let other = Host::open();
        refused(
            pd.qp(&other.cq).create(),
            "create a QP: one of its queues belongs to another context",
        );
        let domain = other.context.create_xrc_domain().unwrap();
        refused(
            pd.create_xrc_srq(&domain, &cq, 1, 1),
            "create an SRQ: its XRC domain belongs to another context",
        );
    });
}

#[test]
fn memory_names_its_limits() {
    on_card(|host| {
        let pd = &host.pd;
        refused(
            pd.buffer(3 << 30),
            "register buffers: 3221225472 bytes exceed the limit of 2147483648",
        );
        assert!(
            pd.buffers(usize::MAX, 1)
                .unwrap_err()
                .to_string()
                .contains("buffers exceed the limit")
        );
        assert!(pd.buffers(0, 1).unwrap().is_empty());
        refused(
            pd.expose(0, Access::REMOTE_READ),
            "register memory: 0 bytes are fewer than the 1 needed",
        );
        assert!(
            pd.expose(usize::MAX, Access::REMOTE_READ)
                .unwrap_err()
                .to_string()
                .contains("no room for")
        );

        let mut buffer = host.tagged(1);
        refused(
            buffer.set(&[2; SIZE + 1]),
            "size the buffer: 65 bytes exceed the limit of 64",
        );
        assert_eq!(*buffer, [1; SIZE]);

        let mut memory = pd.expose(10, Access::REMOTE_WRITE).unwrap();
        refused(
            memory.write_at(7, &[1; 4]),
            "write exposed memory: 4 bytes at offset 7 pass its end at 10",
        );
        assert!(memory.read_at(usize::MAX, &mut [0; 2]).is_err());
    });
}

#[test]
fn exposed_memory_copies_every_range_exactly() {
    on_card(|host| {
        const LENGTH: usize = 35;
        let mut memory = host.pd.expose(LENGTH, Access::REMOTE_READ).unwrap();
        let (mut model, mut fresh) = ([0; LENGTH], (1..=u8::MAX).cycle());
        for (start, end) in (0..=LENGTH).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            model[start..end].fill_with(|| fresh.next().unwrap());
            memory.write_at(start, &model[start..end]).unwrap();
            for range in [start..end, 0..LENGTH] {
                let mut found = vec![0; range.len()];
                memory.read_at(range.start, &mut found).unwrap();
                assert_eq!(found, model[range]);
            }
        }
    });
}

#[test]
fn a_refused_connection_can_be_tried_again() {
    on_card(|host| {
        let (mut qp, route) = (host.qp(), host.context.route(None).unwrap());
        let own = qp.endpoint(&route);
        let wide = Endpoint::new(own.gid, 1 << 24, 0);
        refused(
            qp.connect(&route, &wide),
            "connect the QP: the peer's qp_number is 16777216, and the limit is 16777215",
        );
        let mut eager = route;
        eager.retry_count = 8;
        refused(
            qp.connect(&eager, &own),
            "connect the QP: retry_count is 8, and the limit is 7",
        );
        let mut greedy = route;
        greedy.max_reads += 1;
        refused(
            qp.connect(&greedy, &own),
            &format!(
                "connect the QP: max_reads is {}, and the limit is {}",
                greedy.max_reads, route.max_reads
            ),
        );
        qp.connect(&route, &own).unwrap();
        refused(
            qp.connect(&route, &own),
            "connect the QP: it has been connected, at least in part, or disconnected before",
        );
    });
}

#[test]
fn a_post_names_what_it_lacks() {
    on_card(|host| {
        refused(
            host.qp().post(host.send(1)),
            "post a request: the queue pair is in the Init state",
        );
        let (mut near, _far) = host.pair();
        let long = Request::inline(0, Operation::send(), &[0; 257]);
        refused(
            near.post(long),
            "post a request: 257 inline bytes exceed the limit of 256",
        );

        let mut receiver = host
            .context
            .create_xrc_domain()
            .unwrap()
            .create_target()
            .unwrap();
        refused(
            receiver.post(host.send(1)),
            "post a request: the queue pair has no such queue of its own",
        );
        refused(
            receiver.receive(0, []),
            "post a receive: the queue pair has no such queue of its own",
        );
        assert_eq!(
            tags(
                receiver
                    .receive(0, host.tagged(2))
                    .unwrap_err()
                    .into_buffers()
            ),
            [2]
        );

        let mut srq = host.pd.create_srq(1, 1).unwrap();
        let mut receives = [3, 4, 5].map(|tag| (0, host.tagged(tag))).into_iter();
        assert_eq!(
            tags(srq.receive_all(&mut receives).unwrap_err().into_buffers()),
            [4]
        );
        assert_eq!(tags(receives.map(|(_, buffer)| buffer)), [5]);
        assert_eq!(tags(srq.destroy().unwrap()), [3]);
    });
}

#[test]
fn a_queue_of_unsignaled_requests_is_not_worth_waiting_for() {
    on_card(|mut host| {
        let target = host.pd.expose(256, Access::REMOTE_WRITE).unwrap();
        let write = |bytes| Request::inline(0, Operation::write(target.remote()), bytes);
        // Short requests fill the queue's places, and long ones its ring.
        for (bytes, depth, places_run_out) in [(&[0][..], DEPTH, true), (&[0; 256], 128, false)] {
            let near = host.pd.qp(&host.cq).send_depth(depth).create().unwrap();
            let (mut near, _far) = join(&host.context, near, host.qp());
            let fill = |qp: &mut Qp| {
                std::iter::repeat_with(|| qp.post(write(bytes).unsignaled()))
                    .enumerate()
                    .find_map(|(posted, result)| Some((posted, result.err()?)))
                    .unwrap()
            };
            near.post(write(bytes)).unwrap();
            let (first, rejected) = fill(&mut near);
            assert!(rejected.is_full());
            host.next().result().unwrap();

            // A signaled request that was taken back will make no room.
            let mut batch = near.batch();
            batch.push(write(bytes)).unwrap();
            batch.discard();
            let held = first + fill(&mut near).0;
            assert_eq!(held == depth as usize, places_run_out);
            let rejected = near.post(write(bytes)).unwrap_err();
            assert!(!rejected.is_full());
            assert_eq!(
                rejected.to_string(),
                format!(
                    "cannot post a request: {held} unsignaled requests fill the queue, \
                     so no completion will make room"
                )
            );
        }
    });
}
