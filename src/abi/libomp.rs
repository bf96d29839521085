//! The program's own libomp. Its name and its age vary, so its functions are looked up in the process.

use super::plt;
use crate::{
    base::{Cause, Result, SETTINGS, fork},
    device::registry,
};
use omptarget_ffi::{ident_t, kmp_depend_info, kmp_task};
pub use omptarget_support::libomp::symbol;
use omptarget_support::{
    libomp::{LEAST_DEFAULT_THREAD_LIMIT, hidden_helper_threads, is_hidden_helper},
    objects,
};
use once_cell::race::{OnceBox, OnceRef};
use std::{
    ffi::{CStr, CString, c_int, c_void},
    mem, ptr,
};

pub type TaskEntry = unsafe extern "C" fn(i32, *mut kmp_task) -> i32;
pub type Dependences = *const kmp_depend_info;

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Functions {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,)*
        }

        impl Functions {
            #[allow(clippy::missing_transmute_annotations, reason = "each field has the type")]
            fn find() -> Self {
                let find = |name: &str| CStr::from_bytes_with_nul(name.as_bytes()).map_or(ptr::null_mut(), symbol);
                // SAFETY: each type is the signature that libomp gives the name, and null becomes `None`.
                unsafe { Self { $($name: mem::transmute(find(concat!(stringify!($name), "\0"))),)* } }
            }
        }
    };
}

functions! {
    omp_get_default_device: fn() -> c_int;
    omp_set_default_device: fn(c_int);
    __kmpc_global_num_threads: fn(*const ident_t) -> i32;
    omp_get_thread_limit: fn() -> c_int;
    omp_get_level: fn() -> c_int;
    omp_in_final: fn() -> c_int;
    __kmpc_global_thread_num: fn(*const ident_t) -> i32;
    __kmpc_omp_has_task_team: fn(i32) -> bool;
    __kmpc_omp_get_target_async_handle_ptr: fn(i32) -> *mut *mut c_void;
    __kmpc_omp_target_task_alloc: fn(*const ident_t, i32, i32, usize, usize, TaskEntry, i64) -> *mut kmp_task;
    __kmpc_omp_task_alloc: fn(*const ident_t, i32, i32, usize, usize, TaskEntry) -> *mut kmp_task;
    __kmpc_omp_task: fn(*const ident_t, i32, *mut kmp_task) -> i32;
    __kmpc_omp_taskwait: fn(*const ident_t, i32) -> i32;
    __kmpc_omp_task_with_deps: fn(*const ident_t, i32, *mut kmp_task, i32, Dependences, i32, Dependences) -> i32;
    __kmpc_omp_wait_deps: fn(*const ident_t, i32, i32, Dependences, i32, Dependences);
}

/// Calls a function of libomp's, and returns `None` if it is not there. It needs an `unsafe` block.
macro_rules! call {
    ($name:ident $arguments:tt) => {
        $crate::abi::libomp::functions().and_then(|libomp| libomp.$name).map(|function| function $arguments)
    };
}
pub(super) use call;

static FUNCTIONS: OnceBox<Functions> = OnceBox::new();

#[inline]
pub fn functions() -> Option<&'static Functions> {
    FUNCTIONS.get().or_else(|| fork::postponed(find_functions))
}

/// Remembers nothing until libomp is there. Threads may race, since `dlsym` must not be called under a lock.
#[cold]
fn find_functions() -> Option<&'static Functions> {
    let found = Functions::find();
    // The functions are kept for good, so libomp must stay when the library that needed it is closed.
    let path = objects::path_of(found.omp_get_default_device? as usize);
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the library is loaded already, so no constructor runs.
    drop(path.map(|path| unsafe { libloading::os::unix::Library::open(Some(path), flags) }));
    Some(FUNCTIONS.get_or_init(|| Box::new(found)))
}

/// Set once libomp has started.
static DEFAULT_DEVICE: OnceRef<unsafe extern "C" fn() -> c_int> = OnceRef::new();
/// Until this counts a thread, libomp has not started and the default device is 0.
static THREAD_COUNT: OnceRef<unsafe extern "C" fn(*const ident_t) -> i32> = OnceRef::new();

#[inline]
pub fn default_device() -> i32 {
    // SAFETY: neither function has a precondition.
    unsafe {
        match DEFAULT_DEVICE.get() {
            Some(get) => get(),
            None if THREAD_COUNT.get().is_some_and(|count| count(ptr::null()) == 0) => 0,
            None => learn_default_device(),
        }
    }
}

#[cold]
fn learn_default_device() -> i32 {
    let Some(libomp) = functions() else { return 0 };
    match libomp.omp_get_default_device.as_ref().filter(|_| has_started()) {
        // SAFETY: it has no precondition.
        Some(get) => unsafe { DEFAULT_DEVICE.get_or_init(|| get)() },
        None => {
            libomp.__kmpc_global_num_threads.as_ref().inspect(|count| _ = THREAD_COUNT.set(count));
            0
        }
    }
}

/// Starting libomp takes longer than all else in a short program. Until it has met a thread, and with no variable
/// that it would act on, nothing can have changed the default device.
fn has_started() -> bool {
    SETTINGS.concerns_libomp || has_threads()
}

pub fn has_threads() -> bool {
    // SAFETY: it reads a counter, and starts nothing.
    unsafe { call!(__kmpc_global_num_threads(ptr::null())) != Some(0) }
}

/// Whether libomp has an OMPT tool, or would find one if it were started.
pub fn may_have_tool() -> bool {
    let Some(libomp) = functions() else { return false };
    let own_span = libomp.omp_get_default_device.and_then(|function| objects::at(function as usize, |own| own.span()));
    // libomp has a function of that name too, which only passes the call on.
    let is_tools = |start: usize| own_span.as_ref().is_none_or(|own| !own.contains(&start));
    let has_tool = |name: &CString| objects::symbol_in(name, c"ompt_start_tool").is_some_and(is_tools);
    has_started() || objects::names().iter().any(has_tool)
}

/// Whether a clause or a setting limits the threads of the current task.
pub fn has_thread_limit() -> bool {
    // SAFETY: it has no precondition.
    has_started() && unsafe { call!(omp_get_thread_limit()) }.is_some_and(|limit| limit < LEAST_DEFAULT_THREAD_LIMIT)
}

pub fn set_default_device(number: i32) {
    // SAFETY: it has no precondition.
    unsafe { call!(omp_set_default_device(number)) };
}

/// libomp's number for this thread. It starts libomp.
fn thread_number() -> Option<i32> {
    // SAFETY: it takes a null location.
    unsafe { call!(__kmpc_global_thread_num(ptr::null())) }
}

pub const CHECKED: &str = "`has_task_functions` has found it";

/// Whether the functions that make, submit and wait for tasks are there.
pub fn has_task_functions() -> bool {
    functions().is_some_and(|it| {
        it.__kmpc_omp_task_alloc.is_some()
            && it.__kmpc_omp_target_task_alloc.is_some()
            && it.__kmpc_omp_task.and(it.__kmpc_omp_taskwait).and(it.__kmpc_omp_task_with_deps).is_some()
    })
}

/// If this is one of libomp's hidden helper threads, how many of them run tasks.
pub fn helpers_with_this_thread() -> Option<i32> {
    is_hidden_helper(thread_number()?).then(|| hidden_helper_threads() - 1)
}

/// Whether libomp has enough threads for its hidden helpers to be among them. It starts nothing.
pub fn may_have_helpers() -> bool {
    // SAFETY: it takes a null location, and only reads a counter.
    unsafe { call!(__kmpc_global_num_threads(ptr::null())) }.is_some_and(|count| count > hidden_helper_threads().max(1))
}

/// `taskwait`, unless this thread is in a parallel region, where libomp does not wait at exit either.
pub fn wait_for_children() {
    // SAFETY: each takes a null location, and the thread's number is libomp's own.
    unsafe {
        let thread = thread_number().filter(|_| call!(omp_get_level()) == Some(0));
        thread.map(|thread| call!(__kmpc_omp_taskwait(ptr::null(), thread)));
    }
}

pub fn skip_destructor() {
    functions().and_then(|libomp| libomp.__kmpc_omp_task).inspect(|&any| plt::skip_destructors(any as usize));
}

/// Where the current task keeps a handle that libomp polls until it is null, if the task may finish that way.
pub fn async_handle() -> Option<*mut *mut c_void> {
    let handle_of = functions()?.__kmpc_omp_get_target_async_handle_ptr.filter(|&it| can_poll(it as usize))?;
    let thread = thread_number()?;
    // SAFETY: these only read the calling thread's state.
    unsafe {
        // The children of a final task run on the spot, and nothing would wait for one that is not done.
        let may_defer = call!(__kmpc_omp_has_task_team(thread))? && call!(omp_in_final())? == 0;
        may_defer.then(|| handle_of(thread)).filter(|handle| !handle.is_null() && (**handle).is_null())
    }
}

/// libomp looks for the polling function only when it starts. If it was loaded before this library and all its users,
/// it may not have found it.
fn can_poll(libomp_function: usize) -> bool {
    static ANSWER: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    ANSWER.get_or_init(|| {
        let position = |address| objects::at(address, |object| object.position);
        let users = registry::since(0).into_iter().map(|(_, binary)| binary.descriptor);
        users.chain([can_poll as *const () as usize]).filter_map(position).min() < position(libomp_function)
    })
}

/// Runs `job` as a task that has the given dependences.
pub fn spawn_task(dependences: &[kmp_depend_info], job: Box<dyn FnOnce() + Send>) -> Result<()> {
    unsafe extern "C" fn run(_: i32, task: *mut kmp_task) -> i32 {
        // SAFETY: the job was written there below, and a task runs once.
        let job = unsafe { (*task).shareds.cast::<Box<dyn FnOnce() + Send>>().read() };
        job();
        0
    }
    const TIED: i32 = 1;
    const ANY_DEVICE: i64 = -1;
    let Some(thread) = thread_number().filter(|_| has_task_functions()) else {
        return Err(Cause::Unsupported("it needs libomp, which the program has not loaded".into()).into());
    };
    // libomp writes to the list while it merges duplicates.
    let (mut list, none) = (dependences.to_vec(), ptr::null());
    // SAFETY: the task has room for the job in its shared data, and libomp reads the list before it returns.
    unsafe {
        let (size, shared) = (size_of::<kmp_task>(), size_of_val(&job));
        let task =
            call!(__kmpc_omp_target_task_alloc(none, thread, TIED, size, shared, run, ANY_DEVICE)).expect(CHECKED);
        (*task).shareds.cast::<Box<dyn FnOnce() + Send>>().write(job);
        call!(__kmpc_omp_task_with_deps(none, thread, task, list.len() as i32, list.as_mut_ptr(), 0, ptr::null()));
    }
    Ok(())
}

/// Waits for the sibling tasks that the dependences name.
pub fn wait_for(dependences: &[kmp_depend_info]) {
    let Some(thread) = (!dependences.is_empty()).then(thread_number).flatten() else { return };
    let mut list = dependences.to_vec();
    // SAFETY: libomp is done with the list when it returns.
    unsafe { call!(__kmpc_omp_wait_deps(ptr::null(), thread, list.len() as i32, list.as_mut_ptr(), 0, ptr::null())) };
}
