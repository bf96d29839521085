//! Runs a launch, and decides whether it is traced.

use crate::{images, memory::MEMORY, trace};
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

/// The launches of a kernel that are always traced. The second finds the data that the first has left.
const FIRST_LAUNCHES: u32 = 2;
/// Later ones get this much time, and a twentieth of the run.
const FIRST_ALLOWANCE: Duration = Duration::from_millis(10);
const SHARE_OF_RUN: u32 = 20;

/// Launches that are alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    kernel: usize,
    /// A loop of one iteration shows no race.
    magnitude_of_trips: u32,
    stale_ranges: usize,
}

#[derive(Default)]
struct Traced {
    count: u32,
    last_time: Duration,
}

pub struct Launches {
    traced: FxHashMap<Key, Traced>,
    traced_count: u64,
    budget: TimeBudget,
}

static LAUNCHES: LazyLock<Lock<Launches>> = LazyLock::new(|| {
    let budget = TimeBudget::new(FIRST_ALLOWANCE, SHARE_OF_RUN);
    Lock::new(Launches { traced: FxHashMap::default(), traced_count: 0, budget })
});

/// Keeps every other thread out, for `fork`.
pub fn lock() -> Guard<'static, Launches> {
    LAUNCHES.lock()
}

/// Another kernel may take the place of one that is unloaded.
pub fn forget_kernels() {
    LAUNCHES.lock().traced.clear();
}

impl Launches {
    /// The launch's number, if it is to be traced.
    fn begin(&mut self, key: Key) -> Option<u64> {
        let traced = self.traced.entry(key).or_default();
        (traced.count < FIRST_LAUNCHES || self.budget.allows(traced.last_time)).then(|| {
            self.traced_count += 1;
            self.traced_count
        })
    }

    fn end(&mut self, key: Key, time: Duration) {
        let traced = self.traced.entry(key).or_default();
        if traced.count >= FIRST_LAUNCHES {
            self.budget.spend(time);
        }
        *traced = Traced { count: traced.count.saturating_add(1), last_time: time };
    }
}

pub fn launch(
    request: LaunchRequest,
    violations: &mut Vec<Violation>,
    limits: &mut Limits,
) -> omptarget_sdk::Result<()> {
    let LaunchRequest { kernel, device, flags, mut arguments, teams, threads, trips, info_flags, stale } = request;
    let key = Key {
        kernel,
        magnitude_of_trips: if trips < 2 { 0 } else { 1 + trips.ilog(64) },
        stale_ranges: stale.len().min(8),
    };
    // SAFETY: the runtime launches only the kernels of images that are loaded.
    let kernel = unsafe { images::kernel(kernel) };
    if info_flags & info::LAUNCH != 0 {
        kernel.print_launch(device, teams, threads);
    }
    let mut outcome = Ok(());
    let launch = Launch { flags, arguments: &mut arguments, teams, threads, trips, ..Launch::default() };
    // SAFETY: the kernel is loaded, and the arguments are the runtime's for it.
    let run = || outcome = unsafe { kernel.launch_observed(launch) };
    let number = LAUNCHES.lock().begin(key);
    match number {
        Some(number) => {
            let (began, imports) = (Instant::now(), kernel.imports());
            (*violations, *limits) = trace::run(number, images::data_of(kernel), imports.libomp.is_none(), stale, run);
            limits.set(Limits::ON_LIBOMP, imports.libomp.is_some() && imports.has_regions);
            LAUNCHES.lock().end(key, began.elapsed());
        }
        None => {
            *limits = Limits::SAMPLED;
            run();
        }
    }
    MEMORY.lock().check_canaries_after_launch(&arguments, number.is_some(), violations);
    outcome
}
