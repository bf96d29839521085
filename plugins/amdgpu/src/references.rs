//! Which of a code object's functions and variables lead to its RPC client.
//!
//! The linker keeps no call graph. But code can form an address in only one way: it reads the program counter and adds
//! a constant. Each address in data has a dynamic relocation.

use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, Relocation, RelocationTarget, SectionKind,
    SymbolKind, read::elf::ElfFile64,
};
use omptarget_gpu::{CallGraph, rpc};
use std::{
    collections::{BTreeMap, HashSet},
    ffi::CStr,
};

type File<'a> = ElfFile64<'a, Endianness>;

const WORD: usize = size_of::<u32>();
/// How the names of the processors begin that have the encodings below.
const PROCESSORS: [&str; 4] = ["gfx9", "gfx10", "gfx11", "gfx120"];
/// The register that an instruction writes.
const DESTINATION: u32 = 0x7f << 16;
/// `s_getpc_b64` on gfx9, on gfx10, and from gfx11 on.
const READ_COUNTER: [u32; 3] = [0xbe80_1c00, 0xbe80_1f00, 0xbe80_4700];
/// `s_add_u32` of a constant, which is the next word, and of the register in the low byte.
const ADD_CONSTANT: u32 = 0x8000_ff00;
/// The most words between the two. Only gfx12 has any.
const MOST_BETWEEN: usize = 2;
/// Stands for each address that is not understood.
const UNKNOWN: u64 = u64::MAX;

/// The addresses that the code at `start` forms.
fn addresses_in(start: u64, code: &[u8]) -> Vec<u64> {
    let words: Vec<_> = code.as_chunks::<WORD>().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let reads = words.iter().enumerate().filter(|(_, word)| READ_COUNTER.contains(&(*word & !DESTINATION)));
    let address = |(index, read): (usize, &u32)| {
        let (add, next) = (ADD_CONSTANT | read & DESTINATION | (read & DESTINATION) >> 16, index + 1);
        let sum = words[next..].windows(2).take(MOST_BETWEEN + 1).find(|pair| pair[0] == add);
        sum.map_or(UNKNOWN, |pair| start.wrapping_add((next * WORD) as u64).wrapping_add(pair[1] as i32 as u64))
    };
    reads.map(address).collect()
}

fn target(file: &File<'_>, relocation: &Relocation) -> Option<u64> {
    let base = match relocation.target() {
        RelocationTarget::Symbol(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.address(),
        _ => 0,
    };
    Some(base.wrapping_add_signed(relocation.addend()))
}

/// The names of the functions that may reach the client other than by a call through a pointer. `None` if the image
/// does not tell, as when it is stripped or has instructions of another encoding.
pub(crate) fn reaching_client<'a>(image: &'a [u8], processor: &str) -> Option<HashSet<&'a [u8]>> {
    PROCESSORS.iter().find(|start| processor.starts_with(*start))?;
    let file = File::parse(image).ok().filter(|file| file.symbol_table().is_some())?;
    let symbols = || file.symbols().filter(|symbol| symbol.size() > 0);
    let sizes: BTreeMap<_, _> = symbols().map(|symbol| (symbol.address(), symbol.size())).collect();
    let holder = |address: u64| {
        sizes.range(..=address).next_back().filter(|&(start, size)| address - start < *size).map(|(&start, _)| start)
    };
    let is_code = |address: u64| {
        let mut code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        code.any(|section| address.wrapping_sub(section.address()) < section.size())
    };
    // A symbol goes by its start. Other data, such as a slot of the global offset table, goes by its own address.
    let node = |address| holder(address).unwrap_or_else(|| if is_code(address) { UNKNOWN } else { address });

    let mut graph = CallGraph::default();
    let functions = || symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    for function in functions() {
        let section = file.section_by_index(function.section_index()?).ok()?;
        let code = section.data_range(function.address(), function.size()).ok()??;
        addresses_in(function.address(), code).into_iter().for_each(|to| graph.add(function.address(), node(to)));
    }
    let address_of = |name: &CStr| Some(file.symbol_by_name_bytes(name.to_bytes())?.address());
    let (mut client, pointer) = (address_of(rpc::CLIENT), address_of(rpc::CLIENT_POINTER));
    for (place, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let to = node(target(&file, &relocation)?);
        graph.add(node(place), to);
        client = client.or((Some(place) == pointer).then_some(to));
    }
    let found = graph.reaching([client?, UNKNOWN]);
    let names =
        functions().filter(|function| found.contains(&function.address())).map(|function| function.name_bytes());
    names.collect::<Result<_, _>>().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(words: &[u32]) -> Vec<u64> {
        addresses_in(0x1000, object::bytes_of_slice(words))
    }

    #[test]
    fn each_generations_sequence_is_read() {
        // From llvm-mc, with s[4:5], for gfx90a, gfx1030, gfx1100 and gfx1200.
        assert_eq!(addresses(&[0xbe84_1c00, 0x8004_ff04, 0x20]), [0x1024]);
        assert_eq!(addresses(&[0, 0xbe84_1f00, 0x8004_ff04, -0x108i32 as u32]), [0xf00]);
        assert_eq!(addresses(&[0xbe84_4700, 0x8004_ff04, 0x20]), [0x1024]);
        assert_eq!(addresses(&[0xbe84_4700, 0xbf88_fffe, 0xbe85_0f05, 0x8004_ff04, 0x20]), [0x1024]);
    }

    #[test]
    fn any_other_use_of_the_counter_may_lead_anywhere() {
        for rest in [&[][..], &[0x8004_ff04], &[0x8006_ff06, 0x20], &[0, 0, 0, 0x8004_ff04, 0x20]] {
            assert_eq!(addresses(&[&[0xbe84_1c00], rest].concat()), [UNKNOWN]);
        }
    }
}
