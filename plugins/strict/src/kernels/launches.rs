//! Runs a launch, and decides whether it is traced.

use crate::{images, memory::MEMORY, trace};
use omptarget_cpu::without_helpers;
use omptarget_sdk::{
    Launch,
    support::{
        info,
        lock::{Guard, Lock},
    },
};
use omptarget_strict::{Limits, TimeBudget, Violation, protocol::LaunchRequest};
use rustc_hash::FxHashMap;
use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

/// A kernel's first launch is always traced. Below this many iterations so is its second, which finds the data that the
/// first has left.
const LONG_LOOP_TRIPS: u64 = 1 << 18;
/// Later ones get this much time, and a twentieth of the run.
const FIRST_ALLOWANCE: Duration = Duration::from_millis(10);
const SHARE_OF_RUN: u32 = 20;
/// A shorter kernel stays on one thread. The program waits for it on a processor of its own, which a helper would take.
const BRIEF: Duration = Duration::from_micros(100);
const LONG_WHEN_TRACED: Duration = Duration::from_millis(100);

/// Launches that are alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    kernel: usize,
    /// A loop of one iteration shows no race.
    magnitude_of_trips: u32,
    stale_ranges: usize,
}

#[derive(Default)]
struct History {
    traced_count: u32,
    /// Of the last traced launch.
    traced_time: Duration,
    /// How many brief launches it takes before the next is expected to be brief.
    long_launches: u8,
}

pub struct Launches {
    histories: FxHashMap<Key, History>,
    traced_count: u64,
    budget: TimeBudget,
}

static LAUNCHES: LazyLock<Lock<Launches>> = LazyLock::new(|| {
    let budget = TimeBudget::new(FIRST_ALLOWANCE, SHARE_OF_RUN);
    Lock::new(Launches { histories: FxHashMap::default(), traced_count: 0, budget })
});

/// Keeps every other thread out, for `fork`.
pub fn lock() -> Guard<'static, Launches> {
    LAUNCHES.lock()
}

/// Another kernel may take the place of one that is unloaded.
pub fn forget_kernels() {
    LAUNCHES.lock().histories.clear();
}

impl Key {
    fn first_launches(self) -> u32 {
        if self.magnitude_of_trips < magnitude(LONG_LOOP_TRIPS) { 2 } else { 1 }
    }
}

fn magnitude(trips: u64) -> u32 {
    if trips < 2 { 0 } else { 1 + trips.ilog(64) }
}

impl Launches {
    /// Gives the launch's number if it is to be traced, and whether it is expected to be brief.
    fn begin(&mut self, key: Key) -> (Option<u64>, bool) {
        let history = self.histories.entry(key).or_default();
        let is_traced = history.traced_count < key.first_launches() || self.budget.allows(history.traced_time);
        self.traced_count += u64::from(is_traced);
        (
            is_traced.then_some(self.traced_count),
            history.long_launches == 0 && history.traced_count >= key.first_launches(),
        )
    }

    fn end(&mut self, key: Key, was_traced: bool, time: Duration) {
        let history = self.histories.entry(key).or_default();
        if !was_traced {
            history.long_launches = if time > BRIEF { 2 } else { history.long_launches.saturating_sub(1) };
            return;
        }
        if history.traced_count >= key.first_launches() {
            self.budget.spend(time);
        } else if time > LONG_WHEN_TRACED || key.first_launches() == 1 {
            history.long_launches = 2;
        }
        (history.traced_count, history.traced_time) = (history.traced_count.saturating_add(1), time);
    }
}

pub fn launch(
    request: LaunchRequest,
    violations: &mut Vec<Violation>,
    limits: &mut Limits,
) -> omptarget_sdk::Result<()> {
    let LaunchRequest { kernel, device, flags, mut arguments, teams, threads, trips, info_flags, stale } = request;
    let key = Key { kernel, magnitude_of_trips: magnitude(trips), stale_ranges: stale.len().min(8) };
    // SAFETY: the runtime launches only the kernels of images that are loaded.
    let kernel = unsafe { images::kernel(kernel) };
    if info_flags & info::LAUNCH != 0 {
        kernel.print_launch(device, teams, threads);
    }
    let mut outcome = Ok(());
    let launch = Launch { flags, arguments: &mut arguments, teams, threads, trips, ..Launch::default() };
    let (number, is_brief) = LAUNCHES.lock().begin(key);
    // SAFETY: the kernel is loaded, and the arguments are the runtime's for it.
    let run = || unsafe { kernel.launch_observed(launch) };
    let (run, began) = (|| outcome = if is_brief { without_helpers(run) } else { run() }, Instant::now());
    if let Some(number) = number {
        let imports = kernel.imports();
        (*violations, *limits) = trace::run(number, images::data_of(kernel), imports.libomp.is_none(), stale, run);
        limits.set(Limits::ON_LIBOMP, imports.libomp.is_some() && imports.has_regions);
    } else {
        *limits = Limits::SAMPLED;
        run();
    }
    LAUNCHES.lock().end(key, number.is_some(), began.elapsed());
    MEMORY.lock().check_canaries_after_launch(&arguments, number.is_some(), violations);
    outcome
}
