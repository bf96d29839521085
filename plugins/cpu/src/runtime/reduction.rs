//! Reductions. Threads and teams add to the original in the order of their numbers, so every run gives the same bits.
//!
//! The compiler passes only the addresses of the private copies, not their sizes. So a copy cannot be saved for later,
//! and each thread must wait for its turn inside the call.

use super::{
    ALONE, Function, Location,
    task::{self, Task, TaskSlot},
    teams::Share,
};
use crate::threads::{self, Behaviour};
use std::{cell::Cell, ffi::c_void, sync::atomic::AtomicU32};

/// What `__kmpc_reduce` tells its caller to do with the private copies.
const NOTHING: i32 = 0;
pub const ADD_TO_ORIGINAL: i32 = 1;
const ADD_ATOMICALLY: i32 = 2;
/// In an `ident_t`'s flags.
const HAS_ATOMIC_FORM: i32 = 0x10;

/// Adds the second list of copies to the first.
pub type Combiner = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// The copies of a share's first team, to which the share's other teams add theirs.
#[derive(Clone, Copy)]
pub struct Fold {
    copies: *mut c_void,
    combiner: usize,
}

/// A task's state for reductions.
#[derive(Default)]
pub struct Reducer {
    count: Cell<u64>,
    holds_lock: Cell<bool>,
    /// After Flang's `distribute parallel do`, each thread adds straight to the original that all teams share.
    pub spans_teams: Cell<bool>,
}

impl Share<'_> {
    #[inline]
    fn take_turn(&self) {
        self.job.inspect(|job| job.history().note(Behaviour::REDUCES));
        self.wait_for_lower_shares();
    }

    /// The first team runs the share's other teams from its reduction, so that the share takes only one turn.
    #[inline(never)]
    fn fold_remaining_teams(&self, thread: TaskSlot, fold: Fold) {
        self.fold.set(Some(fold));
        self.run_remaining_teams(thread);
        self.fold.set(None);
    }

    /// # Safety
    /// `combiner` takes two lists like `copies`.
    #[inline]
    unsafe fn reduce(&self, thread: TaskSlot, copies: *mut c_void, combiner: Combiner) -> i32 {
        match self.fold.get() {
            Some(fold) if fold.combiner == combiner as usize => {
                // SAFETY: the same combiner came with the first team's list, and that team waits further up the stack.
                unsafe { combiner(fold.copies, copies) };
                return NOTHING;
            }
            Some(_) => {}
            None if !self.has_remaining_teams() => {}
            None => self.fold_remaining_teams(thread, Fold { copies, combiner: combiner as usize }),
        }
        self.take_turn();
        ADD_TO_ORIGINAL
    }
}

impl Task<'_> {
    /// This thread's position in the sequence of all the team's reduction steps.
    fn reduction_turn(&self) -> u64 {
        self.reducer.count.get() * u64::from(self.team_size()) + u64::from(self.number)
    }

    #[inline(never)]
    fn wait_for_reduction(&self, lock: Option<&AtomicU32>) {
        let spans_teams = self.reducer.spans_teams.get();
        self.group.share.filter(|_| spans_teams).inspect(|share| share.take_turn());
        if let Some(team) = self.team {
            team.job.history().note(Behaviour::REDUCES);
            team.wait_for(&team.shared.reductions, self.reduction_turn(), self.reducer.count.get() == 0);
        }
        if let Some(lock) = lock.filter(|_| !spans_teams) {
            threads::lock(lock);
            self.reducer.holds_lock.set(true);
        }
    }
}

/// # Safety
/// The arguments are a compiler's.
pub unsafe extern "C" fn reduce(
    location: Location,
    thread: i32,
    _count: i32,
    _list_size: usize,
    copies: *mut c_void,
    combiner: Combiner,
    lock: &AtomicU32,
) -> i32 {
    let task = task::current();
    let share = task.group.share;
    if task.level.get() == 0 {
        // SAFETY: the compiler generated the combiner for lists like `copies`.
        return share.map_or(ADD_TO_ORIGINAL, |share| unsafe { share.reduce(task.thread, copies, combiner) });
    }
    // Some programs leave the clause off `teams`, and their threads add to a variable that all teams share. That is a
    // race, but a harmless one on LLVM's runtime, which makes one team.
    let may_race = share.is_some_and(|share| share.league.may_lack_reduction());
    if task.team.is_none() && !task.reducer.spans_teams.get() {
        // SAFETY: a compiler's location is null or readable.
        if may_race && unsafe { location.as_ref() }.is_some_and(|ident| ident.flags & HAS_ATOMIC_FORM != 0) {
            return ADD_ATOMICALLY;
        }
        // Only Flang lacks that form, and it never passes `ALONE`.
        if !may_race || thread == ALONE {
            return ADD_TO_ORIGINAL;
        }
    }
    task.wait_for_reduction(may_race.then_some(lock));
    ADD_TO_ORIGINAL
}

/// It has no barrier, unlike libomp's. Where a construct needs one, the compilers emit a separate call.
pub extern "C" fn end_reduce(_: Location, thread: i32, lock: &AtomicU32) {
    if thread != ALONE {
        end_reduction_turn(lock);
    }
}

#[inline(never)]
fn end_reduction_turn(lock: &AtomicU32) {
    let task = task::current();
    if task.reducer.holds_lock.take() {
        threads::unlock(lock);
    }
    if let Some(team) = task.team {
        team.raise(&team.shared.reductions, task.reduction_turn() + 1);
        task.reducer.count.update(|count| count + 1);
    }
}

pub fn find(name: &[u8]) -> Option<Function> {
    Some(match name {
        b"__kmpc_reduce" | b"__kmpc_reduce_nowait" => reduce as _,
        b"__kmpc_end_reduce" | b"__kmpc_end_reduce_nowait" => end_reduce as _,
        _ => return None,
    })
}
