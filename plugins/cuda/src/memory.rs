//! Allocation and page-locking, and which host addresses the GPU reaches. A context must be current.

use crate::{
    driver::{call, query},
    status::{Failure, Status},
};
use cuda_driver_sys::{
    CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUmemAttach_flags, CUpointer_attribute,
};
use omptarget_gpu::{Ranges, lies_within};
use omptarget_sdk::{Error, MemoryKind, Result, ffi, support::lock::Lock};
use std::{
    ffi::c_void,
    sync::{PoisonError, RwLock, RwLockWriteGuard},
};

/// Below this size, staging a copy costs less than asking the driver whether that is needed.
const WORTH_ASKING_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, Copy)]
enum Origin {
    Pinned,
    Managed,
    /// The program's own memory, and how many devices have locked it.
    Locked(usize),
}

/// The host memory that this plugin made reachable, by address. Every GPU reaches all of it.
static REACHABLE: RwLock<Ranges<Origin>> = RwLock::new(Ranges::new());

/// Held while a range is locked or unlocked. The driver may then wait for the GPU, so `REACHABLE` stays free for copies.
static LOCKING: Lock<()> = Lock::new(());

fn reachable() -> RwLockWriteGuard<'static, Ranges<Origin>> {
    REACHABLE.write().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn allocate(size: usize, kind: MemoryKind) -> Result<usize> {
    // The driver refuses empty blocks.
    let size = size.max(1);
    let everywhere = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
    // SAFETY: the calls take only their results.
    let (block, origin) = unsafe {
        match kind {
            MemoryKind::Device => (query!(cuMemAlloc_v2(_, size)).map(|block: ffi::CUdeviceptr| block as usize), None),
            MemoryKind::Host => {
                (query!(cuMemAllocHost_v2(_, size)).map(|block: *mut c_void| block as usize), Some(Origin::Pinned))
            }
            MemoryKind::Shared => (
                query!(cuMemAllocManaged(_, size, everywhere)).map(|block: ffi::CUdeviceptr| block as usize),
                Some(Origin::Managed),
            ),
        }
    };
    let block = block.map_err(|failure| explain(failure, kind))?;
    if let Some(origin) = origin {
        reachable().insert(block, size, origin);
    }
    Ok(block)
}

fn explain(failure: Failure, kind: MemoryKind) -> Error {
    if !failure.is(Status::CUDA_ERROR_OUT_OF_MEMORY) {
        return failure.into();
    }
    let mut text = format!("out of memory: {failure}");
    let (mut free, mut total) = (0, 0);
    // SAFETY: the call takes only places for its results.
    if kind == MemoryKind::Device && unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.is_ok() {
        text += &format!(". {} of the GPU's {} MiB are free", free >> 20, total >> 20);
    }
    Error::new(text)
}

/// # Safety
/// `block` came from `allocate`, and no pending work uses it.
pub(crate) unsafe fn free(block: usize) -> Result<()> {
    let origin = reachable().remove(block);
    // SAFETY: by the contract above the block is live and unused, and its origin says which call made it.
    Ok(unsafe {
        match origin {
            Some(Origin::Pinned) => call!(cuMemFreeHost(block as *mut c_void)),
            _ => call!(cuMemFree_v2(block as ffi::CUdeviceptr)),
        }
    }?)
}

/// Gives the address by which the current device reaches the range.
///
/// # Safety
/// The range stays mapped until `unlock`.
pub(crate) unsafe fn lock(host: usize, size: usize) -> Result<usize> {
    let _one_at_a_time = LOCKING.lock();
    let pointer = host as *mut c_void;
    // SAFETY: the call only looks the address up.
    let device_address =
        || unsafe { query!(cuMemHostGetDevicePointer_v2(_, pointer, 0)) }.map(|address: u64| address as usize);
    if let Some((locked, Origin::Locked(devices))) = reachable().starting_at(host) {
        if size > locked {
            return Err(Error::new(format_args!("another GPU has locked only the first {locked} bytes of the range")));
        }
        *devices += 1;
    }
    // What an allocator or the program's own CUDA calls have pinned is not ours to unlock.
    if !is_accessible(host, size) {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: by the contract above, the range stays mapped while it is registered.
        let register = |flags| unsafe { call!(cuMemHostRegister_v2(pointer, size, flags)) };
        // Constant data can be locked only as such.
        register(flags).or_else(|failure| register(flags | ffi::CU_MEMHOSTREGISTER_READ_ONLY).map_err(|_| failure))?;
        reachable().insert(host, size, Origin::Locked(1));
    }
    // On most systems the two addresses are the same.
    Ok(device_address().unwrap_or(host))
}

/// # Safety
/// No pending work uses the range.
pub(crate) unsafe fn unlock(host: usize) -> Result<()> {
    let _one_at_a_time = LOCKING.lock();
    let mut ranges = reachable();
    let Some((_, Origin::Locked(devices))) = ranges.starting_at(host) else { return Ok(()) };
    *devices -= 1;
    if *devices == 0 {
        ranges.remove(host);
        drop(ranges);
        // SAFETY: `lock` registered the range, and by the contract above no pending work uses it.
        unsafe { call!(cuMemHostUnregister(host as *mut c_void)) }?;
    }
    Ok(())
}

/// Whether a copy can go straight to or from a host range. The driver refuses one that is only partly pinned.
#[inline]
pub(crate) fn is_pinned(host: usize, size: usize) -> bool {
    is_ours(host, size) || (size >= WORTH_ASKING_BYTES && driver_reaches(host, size))
}

/// Whether kernels can use a range, on a system where they cannot use all host memory.
pub(crate) fn is_accessible(address: usize, size: usize) -> bool {
    is_ours(address, size) || driver_reaches(address, size)
}

#[inline]
fn is_ours(address: usize, size: usize) -> bool {
    REACHABLE.read().unwrap_or_else(PoisonError::into_inner).holding(address, size).is_some()
}

/// Whether the range lies in one block that the driver knows, whoever made it: `cudaMallocHost`, say.
fn driver_reaches(address: usize, size: usize) -> bool {
    use CUpointer_attribute::{CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    let (mut start, mut length) = (0usize, 0usize);
    let mut attributes = [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32, CU_POINTER_ATTRIBUTE_RANGE_SIZE as u32];
    let mut places = [(&raw mut start).cast(), (&raw mut length).cast()];
    // SAFETY: both attributes are 8 bytes. For memory that the driver does not know, they stay 0.
    let asked =
        unsafe { call!(cuPointerGetAttributes(2, attributes.as_mut_ptr(), places.as_mut_ptr(), address as u64)) };
    asked.is_ok() && lies_within(address, size, start..start + length)
}
