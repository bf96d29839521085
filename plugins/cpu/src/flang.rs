//! Teams, threads and loops for Flang's kernels, which it compiles for a CPU as it does for a GPU.
//!
//! Such a kernel is the code of one team. Its reductions take no lock that other teams would respect, so the teams run
//! one after another, each with all the threads.

use crate::{
    bindings::without_fortran_suffix,
    call::call,
    libomp::{Location, Query, ask, libomp},
};
use omptarget_sdk::{Launch, ffi};
use smallvec::SmallVec;
use std::{cell::Cell, ffi::c_void, ops::Range, ptr, slice};

/// What each of Flang's kernels calls first.
pub const KERNEL_PROLOGUE: &[u8] = b"__kmpc_target_init";
/// Each of Flang's kernels has a global, named for it with this suffix.
pub const ENVIRONMENT_SUFFIX: &[u8] = b"_kernel_environment";

/// Counts that were chosen for a GPU are cut down to these, but never to fewer threads than there are processors.
const MOST_TEAMS: i32 = 1024;
const MOST_THREADS: i32 = 256;
const MOST_THREADS_OF_ALL_TEAMS: i32 = 4096;

#[derive(Clone, Copy)]
struct Team {
    number: i32,
    count: i32,
    thread_limit: Option<i32>,
}

impl Team {
    const ONLY: Self = Self { number: 0, count: 1, thread_limit: None };

    fn current() -> Self {
        TEAM.get().unwrap_or(Self::ONLY)
    }

    fn most_threads(self) -> i32 {
        MOST_THREADS.min(MOST_THREADS_OF_ALL_TEAMS / self.count).max(ask(libomp().num_procs, 1))
    }
}

thread_local! {
    /// `None` where libomp's answers hold: in Clang's kernels, which may share an image with Flang's, and in a lone
    /// team without a limit.
    static TEAM: Cell<Option<Team>> = const { Cell::new(None) };
}

fn as_member(team: Option<Team>, work: impl FnOnce()) {
    let outer = TEAM.replace(team);
    work();
    TEAM.set(outer);
}

pub fn run_teams(launch: &Launch<'_>, kernel: &dyn Fn()) {
    // A `teams` construct without a clause follows OMP_NUM_TEAMS and OMP_TEAMS_THREAD_LIMIT.
    let has_teams = launch.flags & ffi::TGT_LAUNCH_TEAMS != 0;
    let asked = |clause: u32, setting: Option<Query>| {
        // Flang passes -1 for the teams of a region that has none.
        let count = if clause == 0 && has_teams { ask(setting, 0) } else { clause as i32 };
        (count > 0).then_some(count)
    };
    let count = asked(launch.teams[0], libomp().max_teams).unwrap_or(1).min(MOST_TEAMS);
    let thread_limit = asked(launch.threads[0], libomp().teams_thread_limit);
    for number in 0..count {
        as_member((count > 1 || thread_limit.is_some()).then_some(Team { number, count, thread_limit }), kernel);
    }
}

pub fn find(name: &[u8], has_flang_kernels: bool) -> Option<usize> {
    let function: *const () = match without_fortran_suffix(name) {
        KERNEL_PROLOGUE => target_init as _,
        b"__kmpc_target_deinit" => target_deinit as _,
        b"__kmpc_parallel_60" => parallel as _,
        b"__kmpc_for_static_loop_4u" => for_loop::<u32> as _,
        b"__kmpc_for_static_loop_8u" => for_loop::<u64> as _,
        b"__kmpc_distribute_static_loop_4u" => distribute_loop::<u32> as _,
        b"__kmpc_distribute_static_loop_8u" => distribute_loop::<u64> as _,
        b"__kmpc_distribute_for_static_loop_4u" => distribute_for_loop::<u32> as _,
        b"__kmpc_distribute_for_static_loop_8u" => distribute_for_loop::<u64> as _,
        b"omp_get_team_num" if has_flang_kernels => team_number as _,
        b"omp_get_num_teams" if has_flang_kernels => team_count as _,
        b"omp_get_thread_limit" if has_flang_kernels => thread_limit as _,
        _ => return None,
    };
    Some(function as usize)
}

extern "C" fn target_init(_environment: *const c_void, _launch_environment: *const c_void) -> i32 {
    const RUN_THE_BODY: i32 = -1;
    RUN_THE_BODY
}

extern "C" fn target_deinit() {}

extern "C" fn team_number() -> i32 {
    TEAM.get().map_or_else(|| ask(libomp().team_num, 0), |team| team.number)
}

extern "C" fn team_count() -> i32 {
    TEAM.get().map_or_else(|| ask(libomp().num_teams, 1), |team| team.count)
}

extern "C" fn thread_limit() -> i32 {
    ask(libomp().thread_limit, 1).min(Team::current().thread_limit.unwrap_or(i32::MAX))
}

struct Region<'a> {
    location: Location,
    team: Option<Team>,
    body: usize,
    captures: &'a [u64],
}

/// # Safety
/// The arguments are those that Flang passes: `body` takes two thread numbers and `count` captures.
unsafe extern "C" fn parallel(
    location: Location,
    thread: i32,
    condition: i32,
    num_threads: i32,
    proc_bind: i32,
    body: usize,
    _wrapper: usize,
    captures: *const u64,
    count: usize,
) {
    // SAFETY: the caller's duty.
    let captures = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(captures, count) } };
    let region = Region { location, team: TEAM.get(), body, captures };
    let threads = match num_threads {
        _ if condition == 0 => 1,
        1.. => num_threads.min(Team::current().most_threads()),
        _ => ask(libomp().max_threads, 1),
    };
    // SAFETY: libomp gets the caller's own location and thread, and the region outlasts the fork.
    unsafe {
        let Some(fork) = libomp().fork_call else { return join_region(&thread, &0, &region) };
        libomp().push_num_threads.inspect(|push| push(location, thread, threads.min(thread_limit())));
        if proc_bind >= 0 {
            libomp().push_proc_bind.inspect(|push| push(location, thread, proc_bind));
        }
        fork(location, 1, join_region as _, &raw const region);
    }
}

/// # Safety
/// Each thread of the region's team calls this once.
unsafe extern "C" fn join_region(thread: &i32, thread_in_team: &i32, region: &Region<'_>) {
    let numbers = [thread, thread_in_team].map(|number| ptr::from_ref(number) as u64);
    let arguments: SmallVec<[u64; 4]> = numbers.iter().chain(region.captures).copied().collect();
    // SAFETY: `parallel` was promised a body that takes these arguments, and the whole team meets the barrier.
    as_member(region.team, || unsafe {
        call(region.body, &arguments);
        if region.team.is_some() {
            // Tasks that are left over must run while the threads still know their team.
            libomp().barrier.inspect(|barrier| barrier(region.location, *thread));
        }
    });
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

/// The closure of a loop's body is Flang's own, and safe to pass back to it.
type Body<T> = extern "C" fn(T, usize);

/// One of several teams or threads that share a loop.
#[derive(Clone, Copy)]
struct Worker {
    number: u64,
    count: u64,
}

impl Worker {
    fn team() -> Self {
        let team = Team::current();
        Self { number: team.number as u64, count: team.count as u64 }
    }

    fn thread() -> Self {
        Self { number: ask(libomp().thread_num, 0) as u64, count: ask(libomp().num_threads, 1) as u64 }
    }

    /// Its part of a static schedule: chunks in turn or, where `chunk` is 0, one block of an even split.
    fn share(self, all: Range<u64>, chunk: u64) -> impl Iterator<Item = Range<u64>> {
        let trips = all.end - all.start;
        let (first, length, stride) = if chunk == 0 {
            let (each, extra) = (trips / self.count, trips % self.count);
            (self.number * each + self.number.min(extra), each + u64::from(self.number < extra), u64::MAX)
        } else {
            (self.number.saturating_mul(chunk), chunk, self.count.saturating_mul(chunk))
        };
        (all.start.saturating_add(first)..all.end)
            .step_by(stride as usize)
            .map(move |start| start..start.saturating_add(length).min(all.end))
    }
}

fn iterate<T: Counter>(share: impl Iterator<Item = Range<u64>>, body: Body<T>, closure: usize) {
    share.flatten().for_each(|iteration| body(T::from_iteration(iteration), closure));
}

extern "C" fn for_loop<T: Counter>(_: Location, body: Body<T>, closure: usize, trips: T, _threads: T, chunk: T) {
    iterate(Worker::thread().share(0..trips.into(), chunk.into()), body, closure);
}

extern "C" fn distribute_loop<T: Counter>(_: Location, body: Body<T>, closure: usize, trips: T, chunk: T) {
    iterate(Worker::team().share(0..trips.into(), chunk.into()), body, closure);
}

extern "C" fn distribute_for_loop<T: Counter>(
    _: Location,
    body: Body<T>,
    closure: usize,
    trips: T,
    _threads: T,
    team_chunk: T,
    thread_chunk: T,
) {
    let thread = Worker::thread();
    let teams_share = Worker::team().share(0..trips.into(), team_chunk.into());
    iterate(teams_share.flat_map(|part| thread.share(part, thread_chunk.into())), body, closure);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(count: u64, all: Range<u64>, chunk: u64) -> Vec<Vec<u64>> {
        (0..count).map(|number| Worker { number, count }.share(all.clone(), chunk).flatten().collect()).collect()
    }

    #[test]
    fn schedules_are_the_static_ones() {
        assert_eq!(shares(3, 10..17, 0), [vec![10, 11, 12], vec![13, 14], vec![15, 16]]);
        assert_eq!(shares(2, 0..7, 2), [vec![0, 1, 4, 5], vec![2, 3, 6]]);
    }

    #[test]
    fn each_iteration_is_run_once() {
        for all in [0..0, 0..1, 5..28, u64::MAX - 9..u64::MAX] {
            for (count, chunk) in (1..12).flat_map(|count| [0, 1, 3, 50, u64::MAX].map(|chunk| (count, chunk))) {
                let mut run = shares(count, all.clone(), chunk).concat();
                run.sort_unstable();
                assert_eq!(run, all.clone().collect::<Vec<_>>(), "{count} workers, chunks of {chunk}");
            }
        }
    }
}
