//! What earlier runs of a `teams` or `parallel` region showed: how long it takes, and how its shares depend on each
//! other.

use std::{
    ops::Range,
    sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// The nanoseconds of work that make one more thread worthwhile. Handing a share over and fetching its data take about
/// half of it.
const MIN_WORK_PER_THREAD: f32 = 1400.0;
/// The nanoseconds that the launching thread needs to invite one worker.
const INVITATION_COST: f32 = 100.0;
/// A region this close to being worth a second thread is timed in every run.
const BORDERLINE: f32 = 1.5 * MIN_WORK_PER_THREAD;
/// A shorter time is mostly the fixed cost of a region, and says little of its trips.
const NEGLIGIBLE: f32 = 1000.0;
/// A shorter time may be an interrupt or a page fault, so it raises the estimate only in steps.
const NOISE_LIMIT: f32 = 200_000.0;
/// The nanoseconds assumed for an iteration of a loop that has not run yet: the least that any takes.
const UNKNOWN_TRIP: f32 = 0.25;
/// Threads slow each other down, which can make a small region seem worth them. So a region below this cost runs alone
/// in some of every 256 runs. Only the last of those finds its data in the cache.
const RECHECK_BELOW: f32 = 6.0 * MIN_WORK_PER_THREAD;
const RUNS_ALONE: Range<u8> = 32..35;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Behaviour: u8 {
        /// Its shares combine their results, in order.
        const REDUCES = 1;
        /// Its shares wait for each other, so each needs a thread.
        const BLOCKS = 2;
        /// A `teams` region has turned out to use its teams.
        const DISTRIBUTES = 4;
        /// A `teams` region has turned out to distribute its loop in chunks.
        const DISTRIBUTES_CHUNKS = 8;
    }
}

/// Threads update it without a lock: a lost update costs only speed.
#[derive(Default)]
pub struct History {
    /// The region's function.
    key: AtomicUsize,
    /// An `f32`, which is 0 until the region has been timed.
    trip_nanoseconds: AtomicU32,
    behaviour: AtomicU8,
    recheck_counter: AtomicU8,
    last_trips: AtomicU64,
    /// The call site of a dynamic loop, if the region has once run to its end without a reduction.
    pub unreduced_loop: AtomicUsize,
}

/// How to run a region once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Forecast {
    pub threads: u32,
    /// Whether the run must be timed. Others are timed now and then.
    pub needs_timing: bool,
    pub nanoseconds: f32,
}

impl History {
    #[inline]
    pub fn behaviour(&self) -> Behaviour {
        Behaviour::from_bits_retain(self.behaviour.load(Relaxed))
    }

    #[inline]
    pub fn note(&self, behaviour: Behaviour) {
        if !self.behaviour().contains(behaviour) {
            self.behaviour.fetch_or(behaviour.bits(), Relaxed);
        }
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        self.trip_nanoseconds.load(Relaxed) != 0
    }

    #[inline]
    pub fn last_trips(&self) -> u64 {
        self.last_trips.load(Relaxed)
    }

    #[inline]
    fn nanoseconds(&self, trips: u64) -> f32 {
        let trip = if self.is_known() { f32::from_bits(self.trip_nanoseconds.load(Relaxed)) } else { UNKNOWN_TRIP };
        trip * trips.max(1) as f32
    }

    #[inline]
    pub fn forecast(&self, trips: u64) -> Forecast {
        let nanoseconds = self.nanoseconds(trips);
        if nanoseconds < 2.0 * MIN_WORK_PER_THREAD {
            return Forecast { threads: 1, needs_timing: nanoseconds >= BORDERLINE || !self.is_known(), nanoseconds };
        }
        let runs_alone =
            nanoseconds < RECHECK_BELOW && RUNS_ALONE.contains(&self.recheck_counter.fetch_add(1, Relaxed));
        // The square root is where one more invitation takes as long as it saves.
        let threads = (nanoseconds / MIN_WORK_PER_THREAD).min((nanoseconds / INVITATION_COST).sqrt());
        // In a brief run on several threads, reading their clocks would take a twentieth of the time.
        let needs_timing = runs_alone || nanoseconds >= RECHECK_BELOW || !self.is_known();
        Forecast { threads: if runs_alone { 1 } else { threads as u32 }, needs_timing, nanoseconds }
    }

    /// `measured` is the time of all shares together.
    pub fn record(&self, trips: u64, measured: f32) {
        let expected = self.nanoseconds(trips);
        let estimate = if measured <= expected {
            // Slowly, for a region whose work alternates though its trips do not.
            measured.max(expected / 2.0)
        } else if measured < NEGLIGIBLE {
            expected
        } else if measured < NOISE_LIMIT {
            measured.min(BORDERLINE.max(2.0 * expected))
        } else {
            measured
        };
        self.trip_nanoseconds.store((estimate / trips.max(1) as f32).max(f32::MIN_POSITIVE).to_bits(), Relaxed);
        self.last_trips.store(trips, Relaxed);
    }
}

/// The histories of one image's regions.
pub struct Histories {
    table: Box<[History]>,
    /// Shared by the regions that find no free slot.
    overflow: History,
}

impl Histories {
    const MAX_PROBES: usize = 16;

    pub fn for_image(bytes: usize) -> Self {
        // No region's function, with its records, is smaller than this.
        const MIN_REGION_BYTES: usize = 128;
        let slots = (bytes / MIN_REGION_BYTES).clamp(Self::MAX_PROBES, 1 << 13).next_power_of_two();
        let overflow = History::default();
        overflow.note(Behaviour::REDUCES);
        Self { table: (0..slots).map(|_| History::default()).collect(), overflow }
    }

    #[inline]
    pub fn of(&self, function: usize) -> &History {
        let start = ((function as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let mut slots = (start..start + Self::MAX_PROBES).map(|index| &self.table[index & (self.table.len() - 1)]);
        let is_own = |slot: &&History| match slot.key.load(Relaxed) {
            0 => slot.key.compare_exchange(0, function, Relaxed, Relaxed).map_or_else(|key| key == function, |_| true),
            key => key == function,
        };
        slots.find(is_own).unwrap_or(&self.overflow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(runs: &[(u64, f32)]) -> History {
        let history = History::default();
        runs.iter().for_each(|&(trips, measured)| history.record(trips, measured));
        history
    }

    #[test]
    fn threads_follow_the_work() {
        assert_eq!([1000, 1 << 20].map(|trips| after(&[]).forecast(trips).threads > 1), [false, true]);
        assert!(after(&[(4, 1e6)]).forecast(4).threads >= 64);
        let one_size = after(&[(1 << 20, 1e6)]);
        assert_eq!([100, 1 << 16].map(|trips| one_size.forecast(trips).threads > 1), [false, true]);
    }

    #[test]
    fn one_slow_run_of_a_small_region_does_not_change_its_threads_but_several_do() {
        assert_eq!(after(&[(100, 200.0), (100, 5e4)]).forecast(100).threads, 1);
        assert!(after(&[(100, 200.0), (100, 5e4), (100, 5e4)]).forecast(100).threads > 1);
    }

    #[test]
    fn a_region_that_has_become_small_runs_alone_again() {
        let mut runs = vec![(10, 1e7)];
        runs.extend([(10, 300.0); 12]);
        assert_eq!(after(&runs).forecast(10).threads, 1);
    }

    #[test]
    fn regions_keep_their_own_histories_until_the_table_is_full() {
        let histories = Histories::for_image(0);
        let slot = |function| std::ptr::from_ref(histories.of(function));
        let first: Vec<_> = (1..=16).map(|number| slot(number * 48)).collect();
        assert_eq!(first.iter().collect::<std::collections::BTreeSet<_>>().len(), 16);
        assert_eq!(first, (1..=16).map(|number| slot(number * 48)).collect::<Vec<_>>());
        assert!(histories.of(7).behaviour().contains(Behaviour::REDUCES));
    }
}
