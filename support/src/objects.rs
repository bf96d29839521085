//! The executable and the libraries that the process has loaded.

use crate::{lock::Backoff, page};
use std::{
    env,
    ffi::{CStr, CString, OsStr, c_int, c_void},
    fs, io,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    slice,
    sync::atomic::{AtomicUsize, Ordering},
};

/// A loaded object. It borrows the loader's records.
pub struct Object<'a> {
    /// Its position in the order of loading; the executable is 0.
    pub position: usize,
    /// The name that `dlopen` accepts for it. The executable's is empty.
    pub name: &'a CStr,
    /// What the loader has added to the addresses in its file.
    pub bias: usize,
    headers: &'a [libc::Elf64_Phdr],
}

impl Object<'_> {
    /// The loaded segments that have all of `permissions`, which are `PF_` bits.
    pub fn segments(&self, permissions: u32) -> impl Iterator<Item = Range<usize>> {
        let wanted = self.headers.iter().filter(move |h| h.p_type == libc::PT_LOAD && !h.p_flags & permissions == 0);
        wanted.map(|header| self.range_of(header))
    }

    /// The first segment that has this `PT_` type.
    pub fn segment_of_type(&self, kind: u32) -> Option<Range<usize>> {
        self.headers.iter().find(|header| header.p_type == kind).map(|header| self.range_of(header))
    }

    fn range_of(&self, header: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// Whether the address is in data that the loader has left writable.
    pub fn is_writable(&self, address: usize) -> bool {
        let is_relro = self.segment_of_type(libc::PT_GNU_RELRO).is_some_and(|relro| relro.contains(&address));
        self.segments(libc::PF_W).any(|segment| segment.contains(&address)) && !is_relro
    }

    /// From its first segment to its last, with any gaps.
    pub fn span(&self) -> Range<usize> {
        self.segments(0).reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    fn path(&self) -> Option<PathBuf> {
        if self.position == 0 { env::current_exe().ok() } else { Some(OsStr::from_bytes(self.name.to_bytes()).into()) }
    }
}

/// The calls of `find_map` in progress in this library, or `FROZEN`.
static SEARCHES: AtomicUsize = AtomicUsize::new(0);
const FROZEN: usize = usize::MAX;

fn change_searches(change: fn(usize) -> Option<usize>) {
    let mut backoff = Backoff::default();
    while SEARCHES.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).is_err() {
        backoff.pause();
    }
}

pub struct Frozen(());

impl Drop for Frozen {
    fn drop(&mut self) {
        SEARCHES.store(0, Ordering::Release);
    }
}

/// Keeps this library's other threads out of `find_map`, for `fork`. glibc does not reset that lock in a child.
pub fn freeze() -> Frozen {
    change_searches(|count| (count == 0).then_some(FROZEN));
    Frozen(())
}

/// The first answer that `visit` gives, in the order of loading. `visit` runs under the loader's lock, so it must not
/// open or close a library.
pub fn find_map<T>(mut visit: impl FnMut(&Object<'_>) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn take_step(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object's record, and `step` as it was given below.
        unsafe { (*step.cast::<Step<'_>>())(&*info).into() }
    }
    let (mut position, mut answer) = (0, None);
    let mut step: Step<'_> = &mut |info| {
        // SAFETY: the record has a name and that many headers, which last while the loader's lock is held.
        let (name, headers) =
            unsafe { (CStr::from_ptr(info.dlpi_name), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())) };
        answer = visit(&Object { position, name, bias: info.dlpi_addr as usize, headers });
        position += 1;
        answer.is_some()
    };
    change_searches(|count| count.checked_add(1));
    // SAFETY: `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(take_step), (&raw mut step).cast()) };
    SEARCHES.fetch_sub(1, Ordering::Release);
    answer
}

/// Collects the answers of `pick` for each object. It runs under the loader's lock, as in `find_map`.
pub fn filter_map<T>(mut pick: impl FnMut(&Object<'_>) -> Option<T>) -> Vec<T> {
    let mut picked = Vec::new();
    find_map(|object| {
        picked.extend(pick(object));
        None::<()>
    });
    picked
}

pub fn names() -> Vec<CString> {
    filter_map(|object| Some(object.name.into()))
}

/// Calls `ask` on the object that holds an address. It runs under the loader's lock, as in `find_map`.
pub fn at<T>(address: usize, ask: impl Fn(&Object<'_>) -> T) -> Option<T> {
    find_map(|object| object.span().contains(&address).then(|| ask(object)))
}

/// The path by which the object that holds an address was loaded.
pub fn path_of(address: usize) -> Option<PathBuf> {
    at(address, |object| object.path())?
}

/// The real path of the object that holds an address, and what the address is in that file.
pub fn locate(address: usize) -> Option<(PathBuf, u64)> {
    let (path, bias) = at(address, |object| (object.path(), object.bias))?;
    Some((fs::canonicalize(path?).ok()?, address.wrapping_sub(bias) as u64))
}

/// The address of a symbol in the global scope.
pub fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: `RTLD_DEFAULT` is always a valid handle.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

/// The address of a symbol in a library that is already loaded, or in its dependencies. The empty name stands for the
/// program and the global scope.
pub fn symbol_in(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: with `RTLD_NOLOAD` no constructor runs, and the handle is used only between its `dlopen` and `dlclose`.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            clear_error();
            return None;
        }
        let found = look_up(handle, name);
        libc::dlclose(handle);
        found
    }
}

/// # Safety
/// `dlsym` accepts the handle.
unsafe fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is valid by this function's contract, and the name is a C string.
    let address = unsafe { libc::dlsym(handle, name.as_ptr()) } as usize;
    clear_error();
    (address != 0).then_some(address)
}

/// Keeps our failed lookups out of the program's next `dlerror`.
fn clear_error() {
    // SAFETY: it has no precondition.
    unsafe { libc::dlerror() };
}

/// Stores a word in a loaded object's data, even if the loader has made it read-only after relocation (RELRO).
///
/// # Safety
/// The address is aligned and lies in a writable segment, no other thread writes the word, and the object's code
/// accepts the new value.
pub unsafe fn patch_word(address: usize, value: usize) -> io::Result<()> {
    let page_of = |address: usize| address - address % page::size();
    let patch = |object: &Object<'_>| {
        // The loader leaves the segment's last, partial page writable.
        let relro = object.segment_of_type(libc::PT_GNU_RELRO).unwrap_or_default();
        let is_protected = (page_of(relro.start)..page_of(relro.end)).contains(&address);
        let protect = |access| {
            // SAFETY: the page holds only data, and stays readable.
            let has_failed = is_protected && unsafe { libc::mprotect(page_of(address) as _, 1, access) } != 0;
            if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        // SAFETY: no one else writes the word, by this function's contract. Its page is writable now, and the loader's
        // lock keeps another patch from protecting it meanwhile.
        unsafe { (address as *mut usize).write(value) };
        protect(libc::PROT_READ)
    };
    at(address, patch).unwrap_or(Err(io::ErrorKind::NotFound.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_leaves_no_error_for_the_program() {
        assert_eq!(symbol_in(c"libc.so.6", c"getpid"), symbol(c"getpid").or(Some(0)));
        for (library, name) in [(None, c"absent"), (Some(c"libc.so.6"), c"absent"), (Some(c"absent.so"), c"getpid")] {
            assert_eq!(library.map_or_else(|| symbol(name), |library| symbol_in(library, name)), None);
            // SAFETY: it has no precondition.
            assert!(unsafe { libc::dlerror() }.is_null());
        }
    }

    #[test]
    fn an_address_leads_to_its_object_and_segment() {
        let own = names as *const () as usize;
        let holds_own = |permissions| at(own, |object| object.segments(permissions).any(|it| it.contains(&own)));
        assert_eq!((holds_own(libc::PF_X), holds_own(libc::PF_W)), (Some(true), Some(false)));
        assert_eq!(path_of(own), env::current_exe().ok());
        assert_eq!(path_of(&raw const own as usize), None);
        assert!(names()[1..].iter().any(|name| name.to_string_lossy().contains("libc.so")));
    }
}
