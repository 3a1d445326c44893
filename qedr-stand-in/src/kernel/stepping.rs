//! Steps the card, and passes on what it has to say.

use std::time::{Duration, Instant};

use qedr_model::{Event, QpEvent, Queue};
use qedr_uverbs_abi::event;

use super::Kernel;
use super::cm::{Connections, RESPONSE_WAIT};
use super::events::Source;

const MAX_FINDINGS_SHOWN: usize = 100;
/// How long a run that is ending gives its peers to answer each round of disconnections.
const FAREWELL_PAUSE: Duration = Duration::from_millis(10);

impl Kernel {
    /// Sends what is still owed to peers, and completes the capture.
    pub fn finish(&mut self) -> anyhow::Result<()> {
        self.step();
        if self.connections.is_some() {
            self.disconnect_peers();
        }
        self.port.finish_capture()
    }

    /// A host would go on repeating a lost request to disconnect, and its peer may be waiting for
    /// nothing else. A run cannot stay for that long, so it winds its clock on between the repeats.
    fn disconnect_peers(&mut self) {
        let repeats = |kernel: &mut Self| kernel.connections().manager.counters().retransmitted;
        self.connections().close_all();
        self.step();
        loop {
            std::thread::sleep(FAREWELL_PAUSE);
            self.port.receive(|packet| self.card.receive(packet));
            self.step();
            let before = repeats(self);
            self.started -= RESPONSE_WAIT;
            self.step();
            if repeats(self) == before && !self.connections().has_more_to_send() {
                return;
            }
            while self.connections().has_more_to_send() {
                std::thread::sleep(self.time_to_deadline().unwrap_or_default());
                self.step();
            }
        }
    }

    pub fn time_to_deadline(&self) -> Option<Duration> {
        let manager = self
            .connections
            .as_ref()
            .and_then(Connections::next_deadline);
        let deadline = self.card.next_deadline().into_iter().chain(manager).min()?;
        Some(deadline.saturating_sub(self.started.elapsed()))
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
        let now = self.started.elapsed();
        if let Some(connections) = &mut self.connections {
            connections.send(now, &mut self.card);
        }
        self.card.step(now, &mut self.port);
        self.pass_events_on();
        self.pass_datagrams_on(now);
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

    fn pass_datagrams_on(&mut self, now: Duration) {
        let datagrams: Vec<_> = std::iter::from_fn(|| self.card.next_datagram()).collect();
        if datagrams.is_empty() {
            return;
        }
        // A message that looped back before a request to disconnect gets its CQE first.
        self.card.step(now, &mut self.port);
        self.pass_events_on();
        for datagram in datagrams {
            if let Some(answer) = self.connections().receive(now, datagram) {
                self.card.send_datagram(answer);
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
