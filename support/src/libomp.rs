//! The program's own libomp, whose name differs between distributions.

use std::ffi::{CStr, c_void};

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
