//! A kernel, and its launch.

use crate::{
    call::call,
    flang,
    initial_thread::{self, Needs},
    reach::Code,
};
use omptarget_sdk::{Error, Launch, Result, ffi, support::message};
use smallvec::SmallVec;
use std::{
    ffi::CStr,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

pub struct Kernel {
    name: Box<str>,
    address: usize,
    code: Arc<Code>,
    /// One of the constants below. Most kernels of a large program never run, so the first launch finds out.
    kind: AtomicU8,
    is_flangs: bool,
    needs: Needs,
}

const UNKNOWN: u8 = 0;
const RUNS_ON_ANY_THREAD: u8 = 1;
const NEEDS_INITIAL_THREAD: u8 = 2;

impl Kernel {
    pub(crate) fn new(name: &CStr, address: usize, code: Arc<Code>, is_flangs: bool, needs: Needs) -> Self {
        Self { name: name.to_string_lossy().into(), address, code, kind: AtomicU8::new(UNKNOWN), is_flangs, needs }
    }

    /// The counts are the clauses': libomp chooses where there is none.
    #[cold]
    pub(crate) fn announce(&self, device_number: i32, teams: [u32; 3], threads: [u32; 3]) {
        let [teams, threads] = [teams, threads].map(|counts| counts.map(|count| count.max(1)));
        message::launch(device_number, &self.name, teams, threads, "Generic");
    }

    /// Runs the kernel to its end.
    ///
    /// # Safety
    /// Its module is loaded, and the arguments are those that its compiler expects.
    #[inline(always)]
    pub unsafe fn launch(&self, launch: Launch<'_>) -> Result<()> {
        let is_plain = !self.is_flangs && launch.packed_bytes == 0;
        // SAFETY: the same contract.
        unsafe {
            if is_plain && self.kind.load(Ordering::Relaxed) == RUNS_ON_ANY_THREAD {
                self.call(launch.flags, launch.arguments);
                return Ok(());
            }
            self.launch_with_care(launch)
        }
    }

    /// # Safety
    /// As for `launch`.
    #[inline(never)]
    unsafe fn launch_with_care(&self, launch: Launch<'_>) -> Result<()> {
        if launch.packed_bytes != 0 {
            return Err(Error::new(
                "a CPU device cannot run a kernel-language launch, which does not tell its arguments' types",
            ));
        }
        // SAFETY: the caller's duty.
        let call = || unsafe { self.call(launch.flags, launch.arguments) };
        // Clang's kernels ask libomp for their own teams and threads, even those of `ompx_bare`.
        let run = || if self.is_flangs { flang::run_teams(&launch, &call) } else { call() };
        // SAFETY: the module is loaded.
        if unsafe { self.runs_on_any_thread() } {
            run();
            return Ok(());
        }
        initial_thread::run(self.needs, &run)
    }

    /// # Safety
    /// The kernel's module is loaded.
    pub(crate) unsafe fn runs_on_any_thread(&self) -> bool {
        if self.kind.load(Ordering::Relaxed) == UNKNOWN {
            // SAFETY: the caller's duty.
            let avoids_libomp = unsafe { self.code.avoids_libomp(self.address) };
            self.kind.store(if avoids_libomp { RUNS_ON_ANY_THREAD } else { NEEDS_INITIAL_THREAD }, Ordering::Relaxed);
        }
        self.kind.load(Ordering::Relaxed) == RUNS_ON_ANY_THREAD
    }

    /// # Safety
    /// As for `launch`.
    #[inline(always)]
    unsafe fn call(&self, flags: u32, arguments: &[u64]) {
        // SAFETY: the caller's duty.
        unsafe {
            if flags & ffi::TGT_LAUNCH_ARGUMENT_ARRAY == 0 {
                call(self.address, arguments);
            } else {
                call_with_array(self.address, arguments);
            }
        }
    }
}

/// # Safety
/// `kernel` takes an array of pointers to these arguments.
#[inline(never)]
unsafe fn call_with_array(kernel: usize, arguments: &[u64]) {
    let pointers: SmallVec<[*const u64; 32]> = arguments.iter().map(ptr::from_ref).collect();
    // SAFETY: the caller's duty.
    unsafe { call(kernel, &[pointers.as_ptr() as u64]) }
}
