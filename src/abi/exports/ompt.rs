//! How a library that dispatches device events of its own reaches the OMPT tool.

use crate::abi::ompt;
use omptarget_ffi::ompt_start_result;

#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_libomptarget_connect(result: Option<&mut ompt_start_result>) {
    if let Some(result) = result {
        // SAFETY: the ABI has a library pass its own record, with its own `initialize`.
        unsafe { ompt::connect_library(result) };
    }
}
