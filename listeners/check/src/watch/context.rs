//! The registers of a thread that a signal has interrupted.

use super::pages;
use crate::signals;
use iced_x86::{Decoder, Instruction, Mnemonic, Register};
use std::{
    arch::x86_64::__cpuid_count,
    ffi::c_void,
    slice,
    sync::{LazyLock, atomic::Ordering::Relaxed},
};

const MAX_INSTRUCTION_BYTES: usize = 15;
const SYSTEM_CALL_BYTES: i64 = 2;
/// The number of PKRU among the parts of the processor's saved state.
const PKRU: u32 = 9;
/// Where that state says which parts it has.
const PRESENT_PARTS_OFFSET: usize = 512;

// SAFETY: every x86-64 processor has the instruction.
#[allow(unused_unsafe, reason = "it is safe in newer releases of Rust")]
static PKRU_OFFSET: LazyLock<usize> = LazyLock::new(|| unsafe { __cpuid_count(0xd, PKRU) }.ebx as usize);

/// Does the set-up that a signal handler must not.
pub fn prepare() {
    LazyLock::force(&PKRU_OFFSET);
    let _ = Decoder::new(64, &[], 0);
}

pub struct Context<'a>(&'a mut libc::ucontext_t);

impl Context<'_> {
    /// # Safety
    /// `context` is the third argument of a running signal handler.
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: a handler's third argument points to a `ucontext_t`, which lives until the handler returns.
        Self(unsafe { &mut *context.cast() })
    }

    fn register(&self, register: i32) -> usize {
        self.0.uc_mcontext.gregs[register as usize] as usize
    }

    pub fn instruction(&self) -> usize {
        self.register(libc::REG_RIP)
    }

    pub fn is_write(&self) -> bool {
        self.register(libc::REG_ERR) & 2 != 0
    }

    /// How many bytes the faulting instruction certainly reads. The C library compares more than it is given.
    pub fn bytes_read(&self, is_in_c_library: bool) -> usize {
        use Mnemonic::*;
        // SAFETY: the thread was running the instruction, and the decoder reads no further than its end.
        let code = unsafe { slice::from_raw_parts(self.instruction() as *const u8, MAX_INSTRUCTION_BYTES) };
        let instruction: Instruction = Decoder::new(64, code, 0).decode();
        let width = instruction.memory_size().size();
        match instruction.mnemonic() {
            Add | Sub | Inc | Dec | And | Or | Xor | Xadd => width,
            _ if self.is_write() => 0,
            _ if instruction.has_rep_prefix() && instruction.is_string_instruction() => {
                width * self.register(libc::REG_RCX)
            }
            Mov | Movups | Movaps | Movdqu | Movdqa | Vmovdqu | Vmovdqa | Vmovdqu64 | Vmovdqa64 => width,
            _ if is_in_c_library || instruction.op_mask() != Register::None => 1,
            _ => width,
        }
    }

    pub fn set_stepping(&mut self, is_stepping: bool) {
        const TRAP_FLAG: i64 = 0x100;
        let flags = &mut self.0.uc_mcontext.gregs[libc::REG_EFL as usize];
        *flags = if is_stepping { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }

    /// Whether the thread is denied the watched pages when it goes on. Call it last.
    pub fn resume_closed(&mut self, is_closed: bool) {
        let deny = pages::DENY.load(Relaxed);
        if deny == 0 {
            return pages::set_closed(is_closed);
        }
        let state = self.0.uc_mcontext.fpregs.cast::<u8>();
        // SAFETY: where there are keys, the system saves the state in the processor's standard layout, with PKRU.
        unsafe {
            let (parts, rights) =
                (state.add(PRESENT_PARTS_OFFSET).cast::<u64>(), state.add(*PKRU_OFFSET).cast::<u32>());
            let old = if *parts & 1 << PKRU == 0 { 0 } else { *rights };
            *rights = if is_closed { old | deny } else { old & !deny };
            *parts |= 1 << PKRU;
        }
    }

    /// The number and the arguments of the system call that has been intercepted.
    pub fn system_call(&self) -> (i64, [usize; 6]) {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};
        (
            self.register(REG_RAX) as i64,
            [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(|it| self.register(it)),
        )
    }

    /// Makes that call in the thread's place, and under its signal mask.
    ///
    /// # Safety
    /// It does the same from a signal handler.
    pub unsafe fn make_system_call(&mut self) {
        let (number, [a, b, c, d, e, f]) = self.system_call();
        let own_mask = signals::swap_blocked(self.blocked_signals());
        // SAFETY: the program has asked for the call.
        self.0.uc_mcontext.gregs[libc::REG_RAX as usize] = match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
            -1 => -i64::from(std::io::Error::last_os_error().raw_os_error().unwrap_or(0)),
            result => result,
        };
        *signals::bits(&mut self.0.uc_sigmask) = signals::swap_blocked(own_mask);
    }

    /// Lets the thread make that call itself.
    pub fn repeat_system_call(&mut self) {
        self.0.uc_mcontext.gregs[libc::REG_RIP as usize] -= SYSTEM_CALL_BYTES;
    }

    pub fn blocked_signals(&mut self) -> u64 {
        *signals::bits(&mut self.0.uc_sigmask)
    }
}
