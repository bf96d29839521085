//! Starts the runtime's own threads.

use crate::setting;
use std::{
    ffi::{CString, c_void},
    io, mem, ptr,
};

/// This avoids `std::thread`, whose threads begin by taking the loader's lock to register thread-local destructors. A
/// caller inside `dlopen` or `dlclose` holds that lock while it waits for them.
pub fn spawn<F: FnOnce() + Send + 'static>(name: &str, stack_size: usize, work: F) -> io::Result<libc::pthread_t> {
    extern "C" fn start<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave this thread the box.
        let work = *unsafe { Box::from_raw(work.cast::<F>()) };
        work();
        ptr::null_mut()
    }
    let name = CString::new(name)?;
    let work = Box::into_raw(Box::new(work));
    // SAFETY: the attributes are initialised before their use. The box has one owner: the thread if it starts, else
    // this function. The thread is never joined or detached, so its handle stays valid.
    unsafe {
        let (mut thread, mut attributes) = (0, mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_size);
        let status = libc::pthread_create(&mut thread, &attributes, start::<F>, work.cast());
        libc::pthread_attr_destroy(&mut attributes);
        if status != 0 {
            drop(Box::from_raw(work));
            return Err(io::Error::from_raw_os_error(status));
        }
        libc::pthread_setname_np(thread, name.as_ptr());
        Ok(thread)
    }
}

/// A thread that runs kernels gets as much stack as the main thread or libomp's threads have.
pub fn kernel_stack_size() -> usize {
    const USUAL: u64 = 8 << 20;
    const FOR_UNLIMITED: u64 = 256 << 20;
    let mut limit = libc::rlimit { rlim_cur: USUAL, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    // A bare number is in kilobytes. libomp reports a bad value of the variables that it knows.
    let asked = |name| match setting::number(name, 0..=u64::MAX >> 10) {
        Ok(kilobytes) => kilobytes.map(|kilobytes| kilobytes << 10),
        Err(_) if name.ends_with("SIZE") => setting::bytes(name).unwrap_or_default(),
        Err(_) => setting::or_warn(setting::bytes(name)),
    };
    let names = [setting::for_device("OMP_STACKSIZE", None), "KMP_STACKSIZE", "GOMP_STACKSIZE"];
    names.into_iter().filter_map(asked).fold(limit.rlim_cur.clamp(USUAL, FOR_UNLIMITED), u64::max) as usize
}
