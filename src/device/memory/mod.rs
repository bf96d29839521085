//! Device memory: pools of it, where in a block a mapping goes, and how small transfers are packed.

mod arena;
mod placement;
mod pool;
mod quarantine;
mod recent;
pub mod staging;

pub use arena::UserBlock;
pub use placement::{Layout, is_packed, store_all, try_store};
pub use pool::{ARENAS, Pool, Source};
pub use quarantine::{Freed, Quarantine};

use super::{
    Device, device_table,
    plugin::{Driver, Properties},
};
use crate::base::{Result, SETTINGS};
use omptarget_ffi as ffi;
use omptarget_support::message;
use std::any::Any;

/// What a pool may hold unused, unless the plugin or the user says otherwise.
const DEFAULT_SPARE: usize = 512 << 20;
const DEFAULT_SPARE_ON_HOST: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Device = ffi::TGT_ALLOC_DEVICE as isize,
    Host = ffi::TGT_ALLOC_HOST as isize,
    Shared = ffi::TGT_ALLOC_SHARED as isize,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::Host, Self::Shared];
}

impl Layout {
    pub(super) fn of(properties: &Properties) -> Self {
        let is_staggered = properties.shares_host_caches;
        // An accelerator's libraries expect blocks on 256 bytes, and it gains nothing from the host's low address bits.
        let (block_alignment, inner_alignment) = if is_staggered { (64, 256) } else { (256, 1) };
        Self {
            block_alignment,
            aligns_arrays: !is_staggered,
            inner_alignment,
            is_staggered,
            packed_bytes: properties.staging_bytes,
        }
    }
}

/// A device's pool for each kind of memory.
pub(super) struct Pools([Pool; 3]);

impl Pools {
    pub fn new(properties: &Properties, driver: &Driver) -> Self {
        Self(MemoryKind::ALL.map(|kind| {
            let default = if kind == MemoryKind::Host { DEFAULT_SPARE_ON_HOST } else { DEFAULT_SPARE };
            let spare = match (properties.spare_bytes[kind as usize], properties.memory_bytes) {
                (0, 0) => default,
                (0, memory) => default.min(memory as usize / 8),
                (spare, _) => spare as usize,
            };
            Pool::new(pool::Limits {
                spare: SETTINGS.pool_bytes.unwrap_or(spare),
                largest: SETTINGS.largest_pooled.unwrap_or(usize::MAX),
                exact: properties.wants_exact_blocks,
                // Those would not pass through the quarantine.
                keeps_recent_blocks: !driver.can_synchronize_device(),
            })
        }))
    }

    #[inline]
    pub fn memory<'a>(&'a self, kind: MemoryKind, device: &'a Device) -> Memory<'a> {
        Memory { pool: &self.0[kind as usize], device, kind }
    }

    pub fn freeze(&'static self) -> Box<dyn Any> {
        Box::new(self.0.each_ref().map(Pool::freeze))
    }
}

/// One kind of a device's memory: its pool, and the device whose driver fills the pool.
pub struct Memory<'a> {
    pub pool: &'a Pool,
    device: &'a Device,
    kind: MemoryKind,
}

impl Source for Memory<'_> {
    fn allocate(&self, size: usize, host: usize) -> Result<usize> {
        self.device.driver().allocate(size, host, self.kind as u32)
    }

    fn free(&self, address: usize) {
        if self.kind == MemoryKind::Device {
            self.device.finish_backlog();
        }
        // SAFETY: the pool frees only slabs that it got from `allocate`, that have no live block and no queued work.
        if let Err(error) = unsafe { self.device.driver().free(address) } {
            message::print("error", error);
        }
    }

    /// Of every device, since devices may share their memory, as CPU devices do.
    fn free_unused(&self) {
        // A thread that wants a staging buffer may have the backlog's lock, which freeing device memory takes.
        if self.kind == MemoryKind::Host && self.device.tracker().is_complete() {
            let all =
                device_table::started().filter(|device| device.is_usable()).map(|device| device.memory(self.kind));
            return all.for_each(|memory| memory.pool.drain(&memory));
        }
        device_table::started().for_each(Device::give_back_memory);
    }
}
