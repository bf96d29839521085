//! The program's own memory and code.

use omptarget_check_findings::Instruction;
use std::{
    env,
    ffi::{CStr, OsStr, c_int, c_void},
    fs, mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr,
};

/// Tells whether it could: the program may have freed the memory.
pub fn read(address: usize, into: &mut [u8]) -> bool {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as _, iov_len: into.len() };
    // SAFETY: `into` has room, and the system checks the other range.
    unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == into.len() as isize }
}

/// The first fields of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const libc::c_char,
}

/// The file that an address is loaded from, and the address within that.
pub fn instruction(address: usize) -> Option<Instruction> {
    const RTLD_DL_LINKMAP: c_int = 2;
    let mut object = ptr::null_mut::<c_void>();
    // SAFETY: all zeros are a valid `Dl_info`, and on success the loader gives a `link_map`, which has a name.
    let (bias, name) = unsafe {
        (libc::dladdr1(address as _, &mut mem::zeroed(), &mut object, RTLD_DL_LINKMAP) != 0).then_some(())?;
        let object = object.cast::<LinkMap>().as_ref()?;
        (object.bias, Path::new(OsStr::from_bytes(CStr::from_ptr(object.name).to_bytes())))
    };
    let path = if name.as_os_str().is_empty() { env::current_exe() } else { fs::canonicalize(name) };
    // JSON holds only text.
    let object = PathBuf::from(&*path.ok()?.to_string_lossy());
    Some(Instruction { object, image: None, address: (address - bias) as u64 })
}
