//! The device runtime: what a kernel calls for its teams, threads, loops and `omp_*` queries.
//!
//! An image is bound to these functions in place of libomp's, unless it needs something that they lack. Teams and
//! threads here are shares of a [`Job`](crate::threads::Job), so they may run one after another.

mod controls;
mod flang;
mod imports;
mod loops;
mod memory;
mod observed;
mod on_libomp;
mod parallel;
mod queries;
mod reduction;
mod schedule;
mod shared_variables;
mod task;
mod teams;

pub use controls::Controls;
pub use flang::ENVIRONMENT_SUFFIX as FLANG_ENVIRONMENT_SUFFIX;
pub use imports::Imports;
pub use observed::{Observer, RegionKind, RunMember, Synchronisation, set_observer};
pub use on_libomp::push_num_teams as push_num_teams_on_libomp;

use crate::{libomp::Location, threads::Histories};
use omptarget_sdk::{Launch, Result, ffi};
use task::{Group, Task, TaskSlot};

/// The runtime's view of one image on one device.
pub struct Program {
    imports: Imports,
    controls: &'static Controls,
    histories: Histories,
}

/// The clauses that come with a launch. A count is 0 where there is no clause.
#[derive(Clone, Copy, Default)]
pub struct Clauses {
    /// Clang also gives one team to a region that is only `parallel` or `simd`.
    has_teams: bool,
    teams: u32,
    /// A thread limit that the kernel may not pass in its own calls.
    threads: u32,
    /// The trip count of the loop that the teams divide.
    trips: u64,
}

impl Clauses {
    #[inline]
    pub fn of(launch: &Launch<'_>, is_flang: bool) -> Self {
        // Flang passes -1 for a count that it lacks.
        let count = |clause: u32| (clause as i32).max(0) as u32;
        Self {
            has_teams: launch.flags & ffi::TGT_LAUNCH_TEAMS != 0,
            teams: count(launch.teams[0]),
            threads: if is_flang || launch.flags & ffi::TGT_LAUNCH_NO_THREAD_LIMIT == 0 {
                count(launch.threads[0])
            } else {
                0
            },
            trips: launch.trips,
        }
    }
}

impl Program {
    pub fn new(imports: Imports, controls: &'static Controls, image_bytes: usize) -> Self {
        // The first use calls `dlsym`, which a kernel's other threads must not do: see `libomp.rs`.
        crate::libomp::libomp();
        let histories = Histories::for_image(if imports.has_regions { image_bytes } else { 0 });
        Self { imports, controls, histories }
    }

    pub fn imports(&self) -> &Imports {
        &self.imports
    }

    /// The address to which the image's import of this name is bound, unless the loader is to find it.
    pub fn bind(&self, name: &[u8]) -> Option<usize> {
        let is_on_libomp = self.imports.libomp.is_some();
        if let Some(function) = observed::has_observer().then(|| observed::find(name, is_on_libomp)).flatten() {
            Some(function as usize)
        } else if is_on_libomp {
            on_libomp::find(name, &self.imports).map(|function| function as usize)
        } else {
            find(name)
        }
    }

    /// Runs a kernel to its end. Flang's is the code of one team, and Clang's asks for its teams itself.
    #[inline]
    pub fn launch(&self, clauses: Clauses, flang_function: Option<usize>, kernel: impl Fn() + Sync) -> Result<()> {
        if self.imports.libomp.is_some() {
            return on_libomp::launch(self, clauses, flang_function.is_some(), &kernel);
        }
        self.as_initial_task(clauses, || match flang_function {
            Some(function) if clauses.has_teams => flang::run_teams(function, &kernel),
            _ => kernel(),
        });
        Ok(())
    }

    /// Runs `work` as the initial task of a kernel. The image's constructors and destructors also run this way.
    #[inline]
    pub fn as_initial_task<T>(&self, clauses: Clauses, work: impl FnOnce() -> T) -> T {
        Task::initial(&Group::initial(self, &clauses), self.controls.initial, TaskSlot::this()).run(work)
    }
}

/// Each module's `find` gives its function for an import's name.
type Function = *const ();

fn find(name: &[u8]) -> Option<usize> {
    let modules = [teams::find, parallel::find, loops::find, reduction::find, queries::find, memory::find, flang::find];
    modules.into_iter().find_map(|find| find(name)).map(|function| function as usize)
}

/// A region's function gets a pointer to a thread number, and only passes the number back in its calls. This runtime
/// uses it as a flag: `ALONE` means that the thread is its whole team, so common calls need not look up their task.
const ALONE: i32 = 0;
const MAYBE_IN_TEAM: i32 = 1;

#[inline]
fn set_thread_number(arguments: &mut [u64], number: &'static i32) {
    arguments[..2].fill(std::ptr::from_ref(number) as u64);
}

/// A limit of 0 means no limit.
#[inline]
fn lowest_limit(limits: impl IntoIterator<Item = u32>) -> u32 {
    limits.into_iter().filter(|&limit| limit != 0).fold(i32::MAX as u32, u32::min)
}

/// For the calls that need nothing done, whatever their arguments.
extern "C" fn no_op() -> i32 {
    0
}
