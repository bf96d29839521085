//! libcuda.so.1: opening it and calling it.

use crate::status::Status;
use libloading::Library;
use omptarget_gpu::{process, words};
use omptarget_sdk::{Error, Result, ffi::cuda_functions};
use std::sync::OnceLock;

static FUNCTIONS: OnceLock<cuda_functions> = OnceLock::new();

/// Calls the driver. A function that it lacks fails like any other, so only a program that needs it is stopped.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match $crate::driver::functions().and_then(|functions| functions.$name) {
            Some(function) => $crate::status::Failure::check(stringify!($name), function($($argument),*)),
            None => Err($crate::status::Failure::missing(stringify!($name))),
        }
    };
}
pub(crate) use call;

/// The same for a function whose first parameter receives its result.
macro_rules! query {
    ($name:ident(_ $(, $argument:expr)*)) => {{
        let mut result = Default::default();
        $crate::driver::call!($name(&mut result $(, $argument)*)).map(|()| result)
    }};
}
pub(crate) use query;

#[inline]
pub(crate) fn functions() -> Option<&'static cuda_functions> {
    FUNCTIONS.get()
}

/// # Safety
/// The library is NVIDIA's driver, and is never unloaded.
unsafe fn look_up(library: &Library) -> cuda_functions {
    macro_rules! table {
        ($($name:ident),*) => {
            // SAFETY: the header gives each field the type of the function that it is named after.
            unsafe { cuda_functions { $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol)),* } }
        };
    }
    table! {
        cuInit, cuDriverGetVersion, cuGetErrorName, cuGetErrorString, cuDeviceGetCount, cuDeviceGet,
        cuDeviceGetName, cuDeviceGetAttribute, cuDeviceTotalMem_v2, cuDeviceGetUuid, cuDeviceGetUuid_v2,
        cuDeviceCanAccessPeer, cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxSetFlags_v2, cuDevicePrimaryCtxRetain,
        cuCtxSetCurrent, cuCtxSetLimit, cuCtxEnablePeerAccess, cuCtxSynchronize, cuModuleLoadDataEx, cuModuleUnload,
        cuModuleGetGlobal_v2, cuModuleGetFunction, cuFuncGetAttribute, cuFuncSetAttribute, cuFuncGetParamInfo,
        cuLaunchKernel, cuMemGetInfo_v2, cuMemAlloc_v2, cuMemAllocManaged, cuMemAllocHost_v2, cuMemFree_v2, cuMemFreeHost,
        cuMemHostRegister_v2, cuMemHostUnregister, cuMemHostGetDevicePointer_v2, cuPointerGetAttributes,
        cuMemcpyHtoDAsync_v2, cuMemcpyDtoHAsync_v2, cuMemcpyDtoDAsync_v2, cuMemcpyPeerAsync, cuMemcpy2DAsync_v2,
        cuMemcpyBatchAsync_v2, cuMemsetD8Async, cuStreamCreate, cuStreamDestroy_v2, cuStreamSynchronize,
        cuStreamQuery, cuStreamWaitEvent, cuEventCreate, cuEventDestroy_v2, cuEventRecord, cuEventSynchronize,
        cuEventQuery
    }
}

/// Opens and initialises the driver. An error says why there is no GPU.
pub(crate) fn start() -> Result<()> {
    // SAFETY: the driver's constructors have no preconditions.
    let library = unsafe { Library::new("libcuda.so.1") };
    let library = library.map_err(|error| words::cannot_open("NVIDIA's driver", &error))?;
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: the library stays loaded.
    FUNCTIONS.get_or_init(|| unsafe { look_up(&library) });
    // SAFETY: the call takes no pointer.
    match unsafe { call!(cuInit(0)) } {
        Err(failure) if failure.is(Status::CUDA_ERROR_NOT_INITIALIZED) => Err(Error::new(format_args!(
            "{failure}. That is usual in a process that was forked from one that used CUDA"
        ))),
        outcome => Ok(outcome?),
    }?;
    process::watch();
    Ok(())
}

#[inline]
pub(crate) fn refuse_if_forked() -> Result<()> {
    process::refuse_if_forked("CUDA")
}

/// The newest CUDA release that the driver supports, such as "12.4".
pub(crate) fn version() -> String {
    // SAFETY: the call takes only its result.
    let version = unsafe { query!(cuDriverGetVersion(_)) };
    version.map_or_else(|_| "unknown".into(), |number: i32| format!("{}.{}", number / 1000, number % 1000 / 10))
}
