//! The system's Level Zero loader: opening it and calling it.

#[allow(non_camel_case_types, non_snake_case, dead_code, clippy::all, clippy::restriction, reason = "generated from C")]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use crate::status::{Failure, Status};
pub use bindings::*;
use omptarget_gpu::{process, words};
use omptarget_sdk::Result;
use once_cell::sync::OnceCell;
use std::ptr;

const LOADER_FILE: &str = "libze_loader.so.1";
/// A timeout that ends only when the work is done or the device is lost.
pub const FOREVER: u64 = u64::MAX;

static LOADER: OnceCell<Loader> = OnceCell::new();

macro_rules! handles {
    ($($handle:ident),*) => {$(
        // SAFETY: a handle belongs to no thread. Those that two threads must not use at once are behind a lock or a
        // stream.
        unsafe impl Send for $handle {}
        // SAFETY: sharing a handle only copies a pointer, and every call with it is itself unsafe.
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
        $crate::api::call(stringify!($function), || $crate::api::loader().$function($($argument),*))
    };
}
pub(crate) use ze;

/// Opens the loader and starts its GPU drivers.
pub fn start() -> Result<()> {
    // SAFETY: the library with this name is the loader, whose functions are as the header declares them.
    let opened = LOADER.get_or_try_init(|| unsafe { Loader::new(LOADER_FILE) });
    opened.map_err(|error| words::cannot_open("the Level Zero loader", &error))?;
    // SAFETY: the call takes no pointer.
    unsafe { ze!(zeInit(ZE_INIT_FLAG_GPU_ONLY)) }?;
    process::watch();
    Ok(())
}

/// Every call to the driver goes through here.
#[inline]
pub fn call(function: &'static str, call: impl FnOnce() -> ze_result_t) -> Status {
    Failure::check(function, crate::exit::guarded(call))
}

#[inline]
pub fn loader() -> &'static Loader {
    LOADER.get().expect("every handle comes from the loader")
}

#[inline]
pub fn refuse_if_forked() -> Result<()> {
    process::refuse_if_forked("Level Zero")
}

/// Whether objects should still be destroyed. At exit the loader may be gone already, and the system frees them anyway.
pub fn releases_objects() -> bool {
    !process::is_forked() && !process::is_exiting()
}

/// The value that a call leaves in `initial`.
#[inline]
pub fn filled<T>(mut initial: T, call: impl FnOnce(*mut T) -> Status) -> Status<T> {
    call(&mut initial).map(|()| initial)
}

/// The handle or number that a call gives through a pointer.
#[inline]
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Status<T> {
    filled(T::default(), call)
}

/// The items of a call that gives their number first, and then fills an array of that length.
pub fn list<T: Clone, N: Copy + Default + TryInto<usize>>(
    initial: T,
    call: impl Fn(*mut N, *mut T) -> Status,
) -> Status<Vec<T>> {
    let length = |count: N| count.try_into().unwrap_or(0);
    let mut count = output(|count| call(count, ptr::null_mut()))?;
    let mut items = vec![initial; length(count)];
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
