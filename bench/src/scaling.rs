//! Whether a request costs more when there are more queue pairs, or deeper ones.

use std::time::Instant;

use crate::card::finish_evenly;
use crate::contenders::{Contender, Name, QpSpec, Sends};
use crate::meter::{Counted, Meter};
use crate::rows::print;
use crate::shape::Shape;
use crate::stepper;
use crate::traffic::{Half, rounds};

const SENDS: Sends = Sends::one(Shape::SEND);
/// As many as the shallowest queue holds.
const REQUESTS: u32 = 32;
const SHALLOW: QpSpec = QpSpec::new(REQUESTS);

/// The figures of posting and polling together, on the queue pair `qp`.
fn request_cost(contender: &mut dyn Contender, qp: usize) -> Vec<f64> {
    let [post, poll] = [Half::Post, Half::Poll(16)].map(|half| {
        let post =
            |contender: &mut dyn Contender, _| contender.post_sends(qp..qp + 1, REQUESTS, SENDS);
        rounds::<Counted>(contender, half, post, |_| finish_evenly(qp, REQUESTS, 1))
            .figures(REQUESTS)
    });
    post.iter()
        .zip(poll)
        .map(|(post, poll)| post + poll)
        .collect()
}

/// Prints a request's counts, and then the instructions and microseconds to create and destroy a queue pair.
pub fn print_all(name: Name) {
    for (qps, depth) in [
        (1, REQUESTS),
        (800, REQUESTS),
        (8000, REQUESTS),
        (1, 32_767),
    ] {
        let mut contender = name.open();
        let start = Instant::now();
        (0..qps).for_each(|_| contender.add_qp(QpSpec { depth, ..SHALLOW }));
        let creating = start.elapsed();
        let mut figures = request_cost(&mut *contender, qps - 1);

        let mut one_more = || {
            contender.add_qp(SHALLOW);
            contender.remove_last_qp();
        };
        one_more();
        figures.push(stepper::count(one_more).instructions as f64);
        let start = Instant::now();
        (0..qps).for_each(|_| contender.remove_last_qp());
        figures.push((creating + start.elapsed()).as_secs_f64() * 1e6 / qps as f64);
        print(&format!("{qps} QPs of depth {depth}"), &figures);
    }
}
