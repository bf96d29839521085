//! The driver's statuses, and their messages.

use crate::api::*;
use omptarget_sdk::Error;
use std::fmt;

pub type Status<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, Copy)]
pub struct Failure {
    function: &'static str,
    pub code: ze_result_t,
}

impl Failure {
    #[inline]
    pub fn check(function: &'static str, code: ze_result_t) -> Status {
        if code == ZE_RESULT_SUCCESS { Ok(()) } else { Err(Self { function, code }) }
    }

    pub fn is_device_loss(&self) -> bool {
        matches!(self.code, ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.code {
            _ if self.is_device_loss() => {
                "the device was lost: a kernel touched unmapped memory or ran past the system's hang check, or the GPU \
                 was reset"
            }
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => "out of host memory",
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => "out of device memory",
            ZE_RESULT_ERROR_MODULE_BUILD_FAILURE => "the driver cannot compile the image",
            ZE_RESULT_ERROR_MODULE_LINK_FAILURE => "the image uses symbols that it does not define",
            ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS => "this user may not open the GPU in /dev/dri",
            ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE => {
                "a library that the driver needs, such as its compiler, is missing"
            }
            ZE_RESULT_ERROR_UNINITIALIZED if self.function == "zeInit" => {
                "no Level Zero driver finds a GPU: it needs Intel's compute runtime, and access to /dev/dri"
            }
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => "the driver lacks the feature",
            ZE_RESULT_ERROR_INVALID_ARGUMENT => "the driver refuses an argument",
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE => "the size is beyond the device's limit",
            ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => "the native binary is damaged or for another GPU",
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION => "the kernel cannot run with that many threads in a team",
            ZE_RESULT_ERROR_OVERLAPPING_REGIONS => "the ranges overlap",
            _ => "the driver failed",
        };
        write!(f, "{cause} ({} gave {:#x})", self.function, self.code)
    }
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        Self::new(failure)
    }
}
