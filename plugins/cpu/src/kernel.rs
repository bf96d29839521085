//! A kernel, and its launch.

use crate::{
    call::call,
    runtime::{Clauses, Imports, Program},
};
use omptarget_sdk::{Error, Launch, Result, ffi, support::message};
use smallvec::SmallVec;
use std::{ffi::CStr, ptr, sync::Arc};

pub struct Kernel {
    name: Box<str>,
    address: usize,
    program: Arc<Program>,
    is_flang: bool,
}

impl Kernel {
    pub(crate) fn new(name: &CStr, address: usize, program: Arc<Program>, is_flang: bool) -> Self {
        Self { name: name.to_string_lossy().into(), address, program, is_flang }
    }

    /// It prints the counts of the clauses. Without a clause, the device runtime chooses the count later.
    #[cold]
    pub fn print_launch(&self, device_number: i32, teams: [u32; 3], threads: [u32; 3]) {
        let [teams, threads] = [teams, threads].map(|counts| counts.map(|count| count.max(1)));
        message::launch(device_number, &self.name, teams, threads, "Generic");
    }

    /// Runs the kernel to its end.
    ///
    /// # Safety
    /// Its module is loaded, and the arguments are those that its compiler expects.
    // Inlining this and `Cpu::launch` saves 39 instructions a launch.
    #[inline(always)]
    pub unsafe fn launch(&self, launch: Launch<'_>) -> Result<()> {
        let takes_array = self.takes_array(&launch)?;
        let (address, arguments) = (self.address, &*launch.arguments);
        // SAFETY: the module is loaded by this function's contract, and `takes_array` picks the kernel's convention.
        let kernel =
            || unsafe { if takes_array { call_with_array(address, arguments) } else { call(address, arguments) } };
        self.program.launch(Clauses::of(&launch, self.is_flang), self.is_flang.then_some(address), kernel)
    }

    /// Like `launch`, in a process that has an [`Observer`](crate::Observer).
    ///
    /// # Safety
    /// As for `launch`.
    pub unsafe fn launch_observed(&self, launch: Launch<'_>) -> Result<()> {
        let (takes_array, arguments) = (self.takes_array(&launch)?, &*launch.arguments);
        // SAFETY: as in `launch`. The observer's copy of a function takes the same arguments.
        let kernel = |address| unsafe {
            if takes_array { call_with_array(address, arguments) } else { call(address, arguments) }
        };
        self.program.launch_observed(Clauses::of(&launch, self.is_flang), self.address, self.is_flang, &kernel)
    }

    #[inline]
    fn takes_array(&self, launch: &Launch<'_>) -> Result<bool> {
        if launch.packed_bytes != 0 {
            return Err(Error::new(
                "a CPU device cannot run a kernel-language launch, which does not tell its arguments' types",
            ));
        }
        // Flang 23 launches as Clang 23 does, but its kernels still take separate arguments.
        Ok(launch.flags & ffi::TGT_LAUNCH_ARGUMENT_ARRAY != 0 && !self.is_flang)
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// What its image uses.
    pub fn imports(&self) -> &Imports {
        self.program.imports()
    }
}

/// # Safety
/// `kernel` takes an array of pointers to these arguments.
#[inline(never)]
unsafe fn call_with_array(kernel: usize, arguments: &[u64]) {
    let pointers: SmallVec<[*const u64; 32]> = arguments.iter().map(ptr::from_ref).collect();
    // SAFETY: the array is the kernel's one argument, and outlasts the call.
    unsafe { call(kernel, &[pointers.as_ptr() as u64]) }
}
