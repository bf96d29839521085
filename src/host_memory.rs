//! What the process knows about a host address.

use std::{
    ffi::{CStr, CString, OsStr, c_int, c_void},
    mem::MaybeUninit,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    slice,
};

/// No object lies below this address.
pub const NULL_PAGE: usize = 4096;

/// Whether the process has memory at every address of the range. It costs a system call.
pub fn is_mapped(range: &Range<usize>) -> bool {
    // SAFETY: `sysconf` has no precondition, and an asynchronous `msync` only looks the range up.
    range.is_empty()
        || range.start >= NULL_PAGE
            && unsafe {
                let first_page = range.start & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
                libc::msync(first_page as *mut c_void, range.end - first_page, libc::MS_ASYNC) == 0
            }
}

/// Starts fetching a small range, so that its cache miss overlaps those of the table.
#[inline(always)]
pub fn prefetch(begin: usize, size: usize) {
    #[cfg(target_arch = "x86_64")]
    for address in [begin, begin.wrapping_add(size).wrapping_sub(1)] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const _) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (begin, size);
}

/// The names by which the executable and each loaded library can be opened again.
pub fn object_names() -> Vec<CString> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object's name, and `names` as it was given below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut names = Vec::new();
    // SAFETY: `visit` keeps nothing of the loader's.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut names).cast()) };
    names
}

/// The file of the executable or library that holds an address.
pub fn path_of(address: usize) -> Option<PathBuf> {
    if object_at(address)?.position == 0 {
        return std::env::current_exe().ok();
    }
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: when `dladdr` succeeds it has filled `info`, whose name is a C string.
    unsafe {
        let name =
            (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fname)?;
        Some(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()).into())
    }
}

/// An executable or a library in memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Its place in the order of loading; the executable is 0.
    pub position: usize,
    pub range: Range<usize>,
}

/// The object whose segments span an address.
pub fn object_at(address: usize) -> Option<Object> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object's headers, and `search` as it was given below.
        let (info, (address, object)) = unsafe { (&*info, &mut *search.cast::<(usize, Object)>()) };
        // SAFETY: the loader gives the number of headers.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        });
        object.range = segments.reduce(|all, next| all.start..next.end).unwrap_or_default();
        let found = object.range.contains(address);
        object.position += usize::from(!found);
        found.into()
    }
    let mut search = (address, Object { position: 0, range: 0..0 });
    // SAFETY: `visit` keeps nothing.
    let found = unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    (found != 0).then_some(search.1)
}
