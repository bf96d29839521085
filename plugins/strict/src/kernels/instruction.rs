//! Decides from an x86-64 instruction whether its result depends on the memory that it accesses.

use yaxpeax_x86::long_mode::{self, InstDecoder, Opcode, Operand};

pub const MAX_BYTES: usize = 15;

/// This much poison proves that a scalar is unwritten.
pub const SCALAR_BYTES: usize = 4;
/// A narrow value may equal the poison by chance with padding after it, and a vector may begin with padding.
const CAUTIOUS_BYTES: usize = 16;

pub struct Instruction(long_mode::Instruction);

impl Instruction {
    /// It does not allocate, so a signal handler may call it.
    pub fn decode(code: &[u8]) -> Self {
        Self(InstDecoder::default().decode_slice(code).unwrap_or_else(|_| long_mode::Instruction::invalid()))
    }

    /// For an instruction that writes memory: whether it also depends on the old value. `and` and `or` do not count,
    /// since they may be setting a bit-field.
    pub fn accumulates(&self) -> bool {
        use Opcode::{ADD, CMPXCHG, DEC, INC, SUB, XADD, XOR};
        matches!(self.0.opcode(), ADD | SUB | XOR | INC | DEC | XADD | CMPXCHG)
    }

    /// Whether it is an `and`, an `or` or a constant shift. One of these follows the load that sets a bit-field.
    pub fn masks(&self) -> bool {
        match self.0.opcode() {
            Opcode::AND | Opcode::OR => true,
            Opcode::SHL => !matches!(self.0.operand(1), Operand::Register { .. }),
            _ => false,
        }
    }

    /// How many bytes of poison prove that what it reads is unwritten.
    pub fn evidence_bytes(&self) -> usize {
        match (self.0.opcode(), self.0.mem_size().and_then(|size| size.bytes_size())) {
            // Structs are copied with these, padding included.
            (Opcode::MOV, Some(8)) | (Opcode::MOVS, _) => CAUTIOUS_BYTES,
            (_, Some(4..16)) => SCALAR_BYTES,
            _ => CAUTIOUS_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_in_memory_read_it_and_stores_do_not() {
        let accumulates = |code| Instruction::decode(code).accumulates();
        assert!(accumulates(&[0xf0, 0x48, 0x83, 0x00, 0x01]), "lock addq $1, (%rax)");
        assert!(accumulates(&[0xff, 0x07]), "incl (%rdi)");
        assert!(!accumulates(&[0x48, 0x89, 0x08]), "movq %rcx, (%rax)");
        assert!(!accumulates(&[0x80, 0x0f, 0x01]), "orb $1, (%rdi)");
    }

    #[test]
    fn only_constant_shifts_set_bit_fields() {
        let masks = |code| Instruction::decode(code).masks();
        assert!(masks(&[0x83, 0xe0, 0xf8]), "andl $-8, %eax");
        assert!(masks(&[0xc1, 0xe0, 0x03]), "shll $3, %eax");
        assert!(masks(&[0xd1, 0xe0]), "shll %eax");
        assert!(!masks(&[0xd3, 0xe0]), "shll %cl, %eax");
        assert!(!masks(&[0x01, 0xc8]), "addl %ecx, %eax");
    }

    #[test]
    fn narrow_and_vector_loads_need_more_evidence() {
        for (name, code, bytes) in [
            ("movl", &[0x8b, 0x00][..], SCALAR_BYTES),
            ("addq", &[0x48, 0x03, 0x00], SCALAR_BYTES),
            ("movsd", &[0xf2, 0x0f, 0x10, 0x00], SCALAR_BYTES),
            ("vmovsd", &[0xc5, 0xfb, 0x10, 0x00], SCALAR_BYTES),
            ("fldt", &[0xdb, 0x28], SCALAR_BYTES),
            ("movq", &[0x48, 0x8b, 0x00], CAUTIOUS_BYTES),
            ("rep movsl", &[0xf3, 0xa5], CAUTIOUS_BYTES),
            ("movb", &[0x8a, 0x00], CAUTIOUS_BYTES),
            ("movzwl", &[0x0f, 0xb7, 0x00], CAUTIOUS_BYTES),
            ("movups", &[0x0f, 0x10, 0x00], CAUTIOUS_BYTES),
            ("vmovups", &[0xc5, 0xfc, 0x10, 0x00], CAUTIOUS_BYTES),
            ("truncated", &[0x0f], CAUTIOUS_BYTES),
        ] {
            assert_eq!(Instruction::decode(code).evidence_bytes(), bytes, "{name}");
        }
    }
}
