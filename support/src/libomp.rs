//! The program's own libomp, whose name differs between distributions.

use crate::setting;
use std::ffi::{CStr, c_void};

/// Without a clause or a setting, `omp_get_thread_limit` gives at least this.
pub const LEAST_DEFAULT_THREAD_LIMIT: i32 = 32768;

/// One of its functions, or null. An interpreter may have opened the program's library privately, and libomp with it.
pub fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings. A library that is opened here was loaded already, and stays.
    unsafe {
        let mut found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        for soname in [c"libomp.so.5", c"libomp.so", c"libiomp5.so"] {
            if found.is_null() {
                let library = libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                found = if library.is_null() { found } else { libc::dlsym(library, name.as_ptr()) };
            }
        }
        // The program's next `dlerror` is not to hear of this.
        libc::dlerror();
        found
    }
}

/// How many hidden helper threads libomp starts for `nowait` tasks. They have the global numbers from 1 up to this, and
/// the first of them runs no tasks.
pub fn hidden_helper_threads() -> i32 {
    const USUAL: u64 = 8;
    const MOST: u64 = 16;
    // libomp reports a bad value.
    let asked = setting::number("LIBOMP_NUM_HIDDEN_HELPER_THREADS", 0..=u64::MAX).unwrap_or_default();
    asked.unwrap_or(USUAL).min(MOST) as i32
}
