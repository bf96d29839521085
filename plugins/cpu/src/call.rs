//! Calls a function that takes any number of 64-bit integers.

use std::mem;

/// # Safety
/// `function` is a C function that takes these arguments, as integers or pointers.
#[inline]
pub unsafe fn call(function: usize, arguments: &[u64]) {
    macro_rules! direct {
        ($($argument:ident),*) => {
            mem::transmute::<usize, unsafe extern "C" fn($(direct!(@word $argument)),*)>(function)($($argument),*)
        };
        (@word $argument:ident) => { u64 };
    }
    // SAFETY: the function takes exactly these arguments by this function's contract, and each arm passes them all.
    unsafe {
        match *arguments {
            [] => direct!(),
            [a] => direct!(a),
            [a, b] => direct!(a, b),
            [a, b, c] => direct!(a, b, c),
            [a, b, c, d] => direct!(a, b, c, d),
            [a, b, c, d, e] => direct!(a, b, c, d, e),
            [a, b, c, d, e, f] => direct!(a, b, c, d, e, f),
            [a, b, c, d, e, f, g] => direct!(a, b, c, d, e, f, g),
            [a, b, c, d, e, f, g, h] => direct!(a, b, c, d, e, f, g, h),
            _ => with_stack(function, arguments.as_ptr(), arguments.len()),
        }
    }
}

/// Six arguments go in registers, and the rest on the stack, which is 16-byte aligned at the call.
///
/// # Safety
/// As for `call`, with more than eight arguments.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn with_stack(function: usize, arguments: *const u64, count: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rdi",
        "mov r10, rsi",
        "test dl, 1",
        "jz 2f",
        "push rax",
        "2:",
        "push qword ptr [r10 + 8 * rdx - 8]",
        "dec rdx",
        "cmp rdx, 6",
        "ja 2b",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]",
        "mov r8, [r10 + 32]",
        "mov r9, [r10 + 40]",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Eight arguments go in registers, and the rest on the stack, which is always 16-byte aligned.
///
/// # Safety
/// As for `call`, with more than eight arguments.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn with_stack(function: usize, arguments: *const u64, count: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x16, x0",
        "add x9, x2, #1",
        "and x9, x9, #~1",
        "sub sp, sp, x9, lsl #3",
        "2:",
        "subs x2, x2, #1",
        "ldr x9, [x1, x2, lsl #3]",
        "str x9, [sp, x2, lsl #3]",
        "b.ne 2b",
        "ldp x0, x1, [sp], #16",
        "ldp x2, x3, [sp], #16",
        "ldp x4, x5, [sp], #16",
        "ldp x6, x7, [sp], #16",
        "blr x16",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        "ret",
        ".cfi_endproc",
    )
}

/// Every argument has a place after the frame's header, and the first eight also go in registers. In ELFv1, which
/// big-endian systems use, a function pointer leads to a descriptor: the code's address, then its table of contents.
///
/// # Safety
/// As for `call`, with more than eight arguments.
#[cfg(target_arch = "powerpc64")]
#[inline(never)]
unsafe fn with_stack(function: usize, arguments: *const u64, count: usize) {
    const HAS_DESCRIPTORS: bool = cfg!(target_abi = "elfv1");
    const HEADER: usize = if HAS_DESCRIPTORS { 48 } else { 32 };
    // SAFETY: the block makes a whole frame below this one, and restores the stack and the table of contents.
    unsafe {
        std::arch::asm!(
            "stdux 1, 1, 5",
            "std 2, {header} - 8(1)",
            "mtctr 4",
            "addi 3, 3, -8",
            "addi 4, 1, {header} - 8",
            "2:",
            "ldu 0, 8(3)",
            "stdu 0, 8(4)",
            "bdnz 2b",
            ".irp register, 3, 4, 5, 6, 7, 8, 9, 10",
            "ld \\register, {header} + 8 * (\\register - 3)(1)",
            ".endr",
            ".if {has_descriptors}",
            "ld 2, 8(12)",
            "ld 12, 0(12)",
            ".endif",
            "mtctr 12",
            "bctrl",
            "ld 2, {header} - 8(1)",
            "ld 1, 0(1)",
            header = const HEADER,
            has_descriptors = const HAS_DESCRIPTORS as u8,
            in("r3") arguments,
            in("r4") count,
            in("r5") (HEADER + 8 * count).next_multiple_of(16).wrapping_neg(),
            in("r12") function,
            clobber_abi("C"),
        );
    }
}
