//! What a listener may ask of the runtime.

use crate::{Name, Site, Text};
use std::ffi::c_void;

pub struct Location {
    pub file: String,
    pub function: String,
    pub line: u32,
    pub column: u32,
}

/// Takes one answer. Each side has its own allocator, so answers are lent and the listener copies them.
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
        // SAFETY: it is the closure below, which outlives the question.
        unsafe { (*answers.cast::<&mut dyn FnMut(T)>())(answer) }
    }
    let mut answers: &mut dyn FnMut(T) = &mut on_answer;
    question(&Reply { answers: (&raw mut answers).cast(), take });
}

#[repr(C)]
pub struct LentLocation<'a> {
    pub file: Text<'a>,
    pub function: Text<'a>,
    pub line: u32,
    pub column: u32,
}

#[repr(C)]
pub struct Runtime {
    pub locate: extern "C" fn(Site, &Reply<*const LentLocation<'_>>),
    pub spell: extern "C" fn(Name, &Reply<*const Text<'_>>),
    /// Where the program called the runtime on this thread, or 0.
    pub find_return_address: extern "C" fn() -> usize,
    pub copy_from_host: unsafe extern "C" fn(usize, *mut u8, usize) -> bool,
    pub copy_from_device: unsafe extern "C" fn(i32, usize, *mut u8, usize) -> bool,
}

impl Runtime {
    /// `None` without `-g`, and once the construct's library has been closed.
    pub fn location(&self, site: Site) -> Option<Location> {
        let mut location = None;
        let copy = |lent: *const LentLocation<'_>| {
            // SAFETY: an answer is valid while it is being sent.
            let &LentLocation { file, function, line, column } = unsafe { &*lent };
            location = Some(Location { file: file.as_str().into(), function: function.as_str().into(), line, column });
        };
        ask(|reply| (self.locate)(site, reply), copy);
        location
    }

    /// A list item as the program wrote it, such as `a[0:n]`, or a symbol. `None` as for `location`.
    pub fn expression(&self, name: Name) -> Option<String> {
        let mut expression = None;
        // SAFETY: an answer is valid while it is being sent.
        let copy = |lent: *const Text<'_>| expression = Some(unsafe { *lent }.as_str().into());
        ask(|reply| (self.spell)(name, reply), copy);
        expression
    }

    /// Tells whether it could: the program may have freed the memory.
    pub fn read_host(&self, address: usize, into: &mut [u8]) -> bool {
        // SAFETY: `into` has room.
        unsafe { (self.copy_from_host)(address, into.as_mut_ptr(), into.len()) }
    }

    /// Reads device memory without an event, and tells whether it could.
    ///
    /// # Safety
    /// The range lies in one live block or mapping of the device.
    pub unsafe fn read_device(&self, device: i32, address: usize, into: &mut [u8]) -> bool {
        // SAFETY: the caller's duty, and `into` has room.
        unsafe { (self.copy_from_device)(device, address, into.as_mut_ptr(), into.len()) }
    }
}
