//! A kernel starts as the initial thread of its device: it joins no team of the host's, and changes none of its settings.

use crate::libomp::{Query, Setter, ask, libomp};
use omptarget_sdk::{
    Error, Result,
    support::{crew::Crew, setting},
};
use once_cell::race::OnceNonZeroUsize;
use std::num::NonZero;

/// Kernels may wait for each other, so none waits for a thread. There are never more than there are host threads.
static INITIAL_THREADS: Crew = Crew::new("omptarget-cpu", usize::MAX);

/// What an image's imports say that its kernels may do.
#[derive(Clone, Copy)]
pub struct Needs {
    changes_settings: bool,
    uses_tasks: bool,
}

impl Needs {
    pub fn of<'a>(imports: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut needs = Self { changes_settings: false, uses_tasks: false };
        for name in imports {
            let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
            needs.changes_settings |= is_any(&["omp_set_"]) && !is_any(&["omp_set_lock", "omp_set_nest_lock"]);
            needs.uses_tasks |= is_any(&["__kmpc_omp_task", "omp_in_explicit_task", "omp_in_final"]);
        }
        needs
    }

    fn suit_this_thread(self) -> bool {
        // libomp's helper threads, which run `nowait` constructs, are in a parallel region too.
        ask(libomp().level, 0) == 0
            && ask(libomp().num_teams, 1) == 1
            && !has_a_teams_thread_limit()
            && !(self.uses_tasks && ask(libomp().in_explicit_task, 1) != 0)
    }
}

/// Nothing else shows that the thread is in a `teams` region of one team.
fn has_a_teams_thread_limit() -> bool {
    /// Without a setting, libomp's limit is at least this.
    const UNLIMITED: NonZero<usize> = NonZero::new(32768).unwrap();
    static OUTSIDE_TEAMS: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // libomp reports a bad value.
    let asked = || match setting::number("OMP_THREAD_LIMIT", 1..=UNLIMITED.get() as u64) {
        Ok(Some(limit)) => NonZero::<usize>::MIN.saturating_add(limit as usize - 1),
        _ => UNLIMITED,
    };
    (ask(libomp().thread_limit, i32::MAX) as usize) < OUTSIDE_TEAMS.get_or_init(asked).get()
}

/// Runs `kernel` on this thread if libomp takes it for an initial thread, else on one that is, and waits.
pub fn run(needs: Needs, kernel: &(dyn Fn() + Sync)) -> Result<()> {
    let isolated = || {
        let before = needs.changes_settings.then(Settings::current);
        kernel();
        before.inspect(Settings::restore);
    };
    if needs.suit_this_thread() {
        isolated();
        return Ok(());
    }
    INITIAL_THREADS
        .run_beside(1, &isolated, || {})
        .map_err(|cause| Error::new(format_args!("cannot start a thread for the kernel: {cause}")))
}

/// The control variables that a task can set for itself.
struct Settings {
    numbers: [i32; 4],
    schedule: (i32, i32),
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
            numbers: numeric_settings().map(|(query, _)| ask(query, 0)),
            schedule,
            allocator: libomp().allocator.map_or(0, |get| get()),
        }
    }

    /// Sets only what has changed: setting the number of threads may disband libomp's waiting team.
    fn restore(&self) {
        let now = Self::current();
        for (((_, setter), before), now) in numeric_settings().into_iter().zip(self.numbers).zip(now.numbers) {
            if before != now {
                setter.inspect(|set| set(before));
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
