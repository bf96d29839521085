//! The registers of a thread that a signal has interrupted.

use std::ffi::c_void;

pub struct Context<'a>(&'a mut libc::mcontext_t);

impl Context<'_> {
    /// # Safety
    /// `context` is the third argument of a running signal handler.
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: a handler's third argument points to a `ucontext_t`, which lives until the handler returns.
        Self(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext })
    }
}

#[cfg(target_arch = "x86_64")]
impl Context<'_> {
    pub fn instruction(&self) -> usize {
        self.0.gregs[libc::REG_RIP as usize] as usize
    }

    pub fn jump(&mut self, address: usize) {
        self.0.gregs[libc::REG_RIP as usize] = address as i64;
    }

    pub fn is_write(&self) -> bool {
        self.0.gregs[libc::REG_ERR as usize] & 2 != 0
    }
}

#[cfg(target_arch = "aarch64")]
impl Context<'_> {
    pub fn instruction(&self) -> usize {
        self.0.pc as usize
    }

    pub fn jump(&mut self, address: usize) {
        self.0.pc = address as u64;
    }

    /// Among loads and stores, bit 22 marks the loads.
    pub fn is_write(&self) -> bool {
        // SAFETY: the instruction was fetched, as it faulted on its data.
        self.0.fault_address != self.0.pc && unsafe { (self.0.pc as *const u32).read() } & 1 << 22 == 0
    }
}

/// Here a fault is only reported.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Context<'_> {
    pub fn instruction(&self) -> usize {
        let _ = &self.0;
        usize::MAX
    }

    pub fn jump(&mut self, _: usize) {}

    pub fn is_write(&self) -> bool {
        false
    }
}
