//! Limits a check whose cost is known only afterwards to a fixed part of a long run.

use std::time::{Duration, Instant};

pub struct TimeBudget {
    began: Instant,
    allowance: Duration,
    share_of_run: u32,
    spent: Duration,
}

impl TimeBudget {
    /// It has the allowance from the start, and gains one part in `share_of_run` of the time that passes.
    pub fn new(allowance: Duration, share_of_run: u32) -> Self {
        Self { began: Instant::now(), allowance, share_of_run, spent: Duration::ZERO }
    }

    pub fn allows(&self, cost: Duration) -> bool {
        self.spent + cost <= self.allowance + self.began.elapsed() / self.share_of_run
    }

    pub fn grant(&mut self, time: Duration) {
        self.allowance += time;
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent += time;
    }
}
