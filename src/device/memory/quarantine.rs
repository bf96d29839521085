//! Freed memory whose address the program was given. Another library's call may still be using it, so it returns to its
//! pool only after a wait for the whole device.

use super::{Device, MemoryKind};
use crate::{
    base::{RunAhead, SETTINGS, fork},
    map::Storage,
};
use omptarget_support::{
    lock::{Guard, Lock},
    message,
};
use std::collections::BTreeMap;

/// Small blocks share one wait, up to this many, or this many bytes.
const MAX_BLOCKS: usize = 256;
const MAX_BYTES: usize = 64 << 20;
/// LLVM frees a larger block with a call that waits, and programs have come to rely on that.
const LARGEST_DEFERRED: usize = 8 << 10;

#[derive(Debug, Clone, Copy)]
pub enum Freed {
    Mapping(Storage),
    Block { kind: MemoryKind, start: usize, size: usize },
}

#[derive(Default)]
pub struct Contents {
    by_address: BTreeMap<usize, Freed>,
    bytes: usize,
}

#[derive(Default)]
pub struct Quarantine(Lock<Contents>);

impl Quarantine {
    /// Whether the program has freed the block that starts there.
    pub fn holds(&self, start: usize) -> bool {
        self.0.lock().by_address.contains_key(&start)
    }

    pub fn freeze(&self) -> Guard<'_, Contents> {
        self.0.lock()
    }
}

impl Device {
    pub(crate) fn free_after_other_libraries(&self, freed: Freed) {
        let (kind, start, size) = match freed {
            Freed::Mapping(Storage { device, size, .. }) => (MemoryKind::Device, device, size),
            Freed::Block { kind, start, size } => (kind, start, size),
        };
        let mut contents = self.quarantine().0.lock();
        contents.by_address.insert(start, freed);
        contents.bytes += size;
        let is_full = contents.by_address.len() >= MAX_BLOCKS || contents.bytes > MAX_BYTES;
        drop(contents);
        let may_defer = size <= LARGEST_DEFERRED || SETTINGS.run_ahead == RunAhead::All;
        if is_full || !may_defer || !self.memory(kind).pool.would_keep(size) {
            self.empty_quarantine();
        }
    }

    /// The caller holds none of the device's locks.
    pub(crate) fn empty_quarantine(&self) {
        let all = std::mem::take(&mut *self.quarantine().0.lock()).by_address;
        if all.is_empty() {
            return;
        }
        self.finish_backlog();
        if let Err(error) = fork::postponed(|| self.driver().synchronize_device()) {
            // The memory is never reused.
            return message::print("error", error);
        }
        for freed in all.into_values() {
            match freed {
                Freed::Mapping(storage) => self.free_now(0, [storage].into_iter()),
                Freed::Block { kind, start, .. } => {
                    let memory = self.memory(kind);
                    memory.pool.allocator(0, &memory).free_user(start);
                }
            }
        }
    }
}
