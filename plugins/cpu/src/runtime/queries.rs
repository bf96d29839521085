//! The `omp_*` routines that ask about a task's threads and teams, or set its control variables.

use super::{
    Function,
    controls::{Icvs, SUPPORTED_ACTIVE_LEVELS},
    no_op,
    schedule::Schedule,
    task::{self, Task},
};
use crate::{bindings::without_fortran_suffix, threads};

macro_rules! queries {
    ($($name:ident: |$task:pat_param| $answer:expr;)*) => {
        /// Fortran's names for these, which end with an underscore, take no arguments either.
        fn find_query(name: &[u8]) -> Option<Function> {
            $(if without_fortran_suffix(name) == stringify!($name).as_bytes() {
                extern "C" fn $name() -> i32 {
                    let $task = task::current();
                    $answer as i32
                }
                return Some($name as _);
            })*
            None
        }
    };
}

queries! {
    omp_get_thread_num: |task| task.number;
    omp_get_num_threads: |task| task.team_size();
    omp_get_max_threads: |task| task.max_threads();
    omp_get_thread_limit: |task| task.thread_limit();
    omp_get_team_num: |task| task.group.member().number;
    omp_get_num_teams: |task| task.group.member().count;
    omp_get_level: |task| task.level.get();
    omp_get_active_level: |task| task.active_level;
    omp_in_parallel: |task| task.active_level > 0;
    omp_get_dynamic: |task| task.icvs.get().is_dynamic;
    omp_get_nested: |task| task.icvs.get().max_active_levels > task.active_level.max(1);
    omp_get_max_active_levels: |task| task.icvs.get().max_active_levels;
    omp_get_supported_active_levels: |_| SUPPORTED_ACTIVE_LEVELS;
    omp_get_num_procs: |_| threads::processors();
}

fn ancestor(level: i32, query_or: impl FnOnce(&Task<'_>) -> u32) -> i32 {
    let task = task::current();
    let level = u32::try_from(level).ok().filter(|&level| level <= task.level.get());
    level
        .and_then(|level| task.ancestors().find(|task| task.first_level <= level))
        .map_or(-1, |task| query_or(task) as i32)
}

extern "C" fn ancestor_thread_num(level: i32) -> i32 {
    ancestor(level, |task| task.number)
}

extern "C" fn team_size(level: i32) -> i32 {
    ancestor(level, |task| task.team_size())
}

extern "C" fn get_schedule(kind: &mut u32, chunk: &mut i32) {
    let schedule = task::current().icvs.get().schedule;
    (*kind, *chunk) = (schedule.omp_sched(), schedule.chunk);
}

fn change(change: impl FnOnce(&mut Icvs)) {
    let task = task::current();
    let mut icvs = task.icvs.get();
    change(&mut icvs);
    task.icvs.set(icvs);
}

// The setters treat an invalid value as libomp does.

extern "C" fn set_num_threads(threads: i32) {
    change(|icvs| icvs.threads = threads.max(1) as u32);
}

extern "C" fn set_dynamic(is_dynamic: i32) {
    change(|icvs| icvs.is_dynamic = is_dynamic != 0);
}

extern "C" fn set_nested(is_nested: i32) {
    change(|icvs| icvs.max_active_levels = if is_nested != 0 { SUPPORTED_ACTIVE_LEVELS } else { 1 });
}

extern "C" fn set_max_active_levels(levels: i32) {
    change(|icvs| icvs.max_active_levels = levels.try_into().unwrap_or(icvs.max_active_levels));
}

extern "C" fn set_schedule(kind: u32, chunk: i32) {
    change(|icvs| icvs.schedule = Schedule::from_omp_sched(kind, chunk).unwrap_or(icvs.schedule));
}

pub fn find(name: &[u8]) -> Option<Function> {
    Some(match name {
        b"omp_get_ancestor_thread_num" => ancestor_thread_num as _,
        b"omp_get_team_size" => team_size as _,
        b"omp_get_schedule" => get_schedule as _,
        b"omp_set_num_threads" => set_num_threads as _,
        b"omp_set_dynamic" => set_dynamic as _,
        b"omp_set_nested" => set_nested as _,
        b"omp_set_max_active_levels" => set_max_active_levels as _,
        b"omp_set_schedule" => set_schedule as _,
        b"omp_in_final" | b"omp_in_explicit_task" => no_op as _,
        _ => return find_query(name),
    })
}
