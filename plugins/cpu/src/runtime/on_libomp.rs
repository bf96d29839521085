//! Runs the kernels of an image that needs libomp.
//!
//! Such a kernel appears to start on an initial thread, with its device's control variables. Flang's
//! teams run one after another, each with all the threads, because libomp has no way to order their reductions.

use super::{
    Clauses, Controls, Function, Imports, Location, Program,
    controls::MAX_THREADS,
    flang::{self, Threads},
    loops::{Bound, code},
    lowest_limit,
    schedule::Member,
};
use crate::{
    bindings::without_fortran_suffix,
    call::call,
    libomp::{self, Query, Setter, libomp, query_or},
};
use omptarget_sdk::{
    Error, Result,
    support::{libomp::LEAST_DEFAULT_THREAD_LIMIT, setting, thread_pool::ThreadPool},
};
use once_cell::race::OnceNonZeroUsize;
use smallvec::SmallVec;
use std::{cell::Cell, mem, num::NonZero, ops::Range, ptr, slice, sync::atomic::Ordering::Relaxed};

/// It has no limit, because kernels may wait for each other. Each host thread uses at most one of its threads.
static INITIAL_THREADS: ThreadPool = ThreadPool::new("omptarget-cpu", usize::MAX);

/// The state of a thread's kernel that libomp does not track.
#[derive(Clone, Copy)]
struct Group {
    /// One of Flang's teams.
    team: Option<Member>,
    thread_limit: i32,
}

thread_local! {
    static GROUP: Cell<Group> = const { Cell::new(Group { team: None, thread_limit: i32::MAX }) };
}

fn as_member(group: Group, work: impl FnOnce()) {
    let outer = GROUP.replace(group);
    // This limits the regions that have no `num_threads` clause. `launch` restores the setting.
    if group.thread_limit < i32::MAX && query_or(libomp().max_threads, 1) > group.thread_limit {
        libomp().set_num_threads.inspect(|set| set(group.thread_limit));
    }
    work();
    GROUP.set(outer);
}

pub fn launch(program: &Program, clauses: Clauses, is_flang: bool, kernel: &(dyn Fn() + Sync)) -> Result<()> {
    let isolated = || {
        let before = Settings::current();
        Settings::of_device(program.controls, &before).apply(&before);
        run(program.controls, clauses, is_flang, kernel);
        before.apply(&Settings::current());
    };
    if is_initial_thread(&program.imports) {
        isolated();
        return Ok(());
    }
    // Switching threads costs far more than a small kernel, so run it here, with one thread as on LLVM's runtime.
    // libomp 14 then runs only part of a `distribute` loop. `omp_in_explicit_task` shows that libomp is newer.
    if !program.imports.notices_nesting && libomp().in_explicit_task.is_some() {
        in_team_of_one(isolated);
        return Ok(());
    }
    INITIAL_THREADS
        .run_beside(1, &isolated, || {})
        .map_err(|cause| Error::new(format_args!("cannot start a thread for the kernel: {cause}")))
}

/// Runs `work` in a serialized parallel region, which separates it from the host's team and tasks.
fn in_team_of_one(work: impl FnOnce()) {
    let region = libomp().serialized_parallel.zip(libomp().end_serialized_parallel);
    let thread = libomp::global_thread_number();
    // SAFETY: both get the calling thread's own number, and they pair up.
    unsafe {
        region.inspect(|(begin, _)| begin(libomp::UNKNOWN_LOCATION, thread));
        work();
        region.inspect(|(_, end)| end(libomp::UNKNOWN_LOCATION, thread));
    }
}

fn run(controls: &Controls, clauses: Clauses, is_flang: bool, kernel: &dyn Fn()) {
    let limit = |threads: u32| lowest_limit([threads, controls.thread_limit.unwrap_or(0)]) as i32;
    if !is_flang || !clauses.has_teams {
        // A kernel with a clause pushes its counts itself.
        if clauses.has_teams && clauses.teams == 0 {
            push_num_teams(controls, 0, 0);
        }
        return as_member(Group { team: None, thread_limit: limit(clauses.threads) }, kernel);
    }
    let (teams, threads) = with_defaults(controls, clauses.teams, clauses.threads);
    let teams = teams.clamp(1, flang::MAX_TEAMS);
    let max_threads = (MAX_THREADS / teams).max(controls.total_threads());
    let thread_limit = limit(threads).min(max_threads as i32);
    (0..teams).for_each(|team| as_member(Group { team: Some(Member::new(team, teams)), thread_limit }, kernel));
}

/// A `teams` construct without a clause follows its device's control variables.
fn with_defaults(controls: &Controls, teams: u32, thread_limit: u32) -> (u32, u32) {
    let or = |clause, set| if clause == 0 { set } else { clause };
    (or(teams, controls.teams.load(Relaxed)), or(thread_limit, controls.teams_thread_limit.load(Relaxed)))
}

#[inline(never)]
pub fn push_num_teams(controls: &Controls, teams: i32, thread_limit: i32) {
    let (teams, thread_limit) = with_defaults(controls, teams.max(0) as u32, thread_limit.max(0) as u32);
    if let Some(push) = libomp().push_num_teams.filter(|_| (teams, thread_limit) != (0, 0)) {
        // SAFETY: it gets the calling thread's own number.
        unsafe { push(libomp::UNKNOWN_LOCATION, libomp::global_thread_number(), teams as i32, thread_limit as i32) }
    }
}

fn is_initial_thread(imports: &Imports) -> bool {
    // libomp's helper threads, which run `nowait` constructs, are in a parallel region too.
    query_or(libomp().level, 0) == 0
        && query_or(libomp().num_teams, 1) == 1
        && !has_teams_thread_limit()
        && !(imports.has_tasks && query_or(libomp().in_explicit_task, 1) != 0)
}

/// A lowered thread limit is the only sign that the thread is in a `teams` region of one team.
fn has_teams_thread_limit() -> bool {
    const UNLIMITED: NonZero<usize> = NonZero::new(LEAST_DEFAULT_THREAD_LIMIT as usize).unwrap();
    static OUTSIDE_TEAMS: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // libomp reports a bad value.
    let asked = || match setting::number("OMP_THREAD_LIMIT", 1..=UNLIMITED.get() as u64) {
        Ok(Some(limit)) => NonZero::<usize>::MIN.saturating_add(limit as usize - 1),
        _ => UNLIMITED,
    };
    (query_or(libomp().thread_limit, i32::MAX) as usize) < OUTSIDE_TEAMS.get_or_init(asked).get()
}

/// The control variables that a task can set for itself.
struct Settings {
    numbers: [i32; 4],
    schedule: (u32, i32),
    allocator: usize,
}

fn numeric_settings() -> [(Option<Query>, Option<Setter>); 4] {
    let libomp = libomp();
    [
        (libomp.max_threads, libomp.set_num_threads),
        (libomp.dynamic, libomp.set_dynamic),
        (libomp.max_active_levels, libomp.set_max_active_levels),
        (libomp.default_device, libomp.set_default_device),
    ]
}

impl Settings {
    fn current() -> Self {
        let mut schedule = (0, 0);
        libomp().schedule.inspect(|get| get(&mut schedule.0, &mut schedule.1));
        Self {
            numbers: numeric_settings().map(|(query, _)| query_or(query, 0)),
            schedule,
            allocator: libomp().allocator.map_or(0, |get| get()),
        }
    }

    fn of_device(controls: &Controls, host: &Self) -> Self {
        let (icvs, [.., default_device]) = (controls.initial, host.numbers);
        Self {
            numbers: [
                controls.total_threads() as i32,
                icvs.is_dynamic.into(),
                icvs.max_active_levels as i32,
                default_device,
            ],
            schedule: (icvs.schedule.omp_sched(), icvs.schedule.chunk),
            allocator: host.allocator,
        }
    }

    /// Sets only what differs: setting the number of threads may disband libomp's waiting team.
    fn apply(&self, now: &Self) {
        for (((_, setter), wanted), now) in numeric_settings().into_iter().zip(self.numbers).zip(now.numbers) {
            if wanted != now {
                setter.inspect(|set| set(wanted));
            }
        }
        if self.schedule != now.schedule {
            libomp().set_schedule.inspect(|set| set(self.schedule.0, self.schedule.1));
        }
        if self.allocator != now.allocator {
            libomp().set_allocator.inspect(|set| set(self.allocator));
        }
    }
}

struct Region<'a> {
    location: Location,
    group: Group,
    function: usize,
    arguments: &'a [u64],
}

/// # Safety
/// Each thread of the region's team calls this once, and the region's function takes its arguments.
unsafe extern "C" fn join_region(thread: &i32, thread_in_team: &i32, region: &Region<'_>) {
    let mut arguments = SmallVec::<[u64; 16]>::from_slice(region.arguments);
    arguments[..2].copy_from_slice(&[thread, thread_in_team].map(|number| ptr::from_ref(number) as u64));
    // SAFETY: the function takes these arguments, and every thread of the team reaches the barrier, by the contract.
    as_member(region.group, || unsafe {
        call(region.function, &arguments);
        if region.group.team.is_some() {
            // Tasks that are left over must run while the threads still know their team.
            libomp().barrier.inspect(|barrier| barrier(region.location, *thread));
        }
    });
}

/// # Safety
/// `function` takes the arguments, with pointers to the thread's numbers in place of the first two.
unsafe fn fork(location: Location, function: usize, arguments: &[u64]) {
    let region = Region { location, group: GROUP.get(), function, arguments };
    // SAFETY: libomp gets the caller's own location, and the region outlasts the fork.
    unsafe {
        match libomp().fork_call {
            Some(fork) => fork(location, 1, join_region as _, &raw const region),
            None => join_region(&0, &0, &region),
        }
    }
}

/// # Safety
/// `function` takes the `count` words at `arguments`, as in `fork`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_parallel_on_libomp(
    location: Location,
    function: usize,
    arguments: *const u64,
    count: usize,
) {
    // SAFETY: `entries.c` passes the array that it has filled.
    unsafe { fork(location, function, slice::from_raw_parts(arguments, count)) }
}

/// The limit holds for each region, not for nested ones together.
extern "C" fn push_num_threads(location: Location, thread: i32, threads: i32) {
    // SAFETY: it gets the caller's own location and number.
    libomp().push_num_threads.inspect(|push| unsafe { push(location, thread, threads.min(GROUP.get().thread_limit)) });
}

/// libomp gives a team of one thread the whole loop as one chunk. Clang's code for `distribute parallel for
/// schedule(static, 1)` takes each chunk to be one iteration, and would skip all but the first.
///
/// # Safety
/// The arguments are a compiler's, and `INDEX` is the position of `T` among libomp's four functions.
unsafe extern "C" fn static_init<T: Bound, const INDEX: usize>(
    location: Location,
    thread: i32,
    schedule: i32,
    is_last: *mut i32,
    lower: *mut T,
    upper: *mut T,
    stride: *mut T::Step,
    step: T::Step,
    chunk: T::Step,
) {
    type Init<T, S> = unsafe extern "C" fn(Location, i32, i32, *mut i32, *mut T, *mut T, *mut S, S, S);
    let libomp = libomp();
    let all = [libomp.static_init_4, libomp.static_init_4u, libomp.static_init_8, libomp.static_init_8u];
    // SAFETY: libomp's function for this type has this signature, and gets the caller's own arguments.
    unsafe {
        let init = all[INDEX].map(|init| mem::transmute::<unsafe extern "C" fn(), Init<T, T::Step>>(init));
        init.inspect(|init| init(location, thread, schedule, is_last, lower, upper, stride, step, chunk));
        let is_cyclic = schedule & code::KIND == code::STATIC_CHUNKED && chunk.into() == 1 && step.into() == 1;
        if is_cyclic && (*lower).into() < (*upper).into() {
            (*upper, *stride) = (*lower, step);
        }
    }
}

pub struct Libomp;

impl Threads for Libomp {
    const IS_LIBOMP: bool = true;

    unsafe fn parallel(location: Location, threads: u32, proc_bind: i32, function: usize, arguments: &mut [u64]) {
        let thread = libomp::global_thread_number();
        if threads > 0 {
            push_num_threads(location, thread, threads.min(MAX_THREADS) as i32);
        }
        // SAFETY: libomp gets the caller's own location and number, and the function takes the arguments.
        unsafe {
            libomp().push_proc_bind.filter(|_| proc_bind >= 0).inspect(|push| push(location, thread, proc_bind));
            fork(location, function, arguments);
        }
    }

    fn distribute(_trips: u64, _by_each_thread: bool) -> Member {
        GROUP.get().team.unwrap_or(Member::ONLY)
    }

    fn share_loop(trips: u64, chunk: u64, run: impl Fn(Range<u64>)) {
        let thread = Member::new(query_or(libomp().thread_num, 0) as u32, query_or(libomp().num_threads, 1) as u32);
        thread.chunks(trips, chunk).for_each(run);
    }
}

extern "C" fn team_number() -> i32 {
    GROUP.get().team.map_or_else(|| query_or(libomp().team_num, 0), |team| team.number as i32)
}

extern "C" fn team_count() -> i32 {
    GROUP.get().team.map_or_else(|| query_or(libomp().num_teams, 1), |team| team.count as i32)
}

extern "C" fn thread_limit() -> i32 {
    query_or(libomp().thread_limit, 1).min(GROUP.get().thread_limit)
}

pub fn find(name: &[u8], imports: &Imports) -> Option<Function> {
    unsafe extern "C" {
        fn omptarget_cpu_fork_call_on_libomp();
    }
    Some(match without_fortran_suffix(name) {
        b"__kmpc_fork_call" => omptarget_cpu_fork_call_on_libomp as _,
        b"__kmpc_push_num_threads" => push_num_threads as _,
        b"__kmpc_for_static_init_4" => static_init::<i32, 0> as _,
        b"__kmpc_for_static_init_4u" => static_init::<u32, 1> as _,
        b"__kmpc_for_static_init_8" => static_init::<i64, 2> as _,
        b"__kmpc_for_static_init_8u" => static_init::<u64, 3> as _,
        b"omp_get_thread_limit" => thread_limit as _,
        b"omp_get_team_num" if imports.has_flang_kernels => team_number as _,
        b"omp_get_num_teams" if imports.has_flang_kernels => team_count as _,
        _ => return flang::find_for::<Libomp>(name),
    })
}
