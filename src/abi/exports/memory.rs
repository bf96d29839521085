//! Allocation, presence, association and locking.

use super::{routine, status};
use crate::{
    base::{Cause, Error, Result},
    device::{Device, MemoryKind, Target, device_table},
    exec::routines,
};
use std::{
    ffi::{c_int, c_void},
    ptr,
};

#[inline(never)]
fn allocate(name: &'static str, kind: MemoryKind, size: usize, device: c_int) -> *mut c_void {
    routine(name, ptr::null_mut(), |caller| match device_table::for_routine(device)? {
        _ if size == 0 => Ok(ptr::null_mut()),
        Target::Device(device) => Ok(routines::allocate(caller, device, kind, size)? as *mut c_void),
        // SAFETY: `malloc` has no precondition.
        Target::Host => Ok(unsafe { libc::malloc(size) }),
    })
}

/// # Safety
/// If the device is the host, the block is null or came from `allocate`.
#[inline(never)]
unsafe fn free(name: &'static str, block: *mut c_void, device: c_int) {
    if block.is_null() {
        return;
    }
    let address = block as usize;
    routine(name, (), |caller| match device_table::for_routine(device)? {
        Target::Device(device) => routines::free(caller, device, address),
        Target::Host => match routines::belongs_elsewhere(address) {
            Some(reason) => Err(Cause::BadFree { address, device, reason }.into()),
            None => {
                // SAFETY: a block of the host's came from `malloc`, by this function's contract.
                unsafe { libc::free(block) };
                Ok(())
            }
        },
    })
}

macro_rules! allocators {
    ($($kind:ident: $allocate:ident, $free:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $allocate(size: usize, device: c_int) -> *mut c_void {
            let ready = device_table::ready(device);
            match ready.and_then(|device| routines::try_allocate(device, MemoryKind::$kind, size)) {
                Some(address) => address as *mut c_void,
                None => allocate(stringify!($allocate), MemoryKind::$kind, size, device),
            }
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $free(block: *mut c_void, device: c_int) {
            let ready = device_table::ready(device);
            if !ready.is_some_and(|device| routines::try_free(device, MemoryKind::$kind, block as usize)) {
                // SAFETY: OpenMP requires a block of the host's to have come from the matching routine.
                unsafe { free(stringify!($free), block, device) }
            }
        }
    )*};
}

allocators! {
    Device: omp_target_alloc, omp_target_free;
    Device: llvm_omp_target_alloc_device, llvm_omp_target_free_device;
    Host: llvm_omp_target_alloc_host, llvm_omp_target_free_host;
    Shared: llvm_omp_target_alloc_shared, llvm_omp_target_free_shared;
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_present(host: *const c_void, device: c_int) -> c_int {
    routine("omp_target_is_present", 0, |_| match device_table::for_routine(device)?.with_images()? {
        _ if host.is_null() => Ok(0),
        Target::Host => Ok(1),
        Target::Device(device) => Ok(device.table().view().contains(host as usize).into()),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_mapped_ptr(host: *const c_void, device: c_int) -> *mut c_void {
    routine("omp_get_mapped_ptr", ptr::null_mut(), |caller| match device_table::for_routine(device)?.with_images()? {
        Target::Device(device) if !host.is_null() => {
            Ok(routines::mapped_address(caller, device, host as usize).unwrap_or(0) as *mut c_void)
        }
        _ => Ok(host.cast_mut()),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_accessible(pointer: *const c_void, size: usize, device: c_int) -> c_int {
    routine("omp_target_is_accessible", 0, |_| match device_table::for_routine(device)? {
        Target::Host => Ok(routines::is_host_memory(pointer as usize, size).into()),
        Target::Device(device) => Ok(routines::is_accessible(device, pointer as usize, size).into()),
    })
}

fn other_than_host(device: c_int) -> Result<&'static Device> {
    let device = device_table::for_routine(device)?.with_images()?.device();
    device.ok_or_else(|| Error::bad_argument("the device number is the host's"))
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_associate_ptr(
    host: *const c_void,
    block: *const c_void,
    size: usize,
    offset: usize,
    device: c_int,
) -> c_int {
    status("omp_target_associate_ptr", |_| {
        routines::associate(other_than_host(device)?, host as usize, size, block as usize, offset)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_disassociate_ptr(host: *const c_void, device: c_int) -> c_int {
    status("omp_target_disassociate_ptr", |_| routines::disassociate(other_than_host(device)?, host as usize))
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_lock_mem(host: *mut c_void, size: usize, device: c_int) -> *mut c_void {
    routine("llvm_omp_target_lock_mem", ptr::null_mut(), |_| match device_table::for_routine(device)? {
        Target::Host => Ok(host),
        Target::Device(device) => Ok(device.locked_ranges().lock(device.driver(), host as usize, size)? as *mut c_void),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_unlock_mem(host: *mut c_void, device: c_int) {
    routine("llvm_omp_target_unlock_mem", (), |_| match device_table::for_routine(device)? {
        Target::Host => Ok(()),
        Target::Device(device) => device.locked_ranges().unlock(device.driver(), host as usize).unwrap_or_else(|| {
            Err(Error::bad_argument(format_args!("{host:p} is not locked for device {}", device.number())))
        }),
    })
}
