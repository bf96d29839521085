//! Limits costly checks to a fixed part of a long run, while a short run gets all of them.

use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct TokenBucket {
    tokens: usize,
    capacity: usize,
    /// The time in which one token is added.
    interval: Duration,
    refilled_at: Instant,
}

impl TokenBucket {
    /// It starts full.
    pub fn new(capacity: usize, interval: Duration) -> Self {
        Self { tokens: capacity, capacity, interval, refilled_at: Instant::now() }
    }

    fn tokens(&mut self) -> usize {
        let added = self.refilled_at.elapsed().as_nanos() / self.interval.as_nanos();
        if added > 0 {
            self.refilled_at = Instant::now();
            self.tokens = (self.tokens as u128 + added).min(self.capacity as u128) as usize;
        }
        self.tokens
    }

    /// Takes the tokens if there are enough.
    pub fn take(&mut self, count: usize) -> bool {
        let has_enough = self.tokens >= count || self.tokens() >= count;
        if has_enough {
            self.tokens -= count;
        }
        has_enough
    }
}
