//! The implicit task that a thread is running, and its contention group.

use super::{
    Clauses, Program,
    controls::{Icvs, MAX_THREADS},
    loops::LoopState,
    lowest_limit,
    parallel::Team,
    reduction::Reducer,
    schedule::Member,
    teams::{Share, TeamsClauses},
};
use crate::threads;
use omptarget_sdk::support::message;
use std::{cell::Cell, process, ptr, sync::atomic::AtomicU32};

/// The initial thread of a kernel or of one of its teams, and all threads that descend from it.
pub struct Group<'a> {
    pub program: &'a Program,
    pub clauses: &'a Clauses,
    /// `None` outside `teams`.
    pub share: Option<&'a Share<'a>>,
    pub team_number: u32,
    /// Threads that nested regions have added.
    pub nested_threads: AtomicU32,
}

impl<'a> Group<'a> {
    #[inline]
    pub fn initial(program: &'a Program, clauses: &'a Clauses) -> Self {
        Self { program, clauses, share: None, team_number: 0, nested_threads: AtomicU32::new(0) }
    }

    /// The team's position in its league.
    #[inline]
    pub fn member(&self) -> Member {
        self.share.map_or(Member::ONLY, |share| Member::new(self.team_number, share.geometry_for_teams().teams))
    }
}

pub struct Task<'a> {
    pub thread: TaskSlot,
    pub group: &'a Group<'a>,
    /// The task that met the `parallel` construct.
    pub parent: Option<&'a Task<'a>>,
    /// `None` in a team of one thread.
    pub team: Option<&'a Team<'a>>,
    pub number: u32,
    /// The level at which the task began. `level` is higher while nested one-thread regions reuse the task.
    pub first_level: u32,
    pub level: Cell<u32>,
    pub active_level: u32,
    pub icvs: Cell<Icvs>,
    /// The clauses of the next construct, which Clang pushes ahead of it.
    pub num_threads: Cell<u32>,
    pub num_teams: Cell<TeamsClauses>,
    pub loops: LoopState,
    pub reducer: Reducer,
}

// SAFETY: only a task's own thread uses its cells and `thread`. The tasks of its regions read the other fields.
unsafe impl Sync for Task<'_> {}

/// The thread-local variable that holds a thread's current task. Finding it takes a call, so each task caches it.
#[derive(Clone, Copy)]
pub struct TaskSlot(*const Cell<*const ()>);

impl TaskSlot {
    #[inline]
    pub fn this() -> Self {
        thread_local! {
            static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
        }
        Self(CURRENT.with(ptr::from_ref))
    }

    #[inline]
    fn cell(&self) -> &Cell<*const ()> {
        // SAFETY: only the owning thread uses the pointer, and the variable has no destructor, so it outlives every
        // use.
        unsafe { &*self.0 }
    }

    #[inline]
    pub fn task<'a>(self) -> *const Task<'a> {
        self.cell().get().cast()
    }
}

/// The task that called the entry point. It outlives that call, and must not be kept any longer.
#[inline]
pub fn current<'a>() -> &'a Task<'a> {
    // SAFETY: the pointer is null or a live task's, because `Task::leave` replaces it before the task is dropped.
    unsafe { TaskSlot::this().task().as_ref() }.unwrap_or_else(|| outside_a_kernel())
}

#[cold]
fn outside_a_kernel() -> ! {
    message::print(
        "error",
        "device code uses OpenMP on a thread that is not running a kernel; set LIBOMPTARGET_CPU_RUNTIME=libomp",
    );
    process::abort()
}

impl<'a> Task<'a> {
    #[inline]
    pub fn initial(group: &'a Group<'a>, icvs: Icvs, thread: TaskSlot) -> Self {
        Self {
            thread,
            group,
            parent: None,
            team: None,
            number: 0,
            first_level: 0,
            level: Cell::new(0),
            active_level: 0,
            icvs: Cell::new(icvs),
            num_threads: Cell::new(0),
            num_teams: Cell::default(),
            loops: LoopState::default(),
            reducer: Reducer::default(),
        }
    }

    /// A task of a parallel region that this one has met.
    #[inline]
    pub fn child(&'a self, icvs: Icvs, team: Option<&'a Team<'a>>, number: u32, thread: TaskSlot) -> Self {
        let (level, active_level) = (self.level.get() + 1, self.active_level + u32::from(team.is_some()));
        // The list's next count replaces whatever the enclosing task has set.
        let icvs = Icvs { threads: if level < icvs.listed_levels.into() { 0 } else { icvs.threads }, ..icvs };
        Self {
            parent: Some(self),
            team,
            number,
            first_level: level,
            level: Cell::new(level),
            active_level,
            ..Self::initial(self.group, icvs, thread)
        }
    }

    /// Makes it the current task, and gives the one that `leave` must put back before this one ends.
    #[inline]
    pub fn enter(&self) -> *const Self {
        self.thread.cell().replace(ptr::from_ref(self).cast()).cast()
    }

    #[inline]
    pub fn leave(&self, outer: *const Self) {
        self.thread.cell().set(outer.cast());
    }

    #[inline]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = self.enter();
        let result = work();
        self.leave(outer);
        result
    }

    #[inline]
    pub fn team_size(&self) -> u32 {
        self.team.map_or(1, |team| team.size)
    }

    /// The thread's position in its team.
    #[inline]
    pub fn member(&self) -> Member {
        Member::new(self.number, self.team_size())
    }

    /// This task and those of the enclosing regions.
    pub fn ancestors(&self) -> impl Iterator<Item = &Task<'a>> {
        std::iter::successors(Some(self), |task| task.parent)
    }

    /// `nthreads-var`.
    #[inline]
    pub fn max_threads(&self) -> u32 {
        match self.icvs.get().threads {
            0 => self.default_threads(),
            threads => threads,
        }
    }

    #[inline(never)]
    fn default_threads(&self) -> u32 {
        let (program, listed) = (self.group.program, &self.group.program.controls.threads);
        match self.group.share {
            _ if self.level.get() > 0 && listed.len() > 1 => listed[(self.level.get() as usize).min(listed.len() - 1)],
            Some(share) => share.geometry_for_threads().threads,
            // With barriers all threads must run at once, so leave room for the host's team.
            None if program.imports.has_barriers => {
                (program.controls.total_threads() / threads::host_team_size()).max(1)
            }
            None => program.controls.total_threads(),
        }
    }

    /// `thread-limit-var`.
    #[inline]
    pub fn thread_limit(&self) -> u32 {
        match self.group.share {
            Some(share) => share.geometry_for_threads().thread_limit(),
            None => self.thread_limit_of_target(),
        }
    }

    fn thread_limit_of_target(&self) -> u32 {
        let Group { program, clauses, .. } = self.group;
        let device = program.controls.thread_limit.unwrap_or_else(|| MAX_THREADS.max(threads::processors()));
        lowest_limit([device, clauses.threads])
    }
}
