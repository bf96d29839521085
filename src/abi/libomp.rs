//! The program's own libomp. Its name and its age vary, so its functions are looked up in the process.

use crate::{
    base::{Cause, Result, SETTINGS},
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
                // SAFETY: each type is the signature that libomp gives the name, and null becomes `None`.
                unsafe { Self { $($name: mem::transmute(symbol(c_name(concat!(stringify!($name), "\0")))),)* } }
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

fn c_name(text: &'static str) -> &'static CStr {
    CStr::from_bytes_with_nul(text.as_bytes()).expect("an identifier and a NUL")
}

static FUNCTIONS: OnceBox<Functions> = OnceBox::new();

#[inline]
pub fn functions() -> Option<&'static Functions> {
    FUNCTIONS.get().or_else(find_functions)
}

/// Remembers nothing until libomp is there. Threads may race, since `dlsym` must not be called under a lock.
#[cold]
fn find_functions() -> Option<&'static Functions> {
    let found = Functions::find();
    // The functions are kept for good, so libomp must stay when the library that needed it is closed.
    keep_loaded(found.omp_get_default_device? as usize);
    Some(FUNCTIONS.get_or_init(|| Box::new(found)))
}

fn keep_loaded(address: usize) {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the library is loaded already, so no constructor runs.
    drop(objects::path_of(address).map(|path| unsafe { libloading::os::unix::Library::open(Some(path), flags) }));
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
    match libomp.omp_get_default_device.as_ref().filter(|_| has_started(libomp)) {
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
fn has_started(libomp: &Functions) -> bool {
    // SAFETY: it reads a counter, and starts nothing.
    SETTINGS.concerns_libomp || libomp.__kmpc_global_num_threads.is_none_or(|count| unsafe { count(ptr::null()) } > 0)
}

/// Whether libomp has an OMPT tool, or would find one if it were started.
pub fn may_have_tool() -> bool {
    let Some(libomp) = functions() else { return false };
    let own_span = libomp.omp_get_default_device.and_then(|function| objects::at(function as usize, |own| own.span()));
    // libomp has a function of that name too, which only passes the call on.
    let is_tools = |start: usize| own_span.as_ref().is_none_or(|own| !own.contains(&start));
    let has_tool = |name: &CString| objects::symbol_in(name, c"ompt_start_tool").is_some_and(is_tools);
    has_started(libomp) || objects::names().iter().any(has_tool)
}

/// Whether a clause or a setting limits the threads of the current task.
pub fn has_thread_limit() -> bool {
    let ask = functions().filter(|libomp| has_started(libomp)).and_then(|libomp| libomp.omp_get_thread_limit);
    // SAFETY: it has no precondition.
    ask.is_some_and(|ask| unsafe { ask() } < LEAST_DEFAULT_THREAD_LIMIT)
}

pub fn set_default_device(number: i32) {
    if let Some(set) = functions().and_then(|libomp| libomp.omp_set_default_device) {
        // SAFETY: it has no precondition.
        unsafe { set(number) }
    }
}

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
    // SAFETY: it takes a null location.
    let number = unsafe { functions()?.__kmpc_global_thread_num?(ptr::null()) };
    is_hidden_helper(number).then(|| hidden_helper_threads() - 1)
}

/// Whether libomp has enough threads for its hidden helpers to be among them. It starts nothing.
pub fn may_have_helpers() -> bool {
    let count = FUNCTIONS.get().and_then(|libomp| libomp.__kmpc_global_num_threads);
    // SAFETY: it takes a null location, and only reads a counter.
    count.is_some_and(|count| unsafe { count(ptr::null()) } > hidden_helper_threads().max(1))
}

/// `taskwait`, unless this thread is in a parallel region, where libomp does not wait at exit either.
pub fn wait_for_children() -> Option<()> {
    let libomp = FUNCTIONS.get()?;
    // SAFETY: each takes a null location, and the thread's number is libomp's own.
    unsafe {
        let thread = libomp.__kmpc_global_thread_num.filter(|_| libomp.omp_get_level.is_some_and(|get| get() == 0))?;
        libomp.__kmpc_omp_taskwait?(ptr::null(), thread(ptr::null()));
    }
    Some(())
}

pub fn skip_destructor() -> Option<()> {
    FUNCTIONS.get()?.__kmpc_global_num_threads.map(|function| super::plt::skip_destructors(function as usize))
}

/// Where the current task keeps a handle that libomp polls until it is null, if the task may finish that way.
pub fn async_handle() -> Option<*mut *mut c_void> {
    let libomp = functions()?;
    let handle_of = libomp.__kmpc_omp_get_target_async_handle_ptr.filter(|&function| can_poll(function as usize))?;
    // SAFETY: these only read the calling thread's state.
    unsafe {
        let thread = libomp.__kmpc_global_thread_num?(ptr::null());
        // The children of a final task run on the spot, and nothing would wait for one that is not done.
        let may_defer = libomp.__kmpc_omp_has_task_team?(thread) && libomp.omp_in_final?() == 0;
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
    let Some(&Functions {
        __kmpc_global_thread_num: Some(thread_number),
        __kmpc_omp_target_task_alloc: Some(allocate),
        __kmpc_omp_task_with_deps: Some(submit),
        ..
    }) = functions()
    else {
        return Err(Cause::Unsupported("it needs libomp, which the program has not loaded".into()).into());
    };
    // libomp writes to the list while it merges duplicates.
    let mut list = dependences.to_vec();
    // SAFETY: the task has room for the job in its shared data, and libomp reads the list before it returns.
    unsafe {
        let thread = thread_number(ptr::null());
        let task = allocate(ptr::null(), thread, TIED, size_of::<kmp_task>(), size_of_val(&job), run, ANY_DEVICE);
        (*task).shareds.cast::<Box<dyn FnOnce() + Send>>().write(job);
        submit(ptr::null(), thread, task, list.len() as i32, list.as_mut_ptr(), 0, ptr::null());
    }
    Ok(())
}

/// Waits for the sibling tasks that the dependences name.
pub fn wait_for(dependences: &[kmp_depend_info]) {
    let needed = functions().and_then(|libomp| libomp.__kmpc_global_thread_num.zip(libomp.__kmpc_omp_wait_deps));
    if let Some((thread_number, wait)) = needed.filter(|_| !dependences.is_empty()) {
        let mut list = dependences.to_vec();
        // SAFETY: libomp is done with the list when it returns.
        unsafe { wait(ptr::null(), thread_number(ptr::null()), list.len() as i32, list.as_mut_ptr(), 0, ptr::null()) }
    }
}
