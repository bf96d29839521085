//! The order of a construct's steps, and how constructs on different threads keep out of each other's way.
//!
//! A construct plans under the table's locks and moves data outside them. Meanwhile it has a *pin* on each mapping that
//! it uses, which keeps the mapping from leaving, and a *fence* on each that it fills, empties or attaches, which keeps
//! every other construct out. It never waits for one while it has a lock, a pin or a fence, so waits form no cycle.

use crate::{
    base::{error::Result, shards::schedule},
    map::{Clauses, Flags, Item, MapType, Plan, Rules, Stop, Table, View},
};
use omptarget_support::lock::Backoff;

/// A point in a construct that listeners hear of.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    Entered,
    Released,
    Located,
    Freeing,
}

/// A device, as the protocol sees it. Transfers and kernels are queued, and happen in order.
pub trait Backend {
    /// Stores each touch that needs it, or none.
    fn allocate(&mut self, plan: &mut Plan, items: &[Item]) -> Result<()>;
    /// Frees the storage of the touches that have one of the roles.
    fn free(&mut self, plan: &Plan, flags: Flags);
    fn upload(&mut self, plan: &Plan, items: &[Item]) -> Result<()>;
    fn download(&mut self, plan: &Plan, items: &[Item]) -> Result<()>;
    /// The queue is idle afterwards, also on failure.
    fn wait(&mut self) -> Result<()>;
    fn is_idle(&self) -> bool;
    /// Whether moving so many bytes is quicker than giving up the table's locks and taking them again.
    fn is_brief(&self, bytes: usize) -> bool;
    /// Whether to wait after each step of a launch rather than once, so that others wait for transfers alone.
    fn is_contended(&self) -> bool;
    fn note_contention(&mut self);
    fn is_observed(&self) -> bool;
    fn observe(&mut self, step: Step, plan: &Plan, items: &[Item]);
}

pub struct Construct<'a, B> {
    pub table: &'a Table,
    pub plan: &'a mut Plan,
    pub clauses: &'a mut Clauses,
    pub rules: Rules,
    pub backend: B,
}

impl<B: Backend> Construct<'_, B> {
    /// The start of `target data`, and `enter data`.
    #[inline(always)]
    pub fn enter_data(&mut self) -> Result<()> {
        let mut view = self.table.view();
        self.enter(&mut view, true)?;
        self.or_undo(&mut view, |construct| construct.backend.wait())?;
        self.plan.finish(&mut view);
        Ok(())
    }

    /// The end of `target data`, and `exit data`.
    #[inline(always)]
    pub fn exit_data(&mut self) -> Result<()> {
        let mut view = self.table.view();
        self.until_planned(
            &mut view,
            Plan::finish,
            #[inline(always)]
            |this, view| this.plan.locate(view, &mut this.clauses.items, this.rules),
        )?;
        self.leave(&mut view)
    }

    #[inline(always)]
    pub fn update(&mut self) -> Result<()> {
        let mut view = self.table.view();
        self.until_planned(
            &mut view,
            Plan::finish,
            #[inline(always)]
            |this, view| this.plan.update(view, this.clauses, this.rules),
        )?;
        self.before_transfers(&mut view, Step::Located);
        let moved = self.upload().and_then(|()| self.download()).and(self.backend.wait());
        self.plan.finish(&mut view);
        moved
    }

    /// A `target` region. `launch` queues the kernel.
    #[inline(always)]
    pub fn target(&mut self, launch: impl FnOnce(&mut B, &Plan, &[Item]) -> Result<()>) -> Result<()> {
        let mut view = self.table.view();
        self.enter(&mut view, false)?;
        if !self.backend.is_idle() && self.backend.is_contended() {
            self.or_undo(&mut view, |construct| construct.backend.wait())?;
        }
        if self.backend.is_idle() {
            self.plan.open_fences(&mut view);
        }
        view.release();
        let mut launched = launch(&mut self.backend, self.plan, &self.clauses.items);
        if !self.backend.is_idle() && (launched.is_err() || self.backend.is_contended()) {
            launched = launched.and(self.backend.wait());
        }
        self.after_kernel(launched)
    }

    /// The end of a `target` region. After a failure it leaves as usual, but copies nothing out.
    #[inline(always)]
    pub fn after_kernel(&mut self, launched: Result<()>) -> Result<()> {
        if launched.is_err() {
            self.clauses.items.iter_mut().for_each(|item| item.kind.remove(MapType::FROM));
        }
        launched.and(self.leave(&mut self.table.view()))
    }

    #[inline(always)]
    fn enter(&mut self, view: &mut View<'_>, outlasts: bool) -> Result<()> {
        self.until_planned(
            view,
            Plan::undo_claim,
            #[inline(always)]
            |this, view| this.plan.claim(view, this.clauses, this.rules, outlasts),
        )?;
        if self.plan.flags.intersects(Flags::NEEDS_STORAGE)
            && let Err(error) = self.backend.allocate(self.plan, &self.clauses.items)
        {
            self.plan.undo_claim(view);
            return Err(error);
        }
        self.plan.fill(view, self.clauses, self.rules);
        self.before_transfers(view, Step::Entered);
        self.or_undo(view, Self::upload)
    }

    #[inline(always)]
    fn leave(&mut self, view: &mut View<'_>) -> Result<()> {
        let mut outcome = Ok(());
        let mut backoff = Backoff::default();
        let has_more = loop {
            match self.plan.release(view, self.clauses, self.rules, self.backend.is_idle()) {
                Ok(has_more) => break has_more,
                Err(Stop::Busy) => view.take_missed(),
                Err(_) => outcome = outcome.and(self.stand_back(view, &mut backoff)),
            }
        };
        if has_more || self.plan.flags.contains(Flags::PRIVATE) || self.backend.is_observed() {
            self.before_transfers(view, Step::Released);
            outcome = outcome.and_then(|()| self.download()).and(self.backend.wait());
            self.observe(view, Step::Freeing);
            self.plan.finish(view);
            view.release();
            if self.plan.flags.intersects(Flags::FREES_STORAGE) {
                self.backend.free(self.plan, Flags::FREES_STORAGE);
            }
        }
        outcome
    }

    /// Lets go of everything but the counts, and waits a little.
    #[cold]
    fn stand_back(&mut self, view: &mut View<'_>, backoff: &mut Backoff) -> Result<()> {
        view.release();
        let finished = self.backend.wait();
        self.plan.finish(view);
        self.pause(view, backoff);
        finished
    }

    #[cold]
    fn pause(&mut self, view: &mut View<'_>, backoff: &mut Backoff) {
        view.release();
        self.backend.note_contention();
        schedule::pause(backoff);
    }

    /// Plans until no other construct is in the way. `undo` takes a failed attempt back.
    #[inline(always)]
    fn until_planned<'v>(
        &mut self,
        view: &mut View<'v>,
        undo: fn(&mut Plan, &mut View<'_>),
        attempt: impl Fn(&mut Self, &mut View<'v>) -> std::result::Result<(), Stop>,
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            self.plan.clear();
            let Err(stop) = attempt(self, view) else { return Ok(()) };
            undo(self.plan, view);
            match stop {
                Stop::Busy => view.take_missed(),
                Stop::Fenced => self.pause(view, &mut backoff),
                Stop::Overlap => self.clauses.enclose_overlapping(),
                Stop::Failed(error) => return Err(error),
            }
        }
    }

    #[inline(always)]
    fn before_transfers(&mut self, view: &mut View<'_>, step: Step) {
        self.observe(view, step);
        if !self.backend.is_brief(self.plan.bytes) {
            view.release();
        }
    }

    #[inline(always)]
    fn observe(&mut self, view: &mut View<'_>, step: Step) {
        if self.backend.is_observed() {
            view.release();
            self.backend.observe(step, self.plan, &self.clauses.items);
        }
    }

    #[inline(always)]
    fn upload(&mut self) -> Result<()> {
        if self.plan.has_uploads() { self.backend.upload(self.plan, &self.clauses.items) } else { Ok(()) }
    }

    #[inline(always)]
    fn download(&mut self) -> Result<()> {
        if self.plan.has_downloads() { self.backend.download(self.plan, &self.clauses.items) } else { Ok(()) }
    }

    /// For a step of entering, while what the construct has created is still fenced.
    #[inline(always)]
    fn or_undo(&mut self, view: &mut View<'_>, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        step(self).inspect_err(|_| self.undo_entry(view))
    }

    #[cold]
    fn undo_entry(&mut self, view: &mut View<'_>) {
        view.release();
        drop(self.backend.wait());
        self.plan.undo_claim(view);
        view.release();
        self.backend.free(self.plan, Flags::STORED);
    }
}
