//! The executables and libraries that have registered device code, and what they require.

use super::Binary;
use crate::base::{SETTINGS, epoch, fatal};
use omptarget_ffi as ffi;
use omptarget_support::{
    lock::{Guard, Lock},
    message,
};
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

/// The epoch that a binary's registration began, which no other binary shares.
pub type Id = u64;

pub struct Registry {
    binaries: BTreeMap<Id, Arc<Binary>>,
    by_descriptor: BTreeMap<usize, Id>,
}

static REGISTRY: Lock<Registry> = Lock::new(Registry { binaries: BTreeMap::new(), by_descriptor: BTreeMap::new() });
/// 0 until some binary has said what it requires.
static REQUIRES: AtomicU32 = AtomicU32::new(0);

/// The binaries that have registered after an epoch, in the order in which they came.
pub fn since(epoch: u64) -> Vec<(Id, Arc<Binary>)> {
    REGISTRY.lock().binaries.range(epoch + 1..).map(|(&id, binary)| (id, Arc::clone(binary))).collect()
}

pub fn contains(id: Id) -> bool {
    REGISTRY.lock().binaries.contains_key(&id)
}

pub fn find(descriptor: usize) -> Option<(Id, Arc<Binary>)> {
    let registry = REGISTRY.lock();
    registry.by_descriptor.get(&descriptor).map(|id| (*id, Arc::clone(&registry.binaries[id])))
}

/// The binary that holds an address. Its descriptor lies in it too, so that is the next one above or below.
pub fn at(address: usize) -> Option<Arc<Binary>> {
    let Registry { binaries, by_descriptor } = &*REGISTRY.lock();
    let neighbours = [by_descriptor.range(address..).next(), by_descriptor.range(..address).next_back()];
    neighbours.into_iter().flatten().map(|(_, id)| &binaries[id]).find(|it| it.range.contains(&address)).cloned()
}

pub fn add(binary: Binary) {
    binary.requires.iter().copied().for_each(require);
    for (index, image) in binary.images.iter().enumerate() {
        log::debug!("the binary at {:#x} has image {index}: {}", binary.range.start, image.description);
    }
    if SETTINGS.dump_entries {
        for (entry, symbol) in binary.entries.iter().zip(&binary.symbols) {
            let kind = if entry.size == 0 { "kernel" } else { "global" };
            message::print("offload entry", format_args!("{kind} {}", symbol.text.to_string_lossy()));
        }
    }
    let Registry { binaries, by_descriptor } = &mut *REGISTRY.lock();
    let id = *by_descriptor.entry(binary.descriptor).or_insert_with(epoch::advance);
    binaries.entry(id).or_insert_with(|| Arc::new(binary));
}

pub fn remove(descriptor: usize) {
    let Registry { binaries, by_descriptor } = &mut *REGISTRY.lock();
    by_descriptor.remove(&descriptor).and_then(|id| binaries.remove(&id));
    epoch::advance();
}

/// Records one compilation unit's `requires` directives, which must agree with the others'.
pub fn require(flags: u32) {
    let Err(earlier) = REQUIRES.compare_exchange(0, flags, Ordering::AcqRel, Ordering::Acquire) else { return };
    for (bit, clause) in [
        (ffi::TGT_REQUIRES_REVERSE_OFFLOAD, "reverse_offload"),
        (ffi::TGT_REQUIRES_UNIFIED_ADDRESS, "unified_address"),
        (ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY, "unified_shared_memory"),
    ] {
        if flags != 0 && (flags ^ earlier) & bit != 0 {
            fatal(
                2,
                format_args!(
                    "'#pragma omp requires {clause}' not used consistently! Put it in every source file that offloads"
                ),
            );
        }
    }
    REQUIRES.fetch_or(flags, Ordering::AcqRel);
}

/// `TGT_REQUIRES_` bits.
#[inline]
pub fn requires() -> u32 {
    REQUIRES.load(Ordering::Relaxed)
}

#[inline]
pub fn requires_unified_memory() -> bool {
    requires() & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> Guard<'static, Registry> {
    REGISTRY.lock()
}
