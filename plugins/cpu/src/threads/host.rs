//! What the host's own OpenMP threads are doing, so that kernels do not compete with them.

use crate::libomp::{self, libomp, query_or};
use omptarget_sdk::support::libomp::{hidden_helper_threads, is_hidden_helper};
use std::{cell::Cell, process, ptr};

/// The state of libomp's threads, as seen from the launching thread.
pub enum HostState {
    /// libomp has no threads that would compete with a kernel.
    Alone,
    /// In a parallel region of this many threads, which have work of their own.
    InTeam(u32),
    /// Between parallel regions. Their threads spin for 200 ms after each, so they run the kernel too.
    WithIdleTeam,
}

fn is_main_thread() -> bool {
    thread_local! {
        static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
    }
    IS_MAIN.get().unwrap_or_else(|| {
        // SAFETY: it has no precondition.
        let is_main = unsafe { libc::gettid() } as u32 == process::id();
        IS_MAIN.set(Some(is_main));
        is_main
    })
}

/// It neither starts libomp nor registers the thread with it. Most of libomp's routines would do both.
pub fn host_state() -> HostState {
    let libomp = libomp();
    let known_threads = libomp.global_num_threads.map_or(0, |count| count(ptr::null()));
    if known_threads <= 1 {
        return HostState::Alone;
    }
    if !is_main_thread() && (query_or(libomp.thread_num, 0) == 0 || is_hidden_helper(libomp::global_thread_number())) {
        return HostState::Alone;
    }
    if query_or(libomp.level, 0) > 0 || query_or(libomp.num_teams, 1) > 1 {
        return HostState::InTeam((query_or(libomp.num_threads, 1) * query_or(libomp.num_teams, 1)) as u32);
    }
    let team = query_or(libomp.max_threads, 1);
    let has_only_helpers = known_threads == 1 + hidden_helper_threads() && known_threads != team;
    if team > 1 && known_threads >= team && !has_only_helpers { HostState::WithIdleTeam } else { HostState::Alone }
}

/// How many threads the host's parallel region around the launch has.
pub fn team_size() -> u32 {
    if let HostState::InTeam(size) = host_state() { size } else { 1 }
}

/// Runs `work` on each thread of the host's usual team, with its number and the team's size.
pub fn run_on_team(work: &(dyn Fn(u32, u32) + Sync)) {
    extern "C" fn run(_global_number: &i32, number: &i32, work: &&(dyn Fn(u32, u32) + Sync)) {
        work(*number as u32, query_or(libomp().num_threads, 1) as u32);
    }
    match libomp().fork_call {
        // SAFETY: `run` takes the one argument, which outlasts the fork.
        Some(fork) => unsafe { fork(libomp::UNKNOWN_LOCATION, 1, run as _, &raw const work) },
        None => work(0, 1),
    }
}
