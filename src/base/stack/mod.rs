//! Searches this thread's stack, mostly for the program's call of the runtime.

use super::source::Site;
use omptarget_support::objects;
use once_cell::race::OnceBox;
use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    ops::Range,
};

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, walk: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

thread_local! {
    /// The call, on another thread, whose work this thread is doing.
    static INHERITED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Who is asking, which decides how often the stack leaves the runtime before it reaches the program.
#[derive(Clone, Copy)]
pub enum Asker {
    Runtime = 0,
    Listener = 1,
}

fn own_code() -> &'static Range<usize> {
    static RANGE: OnceBox<Range<usize>> = OnceBox::new();
    let find = || objects::at(own_code as *const () as usize, |object| object.span());
    RANGE.get_or_init(|| Box::new(find().unwrap_or_default()))
}

/// The return address of the innermost frame that `is_wanted` accepts, given that address and the frame's function.
#[inline(never)]
fn find_frame(mut is_wanted: impl FnMut(usize, usize) -> bool) -> Option<usize> {
    type Step<'a> = &'a mut dyn FnMut(usize, usize) -> bool;
    unsafe extern "C" fn visit(frame: *mut c_void, step: *mut c_void) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder passes a frame, and `step` as it was given below.
        if unsafe { (*step.cast::<Step<'_>>())(_Unwind_GetIP(frame), _Unwind_GetRegionStart(frame)) } {
            STOP
        } else {
            0
        }
    }
    let mut found = None;
    let mut step: Step<'_> = &mut |address, function| {
        found = is_wanted(address, function).then_some(address);
        found.is_some()
    };
    // SAFETY: `step` outlives the call, and `visit` keeps nothing.
    unsafe { _Unwind_Backtrace(visit, (&raw mut step).cast()) };
    found
}

/// The innermost return address of a call into the runtime that `is_wanted` accepts.
fn find_call(mut is_wanted: impl FnMut(usize) -> bool) -> Option<usize> {
    let mut is_inside = false;
    let is_call = |address, _| {
        let was_inside = std::mem::replace(&mut is_inside, own_code().contains(&address));
        was_inside && !is_inside && is_wanted(address)
    };
    INHERITED.get().or_else(|| find_frame(is_call))
}

/// Whether this thread is in `exit`, and `is_wanted` accepts one of the return addresses that led there.
pub fn is_exiting_from(is_wanted: impl Fn(usize) -> bool) -> bool {
    let mut is_past_exit = false;
    let is_found = |address, function| {
        is_past_exit |= function == libc::exit as *const () as usize;
        is_past_exit && is_wanted(address)
    };
    find_frame(is_found).is_some()
}

/// 0 if the stack cannot be read.
pub fn return_address(asker: Asker) -> usize {
    let mut calls = 0..;
    find_call(|_| calls.next() == Some(asker as usize)).unwrap_or(0)
}

/// Of this thread's call for a construct. Plugins and signal handlers may lie in between. It takes microseconds.
pub fn return_address_of(site: Site) -> Option<usize> {
    let binary = objects::at(site.address(), |object| object.span())?;
    find_call(|address| binary.contains(&address))
}

/// Does `work` for the call that another thread has made, if that is known.
pub fn on_behalf_of(return_address: Option<usize>, work: impl FnOnce()) {
    INHERITED.set(return_address);
    work();
    INHERITED.set(None);
}
