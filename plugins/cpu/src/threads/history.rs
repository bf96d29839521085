//! What earlier runs of a `teams` or `parallel` region showed: how long it takes, and how its shares depend on each other.

use std::{
    ops::Range,
    sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// Nanoseconds of work that repay one more thread. Handing a share over and fetching its data take about half of it.
const WORK_OF_A_THREAD: f32 = 1400.0;
/// What it costs the launching thread to invite each of the others.
const INVITATION: f32 = 100.0;
/// A region that seems this close to repaying a second thread is timed in every run.
const BORDERLINE: f32 = 1.5 * WORK_OF_A_THREAD;
/// A shorter time is mostly the fixed cost of a region, and says little of its trips.
const NEGLIGIBLE: f32 = 1000.0;
/// A shorter time may be an interrupt or a page fault, so it takes several to be believed.
const BEYOND_NOISE: f32 = 200_000.0;
/// For a trip of a loop that has not run yet: the least that any takes.
const UNKNOWN_TRIP: f32 = 0.25;
/// Threads slow each other down, which can make a small region seem worth them. So a region below this cost runs alone
/// in some of every 256 runs. Only the last of those finds its data in the cache.
const DOUBTFUL: f32 = 6.0 * WORK_OF_A_THREAD;
const RUNS_ALONE: Range<u8> = 32..35;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Traits: u8 {
        /// Its shares combine their results, in order.
        const REDUCES = 1;
        /// Its shares wait for each other, so each needs a thread.
        const BLOCKS = 2;
        /// A `teams` region has turned out to use its teams.
        const DISTRIBUTES = 4;
        /// A `teams` region has turned out to deal out its loop in chunks.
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
    traits: AtomicU8,
    doubtful_runs: AtomicU8,
    last_trips: AtomicU64,
    /// The place in the code of a dynamic loop, in a region that has run to its end without a reduction.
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
    pub fn traits(&self) -> Traits {
        Traits::from_bits_retain(self.traits.load(Relaxed))
    }

    #[inline]
    pub fn note(&self, traits: Traits) {
        if !self.traits().contains(traits) {
            self.traits.fetch_or(traits.bits(), Relaxed);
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
        if nanoseconds < 2.0 * WORK_OF_A_THREAD {
            return Forecast { threads: 1, needs_timing: nanoseconds >= BORDERLINE || !self.is_known(), nanoseconds };
        }
        let runs_alone = nanoseconds < DOUBTFUL && RUNS_ALONE.contains(&self.doubtful_runs.fetch_add(1, Relaxed));
        // The square root is where one more invitation takes as long as it saves.
        let threads = (nanoseconds / WORK_OF_A_THREAD).min((nanoseconds / INVITATION).sqrt());
        // In a brief run on several threads, reading their clocks would take a twentieth of the time.
        let needs_timing = runs_alone || nanoseconds >= DOUBTFUL || !self.is_known();
        Forecast { threads: if runs_alone { 1 } else { threads as u32 }, needs_timing, nanoseconds }
    }

    /// `measured` is the time of all shares together.
    pub fn record(&self, trips: u64, measured: f32) {
        let expected = self.nanoseconds(trips);
        let believed = if measured <= expected {
            // Slowly, for a region whose work alternates though its trips do not.
            measured.max(expected / 2.0)
        } else if measured < NEGLIGIBLE {
            expected
        } else if measured < BEYOND_NOISE {
            measured.min(BORDERLINE.max(2.0 * expected))
        } else {
            measured
        };
        self.trip_nanoseconds.store((believed / trips.max(1) as f32).max(f32::MIN_POSITIVE).to_bits(), Relaxed);
        self.last_trips.store(trips, Relaxed);
    }
}

/// The histories of one image's regions.
pub struct Histories {
    table: Box<[History]>,
    /// Shared by the regions that find no place.
    overflow: History,
}

impl Histories {
    const MOST_PROBES: usize = 16;

    pub fn for_image(bytes: usize) -> Self {
        // No region's function, with its records, is smaller than this.
        const LEAST_REGION_BYTES: usize = 128;
        let places = (bytes / LEAST_REGION_BYTES).clamp(Self::MOST_PROBES, 1 << 13).next_power_of_two();
        let overflow = History::default();
        overflow.note(Traits::REDUCES);
        Self { table: (0..places).map(|_| History::default()).collect(), overflow }
    }

    #[inline]
    pub fn of(&self, function: usize) -> &History {
        let start = ((function as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let mut places = (start..start + Self::MOST_PROBES).map(|index| &self.table[index & (self.table.len() - 1)]);
        let is_own = |place: &&History| match place.key.load(Relaxed) {
            0 => place.key.compare_exchange(0, function, Relaxed, Relaxed).map_or_else(|key| key == function, |_| true),
            key => key == function,
        };
        places.find(is_own).unwrap_or(&self.overflow)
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
    fn one_slow_run_of_a_small_region_is_not_believed_but_several_are() {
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
        let place = |function| std::ptr::from_ref(histories.of(function));
        let first: Vec<_> = (1..=16).map(|number| place(number * 48)).collect();
        assert_eq!(first.iter().collect::<std::collections::BTreeSet<_>>().len(), 16);
        assert_eq!(first, (1..=16).map(|number| place(number * 48)).collect::<Vec<_>>());
        assert!(histories.of(7).traits().contains(Traits::REDUCES));
    }
}
