//! Works out from an image's imports which features its kernels use, and whether they need libomp.

use super::{flang, observed};
use crate::{
    bindings::{self, without_fortran_suffix},
    elf::{Elf, Import},
};
use omptarget_sdk::support::{
    objects,
    setting::{self, or_warn},
};
use std::ffi::{CStr, CString};

/// libomp routines that do not depend on the caller's team or task, so any thread can call them.
const LEFT_TO_LIBOMP: &[&str] = &[
    "omp_get_wtime",
    "omp_get_wtick",
    "omp_get_num_devices",
    "omp_get_initial_device",
    "omp_get_default_device",
    "omp_get_cancellation",
    "omp_get_max_task_priority",
    "omp_init_lock",
    "omp_init_lock_with_hint",
    "omp_destroy_lock",
    "omp_set_lock",
    "omp_unset_lock",
    "omp_test_lock",
    "omp_alloc",
    "omp_aligned_alloc",
    "omp_calloc",
    "omp_aligned_calloc",
    "omp_realloc",
    "omp_free",
    "omp_init_allocator",
    "omp_destroy_allocator",
    "omp_get_default_allocator",
    "__kmpc_error",
];
const OPENMP_PREFIXES: &[&str] = &["omp_", "ompc_", "ompx_", "kmp_", "kmpc_", "__kmpc_", "GOMP_"];
/// Run-time support that may be linked into the executable, and never uses OpenMP.
const SUPPORT_PREFIXES: &[&str] =
    &["_Fortran", "__asan_", "__hwasan_", "__ubsan_", "__sanitizer_", "__llvm_", "__gcov"];
const SYSTEM_LIBRARIES: &[&str] = &["libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1"];

pub struct Imports {
    /// Why the image runs on libomp, if it does.
    pub libomp: Option<String>,
    pub has_flang_kernels: bool,
    pub has_regions: bool,
    pub has_barriers: bool,
    pub has_reductions: bool,
    pub has_dynamic_loops: bool,
    pub has_ordered: bool,
    pub has_tasks: bool,
    /// Whether its code can learn which team or thread it is, or how many there are.
    pub asks_for_numbers: bool,
    pub asks_for_team_number: bool,
    pub asks_for_max_threads: bool,
    /// Whether a dynamic loop may hand its chunks to whichever thread comes first.
    pub may_follow_timing: bool,
    pub catches_exceptions: bool,
    /// Whether its code can tell that it runs within a parallel region of the host's, or asks for a count of threads.
    pub notices_nesting: bool,
}

fn starts_with_any(name: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn is_any(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

impl Imports {
    pub fn of(elf: &Elf<'_>, has_indirect_functions: bool) -> Self {
        let has = |prefixes: &[&str]| elf.imports.iter().any(|import| starts_with_any(import.name, prefixes));
        let has_flang_kernels = elf.imports.iter().any(|import| import.name == flang::KERNEL_PROLOGUE);
        let has_regions = has_flang_kernels || has(&["__kmpc_fork_", "__kmpc_parallel_"]);
        let libomp = if is_libomp_chosen() {
            Some("LIBOMPTARGET_CPU_RUNTIME says so".into())
        } else if has(&["__kmpc_cancel"]) && setting::switch("OMP_CANCELLATION") == Ok(Some(true)) {
            Some("OMP_CANCELLATION is set".into())
        } else if has(&["__tsan_"]) {
            Some("ThreadSanitizer follows only libomp's threads".into())
        } else if has_indirect_functions && has_regions {
            Some("a call through a pointer may reach the host's version of an indirect function".into())
        } else {
            elf.imports.iter().find_map(|&import| why_libomp(import, &elf.needed))
        };
        let numbers = ["omp_get_team", "omp_get_num_teams", "omp_get_thread_", "omp_get_ancestor_"];
        let levels =
            ["omp_get_level", "omp_get_active_level", "omp_in_parallel", "omp_get_ancestor_", "omp_get_team_size"];
        let counts = ["__kmpc_push_num_threads", "__kmpc_parallel_", "omp_set_num_threads", "omp_get_thread_limit"];
        Self {
            asks_for_team_number: has(&["omp_get_team_num"]),
            asks_for_max_threads: has(&["omp_get_max_threads"]),
            // What an observer finds must not depend on timing.
            may_follow_timing: !observed::has_observer(),
            catches_exceptions: has(&["__cxa_end_catch"]),
            notices_nesting: has(&levels) || has(&counts),
            libomp,
            has_flang_kernels,
            has_regions,
            has_barriers: has(&["__kmpc_barrier", "__kmpc_cancel_barrier", "__kmpc_copyprivate", "__kmpc_ordered"]),
            has_reductions: has(&["__kmpc_reduce"]),
            has_dynamic_loops: has(&["__kmpc_dispatch_init"]),
            has_ordered: has(&["__kmpc_ordered"]),
            has_tasks: has(&["__kmpc_omp_task", "omp_in_explicit_task", "omp_in_final"]),
            // Each of Flang's loops asks for the number of threads, only to pass it back.
            asks_for_numbers: has(&numbers) || !has_flang_kernels && has(&["omp_get_num_threads"]),
        }
    }
}

fn is_libomp_chosen() -> bool {
    let parse = |text: &str| ["auto", "libomp"].contains(&text).then_some(text == "libomp");
    or_warn(setting::read("LIBOMPTARGET_CPU_RUNTIME", || "auto or libomp".into(), parse)).unwrap_or(false)
}

fn why_libomp(Import { name, library }: Import<'_>, needed: &[&[u8]]) -> Option<String> {
    let text = String::from_utf8_lossy(name);
    if starts_with_any(name, OPENMP_PREFIXES) {
        let is_served = super::find(name).is_some()
            || bindings::find(0, name, false).is_some()
            || is_any(without_fortran_suffix(name), LEFT_TO_LIBOMP);
        return (!is_served).then(|| format!("it calls {text}"));
    }
    let is_support = starts_with_any(name, SUPPORT_PREFIXES) || library.is_some_and(|it| is_any(it, SYSTEM_LIBRARIES));
    // Its `for`, `barrier` or `omp_get_thread_num` would go to libomp, which knows nothing of this runtime's teams.
    (!is_support && is_host_function_with_libomp(&CString::new(name).ok()?, needed))
        .then(|| format!("it calls the host's {text}, which may use OpenMP"))
}

fn is_host_function_with_libomp(name: &CStr, needed: &[&[u8]]) -> bool {
    let mut scopes = [&[][..]].into_iter().chain(needed.iter().copied()).filter_map(|path| CString::new(path).ok());
    let Some(address) = scopes.find_map(|path| objects::symbol_in(&path, name)) else { return false };
    let owner = |object: &objects::Object<'_>| {
        object.segments(libc::PF_X).any(|code| code.contains(&address)).then(|| object.name.to_owned())
    };
    objects::find_map(owner).is_some_and(|path| objects::symbol_in(&path, c"__kmpc_fork_call").is_some())
}
