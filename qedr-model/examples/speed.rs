//! Measures two cards on one core, beside `memcpy`. The time includes a small driver's posting and
//! polling, and the checker at its default level.

use std::hint::black_box;
use std::time::{Duration, Instant};

use qedr_model_rig::*;

const LARGE: usize = 64 << 10;
const SMALL: usize = 64;
const SAMPLES: usize = 500;
const SAMPLE_TIME: Duration = Duration::from_millis(2);

/// Calls in a second. Other programs only ever slow a sample down, so the fastest one counts.
fn rate(mut work: impl FnMut()) -> f64 {
    const CALLS_BETWEEN_LOOKS: u32 = 16;
    let sample = |_| {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < SAMPLE_TIME {
            (0..CALLS_BETWEEN_LOOKS).for_each(|_| work());
            calls += CALLS_BETWEEN_LOOKS;
        }
        f64::from(calls) / start.elapsed().as_secs_f64()
    };
    (0..SAMPLES).map(sample).fold(0.0, f64::max)
}

/// Requests in a second, where `batch` of them share a doorbell.
fn requests(mtu: u16, size: usize, send: bool, batch: u16) -> f64 {
    let mut pair = Pair::with(|qp| qp.mtu = Some(mtu));
    let data = pattern(1, size);
    let (source, target) = (pair.a.holding(&data), pair.b.empty(size));
    let request = if send {
        Wqe::send(&[source])
    } else {
        Wqe::write(&[source], target)
    };
    let receive = target.with_key(target.key | 1 << 26).receive_sge();
    // Only the first WQE differs from the rest, in its previous size.
    pair.b.post_receive(&[target]);
    pair.execute(request.clone());
    let request = pair.a.write_wqe(request).0;
    pair.b.post_receive(&[target]);

    let batches = rate(|| {
        for _ in 0..batch {
            pair.a.sq.push(pair.a.card.bus_mut(), &request);
            if send {
                pair.b.rq.push(pair.b.card.bus_mut(), &receive);
            }
        }
        pair.b.ring_receive();
        pair.a.ring_send();
        pair.settle();
        for node in [&mut pair.a, &mut pair.b] {
            while let Some(cqe) = node.take_cqe() {
                assert_eq!(cqe.status(), status::OK);
            }
            node.ring_cq(0);
        }
    });
    assert!(pair.b.bytes(target) == data && pair.a.card.next_deadline().is_none());
    assert_eq!(
        pair.a.card.counters().findings + pair.b.card.counters().findings,
        0
    );
    batches * f64::from(batch)
}

fn main() {
    let (from, mut to) = (pattern(1, LARGE), vec![0; LARGE]);
    let gigabytes = |rate: f64| rate * LARGE as f64 / 1e9;
    let copies = rate(|| black_box(&mut to).copy_from_slice(black_box(&from)));
    println!(
        "memcpy of 64 KiB               {:6.2} GB/s",
        gigabytes(copies)
    );
    for mtu in [4096, 1024] {
        let speed = gigabytes(requests(mtu, LARGE, false, 1));
        println!("64 KiB writes, MTU {mtu}        {speed:6.2} GB/s");
    }
    for batch in [32, 1] {
        let speed = requests(1024, SMALL, true, batch) / 1e6;
        println!("64-byte sends, {batch:2} at a time    {speed:6.2} million/s");
    }
}
