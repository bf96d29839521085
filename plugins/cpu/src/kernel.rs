//! A kernel, and its launch.

use crate::{
    call::call,
    flang,
    initial_thread::{self, Needs},
};
use omptarget_sdk::{Error, Launch, Result, ffi, support::message};
use smallvec::SmallVec;
use std::{ffi::CStr, ops::Range, ptr};

pub struct Kernel {
    name: Box<str>,
    address: usize,
    /// The segment that holds it.
    _code: Range<usize>,
    is_flangs: bool,
    needs: Needs,
}

impl Kernel {
    pub(crate) fn new(name: &CStr, address: usize, code: Range<usize>, is_flangs: bool, needs: Needs) -> Self {
        Self { name: name.to_string_lossy().into(), address, _code: code, is_flangs, needs }
    }

    /// The counts are the clauses': libomp chooses where there is none.
    #[cold]
    pub(crate) fn announce(&self, device_number: i32, teams: [u32; 3], threads: [u32; 3]) {
        let [teams, threads] = [teams, threads].map(|counts| counts.map(|count| count.max(1).to_string()).join(","));
        let name = &self.name;
        message::device_info(
            device_number,
            format_args!("Launching kernel {name} with [{teams}] blocks and [{threads}] threads in Generic mode"),
        );
    }

    /// Runs the kernel to its end.
    ///
    /// # Safety
    /// Its module is loaded, and the arguments are those that its compiler expects.
    #[inline]
    pub unsafe fn launch(&self, launch: Launch<'_>) -> Result<()> {
        if launch.packed_bytes != 0 {
            return Err(Error::new(
                "a CPU device cannot run a kernel-language launch, which does not tell its arguments' types",
            ));
        }
        // SAFETY: the caller's duty.
        let run = || unsafe {
            if launch.flags & ffi::TGT_LAUNCH_ARGUMENT_ARRAY == 0 {
                call(self.address, launch.arguments);
            } else {
                call_with_array(self.address, launch.arguments);
            }
        };
        if self.is_flangs {
            return initial_thread::run(self.needs, &|| flang::run_teams(&launch, &run));
        }
        // Clang's kernels ask libomp for their own teams and threads, even those of `ompx_bare`.
        initial_thread::run(self.needs, &run)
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
