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
    // SAFETY: the caller's duty.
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
