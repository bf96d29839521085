//! The entry points of Flang's kernels, which it compiles for a CPU as it does for a GPU.
//!
//! Each release adds arguments at the end of some, which are not needed here and so not declared.

use super::{
    Function, Location, no_op, parallel,
    schedule::Member,
    shared_variables,
    task::{self, Group},
    teams::{self, Spread, TeamsClauses},
};
use smallvec::SmallVec;
use std::{mem, ops::Range, slice, sync::atomic::Ordering::Relaxed};

/// What each of Flang's kernels calls first.
pub const KERNEL_PROLOGUE: &[u8] = b"__kmpc_target_init";
/// Each of Flang's kernels has a global, named for it with this suffix.
pub const ENVIRONMENT_SUFFIX: &[u8] = b"_kernel_environment";
/// Each team needs a share of its own, because any team's threads may add to a reduction's original variable.
pub const MAX_TEAMS: u32 = 1024;

#[inline]
pub fn teams_clauses(Group { program, clauses, .. }: &Group<'_>) -> TeamsClauses {
    // Flang drops the chunk of `dist_schedule`. Code that asks for its team's number would notice, so it gets one team.
    let stays_alone = program.imports.asks_for_team_number && program.controls.teams.load(Relaxed) == 0;
    let teams = if clauses.teams == 0 { stays_alone.into() } else { clauses.teams.min(MAX_TEAMS) };
    TeamsClauses { min_teams: teams, max_teams: teams, thread_limit: clauses.threads }
}

pub fn run_teams(function: usize, kernel: &(dyn Fn() + Sync)) {
    let task = task::current();
    teams::run(task, teams_clauses(task.group), Spread::default(), function, false, kernel);
}

/// The source of the threads: this runtime, or libomp.
pub trait Threads {
    const IS_LIBOMP: bool = false;

    /// `threads` is 0 without a clause. The first two arguments are for the thread's numbers.
    ///
    /// # Safety
    /// `function` takes the arguments.
    unsafe fn parallel(location: Location, threads: u32, proc_bind: i32, function: usize, arguments: &mut [u64]);

    /// The team's position in a `distribute` loop. With `by_each_thread`, every thread of the team makes this call.
    fn distribute(trips: u64, by_each_thread: bool) -> Member;

    /// Runs the thread's chunks of a loop.
    fn share_loop(trips: u64, chunk: u64, run: impl Fn(Range<u64>));

    /// The address at which to call a loop's body.
    #[inline]
    fn substitute(function: usize) -> usize {
        function
    }
}

pub struct OwnThreads;

impl Threads for OwnThreads {
    #[inline]
    unsafe fn parallel(_: Location, threads: u32, _proc_bind: i32, function: usize, arguments: &mut [u64]) {
        // SAFETY: `Threads::parallel` requires that the function takes the arguments.
        unsafe { parallel::run(task::current(), threads, function, arguments) }
    }

    #[inline]
    fn distribute(trips: u64, by_each_thread: bool) -> Member {
        let task = task::current();
        task.reducer.spans_teams.set(by_each_thread);
        task.join_distribute(trips)
    }

    /// Flang does not say which loops are `ordered`. So if the image has any, the chunks of every loop finish in order.
    #[inline]
    fn share_loop(trips: u64, chunk: u64, run: impl Fn(Range<u64>)) {
        let task = task::current();
        let ordered_base = task.group.program.imports.has_ordered.then(|| task.loops.begin_ordered_loop(trips));
        for chunk in task.join_loop(trips).chunks(trips, chunk) {
            ordered_base.inspect(|&base| task.begin_turn(base, &chunk));
            run(chunk);
            task.end_turn();
        }
    }
}

extern "C" fn target_init() -> i32 {
    const RUN_THE_BODY: i32 = -1;
    RUN_THE_BODY
}

/// # Safety
/// `function` takes pointers to two thread numbers, and the `count` words at `captures`.
unsafe extern "C" fn parallel<R: Threads>(
    location: Location,
    _thread: i32,
    condition: i32,
    num_threads: i32,
    proc_bind: i32,
    function: usize,
    _wrapper: usize,
    captures: *const u64,
    count: usize,
) {
    let mut arguments = SmallVec::<[u64; 4]>::from_slice(&[0; 2]);
    if count > 0 {
        // SAFETY: `captures` points to `count` words by this function's contract.
        arguments.extend_from_slice(unsafe { slice::from_raw_parts(captures, count) });
    }
    let threads = if condition == 0 { 1 } else { num_threads.max(0) as u32 };
    // SAFETY: the list is two thread numbers and the captures, which the function takes by this function's contract.
    unsafe { R::parallel(location, threads, proc_bind, function, &mut arguments) }
}

trait Counter: Copy + Into<u64> {
    fn from_iteration(iteration: u64) -> Self;
}

impl Counter for u32 {
    fn from_iteration(iteration: u64) -> Self {
        iteration as Self
    }
}

impl Counter for u64 {
    fn from_iteration(iteration: u64) -> Self {
        iteration
    }
}

/// A loop's body. It takes the iteration, and the closure that Flang passed with it.
type Body<T> = extern "C" fn(T, usize);

#[inline]
fn iterate<R: Threads, T: Counter>(chunk: Range<u64>, body: Body<T>, closure: usize) {
    // SAFETY: a substitute has the type of the function that it stands in for.
    let body = unsafe { mem::transmute::<usize, Body<T>>(R::substitute(body as usize)) };
    chunk.for_each(|iteration| body(T::from_iteration(iteration), closure));
}

extern "C" fn for_loop<R: Threads, T: Counter>(_: Location, body: Body<T>, closure: usize, trips: T, _: T, chunk: T) {
    R::share_loop(trips.into(), chunk.into(), |chunk| iterate::<R, T>(chunk, body, closure));
}

extern "C" fn distribute_loop<R: Threads, T: Counter>(_: Location, body: Body<T>, closure: usize, trips: T, chunk: T) {
    let trips = trips.into();
    R::distribute(trips, false).chunks(trips, chunk.into()).for_each(|chunk| iterate::<R, T>(chunk, body, closure));
}

extern "C" fn distribute_for_loop<R: Threads, T: Counter>(
    _: Location,
    body: Body<T>,
    closure: usize,
    trips: T,
    _threads: T,
    team_chunk: T,
    thread_chunk: T,
) {
    let trips = trips.into();
    for Range { start, end } in R::distribute(trips, true).chunks(trips, team_chunk.into()) {
        let run = |chunk: Range<u64>| iterate::<R, T>(start + chunk.start..start + chunk.end, body, closure);
        R::share_loop(end - start, thread_chunk.into(), run);
    }
}

pub fn find(name: &[u8]) -> Option<Function> {
    find_for::<OwnThreads>(name)
}

pub fn find_for<R: Threads>(name: &[u8]) -> Option<Function> {
    Some(match name.strip_prefix(b"__kmpc_")? {
        b"target_init" => target_init as _,
        // `get_shared_variables` is called only by the wrapper that a GPU's worker threads use.
        b"target_deinit" | b"get_shared_variables" => no_op as _,
        b"parallel_51" | b"parallel_60" => parallel::<R> as _,
        b"for_static_loop_4u" => for_loop::<R, u32> as _,
        b"for_static_loop_8u" => for_loop::<R, u64> as _,
        b"distribute_static_loop_4u" => distribute_loop::<R, u32> as _,
        b"distribute_static_loop_8u" => distribute_loop::<R, u64> as _,
        b"distribute_for_static_loop_4u" => distribute_for_loop::<R, u32> as _,
        b"distribute_for_static_loop_8u" => distribute_for_loop::<R, u64> as _,
        _ => return shared_variables::find(name),
    })
}
