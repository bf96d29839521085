//! A real device as the map rules and the protocol see it, with a thread's queue.

use super::{
    protocol::{Backend, Step},
    run_ahead::HasQueue,
    trace,
};
use crate::{
    base::Result,
    device::{MemoryKind, memory, transfer::Mover},
    events::Caller,
    map::{Block, Caching, Direction, Item, Items, Memory, Plan, Reference, Storage},
};
use omptarget_ffi as ffi;
use std::ptr;

/// The host copies this much in about the time that other threads would spend spinning anyway.
const MOST_DIRECT_BYTES: usize = 32 << 10;

/// With `OBSERVED`, somebody listens.
pub(super) struct OnDevice<'a, const OBSERVED: bool> {
    pub mover: Mover<'a>,
    pub caller: &'a Caller,
}

impl<const OBSERVED: bool> Memory for OnDevice<'_, OBSERVED> {
    /// A listener is told of each copy, and is never called under a lock.
    #[inline]
    fn direct_bytes(&self) -> usize {
        if self.mover.device.properties().has_plain_memory && !OBSERVED { MOST_DIRECT_BYTES } else { 0 }
    }

    /// What is cached does not pass through the quarantine, so caching ends once the program has been given an address.
    #[inline]
    fn caching(&self) -> Caching {
        let device = self.mover.device;
        match (device.memory(MemoryKind::Device).pool.allows_caching(), device.driver().can_synchronize_device()) {
            (true, false) => Caching::Always,
            (true, true) if !device.tracker().has_nodes() => Caching::ThisTime,
            _ => Caching::Never,
        }
    }

    fn may_keep_storage(&mut self, references: &mut [Reference]) -> bool {
        let device = self.mover.device;
        memory::is_packed(device.memory(MemoryKind::Device).pool, device.layout(), references)
    }

    fn try_allocate(&mut self, item: &Item) -> Option<(usize, Block)> {
        let device = self.mover.device;
        memory::try_store(device.memory(MemoryKind::Device).pool, self.mover.arena, device.layout(), item)
    }

    #[inline]
    fn copy(&mut self, direction: Direction, host: usize, device: usize, size: usize) {
        let (from, to) = if direction == Direction::ToDevice { (host, device) } else { (device, host) };
        // SAFETY: `direct_bytes` allows copies only where the device's memory is the process's. The device's side lies
        // in a pinned mapping, and the program has named the host's.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, size) }
    }

    fn write_word(&mut self, device: usize, value: usize) {
        self.copy(Direction::ToDevice, &raw const value as usize, device, size_of_val(&value));
    }
}

impl<I: Items, const OBSERVED: bool> Backend<I> for OnDevice<'_, OBSERVED> {
    fn allocate(&mut self, plan: &mut Plan, items: &I) -> Result<()> {
        let device = self.mover.device;
        let source = device.memory(MemoryKind::Device);
        memory::store_all(source.pool, self.mover.arena, &source, device.layout(), &mut plan.references, items)
    }

    /// Backwards, so that the next construct of its kind gets the same blocks.
    #[inline(never)]
    fn free(&mut self, storage: &[Storage]) {
        self.mover.device.free(self.mover.arena, storage.iter().rev().copied());
    }

    fn transfer(&mut self, direction: Direction, plan: &Plan, items: &I) -> Result<()> {
        let direction = if direction == Direction::ToDevice { ffi::TGT_TO_DEVICE } else { ffi::TGT_TO_HOST };
        match OBSERVED {
            true => trace::transfers(&mut self.mover, *self.caller, direction, plan, items),
            false => self.mover.transfer(direction, plan, items),
        }
    }

    #[inline]
    fn wait(&mut self) -> Result<()> {
        self.mover.wait()
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.mover.is_idle()
    }

    fn before_pause(&mut self) {
        super::exit::before_pause(self.mover.device);
    }

    #[inline]
    fn is_observed(&self) -> bool {
        OBSERVED
    }

    fn observe(&mut self, step: Step, plan: &Plan, items: &I) {
        if OBSERVED {
            trace::step(self.mover.device, *self.caller, step, plan, &items.to_list());
        }
    }
}

impl<'a, const OBSERVED: bool> HasQueue for OnDevice<'a, OBSERVED> {
    type Queue = Mover<'a>;

    #[inline]
    fn queue(&mut self) -> &mut Mover<'a> {
        &mut self.mover
    }
}
