//! OMPT. libomp starts the tool and keeps its callbacks; this module calls those that concern devices.

mod devices;
pub mod tasks;
mod trace;
mod work;

use crate::{
    abi::libomp,
    base::fork,
    events::{self, Event},
};
use omptarget_ffi as ffi;
use once_cell::race::OnceBox;
use std::{
    any::Any,
    ffi::{CStr, c_int, c_void},
    mem, ptr,
    sync::atomic::{AtomicBool, Ordering},
};

/// What libomp gives the offload runtime when it has a tool.
struct Tool {
    lookup: ffi::ompt_lookup,
    get_callback: ffi::ompt_get_callback,
    get_task_data: ffi::ompt_get_data,
    get_target_task_data: ffi::ompt_get_data,
}

static TOOL: OnceBox<Tool> = OnceBox::new();
static IS_LISTENING: AtomicBool = AtomicBool::new(false);

/// Whether a tool wants device events. It then expects them on threads that libomp knows.
pub fn is_listening() -> bool {
    IS_LISTENING.load(Ordering::Acquire)
}

/// # Safety
/// `address` is null or a function, and `F` the `Option` of its type.
unsafe fn function<F>(address: *mut c_void) -> F {
    // SAFETY: by this function's contract `F` is an optional function pointer of the address's type.
    unsafe { mem::transmute_copy(&address) }
}

/// The tool's function for an event, or null. After the tool's end libomp gives none.
fn callback(event: u32) -> *mut c_void {
    let mut address = ptr::null_mut();
    // SAFETY: it only reads libomp's table.
    let is_set =
        TOOL.get().and_then(|tool| tool.get_callback).is_some_and(|get| unsafe { get(event, &mut address) } != 0);
    if is_set { address } else { ptr::null_mut() }
}

/// Calls the tool's function for an event, if it has one, and returns `None` if not.
macro_rules! call {
    ($event:ident as $type:ident($($argument:expr),* $(,)?)) => {{
        let address = $crate::abi::ompt::callback(ffi::$event);
        // SAFETY: the specification gives the event's callback this type.
        let callback: ffi::$type = unsafe { $crate::abi::ompt::function(address) };
        // SAFETY: each pointer is what the specification asks for, and lasts as long as the call.
        callback.map(|callback| unsafe { callback($($argument),*) })
    }};
}
use call;

unsafe extern "C" fn initialize(lookup: ffi::ompt_lookup, _: c_int, _: *mut ffi::ompt_data) -> c_int {
    // SAFETY: libomp gives its look-up function, and these names have these types there.
    let tool = unsafe {
        let find = |name: &CStr| lookup.map_or(ptr::null_mut(), |lookup| lookup(name.as_ptr()));
        Tool {
            lookup,
            get_callback: function(find(c"ompt_get_callback")),
            get_task_data: function(find(c"ompt_get_task_data")),
            get_target_task_data: function(find(c"ompt_get_target_task_data")),
        }
    };
    TOOL.get_or_init(|| Box::new(tool));
    // A tool that watches only the host should not slow the devices.
    let mut events = (ffi::OMPT_TARGET..=ffi::OMPT_SUBMIT)
        .chain(ffi::OMPT_DEVICE_INITIALIZE..=ffi::OMPT_DEVICE_UNLOAD)
        .chain(ffi::OMPT_TARGET_EMI..=ffi::OMPT_SUBMIT_EMI);
    if events.any(|event| !callback(event).is_null()) {
        log::debug!("an OMPT tool listens to devices");
        IS_LISTENING.store(true, Ordering::Release);
        events::activate();
    }
    1
}

/// At exit the devices have ended already. `ompt_finalize_tool` gives no earlier chance than this, which comes just
/// after the tool's own finalizer.
extern "C" fn finalize(_: *mut ffi::ompt_data) {
    devices::finalize_all();
    IS_LISTENING.store(false, Ordering::Release);
}

/// Asks libomp whether it has a tool. That starts libomp, so it waits until a device starts, and for a sign of a tool.
pub fn connect() {
    static RESULT: ffi::ompt_start_result =
        ffi::ompt_start_result { initialize: Some(initialize), finalize: Some(finalize), data: 0 };
    if TOOL.get().is_none() && libomp::may_have_tool() {
        // SAFETY: libomp gives the name this type. It keeps the pointer and does not write through it.
        unsafe {
            let connect: ffi::ompt_connect = function(libomp::symbol(c"ompt_libomp_connect"));
            connect.inspect(|connect| connect((&raw const RESULT).cast_mut()));
        }
    }
}

/// On LLVM's runtime a tool has started by the time the program has counted the devices. libomp counts them too while
/// it starts.
pub fn connect_on_query() {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    if !HAS_ASKED.load(Ordering::Relaxed) && !HAS_ASKED.swap(true, Ordering::Relaxed) && !libomp::has_threads() {
        fork::postponed(connect);
    }
}

/// Lets a further library find the tool's callbacks.
///
/// # Safety
/// `result` is that library's.
pub unsafe fn connect_library(result: &mut ffi::ompt_start_result) {
    connect();
    if let Some((tool, initialize)) = TOOL.get().zip(result.initialize) {
        // SAFETY: by this function's contract it is the library's own function, and these are the arguments it takes.
        unsafe { initialize(tool.lookup, 0, &mut result.data) };
    }
}

/// Keeps every other thread out, for `fork`.
pub fn freeze() -> impl Any {
    (trace::freeze(), tasks::freeze())
}

#[inline(never)]
pub fn listen(event: &Event<'_>) {
    devices::listen(event);
    work::listen(event);
}
