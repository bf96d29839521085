//! Searches this thread's stack, mostly for the program's call of the runtime.

mod shortcut;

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
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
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

#[derive(Clone, Copy)]
struct Frame {
    return_address: usize,
    function: usize,
    /// At the call that will return there.
    stack_pointer: usize,
}

/// The return address of the innermost frame that `is_wanted` accepts.
#[inline(never)]
fn find_frame(mut is_wanted: impl FnMut(Frame) -> bool) -> Option<usize> {
    type Step<'a> = &'a mut dyn FnMut(Frame) -> bool;
    unsafe extern "C" fn visit(frame: *mut c_void, step: *mut c_void) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder passes a frame, and `step` as it was given below.
        let is_found = unsafe {
            let (return_address, function) = (_Unwind_GetIP(frame), _Unwind_GetRegionStart(frame));
            (*step.cast::<Step<'_>>())(Frame { return_address, function, stack_pointer: _Unwind_GetCFA(frame) })
        };
        if is_found { STOP } else { 0 }
    }
    let mut found = None;
    let mut step: Step<'_> = &mut |frame| {
        found = is_wanted(frame).then_some(frame.return_address);
        found.is_some()
    };
    // SAFETY: `step` outlives the call, and `visit` keeps nothing.
    unsafe { _Unwind_Backtrace(visit, (&raw mut step).cast()) };
    found
}

/// Accepts the frames that have called into the runtime, and that `is_wanted` accepts.
fn calls(mut is_wanted: impl FnMut(usize) -> bool) -> impl FnMut(Frame) -> bool {
    let mut is_inside = false;
    move |Frame { return_address, .. }| {
        let was_inside = std::mem::replace(&mut is_inside, own_code().contains(&return_address));
        was_inside && !is_inside && is_wanted(return_address)
    }
}

/// Whether this thread is in `exit`, and `is_wanted` accepts one of the return addresses that led there.
pub fn is_exiting_from(is_wanted: impl Fn(usize) -> bool) -> bool {
    let mut is_past_exit = false;
    let is_found = |frame: Frame| {
        is_past_exit |= frame.function == libc::exit as *const () as usize;
        is_past_exit && is_wanted(frame.return_address)
    };
    find_frame(is_found).is_some()
}

/// 0 if the stack cannot be read.
pub fn return_address(asker: Asker) -> usize {
    let mut numbers = 0..;
    let is_call = calls(|_| numbers.next() == Some(asker as usize));
    INHERITED.get().or_else(|| shortcut::find_frame(is_call)).unwrap_or(0)
}

/// Of this thread's call for a construct. Plugins and signal handlers may lie in between. It takes microseconds.
pub fn return_address_of(site: Site) -> Option<usize> {
    let binary = objects::at(site.address(), |object| object.span())?;
    INHERITED.get().or_else(|| find_frame(calls(|address| binary.contains(&address))))
}

/// Does `work` for the call that another thread has made, if that is known.
pub fn on_behalf_of(return_address: Option<usize>, work: impl FnOnce()) {
    INHERITED.set(return_address);
    work();
    INHERITED.set(None);
}
