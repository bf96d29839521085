//! The little that must be known of an x86-64 instruction to tell whether it depends on the bytes that it touches.

/// No instruction is longer.
pub const LONGEST: usize = 15;

pub const SCALAR_BYTES: usize = 4;
/// A narrow value may equal the poison by chance with padding after it, and a vector may begin with padding.
const CAUTIOUS_BYTES: usize = 16;

/// The prefixes that matter, and the bytes from the opcode on.
struct Split<'a> {
    is_narrow: bool,
    is_wide: bool,
    is_scalar: bool,
    rest: &'a [u8],
}

fn split(code: &[u8]) -> Split<'_> {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
    let is_wide = matches!(prefixes.last(), Some(0x48..=0x4f));
    Split {
        is_wide,
        is_narrow: prefixes.contains(&0x66),
        is_scalar: prefixes.contains(&0xf2) || prefixes.contains(&0xf3),
        rest,
    }
}

/// The three bits of a ModRM byte that extend the opcode.
fn extension(modrm: u8) -> u8 {
    modrm >> 3 & 7
}

/// Whether an instruction that writes memory adds to what was there. `and` and `or` may be setting bit-fields.
pub fn accumulates(code: &[u8]) -> bool {
    match *split(code).rest {
        [0x00 | 0x01 | 0x28 | 0x29 | 0x30 | 0x31, ..] | [0x0f, 0xb0 | 0xb1 | 0xc0 | 0xc1, ..] => true,
        [0x80 | 0x81 | 0x83, modrm, ..] => matches!(extension(modrm), 0 | 5 | 6),
        [0xfe | 0xff, modrm, ..] => extension(modrm) < 2,
        _ => false,
    }
}

/// Whether it is an `and`, an `or` or a shift, with which a compiler goes on after loading a bit-field to set it.
pub fn masks(code: &[u8]) -> bool {
    match *split(code).rest {
        [0x08..=0x0d | 0x20..=0x25, ..] => true,
        [0x80 | 0x81 | 0x83, modrm, ..] => matches!(extension(modrm), 1 | 4),
        [0xc0 | 0xc1 | 0xd0 | 0xd1, modrm, ..] => extension(modrm) == 4,
        _ => false,
    }
}

/// How many bytes of poison show that what it reads is unwritten.
pub fn evidence_bytes(code: &[u8]) -> usize {
    let Split { is_narrow, is_wide, is_scalar, rest } = split(code);
    match *rest {
        [0x0f, 0x6f | 0xb0 | 0xb6 | 0xb7 | 0xbe | 0xbf | 0xc0, ..] => CAUTIOUS_BYTES,
        [0x0f, ..] if is_scalar => SCALAR_BYTES,
        [0x0f, 0x10 | 0x28, ..] => CAUTIOUS_BYTES,
        [0x0f, 0x2e | 0x2f | 0x6e, ..] => SCALAR_BYTES,
        _ if is_narrow => CAUTIOUS_BYTES,
        // Structs are copied with it.
        [0x8b, ..] if is_wide => CAUTIOUS_BYTES,
        // The VEX and EVEX forms, and string moves.
        [0x62 | 0xc4 | 0xc5 | 0xa4 | 0xa5, ..] => CAUTIOUS_BYTES,
        // Among the one-byte opcodes with an integer in memory, the even ones take a byte.
        [opcode @ (..0x40 | 0x80..0x8c | 0xf6 | 0xfe), ..] if opcode % 2 == 0 => CAUTIOUS_BYTES,
        _ => SCALAR_BYTES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_in_memory_read_it_and_stores_do_not() {
        assert!(accumulates(&[0xf0, 0x48, 0x83, 0x00, 0x01]), "lock addq $1, (%rax)");
        assert!(accumulates(&[0xff, 0x07]), "incl (%rdi)");
        assert!(!accumulates(&[0x48, 0x89, 0x08]), "movq %rcx, (%rax)");
        assert!(!accumulates(&[0x80, 0x0f, 0x01]), "orb $1, (%rdi)");
    }

    #[test]
    fn narrow_and_vector_loads_need_more_evidence() {
        assert_eq!(evidence_bytes(&[0x8b, 0x00]), SCALAR_BYTES, "movl");
        assert_eq!(evidence_bytes(&[0xf2, 0x0f, 0x10, 0x00]), SCALAR_BYTES, "movsd");
        assert_eq!(evidence_bytes(&[0x8a, 0x00]), CAUTIOUS_BYTES, "movb");
        assert_eq!(evidence_bytes(&[0x0f, 0xb7, 0x00]), CAUTIOUS_BYTES, "movzwl");
        assert_eq!(evidence_bytes(&[0x0f, 0x10, 0x00]), CAUTIOUS_BYTES, "movups");
    }
}
