//! The general protocol's device: a real one, with a thread's queue and lane.

use super::{
    protocol::{Backend, Step},
    trace,
    transfer::Mover,
};
use crate::{
    base::error::Result,
    device::{MemoryKind, memory},
    events::Caller,
    map::{Flags, Item, Plan},
};
use omptarget_ffi as ffi;
use std::sync::atomic::Ordering;

/// A CPU device copies this much in about the time that other threads would spend spinning anyway.
pub(super) const LARGEST_BRIEF: usize = 32 << 10;

pub(super) struct OnDevice<'a> {
    pub mover: Mover<'a>,
    pub caller: &'a Caller,
    pub is_observed: bool,
}

impl Backend for OnDevice<'_> {
    #[inline(always)]
    fn allocate(&mut self, plan: &mut Plan, items: &[Item]) -> Result<()> {
        let device = self.mover.device;
        let source = device.memory(MemoryKind::Device);
        memory::give_storage(source.pool, self.mover.lane, &source, device.layout, plan, items)
    }

    #[inline(always)]
    fn free(&mut self, plan: &Plan, flags: Flags) {
        self.mover.device.free(self.mover.lane, plan.storage(flags));
    }

    #[inline(always)]
    fn upload(&mut self, plan: &Plan, items: &[Item]) -> Result<()> {
        self.transfer(ffi::TGT_TO_DEVICE, plan, items)
    }

    #[inline(always)]
    fn download(&mut self, plan: &Plan, items: &[Item]) -> Result<()> {
        self.transfer(ffi::TGT_TO_HOST, plan, items)
    }

    #[inline(always)]
    fn wait(&mut self) -> Result<()> {
        self.mover.wait()
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.mover.is_idle()
    }

    #[inline(always)]
    fn is_brief(&self, bytes: usize) -> bool {
        bytes <= LARGEST_BRIEF && self.mover.device.copies_briefly && self.is_idle()
    }

    #[inline(always)]
    fn is_contended(&self) -> bool {
        self.mover.device.is_contended.load(Ordering::Relaxed)
    }

    fn note_contention(&mut self) {
        if !self.is_contended() {
            self.mover.device.is_contended.store(true, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    fn is_observed(&self) -> bool {
        self.is_observed
    }

    fn observe(&mut self, step: Step, plan: &Plan, items: &[Item]) {
        trace::step(self.mover.device, *self.caller, step, plan, items);
    }
}

impl OnDevice<'_> {
    #[inline(always)]
    fn transfer(&mut self, direction: u32, plan: &Plan, items: &[Item]) -> Result<()> {
        if self.is_observed {
            trace::transfers(self, direction, plan, items)
        } else {
            self.mover.transfer(direction, plan, items)
        }
    }
}
