//! The entry points of a process that has an [`Observer`], which is how the strict device looks for races. They tell it
//! of each region and each synchronisation, and let it substitute its own copy of a region's code.
//!
//! Images are bound to these in place of the usual ones, so an ordinary device pays nothing for them.

use super::{
    ALONE, Clauses, Function, Location, Program,
    controls::Icvs,
    flang::{self, OwnThreads, Threads},
    on_libomp::{self, Libomp},
    parallel, reduction,
    schedule::Member,
    set_thread_number,
    task::{self, Group, Task, TaskSlot},
    teams::{self, Spread, TeamsClauses},
};
use crate::{call::call, libomp::libomp};
use omptarget_sdk::{Result, support::objects};
use smallvec::SmallVec;
use std::{
    ffi::{CStr, c_void},
    mem,
    ops::Range,
    slice,
    sync::{
        OnceLock,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

/// An observed loop gets a team for each iteration, up to this many.
const SMALL_LOOP_TEAMS: u64 = 64;
/// A long loop gets more, so that an observer can follow some of its teams from start to end.
const TRIPS_PER_TEAM: u64 = 2048;
const MAX_TEAMS: u64 = 512;
/// For teams without a known loop, and for the threads of a region that is not in teams.
const DEFAULT_MEMBERS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RegionKind {
    Teams,
    Parallel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Synchronisation {
    /// The thread has passed a barrier of its team.
    Barrier,
    /// It is at either end of a critical or ordered region, or at a flush or a lock routine.
    Fence,
    /// It begins to add its private copies to the originals, while the rest of its region waits. With `spans_teams`, so
    /// do the other teams.
    BeginReduction {
        spans_teams: bool,
    },
    EndReduction,
}

/// Runs the team or thread with a number. It passes the address at which to call the region's function.
pub type RunMember<'a> = &'a (dyn Fn(u32, &dyn Fn(usize)) + Sync);

pub trait Observer: Sync {
    /// Whether it follows the team or thread that is running on this system thread.
    fn is_observing(&self) -> bool;

    /// Calls `run`, which returns when all members of the region have ended.
    fn fork(&self, kind: RegionKind, function: usize, run: &mut dyn FnMut(RunMember<'_>));

    /// The address at which this thread is to call a function of an image.
    fn substitute(&self, function: usize) -> usize;

    fn synchronise(&self, how: Synchronisation);
}

static OBSERVER: OnceLock<&'static dyn Observer> = OnceLock::new();

/// Call it before any device is opened.
pub fn set_observer(observer: &'static dyn Observer) {
    OBSERVER.get_or_init(|| observer);
}

pub fn has_observer() -> bool {
    OBSERVER.get().is_some()
}

fn observer() -> &'static dyn Observer {
    *OBSERVER.get().expect("only a process with an observer uses this module")
}

impl Program {
    /// Whether a kernel could tell that one launch has more teams or threads than another.
    fn notices_counts(&self) -> bool {
        self.imports.asks_for_numbers || self.imports.asks_for_max_threads
    }

    /// Like `launch`. `call` calls the kernel's function, at the address that it is given.
    pub fn launch_observed(
        &self,
        clauses: Clauses,
        function: usize,
        is_flang: bool,
        call: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        let mut outcome = Ok(());
        let is_spread = observer().is_observing() && !self.notices_counts() && !self.imports.has_barriers;
        observer().fork(RegionKind::Teams, function, &mut |run_member| {
            if self.imports.libomp.is_some() {
                outcome = on_libomp::launch(self, clauses, is_flang, &|| run_member(0, call));
                return;
            }
            let icvs = Icvs { threads: if is_spread { DEFAULT_MEMBERS } else { 0 }, ..self.controls.initial };
            let group = Group::initial(self, &clauses);
            let task = Task::initial(&group, icvs, TaskSlot::this());
            task.run(|| match is_flang && clauses.has_teams {
                true => run_teams(&task, flang::teams_clauses(&group), function, false, run_member, call),
                false => run_member(0, call),
            });
        });
        outcome
    }
}

fn run_teams(
    task: &Task<'_>,
    request: TeamsClauses,
    function: usize,
    may_fold: bool,
    run_member: RunMember<'_>,
    call: &(dyn Fn(usize) + Sync),
) {
    let Group { program, clauses, .. } = task.group;
    let spread = match (program.notices_counts(), observer().is_observing(), clauses.trips) {
        (true, _, _) => Spread { teams: 0, threads: 2 },
        (_, false, _) => Spread::default(),
        (_, _, 0) => Spread { teams: DEFAULT_MEMBERS, threads: 2 },
        (_, _, trips) => {
            Spread { teams: (trips / TRIPS_PER_TEAM).clamp(SMALL_LOOP_TEAMS, MAX_TEAMS) as u32, threads: 2 }
        }
    };
    let body = || run_member(task::current().group.team_number, call);
    teams::run(task, request, spread, function, may_fold, &body);
}

struct Region<'a> {
    run_member: RunMember<'a>,
    arguments: &'a [u64],
    has_own_threads: bool,
}

/// Stands in for a region's function.
///
/// # Safety
/// That function takes the region's arguments, with these two in place of the first two.
unsafe extern "C" fn join(thread: u64, thread_in_team: u64, region: &Region<'_>) {
    let mut arguments = SmallVec::<[u64; 16]>::from_slice(region.arguments);
    arguments[..2].copy_from_slice(&[thread, thread_in_team]);
    let number = if region.has_own_threads { task::current().number } else { 0 };
    // SAFETY: the function takes these arguments by this function's contract, and so does the observer's copy of it.
    (region.run_member)(number, &|function| unsafe { call(function, &arguments) });
}

struct Observed<R>(R);

impl<R: Threads> Threads for Observed<R> {
    const IS_LIBOMP: bool = R::IS_LIBOMP;

    unsafe fn parallel(location: Location, threads: u32, proc_bind: i32, function: usize, arguments: &mut [u64]) {
        if !observer().is_observing() {
            // SAFETY: `Threads::parallel` requires that the function takes the arguments.
            return unsafe { R::parallel(location, threads, proc_bind, function, arguments) };
        }
        observer().fork(RegionKind::Parallel, function, &mut |run_member| {
            let region = Region { run_member, arguments, has_own_threads: !R::IS_LIBOMP };
            let arguments = &mut [0, 0, &raw const region as u64];
            // SAFETY: `join` takes these, and the region's function takes the region's arguments.
            unsafe { R::parallel(location, threads, proc_bind, join as *const () as usize, arguments) }
        });
    }

    fn distribute(trips: u64, by_each_thread: bool) -> Member {
        R::distribute(trips, by_each_thread)
    }

    fn share_loop(trips: u64, chunk: u64, run: impl Fn(Range<u64>)) {
        R::share_loop(trips, chunk, run);
    }

    fn substitute(function: usize) -> usize {
        observer().substitute(function)
    }
}

/// # Safety
/// `function` takes the `count` words at `arguments`, which `entries.c` has filled.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_observed_parallel(at: Location, function: usize, arguments: *mut u64, count: usize) {
    let threads = task::current().num_threads.take();
    // SAFETY: the function takes the arguments by this function's contract.
    unsafe { Observed::<OwnThreads>::parallel(at, threads, -1, function, slice::from_raw_parts_mut(arguments, count)) }
}

/// # Safety
/// As for `omptarget_cpu_observed_parallel`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_observed_parallel_on_libomp(
    at: Location,
    function: usize,
    arguments: *mut u64,
    count: usize,
) {
    // SAFETY: the function takes the arguments by this function's contract.
    unsafe { Observed::<Libomp>::parallel(at, 0, -1, function, slice::from_raw_parts_mut(arguments, count)) }
}

/// # Safety
/// As for `omptarget_cpu_observed_parallel`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_observed_teams(_: Location, function: usize, arguments: *mut u64, count: usize) {
    // SAFETY: `entries.c` passes the array that it has filled.
    let (arguments, task) = (unsafe { slice::from_raw_parts_mut(arguments, count) }, task::current());
    set_thread_number(arguments, &ALONE);
    // SAFETY: the function takes the arguments by this function's contract, and so does the observer's copy of it.
    let call = |function| unsafe { call(function, arguments) };
    observer().fork(RegionKind::Teams, function, &mut |run_member| {
        run_teams(task, task.num_teams.take(), function, true, run_member, &call);
    });
}

/// # Safety
/// As for `omptarget_cpu_observed_parallel`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_observed_teams_on_libomp(
    at: Location,
    function: usize,
    arguments: *mut u64,
    count: usize,
) {
    // SAFETY: `entries.c` passes the array that it has filled.
    let arguments = unsafe { slice::from_raw_parts(arguments, count) };
    observer().fork(RegionKind::Teams, function, &mut |run_member| {
        let region = Region { run_member, arguments, has_own_threads: false };
        // SAFETY: libomp gets the caller's own location, and the region outlasts the fork.
        libomp().fork_teams.inspect(|fork| unsafe { fork(at, 1, join as _, &raw const region) });
    });
}

/// A region of one thread may have no member of its own for the observer, so its barriers are left out.
fn note_barrier() {
    task::current().team.inspect(|_| observer().synchronise(Synchronisation::Barrier));
}

extern "C" fn barrier() -> i32 {
    let go_on = parallel::barrier();
    note_barrier();
    go_on
}

/// # Safety
/// As for `parallel::copyprivate`.
unsafe extern "C" fn copyprivate(
    location: Location,
    thread: i32,
    size: usize,
    data: *mut c_void,
    copy: unsafe extern "C" fn(*mut c_void, *mut c_void),
    ran_single: i32,
) {
    // SAFETY: the arguments are passed on unchanged.
    unsafe { parallel::copyprivate(location, thread, size, data, copy, ran_single) };
    note_barrier();
}

/// # Safety
/// As for `reduction::reduce`.
unsafe extern "C" fn reduce(
    location: Location,
    thread: i32,
    count: i32,
    list_size: usize,
    copies: *mut c_void,
    combiner: reduction::Combiner,
    lock: &AtomicU32,
) -> i32 {
    // SAFETY: the arguments are passed on unchanged.
    let method = unsafe { reduction::reduce(location, thread, count, list_size, copies, combiner, lock) };
    if method == reduction::ADD_TO_ORIGINAL {
        let spans_teams = task::current().reducer.spans_teams.get();
        observer().synchronise(Synchronisation::BeginReduction { spans_teams });
    }
    method
}

extern "C" fn end_reduce(location: Location, thread: i32, lock: &AtomicU32) {
    observer().synchronise(Synchronisation::EndReduction);
    reduction::end_reduce(location, thread, lock);
}

macro_rules! fences {
    ($($index:literal $name:literal)*) => {
        const FENCES: &[(&CStr, extern "C" fn(usize, usize, usize, usize) -> usize)] = &[$(($name, fence::<$index>)),*];
    };
}

fences! {
    0 c"__kmpc_critical" 1 c"__kmpc_critical_with_hint" 2 c"__kmpc_end_critical" 3 c"__kmpc_flush"
    4 c"__kmpc_ordered" 5 c"__kmpc_end_ordered"
    6 c"omp_set_lock" 7 c"omp_unset_lock" 8 c"omp_test_lock" 9 c"omp_set_lock_" 10 c"omp_unset_lock_" 11 c"omp_test_lock_"
    12 c"pthread_mutex_lock" 13 c"pthread_mutex_unlock" 14 c"pthread_mutex_trylock"
}

/// The function that each of `FENCES` stands in for.
static FENCED: [AtomicUsize; 15] = [const { AtomicUsize::new(0) }; 15];

extern "C" fn fence<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> usize {
    observer().synchronise(Synchronisation::Fence);
    // SAFETY: `find_fence` stored the function before any image was bound to this one. None takes more than four
    // words, and the calling conventions let a function ignore the registers that it does not take.
    let result = unsafe {
        mem::transmute::<usize, extern "C" fn(usize, usize, usize, usize) -> usize>(FENCED[INDEX].load(Relaxed))(
            a, b, c, d,
        )
    };
    observer().synchronise(Synchronisation::Fence);
    result
}

fn find_fence(name: &[u8]) -> Option<Function> {
    let index = FENCES.iter().position(|fence| fence.0.to_bytes() == name)?;
    FENCED[index].store(super::find(name).or_else(|| objects::symbol(FENCES[index].0))?, Relaxed);
    Some(FENCES[index].1 as _)
}

pub fn find(name: &[u8], is_on_libomp: bool) -> Option<Function> {
    unsafe extern "C" {
        fn omptarget_cpu_observed_fork_call();
        fn omptarget_cpu_observed_fork_call_on_libomp();
        fn omptarget_cpu_observed_fork_teams();
        fn omptarget_cpu_observed_fork_teams_on_libomp();
    }
    Some(match (name, is_on_libomp) {
        (b"__kmpc_fork_call", true) => omptarget_cpu_observed_fork_call_on_libomp as _,
        (b"__kmpc_fork_teams", true) => omptarget_cpu_observed_fork_teams_on_libomp as _,
        (_, true) => return flang::find_for::<Observed<Libomp>>(name),
        (b"__kmpc_fork_call", _) => omptarget_cpu_observed_fork_call as _,
        (b"__kmpc_fork_teams", _) => omptarget_cpu_observed_fork_teams as _,
        (b"__kmpc_barrier" | b"__kmpc_cancel_barrier", _) => barrier as _,
        (b"__kmpc_copyprivate", _) => copyprivate as _,
        (b"__kmpc_reduce" | b"__kmpc_reduce_nowait", _) => reduce as _,
        (b"__kmpc_end_reduce" | b"__kmpc_end_reduce_nowait", _) => end_reduce as _,
        _ => return find_fence(name).or_else(|| flang::find_for::<Observed<OwnThreads>>(name)),
    })
}
