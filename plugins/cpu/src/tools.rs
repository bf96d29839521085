//! Detects Valgrind, sanitizers and perf, which need help to see into kernels.

use omptarget_sdk::support::{objects, setting};
use once_cell::race::OnceBool;

fn has_preloaded(library: &str) -> bool {
    objects::find_map(|object| object.name.to_string_lossy().contains(library).then_some(())).is_some()
}

pub fn is_under_valgrind() -> bool {
    has_preloaded("/vgpreload_core-")
}

/// perf sets this variable for the command that it runs.
pub fn is_under_perf() -> bool {
    setting::raw("PERF_BUILDID_DIR").is_some()
}

/// Whether Valgrind's Memcheck or a sanitizer checks accesses to heap blocks.
pub fn has_memory_checker() -> bool {
    static ANSWER: OnceBool = OnceBool::new();
    ANSWER.get_or_init(|| {
        [c"__asan_init", c"__hwasan_init"].into_iter().any(|name| objects::symbol(name).is_some())
            || has_preloaded("/vgpreload_memcheck-")
    })
}
