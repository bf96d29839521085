//! Faults of kernels. ROCr reports them on a thread of its own, and the work that was pending then never completes.

use crate::hsa::*;
use omptarget_gpu::process;
use omptarget_sdk::{Error, Result};
use std::{
    ffi::c_void,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

const THE_END: &str = "This process can no longer use its AMD GPUs";

static FAULT: OnceLock<Error> = OnceLock::new();
static STREAMS_WITH_WORK: AtomicUsize = AtomicUsize::new(0);
/// The program requires unified_shared_memory of a GPU that cannot give it.
pub(crate) static LACKS_XNACK: AtomicBool = AtomicBool::new(false);

pub(crate) fn watch() -> Outcome {
    // SAFETY: the handler takes no data, and the plugin is never unloaded.
    unsafe { call!(hsa_amd_register_system_event_handler(Some(on_system_event), ptr::null_mut())) }
}

/// Fails once a kernel has faulted.
#[inline]
pub(crate) fn check() -> Result<()> {
    FAULT.get().map_or(Ok(()), |fault| Err(fault.clone()))
}

/// Gives something back to ROCr. After a fault, kernels may still hold it, and a forked child never had it.
pub(crate) fn release(give_back: impl FnOnce() -> Result<()>) -> Result<()> {
    if process::is_forked() || FAULT.get().is_some() { Ok(()) } else { give_back() }
}

/// While one exists, a thread is going to wait for the GPU, and so will report a fault.
pub(crate) struct PendingWork(());

impl PendingWork {
    #[inline]
    pub(crate) fn new() -> Self {
        STREAMS_WITH_WORK.fetch_add(1, Relaxed);
        Self(())
    }

    pub(crate) fn exists() -> bool {
        STREAMS_WITH_WORK.load(Relaxed) > 0
    }
}

impl Drop for PendingWork {
    #[inline]
    fn drop(&mut self) {
        STREAMS_WITH_WORK.fetch_sub(1, Relaxed);
    }
}

fn memory_fault(fault: &hsa_amd_gpu_memory_fault_info_t) -> Error {
    let has = |reasons: u32| fault.fault_reason_mask & reasons != 0;
    let page = fault.virtual_address as usize;
    if has(HSA_AMD_MEMORY_FAULT_DRAMECC | HSA_AMD_MEMORY_FAULT_SRAMECC) {
        return Error::new(format_args!("the GPU's memory has an error that ECC cannot correct. {THE_END}"));
    }
    let cause = if has(HSA_AMD_MEMORY_FAULT_READ_ONLY) {
        "which is read-only"
    } else if has(HSA_AMD_MEMORY_FAULT_NX) {
        "which holds no code: look for a call through a host function's address"
    } else if LACKS_XNACK.load(Relaxed) {
        "which the GPU does not reach. The program requires unified_shared_memory, which needs HSA_XNACK=1 and a GPU \
         that has xnack"
    } else {
        "which the GPU does not reach: look for a pointer that is not mapped, an index past a section, or a stack \
         above LIBOMPTARGET_STACK_SIZE"
    };
    Error::fault(format_args!("a kernel touched the page at {page:#x}, {cause}. {THE_END}"), page)
}

/// Unless a handler returns success, ROCr prints the event and aborts.
unsafe extern "C" fn on_system_event(event: *const hsa_amd_event_t, _: *mut c_void) -> hsa_status_t {
    // SAFETY: ROCr passes a live event, and every kind is at least as large as this structure.
    let event = unsafe { &*event };
    let fault = match event.event_type {
        HSA_AMD_GPU_MEMORY_FAULT_EVENT => memory_fault(&event.memory_fault),
        HSA_AMD_GPU_HW_EXCEPTION_EVENT => Error::new(format_args!("the driver has reset a GPU. {THE_END}")),
        _ => return HSA_STATUS_ERROR,
    };
    FAULT.get_or_init(|| fault);
    // With no work of ours, the kernel was another library's, which would wait for it for ever.
    if PendingWork::exists() { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
}

pub(crate) extern "C" fn on_queue_error(status: hsa_status_t, _: *mut hsa_queue_t, _: *mut c_void) {
    let advice = match status {
        HSA_STATUS_ERROR_EXCEPTION => {
            "A kernel trapped: look for a failed assert, or a malloc beyond LIBOMPTARGET_HEAP_SIZE (from LLVM 22 on, \
             beyond 1 MiB). "
        }
        HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION => {
            "Look for a wild pointer, or a stack above LIBOMPTARGET_STACK_SIZE. "
        }
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => {
            "The GPU may lack memory for its threads' stacks: lower LIBOMPTARGET_STACK_SIZE. "
        }
        _ => "",
    };
    FAULT.get_or_init(|| Error::new(format_args!("the GPU stopped with {}. {advice}{THE_END}", describe(status))));
}
