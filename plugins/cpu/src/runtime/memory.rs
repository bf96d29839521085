//! The `allocate` directive and clause. They use libomp's allocators, since programs pass the host's handles to
//! kernels.

use super::Function;
use crate::libomp::{self, libomp};
use std::{ffi::c_void, ptr};

// libomp's functions take its own thread number first. A kernel passes ours, so these wrappers replace it.

extern "C" fn allocate(_: i32, size: usize, allocator: usize) -> *mut c_void {
    libomp().alloc.map_or(ptr::null_mut(), |allocate| allocate(libomp::global_thread_number(), size, allocator))
}

extern "C" fn allocate_aligned(_: i32, alignment: usize, size: usize, allocator: usize) -> *mut c_void {
    let thread = libomp::global_thread_number();
    libomp().aligned_alloc.map_or(ptr::null_mut(), |allocate| allocate(thread, alignment, size, allocator))
}

/// # Safety
/// The block came from the allocator, and is not used again.
unsafe extern "C" fn free(_: i32, block: *mut c_void, allocator: usize) {
    // SAFETY: the block is the allocator's and unused, by this function's contract.
    libomp().free.inspect(|free| unsafe { free(libomp::global_thread_number(), block, allocator) });
}

/// # Safety
/// There are `count` traits.
unsafe extern "C" fn init_allocator(_: i32, space: usize, count: i32, traits: *const c_void) -> usize {
    // SAFETY: `traits` has `count` elements by this function's contract.
    libomp().init_allocator.map_or(0, |init| unsafe { init(libomp::global_thread_number(), space, count, traits) })
}

/// # Safety
/// The allocator is not used again.
unsafe extern "C" fn destroy_allocator(_: i32, allocator: usize) {
    // SAFETY: the allocator is unused by this function's contract.
    libomp().destroy_allocator.inspect(|destroy| unsafe { destroy(libomp::global_thread_number(), allocator) });
}

pub fn find(name: &[u8]) -> Option<Function> {
    Some(match name {
        b"__kmpc_alloc" => allocate as _,
        b"__kmpc_aligned_alloc" => allocate_aligned as _,
        b"__kmpc_free" => free as _,
        b"__kmpc_init_allocator" => init_allocator as _,
        b"__kmpc_destroy_allocator" => destroy_allocator as _,
        _ => return None,
    })
}
