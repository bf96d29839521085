//! Whether a thread has work of its own while its `nowait` constructs are pending.
//!
//! A batch lasts from a thread's first such construct to the end of its `taskwait`.

use std::time::Duration;

/// The host's work is worth overlapping if it takes more than one part in this many of the constructs' time.
const WORTH_OVERLAPPING: u32 = 8;
/// What deferring a construct costs. Less host work than this between two constructs does not count.
const DEFERRAL: Duration = Duration::from_micros(5);
/// At the end of each batch the times so far lose one part in this many.
const DECAY: u32 = 8;
/// A wrong guess loses the overlap of one batch. So if batches take longer than this, several must agree.
const SHORT: Duration = Duration::from_millis(10);
const BATCHES_TO_AGREE: u32 = 4;
/// A thread that defers this many constructs and does nothing else is only running ahead, to a distant `taskwait`.
const LONGEST_QUEUE: u32 = 128;

#[derive(Debug, Clone, Copy, Default)]
pub struct Overlap {
    /// The time in the host's own code, and that in libomp and the constructs.
    host: Duration,
    constructs: Duration,
    batches: u32,
    /// The constructs that may be pending, and the host's time since the first of them.
    deferred: u32,
    host_while_deferred: Duration,
    /// Grows each time that a wait for those has stalled.
    failed_waits: u32,
}

impl Overlap {
    pub fn add_host_time(&mut self, time: Duration) {
        let work = time.saturating_sub(DEFERRAL);
        self.host += work;
        self.host_while_deferred += work;
    }

    /// A host task is work to overlap, even if it runs within the `taskwait`.
    pub fn add_host_task(&mut self) {
        (self.batches, self.host, self.host_while_deferred) =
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

    pub fn end_batch(&mut self) {
        self.host -= self.host / DECAY;
        self.constructs -= self.constructs / DECAY;
        (self.batches, self.deferred) = (self.batches.saturating_add(1), 0);
    }

    /// Later constructs may depend on a deferred one, so they follow it.
    pub fn allows_undeferred(&self) -> bool {
        let needed = if self.constructs < SHORT { 1 } else { BATCHES_TO_AGREE };
        self.deferred == 0 && self.batches >= needed && self.host <= self.constructs / WORTH_OVERLAPPING
    }

    pub fn is_running_ahead(&self) -> bool {
        self.deferred >> self.failed_waits >= LONGEST_QUEUE && self.host_while_deferred <= DEFERRAL * self.deferred
    }

    /// After a wait for the deferred constructs of a thread that was running ahead.
    pub fn end_wait(&mut self, have_finished: bool) {
        if have_finished {
            (self.host, self.deferred, self.batches) = (Duration::ZERO, 0, self.batches.max(BATCHES_TO_AGREE));
        } else {
            self.failed_waits = (self.failed_waits + 4).min(u32::BITS - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_batches(count: u32, host_micros: u64, construct_micros: u64) -> Overlap {
        let mut overlap = Overlap::default();
        for _ in 0..count {
            overlap.defer();
            overlap.add_host_time(Duration::from_micros(host_micros));
            overlap.add_construct_time(Duration::from_micros(construct_micros));
            overlap.end_batch();
        }
        overlap
    }

    #[test]
    fn only_a_thread_that_has_shown_no_work_of_its_own_goes_undeferred() {
        assert!(!after_batches(0, 0, 0).allows_undeferred());
        assert!(after_batches(1, 3, 2).allows_undeferred());
        assert!(!after_batches(100, 300, 1000).allows_undeferred());
        assert_eq!([1, 4].map(|count| after_batches(count, 3, 50_000).allows_undeferred()), [false, true]);
    }

    #[test]
    fn a_deferred_construct_or_a_host_task_keeps_later_constructs_deferred() {
        for change in [Overlap::defer, Overlap::add_host_task] {
            let mut overlap = after_batches(10, 0, 100);
            change(&mut overlap);
            assert!(!overlap.allows_undeferred());
        }
    }

    #[test]
    fn a_long_queue_is_awaited_unless_the_host_works_or_a_wait_has_stalled() {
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
