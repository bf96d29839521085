//! Reserves the devices' addresses in the program's process, so that the host faults when it touches one.

use crate::pages;
use omptarget_sdk::{Error, Result};
use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering},
};

/// Each device's addresses. They are handed out in turn, so a freed block's are not used again for a long time.
const ARENA_BYTES: usize = 1 << 39;
/// Far from where Linux puts executables, heaps, libraries and stacks, in either process.
const FIRST_ARENA: usize = 0x2000_0000_0000;

/// A bit for each index whose arena is reserved.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// Whether the address is a strict device's, in use or not. A signal handler may call it.
pub fn is_device_address(address: usize) -> bool {
    let index = address.wrapping_sub(FIRST_ARENA) / ARENA_BYTES;
    index < usize::BITS as usize && RESERVED.load(Ordering::Relaxed) >> index & 1 != 0
}

/// Makes sure that the program faults on the device's addresses.
pub fn reserve(index: usize) -> Result<Range<usize>> {
    if index >= usize::BITS as usize {
        return Err(Error::new(format_args!("there can be {} strict devices at most", usize::BITS)));
    }
    let start = FIRST_ARENA + index * ARENA_BYTES;
    let arena = start..start + ARENA_BYTES;
    pages::reserve(&arena).map_err(Error::new)?;
    RESERVED.fetch_or(1 << index, Ordering::Relaxed);
    Ok(arena)
}
