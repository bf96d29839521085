//! The shares of one region, and the threads that run them.
//!
//! The launching thread runs share 0, and then always the lowest share that nobody has claimed. So it never waits for a
//! helper that has yet to be scheduled, and a share may wait for lower ones without a thread for each.

use super::{
    Behaviour, BitSet, History, futex,
    history::Forecast,
    host::{self, HostState},
    pool, processors,
    watchdog::{self, Watch},
};
use omptarget_sdk::support::{lock::Lock, message};
use std::{
    cell::Cell,
    mem::MaybeUninit,
    ops::Range,
    process,
    sync::atomic::{
        AtomicU32, AtomicU64, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
    time::Instant,
};

/// Of the runs that need no timing, one in this many is timed.
const SAMPLING: u32 = 16;
/// A kernel of at least this many nanoseconds may use the processors of the host's other threads, which may be idle.
const LONG: f32 = 1e6;
/// Set in `helpers` while the launching thread sleeps.
const AWAITED: u32 = 1 << 31;

/// A region's description of its work.
pub struct Shares<'a> {
    /// At least 2.
    pub count: u32,
    /// The limit from the user's settings. It is exceeded only if the shares wait for each other.
    pub max_threads: u32,
    /// The trip count of the loop that the shares divide, or 0 until `note_loop`.
    pub trips: u64,
    /// After this many of the watchdog's ticks, a share that has not begun gets a thread even if no processor is free.
    pub max_ticks: u32,
    pub history: &'a History,
    pub run: &'a (dyn Fn(&Job<'_>, u32) + Sync),
}

pub struct Job<'a> {
    shares: Shares<'a>,
    claimed: BitSet,
    /// The threads that have joined or been invited, including the launching one.
    threads: AtomicU32,
    /// The workers that have been invited and have not left.
    helpers: AtomicU32,
    /// How many threads the pool counts as busy for this job. The lock is held while threads are added.
    reserved: Lock<u32>,
    ticks: AtomicU32,
    /// The time that all threads together have spent on shares.
    nanoseconds: AtomicU64,
    // The launching thread writes these. Others read only what it wrote before it started the job.
    modes: Cell<FloatingPointModes>,
    is_nested: Cell<bool>,
    is_timed: Cell<bool>,
    trips: Cell<u64>,
    has_started: Cell<bool>,
    timed_from: Cell<Option<Instant>>,
    watch: Cell<Option<Watch>>,
}

// SAFETY: the cells follow the rule above, and an invitation or a watch orders their writes before other threads'
// reads.
unsafe impl Sync for Job<'_> {}

/// The rounding mode and the like, which every thread of a job must share.
type FloatingPointModes = MaybeUninit<[u64; 2]>;

unsafe extern "C" {
    fn omptarget_cpu_get_floating_point_modes(modes: *mut FloatingPointModes);
    fn omptarget_cpu_set_floating_point_modes(modes: *const FloatingPointModes);
}

struct ThisThread {
    /// Whether the pool counts it as busy.
    is_reserved: Cell<bool>,
    /// The state of a random number generator, which is 0 until the thread's first job.
    random: Cell<u32>,
    number: Cell<usize>,
}

thread_local! {
    static THIS_THREAD: ThisThread =
        const { ThisThread { is_reserved: Cell::new(false), random: Cell::new(0), number: Cell::new(0) } };
}

impl ThisThread {
    /// Samples are random, because a program's kernels come in cycles that a fixed interval could miss.
    #[inline]
    fn takes_a_sample(&self) -> bool {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        if self.random.get() == 0 {
            self.number.set(THREADS.fetch_add(1, Relaxed));
        }
        let random = self.random.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.random.set(random);
        random < u32::MAX / SAMPLING
    }
}

impl<'a> Job<'a> {
    #[inline]
    pub fn new(shares: Shares<'a>) -> Self {
        Self {
            claimed: BitSet::with_zero(shares.count),
            threads: AtomicU32::new(1),
            helpers: AtomicU32::new(0),
            reserved: Lock::new(0),
            ticks: AtomicU32::new(0),
            nanoseconds: AtomicU64::new(0),
            modes: Cell::new(MaybeUninit::uninit()),
            is_nested: Cell::new(false),
            is_timed: Cell::new(false),
            trips: Cell::new(shares.trips),
            has_started: Cell::new(false),
            timed_from: Cell::new(None),
            watch: Cell::new(None),
            shares,
        }
    }

    pub fn history(&self) -> &'a History {
        self.shares.history
    }

    /// Runs every share.
    // Inlining this, `begin` and `finish` saves 47 instructions a job.
    #[inline(always)]
    pub fn run(&self) {
        let forecast = self.begin();
        if forecast.threads > 1 || self.history().behaviour().contains(Behaviour::BLOCKS) {
            self.run_with_help(forecast);
        } else {
            self.run_as_launcher();
        }
        self.finish();
    }

    /// Runs share 0, and the others only if that one calls `start`.
    pub fn run_first(&self) {
        (self.shares.run)(self, 0);
        if self.has_started.get() {
            self.run_the_rest();
            self.finish();
        }
    }

    /// For share 0 to call, under `run_first`.
    pub fn start(&self) {
        self.add_helpers(self.begin());
    }

    #[inline(always)]
    fn begin(&self) -> Forecast {
        let history = self.history();
        let forecast = history.forecast(if self.trips.get() == 0 { history.last_trips() } else { self.trips.get() });
        let (is_sampled, number) = THIS_THREAD.with(|thread| {
            self.is_nested.set(thread.is_reserved.get());
            (thread.takes_a_sample(), thread.number.get())
        });
        // SAFETY: no other thread knows of the job yet.
        unsafe { omptarget_cpu_get_floating_point_modes(self.modes.as_ptr()) };
        self.has_started.set(true);
        // If a run was forecast to need one thread and then gets help, its time must correct the forecast.
        self.is_timed.set(forecast.needs_timing || is_sampled || forecast.threads == 1);
        // SAFETY: `finish` ends the watch before the job is dropped. The hint leaves a slot for a nested job.
        self.watch.set(unsafe { watchdog::watch(self, 2 * number) });
        if self.watch.get().is_none() {
            self.add_threads(self.shares.count, 0);
        }
        if forecast.threads == 1 && (forecast.needs_timing || is_sampled) {
            self.timed_from.set(Some(Instant::now()));
        }
        forecast
    }

    #[inline]
    fn run_as_launcher(&self) {
        (self.shares.run)(self, 0);
        self.run_the_rest();
    }

    #[inline]
    fn run_the_rest(&self) {
        self.run_unclaimed(0..0);
        self.stop_timing();
    }

    #[inline(never)]
    fn run_with_help(&self, forecast: Forecast) {
        let blocks = self.history().behaviour().contains(Behaviour::BLOCKS);
        let host_state = self.host_state();
        let (needed, wanted) = (if blocks { self.shares.count } else { 1 }, self.threads_for(forecast, &host_state));
        let is_reserved = THIS_THREAD.with(|thread| thread.is_reserved.replace(true));
        if matches!(host_state, HostState::WithIdleTeam) && needed.max(wanted) > 1 {
            self.run_on_host_team(needed.max(wanted));
        } else {
            self.add_threads(needed, wanted);
            self.timed_from.set(self.clock());
            self.run_as_launcher();
        }
        THIS_THREAD.with(|thread| thread.is_reserved.set(is_reserved));
    }

    /// The start time for one thread of a run with several, if the run is timed.
    fn clock(&self) -> Option<Instant> {
        self.is_timed.get().then(Instant::now)
    }

    fn host_state(&self) -> HostState {
        if self.is_nested.get() { HostState::Alone } else { host::host_state() }
    }

    fn threads_for(&self, forecast: Forecast, host_state: &HostState) -> u32 {
        let free = match host_state {
            HostState::InTeam(size) if forecast.nanoseconds < LONG => processors::count() / size,
            _ => processors::count(),
        };
        forecast.threads.min(free).min(self.shares.max_threads).min(self.shares.count)
    }

    fn run_on_host_team(&self, wanted: u32) {
        host::run_on_team(&|number, team_size| {
            let threads = wanted.min(team_size);
            if number >= threads {
                return;
            }
            // Whichever comes first counts them all, before any can wait for another.
            if self.threads.load(Relaxed) < threads {
                let mut reserved = self.reserved.lock();
                let more = threads.saturating_sub(self.threads.fetch_max(threads, Relaxed)) + u32::from(*reserved == 0);
                pool::reserve(more, 0);
                *reserved += more;
            }
            if number == 0 {
                self.timed_from.set(self.clock());
                self.run_as_launcher();
            } else {
                self.help(number);
            }
        });
    }

    /// For share 0 to call at a loop, if the job did not know its trips. A long loop gets help at once.
    #[inline]
    pub fn note_loop(&self, trips: u64) {
        if self.trips.get() == 0 {
            self.trips.set(trips);
            if self.has_started.get() && trips > self.history().last_trips() {
                self.add_helpers(self.history().forecast(trips));
            }
        }
    }

    fn add_helpers(&self, forecast: Forecast) {
        if forecast.threads > self.threads.load(Relaxed) {
            self.add_threads(1, self.threads_for(forecast, &self.host_state()));
            self.timed_from.set(self.timed_from.get().or_else(|| self.clock()));
        }
    }

    /// For a share to call before it waits for any but lower ones.
    #[inline]
    pub fn run_all_at_once(&self) {
        if self.threads.load(Relaxed) < self.shares.count {
            self.history().note(Behaviour::BLOCKS);
            self.add_threads(self.shares.count, 0);
        }
    }

    /// Brings the job up to `needed` threads, and up to `wanted` as far as processors are free.
    #[inline(never)]
    fn add_threads(&self, needed: u32, wanted: u32) {
        let mut reserved = self.reserved.lock();
        let threads = self.threads.load(Relaxed);
        let launcher = u32::from(*reserved == 0 && !self.is_nested.get());
        let required = needed.saturating_sub(threads);
        let added = required + pool::reserve(launcher + required, wanted.saturating_sub(threads + required));
        *reserved += launcher + added;
        if added == 0 {
            return;
        }
        self.threads.store(threads + added, Relaxed);
        self.helpers.fetch_add(added, Relaxed);
        // SAFETY: `finish` waits until `helpers` is 0.
        if let Err((cause, missing)) = unsafe { pool::invite(self, added) } {
            if added - missing < required {
                message::print(
                    "error",
                    format_args!("a kernel needs {needed} threads at once, and the system starts no more: {cause}"),
                );
                process::abort();
            }
            self.threads.fetch_sub(missing, Relaxed);
            self.helpers.fetch_sub(missing, Relaxed);
        }
    }

    pub(super) fn has_unclaimed_shares(&self) -> bool {
        self.claimed.first_missing(0, self.shares.count).is_some()
    }

    /// The watchdog calls this on each tick. Gives whether the job may need another tick.
    pub(super) fn tick(&self) -> bool {
        let is_waiting = self.has_unclaimed_shares() && self.threads.load(Relaxed) < self.shares.count;
        // The first tick may come at once.
        let ticks = self.ticks.fetch_add(1, Relaxed);
        if is_waiting && ticks > 0 {
            let needed = if ticks >= self.shares.max_ticks { self.shares.count } else { 1 };
            self.add_threads(needed, self.shares.max_threads.min(self.shares.count));
        }
        is_waiting
    }

    /// Runs shares on a thread other than the launching one. `position` counts such threads from 1.
    pub(super) fn help(&self, position: u32) {
        self.prefetch();
        // SAFETY: `begin` stored the modes before any helper was invited.
        unsafe { omptarget_cpu_set_floating_point_modes(self.modes.as_ptr()) };
        let is_reserved = THIS_THREAD.with(|thread| thread.is_reserved.replace(true));
        let began = self.clock();
        self.run_unclaimed(self.own_shares(position));
        began.inspect(|began| _ = self.nanoseconds.fetch_add(began.elapsed().as_nanos() as u64, Relaxed));
        THIS_THREAD.with(|thread| thread.is_reserved.set(is_reserved));
    }

    /// The job, its region's arguments and the variables that they point at lie close together on the launching
    /// thread's stack. Fetched as the pointers are followed, they would be a dozen cache misses in a row.
    #[inline]
    fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        for offset in (-256..1536).step_by(64) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(self).cast::<i8>().wrapping_offset(offset)) };
        }
    }

    /// The shares that a thread tries first, so that it finds its data in its cache from one kernel to the next.
    fn own_shares(&self, position: u32) -> Range<u32> {
        let (count, threads) = (u64::from(self.shares.count), self.threads.load(Relaxed));
        let history = self.history();
        if position >= threads {
            0..0
        } else if !history.is_known() || history.behaviour().contains(Behaviour::REDUCES) {
            // Later shares would only wait for their turn.
            position..position + 1
        } else {
            let start = |position| (u64::from(position) * count / u64::from(threads)) as u32;
            start(position)..start(position + 1)
        }
    }

    #[inline]
    fn run_unclaimed(&self, first: Range<u32>) {
        for Range { mut start, end } in [first, 1..self.shares.count] {
            while let Some(share) = self.claimed.first_missing(start, end) {
                if self.claimed.insert(share) {
                    (self.shares.run)(self, share);
                }
                start = share + 1;
            }
        }
    }

    /// # Safety
    /// The calling worker was invited to the job, and uses it no more. The job may be gone before this returns.
    pub(super) unsafe fn leave(job: *const Self) {
        // SAFETY: the job lives until the count is lowered.
        unsafe {
            let helpers = &raw const (*job).helpers;
            if (*helpers).fetch_sub(1, Release) == AWAITED | 1 {
                futex::wake(helpers);
            }
        }
    }

    /// Counts the launching thread's time, before it waits for the others. The watchdog has timed a long run roughly.
    #[inline]
    fn stop_timing(&self) {
        let nanoseconds = match self.timed_from.take() {
            Some(began) => began.elapsed().as_nanos(),
            None => watchdog::TICK.as_nanos() * u128::from(self.ticks.load(Relaxed).saturating_sub(1)),
        };
        if nanoseconds != 0 {
            self.nanoseconds.fetch_add(nanoseconds as u64, Relaxed);
        }
    }

    #[inline(always)]
    fn finish(&self) {
        self.watch.get().inspect(|watch| watch.end(self));
        if self.helpers.load(Acquire) != 0 {
            self.wait_for_helpers();
        }
        if let nanoseconds @ 1.. = self.nanoseconds.load(Relaxed) {
            self.history().record(self.trips.get(), nanoseconds as f32);
        }
        if let reserved @ 1.. = *self.reserved.lock() {
            pool::release(reserved);
        }
    }

    #[inline(never)]
    fn wait_for_helpers(&self) {
        let withdrawn = pool::withdraw(self, self.helpers.load(Relaxed));
        if withdrawn > 0 {
            self.helpers.fetch_sub(withdrawn, Relaxed);
        }
        let have_left = || self.helpers.load(Acquire) == 0;
        if !have_left() && !futex::spin_until(pool::is_oversubscribed(), have_left) {
            while let helpers = self.helpers.fetch_or(AWAITED, AcqRel) | AWAITED
                && helpers != AWAITED
            {
                futex::sleep(&self.helpers, helpers);
            }
        }
    }
}
