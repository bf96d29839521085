//! The driver's statuses: words for the user, and which of them end CUDA for the process.

use crate::driver::call;
pub(crate) use cuda_driver_sys::CUresult as Status;
use omptarget_gpu::process;
use omptarget_sdk::{Error, Result, ffi};
use std::{
    ffi::{CStr, c_char},
    fmt, ptr,
    sync::atomic::{AtomicBool, Ordering},
};

/// After one of these, every call fails with the same status.
const STICKY: [ffi::CUresult; 14] = [
    Status::CUDA_ERROR_ECC_UNCORRECTABLE as _,
    Status::CUDA_ERROR_ILLEGAL_ADDRESS as _,
    Status::CUDA_ERROR_LAUNCH_TIMEOUT as _,
    Status::CUDA_ERROR_ASSERT as _,
    Status::CUDA_ERROR_HARDWARE_STACK_ERROR as _,
    Status::CUDA_ERROR_ILLEGAL_INSTRUCTION as _,
    Status::CUDA_ERROR_MISALIGNED_ADDRESS as _,
    Status::CUDA_ERROR_INVALID_ADDRESS_SPACE as _,
    Status::CUDA_ERROR_INVALID_PC as _,
    Status::CUDA_ERROR_LAUNCH_FAILED as _,
    ffi::CUDA_ERROR_CONTAINED,
    ffi::CUDA_ERROR_TENSOR_MEMORY_LEAK,
    ffi::CUDA_ERROR_MPS_CLIENT_TERMINATED,
    ffi::CUDA_ERROR_EXTERNAL_DEVICE,
];

static FAULTED: AtomicBool = AtomicBool::new(false);
static SHUT_DOWN: AtomicBool = AtomicBool::new(false);

/// Set if the program requires unified_shared_memory of a GPU that cannot reach pageable memory.
pub(crate) static LACKS_PAGEABLE_ACCESS: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Failure {
    function: &'static str,
    /// `None` if the driver lacks the function.
    status: Option<ffi::CUresult>,
}

impl Failure {
    #[inline]
    pub(crate) fn check(function: &'static str, status: ffi::CUresult) -> std::result::Result<(), Self> {
        if status == Status::CUDA_SUCCESS as ffi::CUresult { Ok(()) } else { Err(Self::new(function, status)) }
    }

    #[cold]
    fn new(function: &'static str, status: ffi::CUresult) -> Self {
        let failure = Self { function, status: Some(status) };
        if failure.is_sticky() {
            FAULTED.store(true, Ordering::Relaxed);
        } else if failure.is(Status::CUDA_ERROR_DEINITIALIZED) {
            SHUT_DOWN.store(true, Ordering::Relaxed);
            process::yield_to_exit();
        }
        failure
    }

    pub(crate) fn missing(function: &'static str) -> Self {
        Self { function, status: None }
    }

    pub(crate) fn is(&self, status: Status) -> bool {
        self.status == Some(status as ffi::CUresult)
    }

    /// Whether the driver turned down only this form of a request, so that another is worth trying.
    pub(crate) fn is_refusal(&self) -> bool {
        self.status.is_none() || self.is(Status::CUDA_ERROR_INVALID_VALUE) || self.is(Status::CUDA_ERROR_NOT_SUPPORTED)
    }

    fn is_sticky(&self) -> bool {
        self.status.is_some_and(|status| STICKY.contains(&status))
    }

    fn advice(&self) -> Vec<&'static str> {
        let mut advice = Vec::new();
        if self.is(Status::CUDA_ERROR_ILLEGAL_ADDRESS) {
            advice.push(
                "A kernel used an address that is not the GPU's: look for a pointer that is not mapped, an index past a \
                 section, or a stack above LIBOMPTARGET_STACK_SIZE",
            );
            if LACKS_PAGEABLE_ACCESS.load(Ordering::Relaxed) {
                advice.push(
                    "The program requires unified_shared_memory, but without HMM or ATS in this system's driver, \
                     kernels reach only mapped, pinned and managed memory",
                );
            }
        } else if self.is(Status::CUDA_ERROR_HARDWARE_STACK_ERROR) {
            advice.push("Raise LIBOMPTARGET_STACK_SIZE");
        } else if self.is(Status::CUDA_ERROR_DEINITIALIZED) {
            advice.push(
                "The driver shut down before this exit handler or destructor ran: set LIBOMPTARGET_START_EARLY=1, so \
                 that it starts before the program's constructors and outlasts them",
            );
        } else if self.status == Some(ffi::CUDA_ERROR_STUB_LIBRARY) {
            advice.push("libcuda.so.1 is the toolkit's stub: take its folder out of LD_LIBRARY_PATH");
        }
        if self.is_sticky() {
            advice.push("This process can no longer use CUDA");
        }
        advice
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(status) = self.status else {
            return write!(f, "NVIDIA's driver lacks {}: it must support CUDA 11 or later", self.function);
        };
        let (mut name, mut description): (*const c_char, *const c_char) = (ptr::null(), ptr::null());
        // SAFETY: each call stores a static text, or else fails and leaves null.
        let [name, description] = unsafe {
            let _ = (call!(cuGetErrorName(status, &mut name)), call!(cuGetErrorString(status, &mut description)));
            [name, description].map(|text| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy()))
        };
        write!(f, "{} failed with {} {status}", self.function, name.as_deref().unwrap_or("CUDA error"))?;
        if let Some(description) = description {
            write!(f, " ({description})")?;
        }
        self.advice().into_iter().try_for_each(|advice| write!(f, ". {advice}"))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure)
    }
}

/// Gives something back to the driver. Once CUDA has ended for the process there is nothing to give back to, and
/// saying so would only bury the first error or spoil a clean exit.
pub(crate) fn release(give_back: impl FnOnce() -> Result<()>) -> Result<()> {
    if process::is_forked() || FAULTED.load(Ordering::Relaxed) {
        return Ok(());
    }
    give_back().or_else(|error| if SHUT_DOWN.load(Ordering::Relaxed) { Ok(()) } else { Err(error) })
}
