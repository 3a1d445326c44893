//! The workloads, by name.

use crate::card::card;
use crate::contenders::{BATCH, MAX_LIST, Name, QpSpec, Receives, Sends};
use crate::meter::Meter;
use crate::shape::Shape;
use crate::threads::Role;
use crate::traffic::Half::{self, Poll, Post};
use crate::traffic::Traffic;

const SEND: Shape = Shape::SEND;

const fn sends(list: u32, shape: Shape, half: Half) -> Traffic {
    Traffic::Sends {
        sends: Sends { list, shape },
        per_cqe: if shape.signaled { 1 } else { list },
        half,
    }
}

const fn post(shape: Shape) -> Traffic {
    sends(1, shape, Post)
}

/// Signaled sends, of which the card finishes several with each CQE.
const fn merged(per_cqe: u32) -> Traffic {
    Traffic::Sends {
        sends: Sends::one(SEND),
        per_cqe,
        half: Poll(16),
    }
}

const fn idle_qps(qps: u32, shape: Shape, half: Half) -> Traffic {
    Traffic::IdleQps { qps, shape, half }
}

const fn receives(list: u32, sges: u32, half: Half) -> Traffic {
    Traffic::Receives {
        receives: Receives { list, sges },
        shared: false,
        half,
    }
}

const fn srq(list: u32, sges: u32, half: Half) -> Traffic {
    Traffic::Receives {
        receives: Receives { list, sges },
        shared: true,
        half,
    }
}

const fn mix(list: u32, half: Half) -> Traffic {
    Traffic::Mix { list, half }
}

#[rustfmt::skip]
const ROWS: &[(&str, Traffic)] = &[
    ("post a send", post(SEND)),
    ("post a send of 2 SGEs", post(Shape::HEADER_AND_BODY)),
    ("post a write with no payload", post(Shape::NO_PAYLOAD)),
    ("post a read", post(Shape::READ)),
    ("post an atomic", post(Shape::ATOMIC)),
    ("post an XRC send", post(Shape::XRC)),
    ("post 32 writes", sends(MAX_LIST, Shape::WRITE, Post)),
    ("post 32 writes of 4 SGEs", sends(MAX_LIST, Shape::GATHER, Post)),
    ("post 32 B inline", post(SEND.inline(&[32]))),
    ("post 8 + 40 B inline", post(SEND.inline(&[8, 40]))),
    ("post 220 B inline", post(SEND.inline(&[220]))),
    ("post 32 writes of 220 B inline", sends(MAX_LIST, Shape::WRITE.inline(&[220]), Post)),
    ("post by enhanced DPM", idle_qps(BATCH, SEND.inline(&[32]), Post)),
    ("post by legacy DPM", idle_qps(BATCH, SEND, Post)),
    ("post a random mix singly", mix(1, Post)),
    ("post a random mix, 32 to a list", mix(MAX_LIST, Post)),
    ("post a receive", receives(1, 1, Post)),
    ("post a receive of 2 SGEs", receives(1, 2, Post)),
    ("post 32 receives", receives(MAX_LIST, 1, Post)),
    ("post one to an SRQ", srq(1, 1, Post)),
    ("post one of 2 SGEs to an SRQ", srq(1, 2, Post)),
    ("post 32 to an SRQ", srq(MAX_LIST, 1, Post)),
    ("poll a send", sends(1, SEND, Poll(1))),
    ("poll 16 sends", sends(1, SEND, Poll(16))),
    ("poll with 1 in 32 signaled", sends(MAX_LIST, Shape::WRITE, Poll(16))),
    ("poll 2 sends to a CQE", merged(2)),
    ("poll 8 sends to a CQE", merged(8)),
    ("poll 64 sends to a CQE", merged(64)),
    ("poll flushed sends", Traffic::Flushes),
    ("poll a random mix", mix(MAX_LIST, Poll(16))),
    ("poll a receive", receives(1, 1, Poll(1))),
    ("poll 16 receives", receives(MAX_LIST, 1, Poll(16))),
    ("poll one from an SRQ", srq(1, 1, Poll(1))),
    ("poll 16 from an SRQ", srq(MAX_LIST, 1, Poll(16))),
    ("poll among 2,048 QPs", idle_qps(2048, SEND, Poll(16))),
    ("poll an empty CQ", Traffic::Nothing),
    ("serve: take, repost and answer", Traffic::Server),
    ("one thread creates, one uses", Traffic::Threads(&[Role::BOTH])),
    ("one thread posts, one polls", Traffic::Threads(&[Role::POSTER, Role::POLLER])),
    ("two threads both post and poll", Traffic::Threads(&[Role::BOTH, Role::BOTH])),
];

/// The rows whose names contain `word`, in either case.
pub fn matching(word: &str) -> impl Iterator<Item = &(&str, Traffic)> {
    let word = word.to_lowercase();
    ROWS.iter()
        .filter(move |(row, _)| row.to_lowercase().contains(&word))
}

pub fn has_two_threads(name: &str) -> bool {
    matching(name).any(|(_, traffic)| matches!(traffic, Traffic::Threads([_, _])))
}

/// Prints a line that [`report`](crate::report) reads back.
pub fn print(row: &str, figures: &[f64]) {
    print!("{row}");
    figures.iter().for_each(|figure| print!("\t{figure}"));
    println!();
}

/// A row that the contender cannot run has no figures.
pub fn print_matching<M: Meter>(name: Name, word: &str) {
    for (row, traffic) in matching(word) {
        let figures = traffic.run::<M>(name).map(|meter| meter.figures(M::BATCH));
        print(row, &figures.unwrap_or_default());
    }
}

pub fn print_pinned(name: Name) {
    let mut contender = name.open();
    for (depth, inline) in [(32, 0), (1024, 0), (1024, 256), (32_767, 0)] {
        contender.add_qp(QpSpec {
            inline,
            ..QpSpec::new(depth)
        });
        print(
            &format!("depth {depth}, {inline} B inline"),
            &[card().pinned as f64 / 1024.0],
        );
    }
}
