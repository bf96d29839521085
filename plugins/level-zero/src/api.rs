//! The system's Level Zero loader: opening it, calling it, and the words for its failures.

#[allow(non_camel_case_types, non_snake_case, dead_code, clippy::all, clippy::restriction, reason = "generated from C")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;
use omptarget_sdk::{Error, Result};
use once_cell::sync::OnceCell;
use std::{
    fmt, ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const LOADER_FILE: &str = "libze_loader.so.1";
/// A timeout that ends only when the work is done or the device is lost.
pub const FOREVER: u64 = u64::MAX;

static LOADER: OnceCell<Loader> = OnceCell::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

macro_rules! handles {
    ($($handle:ident),*) => {$(
        // SAFETY: a handle belongs to no thread. Where two threads must not use one at once, its owner sees to that.
        unsafe impl Send for $handle {}
        // SAFETY: as above.
        unsafe impl Sync for $handle {}
        impl Default for $handle {
            fn default() -> Self {
                Self(ptr::null_mut())
            }
        }
    )*};
}

handles!(
    ze_driver_handle_t,
    ze_device_handle_t,
    ze_context_handle_t,
    ze_command_queue_handle_t,
    ze_command_list_handle_t,
    ze_event_pool_handle_t,
    ze_event_handle_t,
    ze_module_handle_t,
    ze_module_build_log_handle_t,
    ze_kernel_handle_t
);

/// Calls the loader, which `start` has opened, and gives a [`Status`].
macro_rules! ze {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::api::status(stringify!($function), $crate::api::loader().$function($($argument),*))
    };
}
pub(crate) use ze;

/// Opens the loader and starts its GPU drivers.
pub fn start() -> Result<()> {
    extern "C" fn forked() {
        FORKED.store(true, Relaxed);
    }
    extern "C" fn exiting() {
        EXITING.store(true, Relaxed);
    }
    // SAFETY: the library with this name is the loader, whose functions are as the header declares them.
    LOADER.get_or_try_init(|| unsafe { Loader::new(LOADER_FILE) }).map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Error::new(format_args!("the Level Zero loader cannot be opened: {cause}"))
    })?;
    // SAFETY: the call takes no pointer, and the handlers only set a flag.
    unsafe {
        ze!(zeInit(ZE_INIT_FLAG_GPU_ONLY))?;
        libc::pthread_atfork(None, None, Some(forked));
        // Registered after the driver's own exit handlers, so it runs before them.
        libc::atexit(exiting);
    }
    Ok(())
}

#[inline]
pub fn loader() -> &'static Loader {
    LOADER.get().expect("every handle comes from the loader")
}

/// A child has none of the driver's threads and shares its parent's GPU contexts, so a call could hang both.
#[inline]
pub fn refuse_after_fork() -> Result<()> {
    if FORKED.load(Relaxed) {
        return Err(Error::new("a forked child cannot use Level Zero once its parent has"));
    }
    Ok(())
}

/// Whether objects should still be given back. At exit the loader may be gone already, and the system frees them all.
pub fn releases_objects() -> bool {
    !FORKED.load(Relaxed) && !EXITING.load(Relaxed)
}

pub type Status<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, Copy)]
pub struct Failure {
    function: &'static str,
    pub code: ze_result_t,
}

impl Failure {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self.code, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY | ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY)
    }

    pub fn is_device_loss(&self) -> bool {
        matches!(self.code, ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET)
    }
}

#[inline]
pub fn status(function: &'static str, code: ze_result_t) -> Status {
    if code == ZE_RESULT_SUCCESS { Ok(()) } else { Err(Failure { function, code }) }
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

/// The value that a call leaves in `blank`.
#[inline]
pub fn filled<T>(mut blank: T, call: impl FnOnce(*mut T) -> Status) -> Status<T> {
    call(&mut blank).map(|()| blank)
}

/// The handle or number that a call gives through a pointer.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Status<T> {
    filled(T::default(), call)
}

/// The items of a call that gives their number first, and then fills an array of that length.
pub fn list<T: Clone, N: Copy + Default + TryInto<usize>>(
    blank: T,
    call: impl Fn(*mut N, *mut T) -> Status,
) -> Status<Vec<T>> {
    let length = |count: N| count.try_into().unwrap_or(0);
    let mut count = output(|count| call(count, ptr::null_mut()))?;
    let mut items = vec![blank; length(count)];
    if !items.is_empty() {
        call(&mut count, items.as_mut_ptr())?;
        items.truncate(length(count));
    }
    Ok(items)
}

/// A structure with its `stype` and the given fields, and zeros elsewhere.
macro_rules! tagged {
    ($type:ident, $stype:ident $(, $field:ident: $value:expr)* $(,)?) => {
        $crate::api::$type { stype: $crate::api::$stype, $($field: $value,)* ..Default::default() }
    };
}
pub(crate) use tagged;

/// The text in a C buffer.
pub fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}
