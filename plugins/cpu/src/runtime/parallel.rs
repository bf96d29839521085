//! `parallel`, and the constructs by which a team's threads wait for each other.

use super::{
    ALONE, Function, Location, MAYBE_IN_TEAM,
    controls::Icvs,
    no_op, set_thread_number,
    task::{self, Task, TaskSlot},
};
use crate::{
    call::call,
    threads::{self, Behaviour, Event, Job, Padded, Shares},
};
use std::{
    ffi::c_void,
    ptr, slice,
    sync::atomic::{
        AtomicPtr, AtomicU32, AtomicU64, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
        fence,
    },
};

/// An OpenMP thread may spin until another acts, so one that has not started by this tick gets a system thread.
const TICKS_UNTIL_ALL_THREADS_RUN: u32 = 2;

/// A team of two or more threads.
pub struct Team<'a> {
    pub size: u32,
    pub job: &'a Job<'a>,
    pub shared: &'a Shared,
}

/// The counters only rise, so that a thread may be any number of `nowait` constructs ahead of another.
#[derive(Default)]
pub struct Shared {
    pub event: Event,
    /// Threads that have come to a barrier.
    arrivals: AtomicU64,
    /// Threads that have added to a reduction.
    pub reductions: AtomicU64,
    /// Iterations of `ordered` loops that have finished.
    pub ordered_iterations: AtomicU64,
    /// Iterations of dynamic loops that threads have taken.
    pub taken_iterations: Padded<AtomicU64>,
    /// The history's `unreduced_loop` when the region began.
    pub unreduced_loop: usize,
    /// The call site of the last dynamic loop that the region has run.
    pub last_dynamic_loop: AtomicUsize,
    copyprivate: AtomicPtr<c_void>,
}

impl Team<'_> {
    /// Waits until the counter, which `raise` sets, has reached `value`.
    #[inline]
    pub fn wait_for(&self, counter: &AtomicU64, value: u64, only_lower_threads: bool) {
        let ready = || counter.load(SeqCst) >= value;
        if !ready() {
            if !only_lower_threads {
                self.job.run_all_at_once();
            }
            self.shared.event.wait(value, ready);
        }
    }

    #[inline]
    pub fn raise(&self, counter: &AtomicU64, value: u64) {
        counter.store(value, SeqCst);
        self.shared.event.notify(value);
    }

    fn barrier(&self) {
        let Shared { arrivals, event, .. } = self.shared;
        let arrived = arrivals.fetch_add(1, SeqCst) + 1;
        match arrived.next_multiple_of(self.size.into()) {
            all if all == arrived => event.notify(all),
            all => self.wait_for(arrivals, all, false),
        }
    }
}

impl Task<'_> {
    /// Whether a nested region of one thread can reuse this task, because the task has no state that the region could
    /// wrongly see or change.
    #[inline]
    fn can_serve_next_level(&self) -> bool {
        self.team.is_none()
            && self.icvs.get().listed_levels <= 1
            && !self.loops.is_in_dispatched_loop()
            && !self.reducer.spans_teams.get()
    }

    /// `clause` is `num_threads`, or 0.
    fn threads_wanted(&self, clause: u32) -> u32 {
        let icvs = self.icvs.get();
        let wanted = if clause == 0 || self.group.may_ignore(clause) { self.max_threads() } else { clause };
        if wanted == 1 || self.active_level >= icvs.max_active_levels {
            return 1;
        }
        wanted.min(self.thread_limit()).min(if icvs.is_dynamic { threads::processors() } else { u32::MAX })
    }

    /// Reserves threads for a region inside an active one, within the group's limit. Gives how many it has added.
    #[cold]
    fn take_nested_threads(&self, wanted: u32) -> u32 {
        let outermost = self.ancestors().filter_map(|task| task.team).last().map_or(1, |team| team.size);
        let added = |nested: u32| (wanted - 1).min(self.thread_limit().saturating_sub(outermost + nested));
        let update = self.group.nested_threads.fetch_update(Relaxed, Relaxed, |nested| Some(nested + added(nested)));
        added(update.unwrap_or_else(|nested| nested))
    }

    /// # Safety
    /// As for `run`.
    #[inline(never)]
    unsafe fn run_team(&self, num_threads: u32, function: usize, arguments: &mut [u64]) {
        set_thread_number(arguments, &MAYBE_IN_TEAM);
        // SAFETY: the thread numbers are set, so the function takes the arguments by this function's contract.
        let body = || unsafe { call(function, arguments) };
        let wanted = self.threads_wanted(num_threads);
        let nested = (self.active_level > 0 && wanted > 1).then(|| self.take_nested_threads(wanted));
        let size = nested.map_or(wanted, |added| 1 + added);
        // The default may depend on the host team that the calling thread is in, so it is found here, once.
        let icvs = Icvs { threads: self.max_threads(), ..self.icvs.get() };
        if size == 1 {
            return self.child(icvs, None, 0, self.thread).run(body);
        }
        let history = self.group.program.histories.of(function);
        let reduces = || history.behaviour().contains(Behaviour::REDUCES);
        let unreduced_loop = if reduces() { 0 } else { history.unreduced_loop.load(Relaxed) };
        let shared = &Shared { unreduced_loop, ..Shared::default() };
        let run = &|job: &Job<'_>, number| {
            self.child(icvs, Some(&Team { size, job, shared }), number, TaskSlot::this()).run(body)
        };
        let max_ticks = TICKS_UNTIL_ALL_THREADS_RUN;
        Job::new(Shares { count: size, max_threads: size, trips: 0, max_ticks, history, run }).run();
        if let site @ 1.. = shared.last_dynamic_loop.load(Relaxed)
            && site != unreduced_loop
            && !reduces()
        {
            history.unreduced_loop.store(site, Relaxed);
        }
        nested.inspect(|&added| _ = self.group.nested_threads.fetch_sub(added, Relaxed));
    }
}

/// Runs `function` as each thread of a new team. `num_threads` is 0 without a clause.
///
/// # Safety
/// The function takes the arguments, once the first two point at thread numbers.
#[inline]
pub unsafe fn run(encountering: &Task<'_>, num_threads: u32, function: usize, arguments: &mut [u64]) {
    let icvs = encountering.icvs.get();
    if num_threads != 0 || icvs.threads != 1 || !encountering.can_serve_next_level() {
        // SAFETY: `run_team` has this function's contract: the function takes the arguments.
        return unsafe { encountering.run_team(num_threads, function, arguments) };
    }
    // The usual region inside `teams`, which a kernel may meet for each of its rows. It needs no task of its own.
    set_thread_number(arguments, &ALONE);
    let level = encountering.level.replace(encountering.level.get() + 1);
    // SAFETY: the thread numbers are set, so the function takes the arguments by this function's contract.
    unsafe { call(function, arguments) };
    encountering.level.set(level);
    encountering.icvs.set(icvs);
    encountering.reducer.spans_teams.set(false);
}

/// # Safety
/// `function` takes the `count` words at `arguments`, as in `run`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_parallel(_: Location, function: usize, arguments: *mut u64, count: usize) {
    let task = task::current();
    // SAFETY: `entries.c` passes the array that it has filled, and the compiler made the function for it.
    unsafe { run(task, task.num_threads.take(), function, slice::from_raw_parts_mut(arguments, count)) }
}

extern "C" fn global_thread_number() -> i32 {
    MAYBE_IN_TEAM
}

extern "C" fn push_num_threads(_: Location, _thread: i32, threads: i32) {
    task::current().num_threads.set(threads.max(0) as u32);
}

/// Where an `if` clause is false, Clang calls the region's function itself, between these two.
extern "C" fn begin_serialized() {
    let encountering = task::current();
    encountering.num_threads.set(0);
    let task = encountering.child(encountering.icvs.get(), None, 0, encountering.thread);
    Box::leak(Box::new(task)).enter();
}

/// # Safety
/// The current task came from `begin_serialized`.
unsafe extern "C" fn end_serialized() {
    // SAFETY: `begin_serialized` leaked this task from a box, and nothing uses it once its parent is current again.
    let ended = unsafe { Box::from_raw(TaskSlot::this().task().cast_mut()) };
    ended.leave(ended.parent.map_or(ptr::null(), ptr::from_ref));
}

/// Gives 0, which tells a caller that can be cancelled to go on.
pub extern "C" fn barrier() -> i32 {
    task::current().team.inspect(|team| team.barrier());
    0
}

/// The same thread runs every `single`, so what it adds to a reduction does not depend on timing.
extern "C" fn is_primary() -> i32 {
    (task::current().number == 0).into()
}

extern "C" fn masked(_: Location, _thread: i32, filter: i32) -> i32 {
    (task::current().number as i32 == filter).into()
}

/// # Safety
/// `copy` takes this thread's `data` and that of the thread that ran the `single`.
pub unsafe extern "C" fn copyprivate(
    _: Location,
    _thread: i32,
    _size: usize,
    data: *mut c_void,
    copy: unsafe extern "C" fn(*mut c_void, *mut c_void),
    ran_single: i32,
) {
    let Some(team) = task::current().team else { return };
    if ran_single != 0 {
        team.shared.copyprivate.store(data, Relaxed);
    }
    team.barrier();
    if ran_single == 0 {
        // SAFETY: the source's thread waits at the barrier below.
        unsafe { copy(data, team.shared.copyprivate.load(Relaxed)) };
    }
    team.barrier();
}

/// As in libomp, a name excludes the threads of all teams and kernels.
extern "C" fn critical(_: Location, _thread: i32, name: &AtomicU32) {
    threads::lock(name);
}

extern "C" fn end_critical(_: Location, _thread: i32, name: &AtomicU32) {
    threads::unlock(name);
}

extern "C" fn flush() {
    fence(SeqCst);
}

pub fn find(name: &[u8]) -> Option<Function> {
    unsafe extern "C" {
        fn omptarget_cpu_fork_call();
    }
    Some(match name.strip_prefix(b"__kmpc_")? {
        b"fork_call" => omptarget_cpu_fork_call as _,
        b"push_num_threads" => push_num_threads as _,
        b"serialized_parallel" => begin_serialized as _,
        b"end_serialized_parallel" => end_serialized as _,
        b"barrier" | b"cancel_barrier" => barrier as _,
        b"single" | b"master" => is_primary as _,
        b"masked" => masked as _,
        b"copyprivate" => copyprivate as _,
        b"critical" | b"critical_with_hint" => critical as _,
        b"end_critical" => end_critical as _,
        b"flush" => flush as _,
        b"global_thread_num" => global_thread_number as _,
        b"push_proc_bind" | b"end_single" | b"end_master" | b"end_masked" => no_op as _,
        // An image that makes tasks, or that may cancel, runs on libomp.
        b"omp_taskwait" | b"omp_taskyield" | b"taskgroup" | b"end_taskgroup" => no_op as _,
        b"cancel" | b"cancellationpoint" => no_op as _,
        _ => return None,
    })
}
