//! `teams`: how many there are, and running them.

use super::{
    ALONE, Function, Location,
    controls::{Icvs, MOST_THREADS},
    least_limit,
    reduction::Fold,
    schedule::Member,
    set_thread_number, task,
    task::{Group, Task, Thread},
};
use crate::{
    call::call,
    threads::{self, Bits, Event, Job, Shares, Traits},
};
use std::{cell::Cell, slice, sync::atomic::Ordering::Relaxed};

/// More shares than threads even out the threads' loads, but cost a small loop time and its place in the caches.
const MOST_SHARES_OF_A_THREAD: u32 = 8;
/// The data of this many trips does not fit a core's own caches.
const TRIPS_OF_A_SHARE: u64 = 1 << 18;
/// A larger count of teams or threads was chosen for a GPU.
const MOST_MEANT_FOR_A_CPU: u32 = 32;
/// Teams without a loop to share might wait for each other, though OpenMP does not promise that they can.
const TICKS_UNTIL_ALL_TEAMS_RUN: u32 = 100;

/// The clauses of a `teams` construct. 0 stands for one that is absent.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub fewest: u32,
    pub most: u32,
    pub thread_limit: u32,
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
    pub fn thread_limit(self) -> u32 {
        self.thread_limit.min(MOST_THREADS / self.teams).max(self.threads)
    }
}

impl Group<'_> {
    /// Whether a count is to be taken as a mere upper bound: it is a GPU's, and no code can tell.
    #[inline]
    pub fn may_ignore(&self, count: u32) -> bool {
        count > MOST_MEANT_FOR_A_CPU && self.clauses.trips != 0 && !self.program.imports.asks_for_numbers
    }

    /// `None` if there is no clause, setting or trip count to go by.
    #[inline]
    fn team_count(&self, request: Request, usual_threads: u32) -> Option<u32> {
        let set = self.program.controls.teams.load(Relaxed);
        let (fewest, most) = if request.most == 0 { (set, set) } else { (request.fewest, request.most) };
        let most = if most == 0 { u32::MAX } else { most };
        let fewest = if self.may_ignore(fewest) { 1 } else { fewest.clamp(1, most) };
        let trips = self.clauses.trips;
        if trips == 0 && most == u32::MAX {
            return None;
        }
        let each = match usual_threads {
            1 => 1,
            // A dynamic schedule tells of uneven work, and cannot even it out from one team to another.
            _ if self.program.imports.has_dynamic_loops => MOST_SHARES_OF_A_THREAD,
            _ if trips < 2 * TRIPS_OF_A_SHARE => 1,
            _ => (trips / TRIPS_OF_A_SHARE / u64::from(usual_threads)).clamp(1, MOST_SHARES_OF_A_THREAD.into()) as u32,
        };
        let useful = u64::from(usual_threads.saturating_mul(each)).min(if trips == 0 { u64::MAX } else { trips });
        Some((useful as u32).clamp(fewest, most))
    }

    /// A program that deals out chunks and looks at which team gets each expects many teams, as on a GPU.
    #[inline(never)]
    fn geometry_for_chunks(&self, request: Request, usual_threads: u32) -> Option<Geometry> {
        let is_free = request.most == 0 && self.program.controls.teams.load(Relaxed) == 0;
        let teams = self.clauses.trips.min(u64::from(usual_threads) * u64::from(MOST_SHARES_OF_A_THREAD)) as u32;
        (is_free && usual_threads > 1 && teams > 1).then(|| self.geometry(teams, request, usual_threads))
    }

    #[inline]
    fn geometry(&self, teams: u32, request: Request, usual_threads: u32) -> Geometry {
        let controls = self.program.controls;
        let asked = match request.thread_limit {
            0 => controls.teams_thread_limit.load(Relaxed),
            clause => clause,
        };
        let limits = [controls.thread_limit.unwrap_or(0), asked, self.clauses.threads];
        let thread_limit = least_limit(limits);
        let threads = if teams >= usual_threads { 1 } else { (usual_threads / teams).min(thread_limit) };
        Geometry { teams, threads, thread_limit }
    }
}

/// The teams of one `teams` region.
pub struct League<'a> {
    /// `None` while the first team runs alone and has yet to show whether it shares work with other teams. If it starts
    /// threads or ends without doing so, it stays the only team.
    geometry: Cell<Option<Geometry>>,
    planned: Geometry,
    /// What takes its place if the first team meets a `dist_schedule` with a chunk.
    for_chunks: Option<Geometry>,
    request: Request,
    /// How many runs of neighbouring teams there are.
    shares: u32,
    outer: &'a Group<'a>,
    icvs: Icvs,
    body: &'a (dyn Fn() + Sync),
    /// Whether an earlier run had a reduction across the teams.
    is_known_to_reduce: bool,
    finished: Bits,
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
    #[inline(always)]
    pub fn geometry_for_teams(&self) -> Geometry {
        self.league.geometry.get().unwrap_or_else(|| self.start_other_teams(self.league.planned, Traits::DISTRIBUTES))
    }

    /// For a `dist_schedule` with a chunk.
    pub fn note_chunks(&self) {
        if let Some(geometry) = self.league.for_chunks.filter(|_| self.league.geometry.get().is_none()) {
            self.start_other_teams(geometry, Traits::DISTRIBUTES_CHUNKS);
        }
    }

    #[cold]
    fn start_other_teams(&self, geometry: Geometry, why: Traits) -> Geometry {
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
            let alone = outer.geometry(1, *request, outer.program.controls.usual_threads());
            geometry.set(Some(alone));
            alone
        })
    }

    /// For a `distribute` loop whose trips the launch did not have.
    #[inline(never)]
    pub fn note_loop(&self, trips: u64) {
        self.job.filter(|_| self.index == 0).inspect(|job| job.note_loop(trips));
    }

    #[inline(always)]
    pub fn has_remaining_teams(&self) -> bool {
        self.next_team.get() < self.end
    }

    #[inline(always)]
    pub fn run_remaining_teams(&self, thread: Thread) {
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
    #[inline(always)]
    pub fn may_lack_reduction(&self) -> bool {
        !self.is_known_to_reduce && self.geometry.get().is_some_and(|geometry| geometry.teams > 1)
    }

    #[inline(always)]
    fn run_share(&self, job: Option<&Job<'_>>, index: u32) {
        let teams = match self.geometry.get().unwrap_or(self.planned).teams {
            teams if teams <= self.shares => index..teams.min(index + 1),
            teams => {
                let block = Member::new(index, self.shares).block(teams.into());
                block.start as u32..block.end as u32
            }
        };
        Share { league: self, job, index, next_team: Cell::new(teams.start), end: teams.end, fold: Cell::new(None) }
            .run_remaining_teams(Thread::this());
        if self.outer.program.imports.has_reductions && index + 1 < self.shares {
            self.finished.insert(index);
            self.event.notify(index.into());
        }
    }
}

/// Runs `body`, which calls `function`, as each team. With `may_fold`, a reduction can be folded along a share's teams.
#[inline(always)]
pub fn run(encountering: &Task<'_>, request: Request, function: usize, may_fold: bool, body: &(dyn Fn() + Sync)) {
    let outer = encountering.group;
    let (usual_threads, history) = (outer.program.controls.usual_threads(), outer.program.histories.of(function));
    let count = outer.team_count(request, usual_threads);
    let mut planned = outer.geometry(count.unwrap_or(usual_threads), request, usual_threads);
    let mut is_settled = count.is_some() || history.traits().contains(Traits::DISTRIBUTES);
    let mut for_chunks = None;
    if outer.program.imports.asks_for_team_number && !history.traits().contains(Traits::DISTRIBUTES) {
        match outer.geometry_for_chunks(request, usual_threads) {
            Some(geometry) if history.traits().contains(Traits::DISTRIBUTES_CHUNKS) => planned = geometry,
            Some(geometry) => (for_chunks, is_settled) = (Some(geometry), false),
            None => {}
        }
    }
    let most_teams = for_chunks.unwrap_or(planned).teams;
    let most_threads = usual_threads.min(threads::processors());
    let shares =
        if may_fold { most_teams.min(usual_threads.saturating_mul(MOST_SHARES_OF_A_THREAD)) } else { most_teams };
    let league = League {
        geometry: Cell::new(is_settled.then_some(planned)),
        planned,
        for_chunks,
        request,
        shares,
        outer,
        icvs: Icvs { threads: if is_settled { planned.threads } else { 0 }, ..encountering.icvs.get() },
        body,
        is_known_to_reduce: history.traits().contains(Traits::REDUCES),
        finished: Bits::empty(shares),
        event: Event::default(),
    };
    if shares == 1 {
        return league.run_share(None, 0);
    }
    let trips = outer.clauses.trips;
    let most_ticks = if trips == 0 { TICKS_UNTIL_ALL_TEAMS_RUN } else { u32::MAX };
    let run = &|job: &Job<'_>, index| league.run_share(Some(job), index);
    let job = Job::new(Shares { count: shares, most_threads, trips, most_ticks, history, run });
    if is_settled { job.run() } else { job.run_first() }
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
    run(task, task.num_teams.take(), function, true, &move || unsafe { call(function, arguments) });
}

extern "C" fn push_num_teams(location: Location, thread: i32, teams: i32, thread_limit: i32) {
    push_num_teams_between(location, thread, teams, teams, thread_limit);
}

extern "C" fn push_num_teams_between(_: Location, _thread: i32, fewest: i32, most: i32, thread_limit: i32) {
    let [fewest, most, thread_limit] = [fewest, most, thread_limit].map(|count| count.max(0) as u32);
    task::current().num_teams.set(Request { fewest: if fewest == 0 { most } else { fewest }, most, thread_limit });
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
