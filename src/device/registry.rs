//! The executables and libraries that have registered device code, and what they require.

use crate::{
    abi::decode::Binary,
    base::{error, settings::SETTINGS},
};
use omptarget_ffi as ffi;
use omptarget_support::{
    lock::{Guard, Lock},
    message,
};
use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

static BINARIES: Lock<Vec<Arc<Binary>>> = Lock::new(Vec::new());
/// Changes whenever a binary comes or goes. Whatever is derived from the binaries notes it, and is stale once it differs.
static EPOCH: AtomicU64 = AtomicU64::new(1);
/// 0 until some binary has said what it requires.
static REQUIRES: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn epoch() -> u64 {
    EPOCH.load(Ordering::Acquire)
}

pub fn advance_epoch() {
    EPOCH.fetch_add(1, Ordering::AcqRel);
}

/// In the order in which they came.
pub fn binaries() -> Vec<Arc<Binary>> {
    BINARIES.lock().clone()
}

pub fn contains(binary: &Arc<Binary>) -> bool {
    BINARIES.lock().iter().any(|known| Arc::ptr_eq(known, binary))
}

pub fn add(binary: Binary) {
    binary.requires.iter().copied().for_each(require);
    for (place, image) in binary.images.iter().enumerate() {
        log::debug!("the binary at {:#x} has image {place}: {}", binary.range.start, image.description);
    }
    if SETTINGS.dump_entries {
        for (entry, symbol) in binary.entries.iter().zip(&binary.symbols) {
            let kind = if entry.size == 0 { "kernel" } else { "global" };
            message::print("offload entry", format_args!("{kind} {}", symbol.text.to_string_lossy()));
        }
    }
    let mut binaries = BINARIES.lock();
    if binaries.iter().all(|known| known.descriptor != binary.descriptor) {
        binaries.push(Arc::new(binary));
        advance_epoch();
    }
}

pub fn find(descriptor: usize) -> Option<Arc<Binary>> {
    BINARIES.lock().iter().find(|binary| binary.descriptor == descriptor).cloned()
}

pub fn remove(binary: &Arc<Binary>) {
    BINARIES.lock().retain(|known| !Arc::ptr_eq(known, binary));
    advance_epoch();
}

/// Notes one compilation unit's `requires` directives, which must agree with the others'.
pub fn require(flags: u32) {
    let Err(earlier) = REQUIRES.compare_exchange(0, flags, Ordering::AcqRel, Ordering::Acquire) else { return };
    for (bit, clause) in [
        (ffi::TGT_REQUIRES_REVERSE_OFFLOAD, "reverse_offload"),
        (ffi::TGT_REQUIRES_UNIFIED_ADDRESS, "unified_address"),
        (ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY, "unified_shared_memory"),
    ] {
        if flags != 0 && (flags ^ earlier) & bit != 0 {
            error::fatal(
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
pub fn freeze() -> Guard<'static, Vec<Arc<Binary>>> {
    BINARIES.lock()
}
