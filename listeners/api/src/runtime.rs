//! The functions that the runtime offers to a listener.

use crate::{Name, Site, Text};
use std::ffi::c_void;

pub struct Location {
    pub file: String,
    pub function: String,
    pub line: u32,
    pub column: u32,
}

/// A callback for one answer. Each side has its own allocator, so the listener gets a borrowed answer and copies it.
#[repr(C)]
pub struct Reply<T> {
    answers: *mut c_void,
    take: extern "C" fn(*mut c_void, T),
}

impl<T> Reply<T> {
    pub fn send(&self, answer: T) {
        (self.take)(self.answers, answer);
    }
}

fn ask<T>(question: impl FnOnce(&Reply<T>), mut on_answer: impl FnMut(T)) {
    extern "C" fn take<T>(answers: *mut c_void, answer: T) {
        // SAFETY: `answers` points to the closure below, which outlives the call to `question`.
        unsafe { (*answers.cast::<&mut dyn FnMut(T)>())(answer) }
    }
    let mut answers: &mut dyn FnMut(T) = &mut on_answer;
    question(&Reply { answers: (&raw mut answers).cast(), take });
}

#[repr(C)]
pub struct RawLocation<'a> {
    pub file: Text<'a>,
    pub function: Text<'a>,
    pub line: u32,
    pub column: u32,
}

#[repr(C)]
pub struct Runtime {
    pub find_location: extern "C" fn(Site, &Reply<*const RawLocation<'_>>),
    pub find_expression: extern "C" fn(Name, &Reply<*const Text<'_>>),
    /// Where the program called the runtime on this thread, or 0.
    pub find_return_address: extern "C" fn() -> usize,
    pub copy_from_host: unsafe extern "C" fn(usize, *mut u8, usize) -> bool,
    pub copy_from_device: unsafe extern "C" fn(i32, usize, *mut u8, usize) -> bool,
}

impl Runtime {
    /// `None` without `-g`, and once the construct's library has been closed.
    pub fn location(&self, site: Site) -> Option<Location> {
        let mut location = None;
        let copy = |raw: *const RawLocation<'_>| {
            // SAFETY: the runtime keeps the answer alive until `Reply::send` returns.
            let &RawLocation { file, function, line, column } = unsafe { &*raw };
            location = Some(Location { file: file.as_str().into(), function: function.as_str().into(), line, column });
        };
        ask(|reply| (self.find_location)(site, reply), copy);
        location
    }

    /// A list item as the program wrote it, such as `a[0:n]`, or a symbol. `None` as for `location`.
    pub fn expression(&self, name: Name) -> Option<String> {
        let mut expression = None;
        // SAFETY: the runtime keeps the answer alive until `Reply::send` returns.
        let copy = |raw: *const Text<'_>| expression = Some(unsafe { *raw }.as_str().into());
        ask(|reply| (self.find_expression)(name, reply), copy);
        expression
    }

    /// Gives false if the memory cannot be read, as when the program has freed it.
    pub fn read_host(&self, address: usize, into: &mut [u8]) -> bool {
        // SAFETY: the destination is the slice `into`, and the runtime checks the source.
        unsafe { (self.copy_from_host)(address, into.as_mut_ptr(), into.len()) }
    }

    /// Reads device memory without causing an event. Gives false on failure.
    ///
    /// # Safety
    /// The range lies in one live block or mapping of the device.
    pub unsafe fn read_device(&self, device: i32, address: usize, into: &mut [u8]) -> bool {
        // SAFETY: the source is live by this function's contract, and the destination is the slice `into`.
        unsafe { (self.copy_from_device)(device, address, into.as_mut_ptr(), into.len()) }
    }
}
