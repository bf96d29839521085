//! What an x86-64 instruction does to the memory that it accesses.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

/// This much poison proves that a scalar is unwritten.
pub const SCALAR_BYTES: usize = 4;
/// A narrow value may equal the poison by chance with padding after it, and a vector may begin with padding.
const CAUTIOUS_BYTES: usize = 16;

/// An instruction with a memory operand.
#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub address: usize,
    pub width: usize,
    pub reads: bool,
    pub writes: bool,
    /// It is an atomic update.
    pub is_locked: bool,
    /// It is a plain load or store of a scalar, which is also what an atomic read or write compiles to.
    pub may_be_atomic: bool,
    /// How many bytes of poison prove that what it reads is unwritten. `None` if its result need not depend on them.
    pub evidence_bytes: Option<usize>,
}

impl Site {
    /// `None` unless it certainly accesses all of one operand, which is not thread-local.
    pub fn of(instruction: &Instruction, next: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Self> {
        use Mnemonic::*;
        let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
        let (reads, writes) = match factory.info(instruction).op_access(operand as u32) {
            OpAccess::Read => (true, false),
            OpAccess::Write => (false, true),
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
            _ => return None,
        };
        let (mnemonic, width) = (instruction.mnemonic(), instruction.memory_size().size());
        let is_masked = instruction.op_mask() != Register::None
            || matches!(mnemonic, Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq);
        if is_masked || !has_plain_address(instruction) || mnemonic == Pop || !(1..=64).contains(&width) {
            return None;
        }
        let is_locked = instruction.has_lock_prefix() || mnemonic == Xchg;
        // `and` and `or` in memory may be setting a bit-field, and so may a load that a mask follows.
        let needs_value = if writes {
            reads && matches!(mnemonic, Add | Sub | Xor | Inc | Dec | Xadd | Cmpxchg)
        } else {
            !masks(next)
        };
        let evidence_bytes = needs_value.then_some(match (mnemonic, width) {
            // Structs are copied with these, padding included.
            (Mov, 8) => CAUTIOUS_BYTES,
            (_, 4..16) => SCALAR_BYTES,
            _ => CAUTIOUS_BYTES,
        });
        let may_be_atomic = reads != writes && width <= size_of::<u64>();
        Some(Self {
            address: instruction.ip() as usize,
            width,
            reads,
            writes,
            is_locked,
            may_be_atomic,
            evidence_bytes,
        })
    }
}

/// Whether `lea` can compute the address of its memory operand.
pub fn has_plain_address(instruction: &Instruction) -> bool {
    let is_plain = |register: Register| register == Register::None || register == Register::RIP || register.is_gpr64();
    is_plain(instruction.memory_base())
        && is_plain(instruction.memory_index())
        && !matches!(instruction.memory_segment(), Register::FS | Register::GS)
}

/// Whether it is an `and`, an `or` or a constant shift. One of these follows the load that sets a bit-field.
fn masks(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::And | Mnemonic::Or => true,
        Mnemonic::Shl => instruction.op1_kind() != OpKind::Register,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::Decoder;

    fn site(code: &[u8]) -> Option<Site> {
        let mut decoder = Decoder::new(64, code, 0);
        Site::of(&decoder.decode(), &decoder.decode(), &mut InstructionInfoFactory::new())
    }

    #[test]
    fn narrow_and_vector_loads_need_more_evidence_and_masked_values_need_none() {
        let (scalar, cautious) = (Some(SCALAR_BYTES), Some(CAUTIOUS_BYTES));
        for (name, code, bytes) in [
            ("movl", &[0x8b, 0x00][..], scalar),
            ("addq", &[0x48, 0x03, 0x00], scalar),
            ("movsd", &[0xf2, 0x0f, 0x10, 0x00], scalar),
            ("vmovsd", &[0xc5, 0xfb, 0x10, 0x00], scalar),
            ("fldt", &[0xdb, 0x28], scalar),
            ("lock addq to memory", &[0xf0, 0x48, 0x83, 0x00, 0x01], scalar),
            ("incl", &[0xff, 0x07], scalar),
            ("movl, shll %cl", &[0x8b, 0x00, 0xd3, 0xe0], scalar),
            ("movq", &[0x48, 0x8b, 0x00], cautious),
            ("movb", &[0x8a, 0x00], cautious),
            ("movzwl", &[0x0f, 0xb7, 0x00], cautious),
            ("movups", &[0x0f, 0x10, 0x00], cautious),
            ("vmovups", &[0xc5, 0xfc, 0x10, 0x00], cautious),
            ("movq to memory", &[0x48, 0x89, 0x08], None),
            ("orb to memory", &[0x80, 0x0f, 0x01], None),
            ("movl, andl", &[0x8b, 0x00, 0x83, 0xe0, 0xf8], None),
            ("movl, shll $3", &[0x8b, 0x00, 0xc1, 0xe0, 0x03], None),
        ] {
            assert_eq!(site(code).map(|site| site.evidence_bytes), Some(bytes), "{name}");
        }
    }

    #[test]
    fn operands_that_may_not_be_accessed_are_no_sites() {
        for (name, code) in [
            ("leaq", &[0x48, 0x8d, 0x08][..]),
            ("nopl", &[0x0f, 0x1f, 0x00]),
            ("prefetcht0", &[0x0f, 0x18, 0x08]),
            ("vmaskmovps", &[0xc4, 0xe2, 0x75, 0x2c, 0x00]),
            ("vmovups {k1}", &[0x62, 0xf1, 0x7c, 0x49, 0x10, 0x00]),
            ("vgatherdps", &[0xc4, 0xe2, 0x6d, 0x92, 0x04, 0x88]),
            ("movq %fs:0", &[0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0]),
        ] {
            assert!(site(code).is_none(), "{name}");
        }
    }
}
