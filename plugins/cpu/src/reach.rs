//! Proves that a kernel cannot reach libomp. Such a kernel cannot tell which thread runs it, so any thread may.
//!
//! The proof follows every path through the machine code, and gives up at whatever it cannot follow.

use crate::bindings::without_fortran_suffix;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    slice,
};

/// A kernel longer than this runs for so long that its thread no longer matters.
const MOST_INSTRUCTIONS: usize = 20_000;

/// What a slot of the global offset table leads to.
#[derive(Clone, Copy)]
pub enum Callee {
    /// A function of the image, by its address.
    Own(usize),
    /// A function that neither uses OpenMP nor calls back.
    Harmless,
}

/// An image's machine code. Addresses count from `base`.
#[derive(Default)]
pub struct Code {
    pub base: usize,
    pub segments: Vec<Range<usize>>,
    /// The slots that are not here may lead anywhere.
    pub slots: BTreeMap<usize, Callee>,
}

/// `library` is the one that the image's version records name for the import.
pub fn is_harmless(name: &[u8], library: Option<&[u8]>) -> bool {
    const NAMES: &[&str] = &[
        "memcpy",
        "memmove",
        "memset",
        "memcmp",
        "bcmp",
        "__stack_chk_fail",
        "omp_get_device_num",
        "omp_is_initial_device",
        "__kmpc_target_init",
        "__kmpc_target_deinit",
    ];
    library == Some(b"libm.so.6") || NAMES.iter().any(|harmless| harmless.as_bytes() == without_fortran_suffix(name))
}

/// Where an instruction may go on.
struct Flow {
    next: Option<usize>,
    target: Option<usize>,
    /// The slot that holds a further target.
    slot: Option<usize>,
}

impl Code {
    /// # Safety
    /// The image is loaded at `base`.
    pub unsafe fn avoids_libomp(&self, function: usize) -> bool {
        let (mut pending, mut seen) = (vec![function.wrapping_sub(self.base)], BTreeSet::new());
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let Some(segment) = self.segments.iter().find(|segment| segment.contains(&address)) else { return false };
            // SAFETY: the segment is loaded, readable and never written.
            let bytes = unsafe { slice::from_raw_parts((self.base + address) as *const u8, segment.end - address) };
            let Some(flow) = decode(bytes, address).filter(|_| seen.len() <= MOST_INSTRUCTIONS) else { return false };
            match flow.slot.map(|slot| self.slots.get(&slot)) {
                Some(None) => return false,
                Some(Some(&Callee::Own(callee))) => pending.push(callee),
                Some(Some(Callee::Harmless)) | None => {}
            }
            pending.extend(flow.next.into_iter().chain(flow.target));
        }
        true
    }
}

#[cfg(target_arch = "x86_64")]
fn decode(bytes: &[u8], address: usize) -> Option<Flow> {
    use yaxpeax_arch::LengthedInstruction;
    use yaxpeax_x86::long_mode::{InstDecoder, Opcode, Opcode::*, Operand, RegSpec};

    let instruction = InstDecoder::default().decode_slice(bytes).ok()?;
    let end = address + instruction.len().to_const() as usize;
    let relative = |offset: i32| Some(end.wrapping_add_signed(offset as isize));
    let branch = |next| match instruction.operand(0) {
        Operand::ImmediateI8 { imm } => Some(Flow { next, target: relative(imm.into()), slot: None }),
        Operand::ImmediateI32 { imm } => Some(Flow { next, target: relative(imm), slot: None }),
        Operand::Disp { base: RegSpec::RIP, disp } => Some(Flow { next, target: None, slot: relative(disp) }),
        _ => None,
    };
    match instruction.opcode() {
        RETURN | UD2 => Some(Flow { next: None, target: None, slot: None }),
        JMP => branch(None),
        CALL | LOOP | LOOPZ | LOOPNZ | JRCXZ | JECXZ | XBEGIN => branch(Some(end)),
        opcode if Opcode::is_jcc(&opcode) => branch(Some(end)),
        // LFENCE marks a retpoline, which makes an indirect call out of a return.
        CALLF | JMPF | RETF | IRET | IRETD | IRETQ | UIRET | LFENCE => None,
        _ => Some(Flow { next: Some(end), target: None, slot: None }),
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn decode(_bytes: &[u8], _address: usize) -> Option<Flow> {
    None
}
