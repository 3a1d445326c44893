//! The examples that connect by IP address.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use qedr_os_linux::{AsyncCq, AsyncQp, Buffer, Handshake, Pd, RemoteSlice};
use qedr_tests::{Process, RUST, STOCK, qedr_run, run};
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::fixture::{Host, again_on_card};
use crate::programs::example_with;
use crate::tasks::runtime;

/// An address for a card, which no other test or test process has.
fn card_address(test: u8) -> String {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{high}.{low}", 32 + test)
}

#[test]
fn the_manuals_first_program_runs() {
    let source = include_str!("../../../qedr-os-linux/examples/hello.rs");
    let (_, code) = source.split_once("\n\n").unwrap();
    assert!(include_str!("../../../docs/rust-api.md").contains(code));
    assert_eq!(
        run(&mut example_with("", "hello", ""))
            .expect_success()
            .stdout,
        "hello\n"
    );
}

#[test]
fn rping_talks_to_debians_in_both_roles_and_to_itself() {
    let address = card_address(0);
    let arguments = |role| format!("{role} -a {address} -p 7175 -C 60 -S 10000 -V -v");
    let rping = |theirs: Option<&str>, flags: &str, role| match theirs {
        Some(provider) => qedr_run(
            &format!("{provider} {flags}"),
            &format!("stdbuf -oL rping -d {}", arguments(role)),
        ),
        None => example_with(flags, "rping", &arguments(role)),
    };
    let mut pings = Vec::new();
    for (server, client) in [(None, None), (None, Some(STOCK)), (Some(RUST), None)] {
        let mut serving = Process::start(&mut rping(server, &format!("--address {address}"), "-s"));
        serving.expect_output(
            if server.is_some() {
                "rdma_listen"
            } else {
                "listening on"
            },
            1,
        );
        // Debian's says so just before it listens.
        let is_early = |outcome: &qedr_tests::Outcome| outcome.stderr.contains("nothing listens");
        let attempts = std::iter::repeat_with(|| run(&mut rping(client, "", "-c")));
        let called = attempts
            .take(20)
            .find(|outcome| !is_early(outcome))
            .unwrap();
        for (outcome, is_theirs) in [
            (called, client.is_some()),
            (serving.finish(), server.is_some()),
        ] {
            // Debian's may close its channel under its own thread, once all is done.
            let lost_its_race = is_theirs && outcome.stderr.contains("rdma_get_cm_event: Bad file");
            assert!(outcome.is_clean() || lost_its_race, "{outcome}");
            let lines = outcome
                .stdout
                .lines()
                .filter_map(|line| line.split_once("ping data: "));
            pings.push(lines.map(|(_, text)| text.to_owned()).collect::<Vec<_>>());
        }
    }
    assert_eq!((pings[0].len(), pings[0][59].len()), (60, 9999));
    assert!(pings.iter().all(|each| *each == pings[0]));
}

const BLOCK: usize = 4096;
const BLOCKS: usize = (256 << 20) / BLOCK;
const CLIENTS: usize = 100;
const LOSS: &str = "--drop 0.02";
/// Each client writes only its own few blocks, at the start of the file. The last are the killed one's.
const OWN_BLOCKS: usize = 4;
const WRITTEN_BLOCKS: usize = (CLIENTS + 1) * OWN_BLOCKS;
const CONNECTIONS: u8 = 3;
const READ_BLOCKS: usize = 8;

fn contents(block: usize, version: u8) -> Vec<u8> {
    let mut bytes = vec![0; BLOCK];
    Rng::with_seed((block << 8 | usize::from(version)) as u64).fill(&mut bytes);
    bytes
}

#[test]
fn the_block_server_keeps_every_byte_and_buffer() {
    if let Ok(server) = std::env::var("BLOCK_SERVER") {
        return runtime().block_on(run_clients(server.parse().unwrap()));
    }
    let source = include_str!("../../../qedr-os-linux/examples/block_server.rs");
    assert!(source.lines().count() < 150 && !source.contains("unsafe") && !source.contains("Tcp"));
    let disk = tempfile::NamedTempFile::new().unwrap();
    let at = |block: usize| (block * BLOCK) as u64;
    (0..BLOCKS).for_each(|block| {
        disk.as_file()
            .write_all_at(&contents(block, 0), at(block))
            .unwrap()
    });

    let card = card_address(1);
    let arguments = format!("{} {card}:7471", disk.path().display());
    let mut server = Process::start(&mut example_with(
        &format!("--address {card} {LOSS}"),
        "block_server",
        &arguments,
    ));
    server.expect_output("listening on", 1);
    let clients = |flags: &str| -> Command {
        let mut command = again_on_card(flags);
        command.env("BLOCK_SERVER", format!("{card}:7471"));
        command
    };
    let crowd = Process::start(&mut clients(LOSS));
    let killed = run(clients(LOSS).env("BLOCK_CLIENT_DIES", "1"));
    assert_eq!(killed.status.code(), Some(128 + libc::SIGKILL), "{killed}");
    let crowd = crowd.finish();
    if !crowd.is_clean() {
        server.stop_soon();
        panic!("clients: {crowd}\nserver: {}", server.finish());
    }
    print!("{}", crowd.stdout);
    // It has noticed each client's leaving, the killed one's too.
    let departures = CLIENTS * usize::from(CONNECTIONS) + 1;
    server.expect_output(" remain\n", departures);

    let anonymous = anonymous_kib(&server);
    println!("the server has {anonymous} KiB of anonymous memory");
    assert!(anonymous < 16 << 10);
    server.signal(Signal::INT);
    let log = server.finish().expect_success().stdout;
    assert!(log.ends_with("256 of 256 buffers came back\n"), "{log}");

    let (file, mut found) = (File::open(disk.path()).unwrap(), vec![0; BLOCK]);
    for block in 0..BLOCKS {
        file.read_exact_at(&mut found, at(block)).unwrap();
        let versions = match block / OWN_BLOCKS {
            ..CLIENTS => CONNECTIONS..=CONNECTIONS,
            CLIENTS => 0..=1,
            _ => 0..=0,
        };
        assert!(
            versions
                .into_iter()
                .any(|version| found == contents(block, version)),
            "block {block}"
        );
    }
}

/// Of the program that `qedr run` has started.
fn anonymous_kib(run: &Process) -> u64 {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let statuses =
        processes.filter_map(|entry| std::fs::read_to_string(entry.path().join("status")).ok());
    let status = statuses
        .into_iter()
        .find(|status| status.contains(&format!("\nPPid:\t{}\n", run.id())))
        .unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[derive(Clone)]
struct Client {
    pd: Pd,
    cq: AsyncCq,
    server: SocketAddr,
    index: usize,
}

async fn run_clients(server: SocketAddr) {
    let Host { context, pd, .. } = Host::open();
    let cq = context.create_async_cq(4096).unwrap();
    let client = |index| Client {
        pd: pd.clone(),
        cq: cq.clone(),
        server,
        index,
    };
    if std::env::var_os("BLOCK_CLIENT_DIES").is_some() {
        return client(CLIENTS).die().await;
    }
    let tasks: JoinSet<_> = (0..CLIENTS).map(|index| client(index).run()).collect();
    let cancelled: usize = tasks.join_all().await.into_iter().sum();
    println!("{cancelled} reads were cancelled in flight");
    assert!(cancelled > 0);
}

impl Client {
    async fn connect(&self, answer: Buffer) -> (Arc<AsyncQp>, RemoteSlice) {
        let qp = self
            .pd
            .async_qp(&self.cq)
            .send_depth(4)
            .receive_depth(1)
            .create()
            .unwrap();
        qp.post_receive(answer).unwrap();
        qp.connect_to(
            self.server,
            Handshake::new().timeout(Duration::from_secs(100)),
        )
        .await
        .unwrap();
        let file = RemoteSlice::from_bytes(&qp.private_data()).unwrap();
        assert_eq!(file.length(), BLOCKS * BLOCK);
        (Arc::new(qp), file)
    }

    fn own_blocks(&self) -> impl Iterator<Item = usize> + use<> {
        (self.index * OWN_BLOCKS..).take(OWN_BLOCKS)
    }

    /// Returns the server's status, and the buffer.
    async fn write(qp: &AsyncQp, mut buffer: Buffer, block: usize, version: u8) -> (u32, Buffer) {
        let offset = (block * BLOCK) as u64;
        buffer
            .set(&[&offset.to_be_bytes()[..], &contents(block, version)].concat())
            .unwrap();
        let buffer = qp.send(buffer).await.unwrap().take_buffer().unwrap();
        let answer = qp.receive().await.unwrap().unwrap();
        let status = answer.immediate().unwrap();
        qp.post_receive(answer.into_buffers()).unwrap();
        (status, buffer)
    }

    /// Returns how many of its reads were cancelled.
    async fn run(self) -> usize {
        let mut pool = self.pd.buffers(4, READ_BLOCKS * BLOCK).unwrap();
        let (mut rng, mut cancelled) = (Rng::with_seed(self.index as u64), 0);
        for version in 1..=CONNECTIONS {
            let (qp, file) = self.connect(pool.pop().unwrap()).await;
            let read = |block: usize, blocks: usize, mut buffer: Buffer| {
                buffer.set_len(blocks * BLOCK).unwrap();
                let (qp, from) = (qp.clone(), file.slice(block * BLOCK..).unwrap());
                async move { qp.read(from, buffer).await.unwrap().take_buffer().unwrap() }
            };
            let mut buffer = pool.pop().unwrap();
            for block in self.own_blocks() {
                let (status, back) = Self::write(&qp, buffer, block, version).await;
                buffer = read(block, 1, back).await;
                assert!(
                    status == 0 && *buffer == contents(block, version),
                    "block {block}"
                );
                let first = rng.usize(WRITTEN_BLOCKS..=BLOCKS - READ_BLOCKS);
                buffer = read(first, READ_BLOCKS, buffer).await;
                assert!(
                    (first..)
                        .zip(buffer.chunks(BLOCK))
                        .all(|(block, bytes)| bytes == contents(block, 0))
                );
            }
            let (status, buffer) = Self::write(&qp, buffer, BLOCKS, version).await;
            assert_eq!(status, libc::EINVAL as u32);
            pool.push(buffer);

            // A task that is cancelled once its read has started.
            let (started, has_started) = tokio::sync::oneshot::channel();
            let (reader, buffer) = (qp.clone(), pool.pop().unwrap());
            let task = tokio::spawn(async move {
                let pending = reader.read(file, buffer);
                started.send(()).unwrap();
                pending.await.unwrap().into_buffers()
            });
            has_started.await.unwrap();
            task.abort();
            match task.await {
                Ok(buffers) => pool.extend(buffers),
                Err(_) => cancelled += 1,
            }
            qp.disconnect().await.unwrap();
            pool.extend(Arc::into_inner(qp).unwrap().destroy().unwrap());
            assert_eq!(pool.len(), 4);
        }
        cancelled
    }

    async fn die(self) {
        let (qp, file) = self.connect(self.pd.buffer(1).unwrap()).await;
        let mut blocks = self.own_blocks();
        let message = || self.pd.buffer(2 * BLOCK).unwrap();
        Self::write(&qp, message(), blocks.next().unwrap(), 1).await;
        drop(qp.read(file, self.pd.buffer(1 << 20).unwrap()));
        let mut writes = JoinSet::new();
        for (block, buffer) in blocks.map(|block| (block, message())) {
            let qp = qp.clone();
            writes.spawn(async move { Self::write(&qp, buffer, block, 1).await });
        }
        writes.join_next().await;
        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
    }
}
