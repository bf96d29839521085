//! What test programs call to look at the mock and to steer it. `test-c/mock/mock.h` declares the same functions.

use crate::{calls, device, memory};
use std::{
    ffi::{CStr, c_char},
    sync::atomic::Ordering,
};

/// How often a method of the plugin or its devices has been called.
///
/// # Safety
/// `call` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn mock_calls(call: *const c_char) -> u64 {
    // SAFETY: `call` is a C string, by the contract above.
    calls::count(&unsafe { CStr::from_ptr(call) }.to_string_lossy())
}

/// Makes the Nth call from now fail (0: none), counting only those named `call` unless that is empty. Gives whether
/// the failure that was planned before had not come yet.
///
/// # Safety
/// `call` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn mock_fail(call: *const c_char, number: u64) -> bool {
    // SAFETY: `call` is a C string, by the contract above.
    calls::plan(unsafe { CStr::from_ptr(call) }.to_string_lossy().into_owned(), number)
}

/// Has each call pass its name to the hook first, so that the program can act inside the driver.
#[unsafe(no_mangle)]
extern "C" fn mock_set_hook(hook: calls::Hook) {
    calls::set_hook(hook);
}

#[unsafe(no_mangle)]
extern "C" fn mock_live_blocks() -> i64 {
    memory::LIVE_BLOCKS.load(Ordering::Relaxed)
}

/// Queues with work, loaded images, locked ranges and interop objects.
#[unsafe(no_mangle)]
extern "C" fn mock_live_objects() -> i64 {
    device::LIVE_OBJECTS.load(Ordering::Relaxed)
}
