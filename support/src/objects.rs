//! The executable and the libraries that the process has loaded.

use std::{
    env,
    ffi::{CStr, CString, OsStr, c_int, c_void},
    fs,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    slice,
};

/// An object as the loader lends it.
pub struct Object<'a> {
    /// Its place in the order of loading; the executable is 0.
    pub position: usize,
    /// By which it can be opened again. The executable's is empty.
    pub name: &'a CStr,
    /// What the loader has added to the addresses in its file.
    pub bias: usize,
    headers: &'a [libc::Elf64_Phdr],
}

impl Object<'_> {
    /// Those that have all of `permissions`, which are `PF_` bits.
    pub fn segments(&self, permissions: u32) -> impl Iterator<Item = Range<usize>> {
        let wanted = self.headers.iter().filter(move |h| h.p_type == libc::PT_LOAD && !h.p_flags & permissions == 0);
        wanted.map(|header| self.range_of(header))
    }

    /// The first that has this `PT_` type.
    pub fn segment_of_type(&self, kind: u32) -> Option<Range<usize>> {
        self.headers.iter().find(|header| header.p_type == kind).map(|header| self.range_of(header))
    }

    fn range_of(&self, header: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// Whether the address is in data that the loader has left writable.
    pub fn is_writable(&self, address: usize) -> bool {
        let is_relro = |header: &libc::Elf64_Phdr| {
            let offset = address.wrapping_sub(self.bias).wrapping_sub(header.p_vaddr as usize);
            header.p_type == libc::PT_GNU_RELRO && offset < header.p_memsz as usize
        };
        self.segments(libc::PF_W).any(|segment| segment.contains(&address)) && !self.headers.iter().any(is_relro)
    }

    /// From its first segment to its last, with any gaps.
    pub fn span(&self) -> Range<usize> {
        self.segments(0).reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    fn path(&self) -> Option<PathBuf> {
        if self.position == 0 { env::current_exe().ok() } else { Some(OsStr::from_bytes(self.name.to_bytes()).into()) }
    }
}

/// The first answer that `visit` gives, in the order of loading. It runs under the loader's lock, so it must open and
/// close no library.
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
    // SAFETY: `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(take_step), (&raw mut step).cast()) };
    answer
}

/// What `pick` takes from each object, under the rules of `find_map`.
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

/// What `ask` says of the object whose span holds an address, under the rules of `find_map`.
pub fn at<T>(address: usize, ask: impl Fn(&Object<'_>) -> T) -> Option<T> {
    find_map(|object| object.span().contains(&address).then(|| ask(object)))
}

/// The file of the object that holds an address, as the loader was told it.
pub fn path_of(address: usize) -> Option<PathBuf> {
    at(address, |object| object.path())?
}

/// The real path of the object that holds an address, and what the address is in that file.
pub fn locate(address: usize) -> Option<(PathBuf, u64)> {
    let (path, bias) = at(address, |object| (object.path(), object.bias))?;
    Some((fs::canonicalize(path?).ok()?, address.wrapping_sub(bias) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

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
