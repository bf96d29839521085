//! The table that instrumented code consults before each access, and the way from that code into Rust.

use super::site::Site;
use std::{cell::Cell, mem::offset_of, ops::Range, ptr};

/// Sites share slots once an image has more than this many. Reads take the even slots and writes the odd ones, so a
/// range that is safe for one site of a slot is safe for the others.
pub const SLOTS: usize = 512;
/// After this many indirect jumps and calls, a thread's further ones lead to the image's own code.
const MAX_LOOKUPS: u64 = 4096;

/// A site, as instrumented code passes it.
pub struct Probe {
    pub site: Site,
    pub slot: usize,
}

/// Added to a probe's address for the call that follows its instruction.
pub const AFTER: usize = 1;

/// Each team and thread has its own, so what is checked does not depend on timing.
#[repr(C)]
pub struct Filter {
    pub lookups_left: Cell<u64>,
    /// The lowest and the highest address at which a slot's sites need no call.
    ranges: [Cell<[usize; 2]>; SLOTS],
    calls: [Cell<u16>; SLOTS],
}

thread_local! {
    static CURRENT: Cell<*const Filter> = const { Cell::new(ptr::null()) };
}

impl Filter {
    pub const LOOKUPS_LEFT: usize = offset_of!(Self, lookups_left);

    pub fn offset_of_range(slot: usize) -> usize {
        offset_of!(Self, ranges) + slot * size_of::<[usize; 2]>()
    }

    pub fn new() -> Box<Self> {
        Box::new(Self {
            lookups_left: Cell::new(MAX_LOOKUPS),
            ranges: [const { Cell::new([0; 2]) }; SLOTS],
            calls: [const { Cell::new(0) }; SLOTS],
        })
    }

    /// Makes it this thread's filter while `work` runs.
    pub fn apply(&self, work: impl FnOnce()) {
        let outer = CURRENT.replace(self);
        work();
        CURRENT.set(outer);
    }

    /// Counts a call, and gives the number of those before it.
    pub fn count(&self, probe: &Probe) -> u16 {
        let calls = &self.calls[probe.slot];
        calls.replace(calls.get().saturating_add(1))
    }

    /// Spares the calls for accesses that lie within the bytes.
    pub fn pass(&self, probe: &Probe, bytes: Range<usize>) {
        self.ranges[probe.slot].set([bytes.start, bytes.end.saturating_sub(probe.site.width)]);
    }

    pub fn clear(&self) {
        self.ranges.iter().for_each(|range| range.set([0; 2]));
        self.calls.iter().for_each(|calls| calls.set(0));
    }
}

/// What instrumented code needs to reach the filter and Rust.
#[derive(Clone, Copy)]
pub struct Linkage {
    /// The pointer to the filter, from the base of the `fs` segment. In an executable it is the same for every thread.
    pub filter_offset: i32,
    /// It takes an address in `rcx`, and in `rdx` a probe or 0. It keeps every register but `rdx` and the flags.
    pub hook: usize,
}

#[cfg(not(target_arch = "x86_64"))]
pub fn linkage() -> Option<Linkage> {
    None
}

#[cfg(target_arch = "x86_64")]
pub fn linkage() -> Option<Linkage> {
    let base: usize;
    // SAFETY: by the ABI, the first word of the `fs` segment is its own address.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) base, options(nostack, readonly)) };
    let filter_offset = (CURRENT.with(ptr::from_ref) as isize - base as isize).try_into().ok()?;
    is_x86_feature_detected!("xsave").then_some(Linkage { filter_offset, hook: hook as *const () as usize })
}

/// # Safety
/// Only instrumented code calls it, with the red zone stepped over.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn hook() {
    /// The SSE, AVX and AVX-512 state, which the C library's string functions change.
    const VECTOR_STATE: u32 = 0xe6;
    const STATE_BYTES: usize = 2688;
    std::arch::naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        ".irp register, rax, rcx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "sub rsp, {bytes}",
        "and rsp, -64",
        "mov rdi, rcx",
        "mov rsi, rdx",
        "xor edx, edx",
        // `xrstor` refuses a header with stray bits.
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rsp + 512 + 8 * \\word], rdx",
        ".endr",
        "mov eax, {state}",
        "xsave [rsp]",
        "call {on_call}",
        "mov rsi, rax",
        "xor edx, edx",
        "mov eax, {state}",
        "xrstor [rsp]",
        "mov rdx, rsi",
        "lea rsp, [rbp - 64]",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rcx, rax, rbp",
        "pop \\register",
        ".endr",
        "ret",
        bytes = const STATE_BYTES,
        state = const VECTOR_STATE,
        on_call = sym super::on_call,
    )
}
