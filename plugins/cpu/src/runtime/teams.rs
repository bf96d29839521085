//! `teams`: how many there are, and running them.

use super::{
    ALONE, Function, Location,
    controls::{Icvs, MAX_THREADS},
    lowest_limit,
    reduction::Fold,
    schedule::Member,
    set_thread_number, task,
    task::{Group, Task, TaskSlot},
};
use crate::{
    call::call,
    threads::{self, Behaviour, BitSet, Event, Job, Shares},
};
use std::{cell::Cell, slice, sync::atomic::Ordering::Relaxed};

/// Extra shares balance the threads' loads, but slow a small loop down and move its data between caches.
const MAX_SHARES_PER_THREAD: u32 = 8;
/// The data of this many trips does not fit a core's own caches.
const TRIPS_PER_SHARE: u64 = 1 << 18;
/// A larger count of teams or threads was chosen for a GPU.
const MAX_CPU_COUNT: u32 = 32;
/// Teams without a loop might wait for each other, though OpenMP does not promise that this works. So by this tick
/// each gets a system thread.
const TICKS_UNTIL_ALL_TEAMS_RUN: u32 = 100;

/// The clauses of a `teams` construct. 0 stands for one that is absent.
#[derive(Clone, Copy, Default)]
pub struct TeamsClauses {
    pub min_teams: u32,
    pub max_teams: u32,
    pub thread_limit: u32,
}

/// More teams and threads than the processors call for, as far as the clauses allow. 0 asks for no more.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub teams: u32,
    /// In each team.
    pub threads: u32,
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub teams: u32,
    /// For a `parallel` without a clause.
    pub threads: u32,
    /// From a clause or a setting.
    thread_limit: u32,
}

impl Geometry {
    #[inline]
    fn with(self, Spread { threads, .. }: Spread) -> Self {
        Self { threads: self.threads.max(threads.min(self.thread_limit)), ..self }
    }

    pub fn thread_limit(self) -> u32 {
        self.thread_limit.min(MAX_THREADS / self.teams).max(self.threads)
    }
}

impl Group<'_> {
    /// Whether a count may be treated as an upper bound: it was chosen for a GPU, and the kernel cannot observe it.
    #[inline]
    pub fn may_ignore(&self, count: u32) -> bool {
        count > MAX_CPU_COUNT && self.clauses.trips != 0 && !self.program.imports.asks_for_numbers
    }

    /// `None` if there is no clause, setting or trip count to go by.
    #[inline]
    fn team_count(&self, request: TeamsClauses, total_threads: u32) -> Option<u32> {
        let set = self.program.controls.teams.load(Relaxed);
        let (min_teams, max_teams) =
            if request.max_teams == 0 { (set, set) } else { (request.min_teams, request.max_teams) };
        let max_teams = if max_teams == 0 { u32::MAX } else { max_teams };
        let min_teams = if self.may_ignore(min_teams) { 1 } else { min_teams.clamp(1, max_teams) };
        let trips = self.clauses.trips;
        if trips == 0 && max_teams == u32::MAX {
            return None;
        }
        let each = match total_threads {
            1 => 1,
            // A dynamic schedule suggests uneven work, which it cannot balance across teams.
            _ if self.program.imports.has_dynamic_loops => MAX_SHARES_PER_THREAD,
            _ if trips < 2 * TRIPS_PER_SHARE => 1,
            _ => (trips / TRIPS_PER_SHARE / u64::from(total_threads)).clamp(1, MAX_SHARES_PER_THREAD.into()) as u32,
        };
        let useful = u64::from(total_threads.saturating_mul(each)).min(if trips == 0 { u64::MAX } else { trips });
        Some((useful as u32).clamp(min_teams, max_teams))
    }

    /// A program that uses a chunked `dist_schedule` and reads its team number expects many teams, as on a GPU.
    #[inline(never)]
    fn geometry_for_chunks(&self, request: TeamsClauses, total_threads: u32) -> Option<Geometry> {
        let is_free = request.max_teams == 0 && self.program.controls.teams.load(Relaxed) == 0;
        let teams = self.clauses.trips.min(u64::from(total_threads) * u64::from(MAX_SHARES_PER_THREAD)) as u32;
        (is_free && total_threads > 1 && teams > 1).then(|| self.geometry(teams, request, total_threads))
    }

    #[inline]
    fn geometry(&self, teams: u32, request: TeamsClauses, total_threads: u32) -> Geometry {
        let controls = self.program.controls;
        let asked = match request.thread_limit {
            0 => controls.teams_thread_limit.load(Relaxed),
            clause => clause,
        };
        let limits = [controls.thread_limit.unwrap_or(0), asked, self.clauses.threads];
        let thread_limit = lowest_limit(limits);
        let threads = if teams >= total_threads { 1 } else { (total_threads / teams).min(thread_limit) };
        Geometry { teams, threads, thread_limit }
    }
}

/// The teams of one `teams` region.
pub struct League<'a> {
    /// `None` while the first team runs alone and has yet to show whether it shares work with other teams. If it starts
    /// threads or ends without doing so, it stays the only team.
    geometry: Cell<Option<Geometry>>,
    planned: Geometry,
    /// It replaces `planned` if the first team meets a `dist_schedule` with a chunk.
    for_chunks: Option<Geometry>,
    request: TeamsClauses,
    /// How many runs of neighbouring teams there are.
    shares: u32,
    outer: &'a Group<'a>,
    icvs: Icvs,
    body: &'a (dyn Fn() + Sync),
    /// Whether an earlier run had a reduction across the teams.
    is_known_to_reduce: bool,
    finished: BitSet,
    event: Event,
}

// SAFETY: `geometry` is set before the job starts or a parallel region begins, so before other threads can read it.
unsafe impl Sync for League<'_> {}

/// Neighbouring teams, which one thread runs in their order.
pub struct Share<'a> {
    pub league: &'a League<'a>,
    /// `None` in a league of one share.
    pub job: Option<&'a Job<'a>>,
    index: u32,
    next_team: Cell<u32>,
    end: u32,
    pub fold: Cell<Option<Fold>>,
}

impl Share<'_> {
    /// For code that shares work among teams, or asks for their number.
    #[inline]
    pub fn geometry_for_teams(&self) -> Geometry {
        self.league
            .geometry
            .get()
            .unwrap_or_else(|| self.start_other_teams(self.league.planned, Behaviour::DISTRIBUTES))
    }

    /// For a `dist_schedule` with a chunk.
    pub fn note_chunks(&self) {
        if let Some(geometry) = self.league.for_chunks.filter(|_| self.league.geometry.get().is_none()) {
            self.start_other_teams(geometry, Behaviour::DISTRIBUTES_CHUNKS);
        }
    }

    #[cold]
    fn start_other_teams(&self, geometry: Geometry, why: Behaviour) -> Geometry {
        self.league.geometry.set(Some(geometry));
        if let Some(job) = self.job {
            job.history().note(why);
            job.start();
        }
        geometry
    }

    /// For code that starts threads, or asks how many it could.
    #[inline]
    pub fn geometry_for_threads(&self) -> Geometry {
        let League { geometry, outer, request, .. } = self.league;
        geometry.get().unwrap_or_else(|| {
            let alone = outer.geometry(1, *request, outer.program.controls.total_threads());
            geometry.set(Some(alone));
            alone
        })
    }

    /// For a `distribute` loop whose trips the launch did not have.
    #[inline(never)]
    pub fn note_loop(&self, trips: u64) {
        self.job.filter(|_| self.index == 0).inspect(|job| job.note_loop(trips));
    }

    #[inline]
    pub fn has_remaining_teams(&self) -> bool {
        self.next_team.get() < self.end
    }

    #[inline]
    pub fn run_remaining_teams(&self, thread: TaskSlot) {
        let League { outer, icvs, body, .. } = *self.league;
        while self.has_remaining_teams() {
            let team_number = self.next_team.replace(self.next_team.get() + 1);
            let group = Group { share: Some(self), team_number, ..Group::initial(outer.program, outer.clauses) };
            Task::initial(&group, icvs, thread).run(body);
        }
    }

    /// Waits until all teams of lower shares have ended.
    #[inline]
    pub fn wait_for_lower_shares(&self) {
        let League { finished, event, .. } = self.league;
        // Each wait names the share that it is for, which need not be the last of them to end.
        let mut first = 0;
        while let Some(unfinished) = finished.first_missing(first, self.index) {
            event.wait(unfinished.into(), || finished.first_missing(unfinished, unfinished + 1).is_none());
            first = unfinished + 1;
        }
    }
}

impl League<'_> {
    /// Whether there are several teams, and perhaps no reduction across them.
    #[inline]
    pub fn may_lack_reduction(&self) -> bool {
        !self.is_known_to_reduce && self.geometry.get().is_some_and(|geometry| geometry.teams > 1)
    }

    #[inline]
    fn run_share(&self, job: Option<&Job<'_>>, index: u32) {
        let teams = match self.geometry.get().unwrap_or(self.planned).teams {
            teams if teams <= self.shares => index..teams.min(index + 1),
            teams => {
                let block = Member::new(index, self.shares).block(teams.into());
                block.start as u32..block.end as u32
            }
        };
        Share { league: self, job, index, next_team: Cell::new(teams.start), end: teams.end, fold: Cell::new(None) }
            .run_remaining_teams(TaskSlot::this());
        if self.outer.program.imports.has_reductions && index + 1 < self.shares {
            self.finished.insert(index);
            self.event.notify(index.into());
        }
    }
}

/// Runs `body`, which calls `function`, as each team. With `may_fold`, a reduction can be folded along a share's teams.
// Inlining saves 33 instructions a launch.
#[inline(always)]
pub fn run(
    encountering: &Task<'_>,
    request: TeamsClauses,
    spread: Spread,
    function: usize,
    may_fold: bool,
    body: &(dyn Fn() + Sync),
) {
    let outer = encountering.group;
    let (total_threads, history) = (outer.program.controls.total_threads(), outer.program.histories.of(function));
    let count = outer.team_count(request, total_threads.max(spread.teams));
    let mut planned =
        outer.geometry(count.unwrap_or(total_threads.max(spread.teams)), request, total_threads).with(spread);
    let mut is_decided = count.is_some() || history.behaviour().contains(Behaviour::DISTRIBUTES);
    let mut for_chunks = None;
    if outer.program.imports.asks_for_team_number && !history.behaviour().contains(Behaviour::DISTRIBUTES) {
        match outer.geometry_for_chunks(request, total_threads).map(|geometry| geometry.with(spread)) {
            Some(geometry) if history.behaviour().contains(Behaviour::DISTRIBUTES_CHUNKS) => planned = geometry,
            Some(geometry) => (for_chunks, is_decided) = (Some(geometry), false),
            None => {}
        }
    }
    let max_teams = for_chunks.unwrap_or(planned).teams;
    let max_threads = total_threads.min(threads::processors());
    let shares = if may_fold { max_teams.min(total_threads.saturating_mul(MAX_SHARES_PER_THREAD)) } else { max_teams };
    let league = League {
        geometry: Cell::new(is_decided.then_some(planned)),
        planned,
        for_chunks,
        request,
        shares,
        outer,
        icvs: Icvs { threads: if is_decided { planned.threads } else { 0 }, ..encountering.icvs.get() },
        body,
        is_known_to_reduce: history.behaviour().contains(Behaviour::REDUCES),
        finished: BitSet::empty(shares),
        event: Event::default(),
    };
    if shares == 1 {
        return league.run_share(None, 0);
    }
    let trips = outer.clauses.trips;
    let max_ticks = if trips == 0 { TICKS_UNTIL_ALL_TEAMS_RUN } else { u32::MAX };
    let run = &|job: &Job<'_>, index| league.run_share(Some(job), index);
    let job = Job::new(Shares { count: shares, max_threads, trips, max_ticks, history, run });
    if is_decided { job.run() } else { job.run_first() }
}

/// # Safety
/// `function` takes the `count` words at `arguments`.
#[unsafe(no_mangle)]
unsafe extern "C" fn omptarget_cpu_teams(_: Location, function: usize, arguments: *mut u64, count: usize) {
    // SAFETY: `entries.c` passes the array that it has filled.
    let (arguments, task) = (unsafe { slice::from_raw_parts_mut(arguments, count) }, task::current());
    set_thread_number(arguments, &ALONE);
    let arguments = &*arguments;
    // SAFETY: the compiler made the function for these arguments.
    run(task, task.num_teams.take(), Spread::default(), function, true, &move || unsafe { call(function, arguments) });
}

extern "C" fn push_num_teams(location: Location, thread: i32, teams: i32, thread_limit: i32) {
    push_num_teams_between(location, thread, teams, teams, thread_limit);
}

extern "C" fn push_num_teams_between(_: Location, _thread: i32, min_teams: i32, max_teams: i32, thread_limit: i32) {
    let [min_teams, max_teams, thread_limit] = [min_teams, max_teams, thread_limit].map(|count| count.max(0) as u32);
    task::current().num_teams.set(TeamsClauses {
        min_teams: if min_teams == 0 { max_teams } else { min_teams },
        max_teams,
        thread_limit,
    });
}

pub fn find(name: &[u8]) -> Option<Function> {
    unsafe extern "C" {
        fn omptarget_cpu_fork_teams();
    }
    Some(match name {
        b"__kmpc_fork_teams" => omptarget_cpu_fork_teams as _,
        b"__kmpc_push_num_teams" => push_num_teams as _,
        b"__kmpc_push_num_teams_51" => push_num_teams_between as _,
        _ => return None,
    })
}
