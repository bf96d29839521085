//! The tasks that a tool is told of. A `nowait` construct runs in its target task, and libomp does not say which task
//! has generated that. So in a program with a tool, the call that makes a target task is redirected here.

use super::{TOOL, Tool};
use crate::{
    abi::{
        libomp::{self, CHECKED, TaskEntry, call},
        plt, undeferred,
    },
    device::Binary,
};
use omptarget_ffi::{self as ffi, ident_t, kmp_task};
use omptarget_support::{lock::Lock, objects, setting};
use std::{any::Any, collections::BTreeMap, ptr};

/// libomp's record of a task holds the tool's data, and lies just before the `kmp_task`.
const LARGEST_RECORD: usize = 1024;

/// By the address of each target task that has not run, the data of the task that generated it.
static GENERATORS: Lock<BTreeMap<usize, usize>> = Lock::new(BTreeMap::new());

pub fn freeze() -> impl Any {
    GENERATORS.lock()
}

fn data(getter: fn(&Tool) -> ffi::ompt_get_data) -> *mut ffi::ompt_data {
    // SAFETY: it only reads the calling thread's state.
    TOOL.get().and_then(getter).map_or(ptr::null_mut(), |get| unsafe { get() })
}

#[derive(Clone, Copy, Default)]
pub struct Tasks {
    pub generating: *mut ffi::ompt_data,
    pub target: *mut ffi::ompt_data,
}

impl Tasks {
    pub fn target_of_this_thread(is_deferred: bool) -> *mut ffi::ompt_data {
        data(if is_deferred { |tool| tool.get_task_data } else { |tool| tool.get_target_task_data })
    }

    /// Call it once, when a construct begins.
    pub fn of_this_thread(is_deferred: bool) -> Self {
        let current = data(|tool| tool.get_task_data);
        let take_generator = || {
            let mut generators = GENERATORS.lock();
            let (&task, _) = generators.range(current as usize..current as usize + LARGEST_RECORD).next()?;
            generators.remove(&task)
        };
        let generating = is_deferred.then(take_generator).flatten().map_or(current, |data| data as _);
        Self { generating, target: Self::target_of_this_thread(is_deferred) }
    }
}

/// Unlike `libomp::may_have_tool`, it asks the loader only twice.
fn has_sign_of_tool() -> bool {
    let object_of = |name| objects::at(objects::symbol(name)?, |object| object.position);
    let is_linked = || object_of(c"ompt_start_tool").is_some_and(|tool| Some(tool) != object_of(c"__kmpc_omp_task"));
    setting::text("OMP_TOOL_LIBRARIES").is_some() || is_linked()
}

/// Call it from the binary's constructor, after `undeferred::intercept`.
pub fn intercept(binary: &Binary) {
    let function = if undeferred::applies_to(binary) { allocate_task::<true> } else { allocate_task::<false> };
    let is_needed = || has_sign_of_tool() && libomp::has_task_functions();
    // SAFETY: the function takes and gives what libomp's does, and no other thread runs the binary's code yet.
    unsafe { plt::redirect(binary.descriptor, &[(c"__kmpc_omp_target_task_alloc", function as _)], is_needed) }
}

/// # Safety
/// That of `__kmpc_omp_target_task_alloc`.
unsafe extern "C" fn allocate_task<const MAY_BE_UNDEFERRED: bool>(
    location: *const ident_t,
    thread: i32,
    flags: i32,
    size: usize,
    shared_size: usize,
    function: TaskEntry,
    device: i64,
) -> *mut kmp_task {
    super::connect();
    // SAFETY: the arguments pass unchanged to the function that they are meant for.
    let task = unsafe {
        match MAY_BE_UNDEFERRED {
            true => undeferred::allocate_task(location, thread, flags, size, shared_size, function, device),
            false => call!(__kmpc_omp_target_task_alloc(location, thread, flags, size, shared_size, function, device))
                .expect(CHECKED),
        }
    };
    if super::is_listening() {
        let generator = data(|tool| tool.get_task_data) as usize;
        GENERATORS.lock().insert(task as usize, generator);
    }
    task
}
