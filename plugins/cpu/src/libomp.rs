//! libomp's functions, taken from the process: its name differs between distributions, and old releases lack some.

use std::{
    ffi::{CStr, c_void},
    marker::PhantomData,
    mem, ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

/// A function with the pointer type `F`, looked up on first use.
pub struct Function<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

const MISSING: *mut c_void = ptr::without_provenance_mut(1);

impl<F: Copy> Function<F> {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()), signature: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> Option<F> {
        let known = self.address.load(Ordering::Relaxed);
        let address = if known.is_null() { self.look_up() } else { known };
        // SAFETY: this file declares each function with its own pointer type.
        (address != MISSING).then(|| unsafe { mem::transmute_copy(&address) })
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let address = find(self.name).unwrap_or(MISSING);
        self.address.store(address, Ordering::Relaxed);
        address
    }
}

impl Query {
    #[inline]
    pub fn or(&self, without_libomp: i32) -> i32 {
        self.get().map_or(without_libomp, |query| query())
    }
}

/// Where an interpreter has opened the program's library privately, libomp is not in this plugin's scope.
fn find(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the names are C strings, and each handle is live. The last one is kept, so libomp stays loaded.
    unsafe {
        let in_scope = |scope| Some(libc::dlsym(scope, name.as_ptr())).filter(|address| !address.is_null());
        let found = in_scope(libc::RTLD_DEFAULT).or_else(|| {
            let sonames = [c"libomp.so.5", c"libomp.so", c"libiomp5.so"].into_iter();
            let mut loaded = sonames.map(|soname| libc::dlopen(soname.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD));
            loaded.find(|library| !library.is_null()).and_then(in_scope)
        });
        libc::dlerror();
        found
    }
}

pub type Query = Function<extern "C" fn() -> i32>;
pub type Setter = Function<extern "C" fn(i32)>;

pub static LEVEL: Query = Function::new(c"omp_get_level");
pub static IN_EXPLICIT_TASK: Query = Function::new(c"omp_in_explicit_task");
pub static NUM_TEAMS: Query = Function::new(c"omp_get_num_teams");
pub static TEAM_NUM: Query = Function::new(c"omp_get_team_num");
pub static NUM_THREADS: Query = Function::new(c"omp_get_num_threads");
pub static THREAD_NUM: Query = Function::new(c"omp_get_thread_num");
pub static THREAD_LIMIT: Query = Function::new(c"omp_get_thread_limit");
pub static NUM_PROCS: Query = Function::new(c"omp_get_num_procs");
pub static MAX_THREADS: Query = Function::new(c"omp_get_max_threads");
pub static MAX_TEAMS: Query = Function::new(c"omp_get_max_teams");
pub static TEAMS_THREAD_LIMIT: Query = Function::new(c"omp_get_teams_thread_limit");

/// The control variables that belong to a task and hold a number.
pub static NUMERIC_SETTINGS: [(&Query, Setter); 4] = {
    static DYNAMIC: Query = Function::new(c"omp_get_dynamic");
    static MAX_ACTIVE_LEVELS: Query = Function::new(c"omp_get_max_active_levels");
    static DEFAULT_DEVICE: Query = Function::new(c"omp_get_default_device");
    [
        (&MAX_THREADS, Function::new(c"omp_set_num_threads")),
        (&DYNAMIC, Function::new(c"omp_set_dynamic")),
        (&MAX_ACTIVE_LEVELS, Function::new(c"omp_set_max_active_levels")),
        (&DEFAULT_DEVICE, Function::new(c"omp_set_default_device")),
    ]
};
pub static SCHEDULE: Function<extern "C" fn(&mut i32, &mut i32)> = Function::new(c"omp_get_schedule");
pub static SET_SCHEDULE: Function<extern "C" fn(i32, i32)> = Function::new(c"omp_set_schedule");
pub static ALLOCATOR: Function<extern "C" fn() -> usize> = Function::new(c"omp_get_default_allocator");
pub static SET_ALLOCATOR: Function<extern "C" fn(usize)> = Function::new(c"omp_set_default_allocator");

/// An `ident_t *`.
pub type Location = *const c_void;
type Push = Function<unsafe extern "C" fn(Location, i32, i32)>;

pub static PUSH_NUM_THREADS: Push = Function::new(c"__kmpc_push_num_threads");
pub static PUSH_PROC_BIND: Push = Function::new(c"__kmpc_push_proc_bind");
pub static BARRIER: Function<unsafe extern "C" fn(Location, i32)> = Function::new(c"__kmpc_barrier");
pub static FORK_CALL: Function<unsafe extern "C" fn(Location, i32, *const (), ...)> =
    Function::new(c"__kmpc_fork_call");
