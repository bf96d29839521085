//! The processors that kernels may use: the process's affinity mask, and its control group's quota.

use crate::libomp::{libomp, query_or};
use omptarget_sdk::support::setting;
use once_cell::race::OnceBox;
use std::{ffi::c_ulong, process, thread};

/// With room for the most processors that Linux can be built for.
struct Mask([c_ulong; 8192 / c_ulong::BITS as usize]);

impl Mask {
    const EMPTY: Self = Self([0; _]);

    /// 0 is the calling thread. On failure the mask is empty.
    fn of_thread(thread: u32) -> Self {
        let mut mask = Self::EMPTY;
        // SAFETY: the size is the mask's.
        unsafe { libc::sched_getaffinity(thread as i32, size_of::<Self>(), mask.0.as_mut_ptr().cast()) };
        mask
    }

    /// Where libomp binds its threads, the main thread's mask has shrunk to one of these places.
    fn of_libomp_places() -> Self {
        let mut mask = Self::EMPTY;
        let binding = ["OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY", "KMP_HW_SUBSET"];
        let routines = libomp().place_num_procs.zip(libomp().place_proc_ids);
        let Some((count, list)) = routines.filter(|_| binding.into_iter().any(|name| setting::text(name).is_some()))
        else {
            return mask;
        };
        for place in 0..query_or(libomp().num_places, 0) {
            let mut processors = vec![0; count(place).max(0) as usize];
            // SAFETY: the list has room for the place's processors.
            unsafe { list(place, processors.as_mut_ptr()) };
            for processor in processors.into_iter().map(|processor| processor as u32) {
                if let Some(word) = mask.0.get_mut((processor / c_ulong::BITS) as usize) {
                    *word |= 1 << (processor % c_ulong::BITS);
                }
            }
        }
        mask
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }
}

struct Processors {
    mask: Mask,
    count: u32,
}

/// The answer never changes, because the split of loops depends on it.
#[inline]
fn processors() -> &'static Processors {
    #[cold]
    fn find() -> Box<Processors> {
        let places = Mask::of_libomp_places();
        let mask = if places.count() > 0 { places } else { Mask::of_thread(process::id()) };
        // The standard library gives the lesser of the quota and this thread's own mask.
        let usable = thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let quota = if usable < Mask::of_thread(0).count() { usable } else { u32::MAX };
        Box::new(Processors { count: mask.count().clamp(1, quota), mask })
    }
    static FOUND: OnceBox<Processors> = OnceBox::new();
    FOUND.get_or_init(find)
}

#[inline]
pub fn count() -> u32 {
    processors().count
}

/// A new thread has the mask of the one that started it, which may be bound to a single core.
pub fn allow_all(thread: libc::pthread_t) {
    // SAFETY: the size is the mask's, and no thread of the runtime ever ends. On failure the thread keeps its mask.
    unsafe { libc::pthread_setaffinity_np(thread, size_of::<Mask>(), processors().mask.0.as_ptr().cast()) };
}
