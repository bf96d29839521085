//! The program's own libomp, whose name differs between distributions.

use crate::{objects, setting};
use std::{
    ffi::{CStr, c_void},
    sync::atomic::{AtomicI32, Ordering},
};

/// Without a clause or a setting, `omp_get_thread_limit` gives at least this.
pub const LEAST_DEFAULT_THREAD_LIMIT: i32 = 32768;

/// The address of a libomp function, or null. An interpreter may have opened the program's library privately, and
/// libomp with it.
pub fn symbol(name: &CStr) -> *mut c_void {
    let in_private_copy = || {
        [c"libomp.so.5", c"libomp.so", c"libiomp5.so"].into_iter().find_map(|soname| {
            let address = objects::symbol_in(soname, name)?;
            // SAFETY: with `RTLD_NOLOAD` no constructor runs. The handle is never closed, so the function stays loaded.
            unsafe { libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            Some(address)
        })
    };
    objects::symbol(name).or_else(in_private_copy).unwrap_or(0) as *mut c_void
}

/// How many hidden helper threads libomp starts for `nowait` tasks. The first of them runs no tasks.
pub fn hidden_helper_threads() -> i32 {
    const DEFAULT: u64 = 8;
    const MAX: u64 = 16;
    static COUNT: AtomicI32 = AtomicI32::new(-1);
    if let known @ 0.. = COUNT.load(Ordering::Relaxed) {
        return known;
    }
    // libomp reports a bad value.
    let asked = setting::number("LIBOMP_NUM_HIDDEN_HELPER_THREADS", 0..=u64::MAX).unwrap_or_default();
    let count = asked.unwrap_or(DEFAULT).min(MAX) as i32;
    COUNT.store(count, Ordering::Relaxed);
    count
}

/// Whether a result of `__kmpc_global_thread_num` belongs to a hidden helper thread.
pub fn is_hidden_helper(global_thread_number: i32) -> bool {
    (1..=hidden_helper_threads()).contains(&global_thread_number)
}
