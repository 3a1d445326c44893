//! What has been posted, and has not completed. Requests are numbered from 0 on each queue.

/// More than the requests that one run can have in hand.
const SPAN: u32 = 32;

fn bit(serial: u32) -> u32 {
    1 << (serial % SPAN)
}

/// A send or receive queue, whose requests finish in order.
#[derive(Default)]
pub struct Ordered {
    /// The first request since the last reset, from which the card counts.
    pub base: u32,
    pub oldest: u32,
    pub next: u32,
    signaled: u32,
}

impl Ordered {
    /// What the card's counter reads when all before `serial` is done.
    pub fn counter(&self, serial: u32) -> u16 {
        (serial - self.base) as u16
    }

    pub fn post(&mut self, signaled: bool) {
        self.signaled &= !bit(self.next);
        self.signaled |= if signaled { bit(self.next) } else { 0 };
        self.next += 1;
    }

    /// Notes that the requests before `end` have finished with no completion.
    pub fn pass_to(&mut self, end: u32, muted: bool) {
        assert!(
            self.oldest <= end && end <= self.next,
            "request {end} is not outstanding"
        );
        for serial in self.oldest..end {
            assert!(
                muted || self.signaled & bit(serial) == 0,
                "request {serial} was lost"
            );
        }
        self.oldest = end;
    }

    pub fn complete(&mut self, serial: u32, failed: bool) {
        self.pass_to(serial, false);
        assert!(serial < self.next, "request {serial} was never posted");
        assert!(failed || self.signaled & bit(serial) != 0);
        self.oldest += 1;
    }

    pub fn reset(&mut self) {
        (self.base, self.oldest) = (self.next, self.next);
    }
}

/// A shared receive queue, whose requests finish in any order.
#[derive(Default)]
pub struct Unordered {
    pub next: u32,
    outstanding: u32,
    /// The id in each request's WQE.
    echoes: [u64; SPAN as usize],
}

impl Unordered {
    pub fn len(&self) -> u32 {
        self.outstanding.count_ones()
    }

    pub fn echo(&self, serial: u32) -> u64 {
        self.echoes[(serial % SPAN) as usize]
    }

    /// The echoes of the requests that are outstanding now.
    pub fn echoes(&self) -> impl Iterator<Item = u64> + use<> {
        let (mut left, echoes) = (self.outstanding, self.echoes);
        std::iter::from_fn(move || {
            let echo = *echoes.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(echo)
        })
    }

    pub fn post(&mut self, echo: u64) {
        self.echoes[(self.next % SPAN) as usize] = echo;
        self.outstanding |= bit(self.next);
        self.next += 1;
    }

    pub fn complete(&mut self, serial: u32) {
        assert!(
            serial < self.next && self.next - serial <= SPAN && self.outstanding & bit(serial) != 0,
            "shared receive {serial} is not outstanding"
        );
        self.outstanding &= !bit(serial);
    }
}
