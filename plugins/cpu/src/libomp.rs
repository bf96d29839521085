//! libomp's functions, taken from the process. Old releases lack some.
//!
//! The first use looks them all up, on the thread that launches. That thread may be inside `dlopen` or `dlclose`, and
//! then holds a lock that `dlsym` on a kernel's other threads would wait for.

use omptarget_sdk::{ffi, support::libomp::symbol};
use once_cell::race::OnceBox;
use std::{ffi::c_void, mem, ptr};

/// A source location, which may be null.
pub type Location = *const ffi::ident_t;
/// For the calls that do not take null.
pub const UNKNOWN_LOCATION: Location =
    &ffi::ident_t { reserved_1: 0, flags: 2, reserved_2: 0, length: 22, text: c";unknown;unknown;0;0;;".as_ptr() };
pub type Query = extern "C" fn() -> i32;
pub type Setter = extern "C" fn(i32);
type Push = unsafe extern "C" fn(Location, i32, i32);

macro_rules! functions {
    ($($field:ident: $type:ty = $name:literal;)*) => {
        pub struct Libomp {
            $(pub $field: Option<$type>,)*
        }

        #[cold]
        fn look_up() -> Box<Libomp> {
            // SAFETY: each function is listed with its own type, and null becomes `None`.
            unsafe { Box::new(Libomp { $($field: mem::transmute::<*mut c_void, Option<$type>>(symbol($name)),)* }) }
        }
    };
}

functions! {
    level: Query = c"omp_get_level";
    in_explicit_task: Query = c"omp_in_explicit_task";
    num_teams: Query = c"omp_get_num_teams";
    team_num: Query = c"omp_get_team_num";
    num_threads: Query = c"omp_get_num_threads";
    thread_num: Query = c"omp_get_thread_num";
    thread_limit: Query = c"omp_get_thread_limit";
    num_places: Query = c"omp_get_num_places";
    place_num_procs: extern "C" fn(i32) -> i32 = c"omp_get_place_num_procs";
    place_proc_ids: unsafe extern "C" fn(i32, *mut i32) = c"omp_get_place_proc_ids";
    global_num_threads: extern "C" fn(Location) -> i32 = c"__kmpc_global_num_threads";
    global_thread_num: extern "C" fn(Location) -> i32 = c"__kmpc_global_thread_num";

    max_threads: Query = c"omp_get_max_threads";
    set_num_threads: Setter = c"omp_set_num_threads";
    dynamic: Query = c"omp_get_dynamic";
    set_dynamic: Setter = c"omp_set_dynamic";
    max_active_levels: Query = c"omp_get_max_active_levels";
    set_max_active_levels: Setter = c"omp_set_max_active_levels";
    default_device: Query = c"omp_get_default_device";
    set_default_device: Setter = c"omp_set_default_device";
    schedule: extern "C" fn(&mut u32, &mut i32) = c"omp_get_schedule";
    set_schedule: extern "C" fn(u32, i32) = c"omp_set_schedule";
    allocator: extern "C" fn() -> usize = c"omp_get_default_allocator";
    set_allocator: extern "C" fn(usize) = c"omp_set_default_allocator";

    alloc: extern "C" fn(i32, usize, usize) -> *mut c_void = c"__kmpc_alloc";
    aligned_alloc: extern "C" fn(i32, usize, usize, usize) -> *mut c_void = c"__kmpc_aligned_alloc";
    free: unsafe extern "C" fn(i32, *mut c_void, usize) = c"__kmpc_free";
    init_allocator: unsafe extern "C" fn(i32, usize, i32, *const c_void) -> usize = c"__kmpc_init_allocator";
    destroy_allocator: unsafe extern "C" fn(i32, usize) = c"__kmpc_destroy_allocator";

    static_init_4: unsafe extern "C" fn() = c"__kmpc_for_static_init_4";
    static_init_4u: unsafe extern "C" fn() = c"__kmpc_for_static_init_4u";
    static_init_8: unsafe extern "C" fn() = c"__kmpc_for_static_init_8";
    static_init_8u: unsafe extern "C" fn() = c"__kmpc_for_static_init_8u";
    push_num_teams: unsafe extern "C" fn(Location, i32, i32, i32) = c"__kmpc_push_num_teams";
    push_num_threads: Push = c"__kmpc_push_num_threads";
    push_proc_bind: Push = c"__kmpc_push_proc_bind";
    serialized_parallel: unsafe extern "C" fn(Location, i32) = c"__kmpc_serialized_parallel";
    end_serialized_parallel: unsafe extern "C" fn(Location, i32) = c"__kmpc_end_serialized_parallel";
    barrier: unsafe extern "C" fn(Location, i32) = c"__kmpc_barrier";
    fork_call: unsafe extern "C" fn(Location, i32, *const (), ...) = c"__kmpc_fork_call";
    fork_teams: unsafe extern "C" fn(Location, i32, *const (), ...) = c"__kmpc_fork_teams";
}

#[inline]
pub fn libomp() -> &'static Libomp {
    static FOUND: OnceBox<Libomp> = OnceBox::new();
    FOUND.get_or_init(look_up)
}

#[inline]
pub fn query_or(query: Option<Query>, without_libomp: i32) -> i32 {
    query.map_or(without_libomp, |query| query())
}

/// The calling thread's number in libomp. This registers the thread with libomp if it is new.
pub fn global_thread_number() -> i32 {
    libomp().global_thread_num.map_or(0, |number| number(ptr::null()))
}
