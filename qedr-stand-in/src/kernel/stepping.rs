//! Steps the card, and passes on what it has to say.

use std::time::{Duration, Instant};

use qedr_model::{Event, QpEvent, Queue};
use qedr_uverbs_abi::event;

use super::Kernel;
use super::events::Source;

const MAX_FINDINGS_SHOWN: usize = 100;

impl Kernel {
    /// Sends what is still owed to peers, and completes the capture.
    pub fn finish(&mut self) -> anyhow::Result<()> {
        self.step();
        self.port.finish_capture()
    }

    pub fn time_to_deadline(&self) -> Option<Duration> {
        Some(
            self.card
                .next_deadline()?
                .saturating_sub(self.started.elapsed()),
        )
    }

    /// Acts on the doorbells that a program rang before its command, as a card would have by now.
    pub fn catch_up(&mut self, queues: &[Queue]) {
        for &queue in queues {
            if let Some(doorbell) = self.card.bus_mut().records.take(queue) {
                self.card.doorbell(doorbell);
            }
        }
        self.last_activity = Instant::now();
        self.step();
    }

    pub fn step(&mut self) {
        self.pass_events_on();
        self.card.step(self.started.elapsed(), &mut self.port);
        self.pass_events_on();
        self.events.retry_backlog();
        while let Some(finding) = self.card.next_finding() {
            self.findings += 1;
            match self.findings {
                ..MAX_FINDINGS_SHOWN => report!("driver mistake: {finding}"),
                MAX_FINDINGS_SHOWN => report!("further driver mistakes are not shown"),
                _ => {}
            }
        }
    }

    pub fn pass_events_on(&mut self) {
        let mut lost_doorbell = false;
        while let Some(event) = self.card.next_event() {
            match event {
                Event::Completion { cq, .. } => self.events.raise(Source::Completion(cq), 0),
                Event::CqOverflow { cq, .. } => self.events.raise(Source::Cq(cq), event::CQ_ERR),
                Event::Qp { qp, event, .. } => self.events.raise(Source::Qp(qp), qp_event(event)),
                Event::SrqLimit { srq } => {
                    self.events
                        .raise(Source::Srq(srq), event::SRQ_LIMIT_REACHED);
                }
                Event::DoorbellOverflow => lost_doorbell = true,
                _ => {}
            }
        }
        // A replay may be lost in turn. Its event waits for the next step, so this always ends.
        if lost_doorbell {
            for doorbell in self.card.bus().records.replay() {
                self.card.doorbell(doorbell);
            }
        }
    }
}

fn qp_event(event: QpEvent) -> u32 {
    match event {
        QpEvent::Drained => event::SQ_DRAINED,
        QpEvent::InvalidRequest => event::QP_REQ_ERR,
        QpEvent::AccessViolation | QpEvent::XrcDomainViolation | QpEvent::InvalidXrcSrq => {
            event::QP_ACCESS_ERR
        }
        _ => event::QP_FATAL,
    }
}
