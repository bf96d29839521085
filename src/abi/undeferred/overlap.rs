//! Whether a thread has work of its own while its `nowait` constructs are pending.
//!
//! A stretch lasts from a thread's first such construct to the end of its `taskwait`.

use std::time::Duration;

/// The host's own work counts from this share of the constructs' time on.
const WORTH_OVERLAPPING: u32 = 8;
/// What deferring a construct costs, so that this much host work between two constructs is none.
const DEFERRAL: Duration = Duration::from_micros(5);
/// At the end of each stretch the times so far lose this share of their weight.
const FADING: u32 = 8;
/// A wrong guess loses the overlap of one stretch. So if stretches take longer than this, several must agree.
const SHORT: Duration = Duration::from_millis(10);
const STRETCHES_TO_AGREE: u32 = 4;
/// A thread that defers this many constructs and does nothing else is only running ahead, to a distant `taskwait`.
const LONGEST_QUEUE: u32 = 128;

#[derive(Debug, Clone, Copy, Default)]
pub struct Overlap {
    /// The time in the host's own code, and that in libomp and the constructs.
    host: Duration,
    constructs: Duration,
    stretches: u32,
    /// The constructs that may be pending, and the host's time since the first of them.
    deferred: u32,
    host_while_deferred: Duration,
    /// How often waiting for those has come to nothing.
    vain_waits: u32,
}

impl Overlap {
    pub fn add_host_time(&mut self, time: Duration) {
        let work = time.saturating_sub(DEFERRAL);
        self.host += work;
        self.host_while_deferred += work;
    }

    /// It is work to overlap, though it may run within the `taskwait`.
    pub fn add_host_task(&mut self) {
        (self.stretches, self.host, self.host_while_deferred) =
            (0, self.host.max(self.constructs), SHORT * self.deferred);
    }

    pub fn add_construct_time(&mut self, time: Duration) {
        self.constructs += time;
    }

    pub fn defer(&mut self) {
        if self.deferred == 0 {
            self.host_while_deferred = Duration::ZERO;
        }
        self.deferred = self.deferred.saturating_add(1);
    }

    pub fn end_stretch(&mut self) {
        self.host -= self.host / FADING;
        self.constructs -= self.constructs / FADING;
        (self.stretches, self.deferred) = (self.stretches.saturating_add(1), 0);
    }

    /// Later constructs may depend on a deferred one, so they follow it.
    pub fn allows_undeferred(&self) -> bool {
        let needed = if self.constructs < SHORT { 1 } else { STRETCHES_TO_AGREE };
        self.deferred == 0 && self.stretches >= needed && self.host <= self.constructs / WORTH_OVERLAPPING
    }

    pub fn is_running_ahead(&self) -> bool {
        self.deferred >> self.vain_waits >= LONGEST_QUEUE && self.host_while_deferred <= DEFERRAL * self.deferred
    }

    /// After a wait for the deferred constructs of a thread that was running ahead.
    pub fn end_wait(&mut self, have_finished: bool) {
        if have_finished {
            (self.host, self.deferred, self.stretches) = (Duration::ZERO, 0, self.stretches.max(STRETCHES_TO_AGREE));
        } else {
            self.vain_waits = (self.vain_waits + 4).min(u32::BITS - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_stretches(count: u32, host_micros: u64, construct_micros: u64) -> Overlap {
        let mut overlap = Overlap::default();
        for _ in 0..count {
            overlap.defer();
            overlap.add_host_time(Duration::from_micros(host_micros));
            overlap.add_construct_time(Duration::from_micros(construct_micros));
            overlap.end_stretch();
        }
        overlap
    }

    #[test]
    fn only_a_thread_that_has_shown_no_work_of_its_own_goes_undeferred() {
        assert!(!after_stretches(0, 0, 0).allows_undeferred());
        assert!(after_stretches(1, 3, 2).allows_undeferred());
        assert!(!after_stretches(100, 300, 1000).allows_undeferred());
        assert_eq!([1, 4].map(|count| after_stretches(count, 3, 50_000).allows_undeferred()), [false, true]);
    }

    #[test]
    fn a_deferred_construct_or_a_host_task_keeps_later_constructs_deferred() {
        for change in [Overlap::defer, Overlap::add_host_task] {
            let mut overlap = after_stretches(10, 0, 100);
            change(&mut overlap);
            assert!(!overlap.allows_undeferred());
        }
    }

    #[test]
    fn a_long_queue_is_awaited_unless_the_host_works_or_a_wait_was_in_vain() {
        let queue = |host_micros| {
            let mut overlap = Overlap::default();
            for _ in 0..LONGEST_QUEUE {
                assert!(!overlap.is_running_ahead());
                overlap.defer();
                overlap.add_host_time(Duration::from_micros(host_micros));
            }
            overlap
        };
        assert_eq!([1, 50].map(|host_micros| queue(host_micros).is_running_ahead()), [true, false]);
        for have_finished in [false, true] {
            let mut overlap = queue(1);
            overlap.end_wait(have_finished);
            assert_eq!((overlap.is_running_ahead(), overlap.allows_undeferred()), (false, have_finished));
        }
    }
}
