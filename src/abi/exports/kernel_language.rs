//! `kernel<<<grid, block, shared, stream>>>(...)`, as Clang compiles it with `-foffload-via-llvm`.

use super::status;
use crate::{
    abi::{decode, device_clause},
    base::{Cause, Error},
    device::{Geometry, Target},
    exec,
};
use omptarget_ffi::{self as ffi, __tgt_dim3 as Dim3};
use std::{cell::Cell, ffi::c_void};

/// A launch's arguments may themselves contain launches.
const DEEPEST: usize = 8;

/// Grid, block, bytes of shared memory, stream.
type Configuration = (Dim3, Dim3, usize, *mut c_void);

thread_local! {
    static CONFIGURATIONS: [Cell<Option<Configuration>>; DEEPEST] = const { [const { Cell::new(None) }; DEEPEST] };
}

#[unsafe(no_mangle)]
pub extern "C" fn __llvmPushCallConfiguration(
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: *mut c_void,
) -> i32 {
    let pushed = CONFIGURATIONS.with(|all| {
        all.iter().find(|place| place.get().is_none()).map(|place| place.set(Some((grid, block, shared_bytes, stream))))
    });
    status("__llvmPushCallConfiguration", |_| {
        pushed.ok_or_else(|| Error::bad_argument(format_args!("launches nest at most {DEEPEST} deep")))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __llvmPopCallConfiguration(
    grid: *mut Dim3,
    block: *mut Dim3,
    shared_bytes: *mut usize,
    stream: *mut *mut c_void,
) -> i32 {
    status("__llvmPopCallConfiguration", |_| {
        let last = CONFIGURATIONS.with(|all| all.iter().rev().find_map(Cell::take));
        let last = last.ok_or_else(|| Error::bad_argument("no configuration was pushed"))?;
        // SAFETY: compilers pass a place for each part.
        unsafe { (*grid, *block, *shared_bytes, *stream) = last };
        Ok(())
    })
}

/// It returns when the kernel has finished, which keeps the order of any stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvmLaunchKernel(
    kernel: *const c_void,
    grid: Dim3,
    block: Dim3,
    arguments: *const ffi::__tgt_packed_arguments,
    shared_bytes: usize,
    _stream: *mut c_void,
) -> i32 {
    status("llvmLaunchKernel", |caller| {
        let too_many = |_| Error::bad_argument(format_args!("{shared_bytes} bytes of shared memory are too many"));
        let geometry = Geometry {
            flags: ffi::TGT_LAUNCH_TEAMS | ffi::TGT_LAUNCH_BARE | ffi::TGT_LAUNCH_PACKED,
            teams: [grid.x, grid.y, grid.z],
            threads: [block.x, block.y, block.z],
            dynamic_shared_bytes: shared_bytes.try_into().map_err(too_many)?,
            trips: 0,
        };
        let Target::Device(device) = device_clause::resolve(device_clause::ABSENT)? else {
            let reason = "the default device is the host, and this kernel has no host version";
            return Err(Cause::Unsupported(reason.into()).into());
        };
        // SAFETY: compilers pass null or the kernel's parameters.
        unsafe {
            let packed = decode::packed_arguments(kernel as usize, arguments)?;
            exec::launch_packed(caller, device, kernel as usize, &geometry, packed)
        }
    })
}
