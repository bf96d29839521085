//! The order of a construct's steps, and how constructs on different threads keep out of each other's way.
//!
//! A construct plans under the table's locks and calls the driver outside them. Meanwhile it *pins* each mapping that
//! it uses, which keeps the mapping from ending. Those that it fills, empties or attaches are *in flight*, which keeps
//! every other construct out. It never waits for another while it has a lock or a pin, so waits form no cycle.

use crate::{
    base::{Result, shards::schedule},
    map::{Direction, Items, Memory, Plan, Planner, Stop, Storage},
};
use omptarget_support::lock::Backoff;

/// Only `Stop::Failed` and `Stop::Overlap` come out. The latter has changed nothing.
pub type Outcome = std::result::Result<(), Stop>;

/// A point in a construct that listeners hear of.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    Entered,
    Released,
    Located,
    Freeing,
}

/// What a device does outside the table's locks. Transfers and kernels are queued, and happen in order.
pub trait Backend<I>: Memory {
    /// Stores each reference that lacks storage.
    fn allocate(&mut self, plan: &mut Plan, items: &I) -> Result<()>;
    fn free(&mut self, storage: &[Storage]);
    fn transfer(&mut self, direction: Direction, plan: &Plan, items: &I) -> Result<()>;
    /// The queue is idle afterwards, also on failure.
    fn wait(&mut self) -> Result<()>;
    fn is_idle(&self) -> bool;

    /// The construct is about to wait for another.
    fn before_pause(&mut self) {}

    fn is_observed(&self) -> bool {
        false
    }

    fn observe(&mut self, _: Step, _: &Plan, _: &I) {}
}

pub struct Construct<'a, I, B>(pub Planner<'a, I, B>);

impl<I: Items, B: Backend<I>> Construct<'_, I, B> {
    /// The start of `target data`, and `enter data`.
    #[inline(always)]
    pub fn enter_data(&mut self) -> Outcome {
        if self.enter(false)? {
            self.finish_uploads()?;
        }
        self.unpin_all();
        Ok(())
    }

    /// The end of `target data`, and `exit data`.
    #[inline(always)]
    pub fn exit_data(&mut self) -> Outcome {
        self.until_planned(
            Self::unpin_all,
            #[inline(always)]
            |planner| planner.locate(),
        )?;
        Ok(self.leave(true)?)
    }

    #[inline(always)]
    pub fn update(&mut self) -> Outcome {
        self.until_planned(
            Self::unpin_all,
            #[inline(always)]
            |planner| planner.locate_for_update(),
        )?;
        self.0.update(Direction::ToDevice);
        self.0.update(Direction::ToHost);
        let mut moved = Ok(());
        if self.has_work_for_device() {
            self.0.view.release();
            self.observe(Step::Located);
            moved = self.transfer(Direction::ToDevice).and_then(|()| self.transfer(Direction::ToHost));
            moved = moved.and(self.0.memory.wait());
        }
        self.unpin_all();
        Ok(moved?)
    }

    /// A `target` region. `launch` queues the kernel. After a failure the region ends as usual, but copies nothing out.
    #[inline(always)]
    pub fn target(&mut self, launch: impl FnOnce(&mut B, &mut Plan, &I) -> Result<()>) -> Outcome {
        let is_contended = self.enter(true)? && self.prepare_for_kernel()?;
        self.0.view.release();
        let mut launched = launch(&mut self.0.memory, self.0.plan, &self.0.items);
        if !self.0.memory.is_idle() && (launched.is_err() || is_contended || !self.0.may_copy_out()) {
            launched = launched.and(self.0.memory.wait());
        }
        let left = self.leave(launched.is_ok());
        Ok(launched.and(left)?)
    }

    /// One wait at the very end of a launch is quickest, but other constructs then wait for the kernel too. Gives whether
    /// they have done so lately, and this launch is to wait after each step.
    #[inline(never)]
    fn prepare_for_kernel(&mut self) -> Result<bool> {
        let is_contended = !self.0.memory.is_idle() && self.0.view.table.is_contended();
        if is_contended {
            self.finish_uploads()?;
        }
        if self.0.memory.is_idle() {
            self.0.mark_ready();
        }
        Ok(is_contended)
    }

    /// Gives false if all was done under the table's locks, so that nothing is queued or in flight.
    #[inline(always)]
    fn enter(&mut self, is_launch: bool) -> std::result::Result<bool, Stop> {
        self.until_planned(
            Self::undo_claim,
            #[inline(always)]
            |planner| planner.claim(is_launch),
        )?;
        if self.0.lacks_storage
            || self.has_work_for_device()
            || self.0.has_more_to_write()
            || self.0.has_unchecked_storage()
        {
            return Ok(self.complete_entry()?);
        }
        Ok(false)
    }

    #[inline(never)]
    fn complete_entry(&mut self) -> Result<bool> {
        if self.0.has_unchecked_storage() {
            self.0.check_storage();
        }
        let needs_driver = self.0.lacks_storage;
        if needs_driver {
            self.0.release_table();
            self.free_unused();
            self.0.memory.allocate(self.0.plan, &self.0.items).inspect_err(|_| self.undo_claim())?;
            self.0.note_storage();
        }
        self.0.complete();
        if !self.has_work_for_device() {
            return Ok(needs_driver);
        }
        self.0.release_table();
        self.observe(Step::Entered);
        self.transfer(Direction::ToDevice).inspect_err(|_| self.undo_claim())?;
        self.0.plan.clear_transfers();
        Ok(true)
    }

    fn finish_uploads(&mut self) -> Result<()> {
        self.0.memory.wait().inspect_err(|_| self.undo_claim())
    }

    #[cold]
    fn undo_claim(&mut self) {
        // Whatever is queued may still use the storage. The failure that has led here is the one to report.
        drop(self.0.memory.wait());
        self.0.undo_claim();
        self.free_unused();
    }

    #[inline(always)]
    fn leave(&mut self, copies_out: bool) -> Result<()> {
        let (mut outcome, mut backoff) = (Ok(()), Backoff::default());
        let has_more = loop {
            match self.0.release(self.0.memory.is_idle(), copies_out && outcome.is_ok()) {
                Ok(has_more) => break has_more,
                Err(Stop::Busy) => self.0.view.take_missed(),
                Err(_) => outcome = outcome.and(self.back_off(&mut backoff)),
            }
        };
        if has_more || self.has_work_for_device() {
            if self.has_work_for_device() || !self.0.memory.is_idle() {
                outcome = outcome.and(self.download());
            }
            self.0.finish();
            self.free_unused();
        }
        outcome
    }

    #[inline(never)]
    fn download(&mut self) -> Result<()> {
        self.0.begin_departure();
        self.observe(Step::Released);
        let moved = self.transfer(Direction::ToHost).and(self.0.memory.wait());
        self.observe(Step::Freeing);
        moved
    }

    /// Lets go of everything but the counts, and waits a little.
    #[cold]
    fn back_off(&mut self, backoff: &mut Backoff) -> Result<()> {
        self.0.view.release();
        let finished = self.0.memory.wait();
        self.unpin_all();
        self.pause(backoff);
        finished
    }

    #[cold]
    fn pause(&mut self, backoff: &mut Backoff) {
        self.0.view.release();
        self.0.view.table.note_contention();
        self.0.memory.before_pause();
        schedule::pause(backoff);
    }

    /// Plans until no other construct is in the way. `undo` takes a failed attempt back.
    #[inline(always)]
    fn until_planned(&mut self, undo: fn(&mut Self), attempt: impl Fn(&mut Planner<'_, I, B>) -> Outcome) -> Outcome {
        let mut backoff = Backoff::default();
        while let Err(stop) = attempt(&mut self.0) {
            undo(self);
            self.prepare_to_retry(stop, &mut backoff)?;
        }
        Ok(())
    }

    #[cold]
    fn prepare_to_retry(&mut self, stop: Stop, backoff: &mut Backoff) -> Outcome {
        match stop {
            Stop::Busy => self.0.view.take_missed(),
            Stop::InUse => self.pause(backoff),
            Stop::Overlap if self.0.items.enclose_overlapping() => {}
            Stop::Overlap | Stop::Failed(_) => return Err(stop),
        }
        self.0.reset();
        Ok(())
    }

    /// A listener is called outside the table's locks too.
    #[inline]
    fn has_work_for_device(&self) -> bool {
        self.0.plan.bytes != 0 || self.0.memory.is_observed()
    }

    fn transfer(&mut self, direction: Direction) -> Result<()> {
        let Planner { plan, items, memory, .. } = &mut self.0;
        if plan.has_transfers(direction) { memory.transfer(direction, plan, items) } else { Ok(()) }
    }

    fn observe(&mut self, step: Step) {
        self.0.memory.observe(step, self.0.plan, &self.0.items);
    }

    #[inline(always)]
    fn unpin_all(&mut self) {
        self.0.plan.unpin_all(&mut self.0.view);
    }

    #[inline(always)]
    fn free_unused(&mut self) {
        if !self.0.plan.unused.is_empty() {
            self.0.view.release();
            self.0.memory.free(&self.0.plan.unused);
            self.0.plan.unused.clear();
        }
    }
}
