//! How a library that dispatches device events of its own reaches the OMPT tool.

use crate::events;
use omptarget_ffi::ompt_start_result;

#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_libomptarget_connect(result: Option<&mut ompt_start_result>) {
    if let Some(result) = result {
        // SAFETY: it is the caller's.
        unsafe { events::ompt::connect_library(result) };
    }
}
