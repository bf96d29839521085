//! Functions that CPU kernels call. An image links only if this library has their names, but the CPU plugin binds each
//! to its own device's version when it loads the image. These are what the host gets.

use crate::base::fatal;
use std::{ffi::c_void, ptr};

/// On the host every address is its own counterpart.
#[unsafe(no_mangle)]
pub extern "C" fn __llvm_omp_indirect_call_lookup(address: *mut c_void) -> *mut c_void {
    address
}

/// The host has no dynamic shared memory.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_dynamic_shared_alloc() -> *mut c_void {
    ptr::null_mut()
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_get_dynamic_shared() -> *mut c_void {
    llvm_omp_target_dynamic_shared_alloc()
}

macro_rules! only_in_kernels {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() {
            fatal(1, concat!(stringify!($name), " works only in a Fortran kernel that the CPU plugin has loaded"))
        }
    )*};
}

only_in_kernels! {
    __kmpc_target_init __kmpc_target_deinit __kmpc_parallel_51 __kmpc_parallel_60
    __kmpc_alloc_shared __kmpc_free_shared __kmpc_get_shared_variables
    __kmpc_for_static_loop_4u __kmpc_for_static_loop_8u
    __kmpc_distribute_static_loop_4u __kmpc_distribute_static_loop_8u
    __kmpc_distribute_for_static_loop_4u __kmpc_distribute_for_static_loop_8u
}
