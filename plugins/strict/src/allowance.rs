//! Rations the costly checks, so that they take a bounded share of a long run and all they need of a short one.

use std::time::{Duration, Instant};

/// Units of work, which are earned as time passes.
pub struct Allowance {
    left: usize,
    most: usize,
    /// The time that earns one unit.
    interval: Duration,
    earned_until: Instant,
}

impl Allowance {
    /// It starts with `most` units, and never holds more.
    pub fn new(most: usize, interval: Duration) -> Self {
        Self { left: most, most, interval, earned_until: Instant::now() }
    }

    pub fn left(&mut self) -> usize {
        let earned = self.earned_until.elapsed().as_nanos() / self.interval.as_nanos();
        if earned > 0 {
            self.earned_until = Instant::now();
            self.left = (self.left as u128 + earned).min(self.most as u128) as usize;
        }
        self.left
    }

    /// Takes the units if there are enough.
    pub fn spend(&mut self, units: usize) -> bool {
        let is_enough = self.left >= units || self.left() >= units;
        if is_enough {
            self.left -= units;
        }
        is_enough
    }

    /// Takes the units, or as many as there are.
    pub fn spend_up_to(&mut self, units: usize) {
        self.left = self.left.saturating_sub(units);
    }

    pub fn raise_to(&mut self, units: usize) {
        self.left = self.left.max(units);
    }
}
