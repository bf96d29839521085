//! Where the program called the runtime. Routines have no `ident_t`, and OMPT wants an address for constructs too.

use omptarget_support::objects;
use once_cell::race::OnceBox;
use std::{
    ffi::{c_int, c_void},
    ops::Range,
};

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut Walk) -> c_int, walk: *mut Walk) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// Who is asking, which decides how often the stack leaves the runtime before it reaches the program.
#[derive(Clone, Copy)]
pub enum Asker {
    Runtime = 0,
    Listener = 1,
}

#[repr(C)]
struct Walk {
    exits_to_pass: usize,
    is_inside: bool,
    found: usize,
}

fn own_code() -> &'static Range<usize> {
    static RANGE: OnceBox<Range<usize>> = OnceBox::new();
    let find = || objects::at(own_code as *const () as usize, |object| object.span());
    RANGE.get_or_init(|| Box::new(find().unwrap_or_default()))
}

/// 0 if the stack cannot be read.
#[inline(never)]
pub fn return_address(asker: Asker) -> usize {
    unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut Walk) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder passes a frame, and `walk` as it was given below.
        let (address, walk) = unsafe { (_Unwind_GetIP(frame), &mut *walk) };
        let was_inside = std::mem::replace(&mut walk.is_inside, own_code().contains(&address));
        if was_inside && !walk.is_inside {
            if walk.exits_to_pass == 0 {
                walk.found = address;
                return STOP;
            }
            walk.exits_to_pass -= 1;
        }
        0
    }
    let mut walk = Walk { exits_to_pass: asker as usize, is_inside: false, found: 0 };
    // SAFETY: `visit` keeps nothing.
    unsafe { _Unwind_Backtrace(visit, &mut walk) };
    walk.found
}
