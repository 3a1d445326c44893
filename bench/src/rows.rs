//! The workloads. Each round posts a batch, has the card finish it, and polls it.

use crate::card::card;
use crate::contenders::{BATCH, Contender, MAX_LIST, Name, QpSpec, Sends};
use crate::meter::Meter;

#[derive(Clone, Copy)]
enum Traffic {
    /// Lists on one queue pair.
    Sends(Sends),
    /// One send on each of a batch of idle queue pairs, out of this many.
    IdleQps {
        qps: usize,
        inline: u32,
    },
    Receives {
        list: u32,
        shared: bool,
    },
    Nothing,
}

/// Which half of a round is measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    Post,
    /// Polling, with up to this many completions at once.
    Poll(u32),
}

const fn sends(inline: u32) -> Traffic {
    Traffic::Sends(Sends {
        list: 1,
        inline,
        write: false,
    })
}

const fn writes(inline: u32) -> Traffic {
    Traffic::Sends(Sends {
        list: MAX_LIST,
        inline,
        write: true,
    })
}

const fn receives(list: u32, shared: bool) -> Traffic {
    Traffic::Receives { list, shared }
}

const ROWS: [(&str, Traffic, Half); 17] = [
    ("post a send", sends(0), Half::Post),
    ("post 32 writes", writes(0), Half::Post),
    ("post 32 B inline", sends(32), Half::Post),
    ("post 220 B inline", sends(220), Half::Post),
    ("post 32 writes of 220 B inline", writes(220), Half::Post),
    (
        "post by enhanced DPM",
        Traffic::IdleQps {
            qps: BATCH as usize,
            inline: 32,
        },
        Half::Post,
    ),
    (
        "post by legacy DPM",
        Traffic::IdleQps {
            qps: BATCH as usize,
            inline: 0,
        },
        Half::Post,
    ),
    ("post a receive", receives(1, false), Half::Post),
    ("post 32 receives", receives(MAX_LIST, false), Half::Post),
    ("post 32 to an SRQ", receives(MAX_LIST, true), Half::Post),
    ("poll a send", sends(0), Half::Poll(1)),
    ("poll 16 sends", sends(0), Half::Poll(16)),
    ("poll with 1 in 32 signaled", writes(0), Half::Poll(16)),
    (
        "poll 16 receives",
        receives(MAX_LIST, false),
        Half::Poll(16),
    ),
    (
        "poll 16 from an SRQ",
        receives(MAX_LIST, true),
        Half::Poll(16),
    ),
    (
        "poll among 2,048 QPs",
        Traffic::IdleQps {
            qps: 2048,
            inline: 0,
        },
        Half::Poll(16),
    ),
    ("poll an empty CQ", Traffic::Nothing, Half::Poll(1)),
];

/// Runs the rounds of a row. `finish` has the card finish a round, and returns its number of CQEs.
pub fn rounds<M: Meter>(
    contender: &mut dyn Contender,
    half: Half,
    mut post: impl FnMut(&mut dyn Contender, usize),
    mut finish: impl FnMut(usize) -> u32,
) -> M {
    let mut meter = M::default();
    for round in 0..M::ROUNDS {
        if let Half::Poll(at_once) = half {
            post(contender, round);
            let total = finish(round);
            meter.measure(|| contender.poll(total, at_once));
        } else {
            meter.measure(|| post(contender, round));
            contender.poll(finish(round), MAX_LIST / 2);
        }
    }
    meter
}

/// Has the card finish `lists` lists on one queue pair.
pub fn finish_lists(qp: usize, lists: u32, list: u32) -> u32 {
    (0..lists).for_each(|_| card().finish_sends(qp, list));
    lists
}

fn run<M: Meter>(contender: &mut dyn Contender, traffic: Traffic, half: Half) -> M {
    const BATCH_QPS: usize = BATCH as usize;
    match traffic {
        Traffic::Sends(sends) => {
            contender.add_qp(QpSpec {
                depth: BATCH,
                inline: sends.inline,
                shared: false,
            });
            let lists = BATCH / sends.list;
            rounds(
                contender,
                half,
                |contender, _| contender.post_sends(0..1, lists, sends),
                |_| finish_lists(0, lists, sends.list),
            )
        }
        Traffic::IdleQps { qps, inline } => {
            (0..qps).for_each(|_| {
                contender.add_qp(QpSpec {
                    depth: 8,
                    inline,
                    shared: false,
                })
            });
            let first = |round: usize| round * BATCH_QPS % qps;
            let sends = Sends {
                list: 1,
                inline,
                write: false,
            };
            let post = |contender: &mut dyn Contender, round: usize| {
                contender.post_sends(first(round)..first(round) + BATCH_QPS, 1, sends)
            };
            // Any odd stride visits each once, in an order that the prefetcher cannot follow.
            const STRIDE: usize = 167;
            let finish = |round: usize| {
                (0..BATCH_QPS)
                    .map(|step| finish_lists(first(round) + step * STRIDE % BATCH_QPS, 1, 1))
                    .sum()
            };
            rounds(contender, half, post, finish)
        }
        Traffic::Receives { list, shared } => {
            contender.add_qp(QpSpec {
                depth: BATCH,
                inline: 0,
                shared,
            });
            let finish = |_| {
                (0..BATCH).for_each(|_| card().finish_receive(0, shared));
                BATCH
            };
            rounds(
                contender,
                half,
                |contender, _| contender.post_receives(BATCH / list, list),
                finish,
            )
        }
        Traffic::Nothing => {
            let mut meter = M::default();
            (0..M::ROUNDS).for_each(|_| meter.measure(|| contender.poll_empty(BATCH)));
            meter
        }
    }
}

/// Prints a line that [`report`](crate::report) reads back.
pub fn print(row: &str, figures: &[f64]) {
    let figures: Vec<String> = figures.iter().map(f64::to_string).collect();
    println!("{row}\t{}", figures.join("\t"));
}

pub fn print_all<M: Meter>(name: Name) {
    for (row, traffic, half) in ROWS {
        print(
            row,
            &run::<M>(&mut *name.open(), traffic, half).figures(BATCH),
        );
    }
}

pub fn print_pinned(name: Name) {
    let mut contender = name.open();
    for (depth, inline) in [(32, 0), (1024, 0), (1024, 256), (32_767, 0)] {
        contender.add_qp(QpSpec {
            depth,
            inline,
            shared: false,
        });
        print(
            &format!("depth {depth}, {inline} B inline"),
            &[card().pinned as f64 / 1024.0],
        );
    }
}
