//! The WQE decoders, the doorbells, the checker and the explainer, under a driver that writes
//! whatever the input says.

#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use qedr_fuzz::{Bench, Request, Transport, mutate};
use qedr_model::explain::{Layout, explain};
use qedr_model_rig::*;

const MAX_ACTIONS: usize = 100;

const LAYOUTS: [Layout; 6] = [
    Layout::SendQueue,
    Layout::ReceiveQueue,
    Layout::SharedReceiveQueue,
    Layout::CompletionQueue,
    Layout::Doorbell,
    Layout::Dpm,
];

const STATES: [QpState; 6] = [
    QpState::Reset,
    QpState::Init,
    QpState::ReadyToReceive,
    QpState::ReadyToSend,
    QpState::SendQueueDrain,
    QpState::Error,
];

const OFFSETS: [usize; 6] = [0, 8, 16, SEND_DOORBELL, RECEIVE_DOORBELL, CQ_DOORBELL];

#[derive(Arbitrary, Debug)]
enum Action<'a> {
    /// Posts a good WQE with some bits flipped, by doorbell or by a burst with these parameters.
    Post {
        request: Request,
        flips: Vec<(u8, u8)>,
        burst: Option<u32>,
    },
    PostReceive(Request, u8),
    /// Overwrites bytes near the start of a ring, or the SRQ's producers.
    Scribble {
        ring: u8,
        offset: u8,
        bytes: &'a [u8],
    },
    Store {
        on_b: bool,
        offset: u8,
        value: u64,
        wide: bool,
    },
    Enter {
        on_b: bool,
        state: u8,
    },
    Reconnect,
    Run {
        milliseconds: u8,
    },
    Poll,
    Explain {
        layout: u8,
        bytes: &'a [u8],
        whole_ring: bool,
    },
}

fn pick<T: Copy>(choices: &[T], index: u8) -> T {
    choices[usize::from(index) % choices.len()]
}

fn explain_to_text(layout: Layout, bytes: &[u8]) {
    let text = explain(layout, bytes).map_or_else(|error| error.to_string(), |ok| ok.to_string());
    assert!(!text.is_empty());
}

fn post(node: &mut Node<impl Bus>, wqe: Wqe, burst: Option<u32>) {
    let wqe = node.write_wqe(wqe).0;
    explain_to_text(Layout::SendQueue, &wqe);
    let Some(parameters) = burst else {
        return node.ring_send();
    };
    node.card.store64(
        node.page,
        0,
        u64::from(parameters) << 32 | u64::from(node.send_doorbell()),
    );
    for (index, word) in wqe.as_chunks().0.iter().enumerate() {
        node.card
            .store64(node.page, 8 + 8 * index, u64::from_be_bytes(*word));
    }
}

fn act(bench: &mut Bench, action: Action<'_>) {
    let Pair { a, b, .. } = &mut bench.pair;
    match action {
        Action::Post {
            request,
            flips,
            burst,
        } => {
            let mut wqe = request.wqe(bench);
            mutate(&mut wqe.0, &flips);
            post(&mut bench.pair.a, wqe, burst);
        }
        Action::PostReceive(request, count) => {
            bench.post_receive(&vec![request.buffer(bench); usize::from(count % 8)]);
        }
        Action::Scribble {
            ring,
            offset,
            bytes,
        } => {
            let starts = [
                b.sq.pages[0],
                b.rq.pages[0],
                bench.srq.chain.pages[0],
                bench.srq.producers,
            ];
            let address = pick(&starts, ring) + u64::from(offset);
            for node in [a, b] {
                node.card
                    .bus_mut()
                    .write(address, &bytes[..bytes.len().min(64)])
                    .unwrap();
            }
        }
        Action::Store {
            on_b,
            offset,
            value,
            wide,
        } => {
            let (node, offset) = (if on_b { b } else { a }, pick(&OFFSETS, offset));
            match wide {
                true => node.card.store64(node.page, offset, value),
                false => node.card.store32(node.page, offset, value as u32),
            }
        }
        Action::Enter { on_b, state } => {
            let (node, state) = (if on_b { b } else { a }, pick(&STATES, state));
            let entered = node.card.modify_qp(node.qp, &QpAttributes::to_state(state));
            assert!(entered.is_err() || node.state() == state);
        }
        Action::Reconnect => {
            for node in [a, b] {
                node.enter(QpState::Reset);
                node.sq.rewind();
                node.rq.rewind();
            }
            bench.pair.connect(|qp| qp.rnr_retry_count = Some(0));
        }
        Action::Run { milliseconds } => {
            bench
                .pair
                .run_for(Duration::from_millis(milliseconds.into()));
        }
        Action::Poll => {
            for cqe in [a.poll(), b.poll()].concat() {
                explain_to_text(Layout::CompletionQueue, &cqe.0);
            }
        }
        Action::Explain {
            layout,
            bytes,
            whole_ring,
        } => {
            let gap = if whole_ring {
                PAGE.saturating_sub(bytes.len())
            } else {
                0
            };
            explain_to_text(pick(&LAYOUTS, layout), &[&vec![0; gap], bytes].concat());
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (Transport, Vec<Action<'_>>)| {
    let mut bench = Bench::new(input.0);
    input
        .1
        .into_iter()
        .take(MAX_ACTIONS)
        .for_each(|action| act(&mut bench, action));
    bench.finish();
});
