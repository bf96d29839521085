//! Reserves the devices' addresses in the program's process, so that the host faults when it touches one.

use crate::pages::{self, map_over, pages_of, set_accessible};
use omptarget_sdk::{Error, Result, support::lock::Lock};
use std::{
    ops::Range,
    ptr,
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

/// The pages that `expose_to_host` has filled.
static EXPOSED: Lock<Vec<Range<usize>>> = Lock::new(Vec::new());

/// Lets the program read a copy of some device bytes at their own address, until a copy or a release could outdate it.
pub fn expose_to_host(address: usize, bytes: &[u8]) -> bool {
    let (pages, mut exposed) = (pages_of(&(address..address + bytes.len())), EXPOSED.lock());
    let is_exposed = is_device_address(address) && set_accessible(&pages, true);
    if is_exposed {
        // SAFETY: the pages were just made writable, and lie in an arena, which nothing else in the program uses.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        exposed.push(pages);
    }
    is_exposed
}

pub fn hide_from_host() {
    // It does not wait: a forked child may find the lock held for ever, and a live holder is exposing current bytes.
    for pages in EXPOSED.try_lock().iter_mut().flat_map(|exposed| exposed.drain(..)) {
        // SAFETY: `expose_to_host` lists only pages of an arena, which hold nothing but its copies.
        let _ = unsafe { map_over(&pages, libc::PROT_NONE, libc::MAP_NORESERVE) };
    }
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
