//! Which of an image's kernels may print, fail an assertion, or call the host's RPC server.
//!
//! The linker leaves a call graph in a cubin. Where that is missing or not understood, every kernel counts.

use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, SectionIndex, SymbolIndex, SymbolKind,
    read::elf::{ElfFile64, Rel, Rela, SectionHeader},
};
use omptarget_gpu::{CallGraph, rpc};
use std::collections::{HashMap, HashSet};

type Cubin<'a> = ElfFile64<'a, Endianness>;
type Name<'a> = &'a [u8];

/// The functions that the driver supplies and serves on the GPU alone. Any other may need the host.
const ON_DEVICE: [Name<'_>; 2] = [b"malloc", b"free"];
const PRINT: Name<'_> = b"vprintf";
const ASSERT: Name<'_> = b"__assertfail";
const RPC_CLIENT: Name<'_> = rpc::CLIENT.to_bytes();
/// LLVM 19's client has no known name, and this points at it.
const RPC_CLIENT_POINTER: Name<'_> = rpc::CLIENT_POINTER.to_bytes();
/// What the device runtime prints just before it traps. The fault then has its own message.
const RUNTIME_TEXTS: [&[u8]; 2] = [b"%s\0", b"Too many arguments in kmp_invoke_microtask, aborting execution.\n\0"];

/// `.nv.callgraph` holds four lists of pairs, each after a pair of 0 and one of these. The first of a pair is a
/// function's symbol. So is the second in the first and the last list. In the others it is a prototype, which is
/// a text in the symbols' string table.
const CALLS: i32 = -1;
const ADDRESS_IS_TAKEN: i32 = -2;
const CALLS_THROUGH_POINTER: i32 = -3;
const TAKES_ADDRESS: i32 = -4;

pub enum HostCalls {
    Everywhere,
    /// The names of the kernels, among other functions.
    From(HashSet<Vec<u8>>),
}

impl HostCalls {
    pub fn of_cubin(bytes: &[u8]) -> Self {
        let callers = Cubin::parse(bytes).ok().and_then(|cubin| callers(&cubin));
        callers.map_or(Self::Everywhere, |names| Self::From(names.into_iter().map(Vec::from).collect()))
    }

    pub fn of_ptx(words: &[&[u8]]) -> Self {
        let has_any = [PRINT, ASSERT, RPC_CLIENT, RPC_CLIENT_POINTER].iter().any(|name| words.contains(name));
        if has_any { Self::Everywhere } else { Self::From(HashSet::new()) }
    }

    pub fn include(&self, kernel: &[u8]) -> bool {
        match self {
            Self::Everywhere => true,
            Self::From(names) => names.contains(kernel),
        }
    }
}

fn callers<'a>(cubin: &Cubin<'a>) -> Option<HashSet<Name<'a>>> {
    let (mut imports, mut has_client) = (Vec::new(), false);
    for symbol in cubin.symbols() {
        match symbol.name_bytes().ok()? {
            RPC_CLIENT => has_client = true,
            RPC_CLIENT_POINTER => return None,
            name if symbol.is_undefined() && symbol.kind() == SymbolKind::Text && !ON_DEVICE.contains(&name) => {
                imports.push(name)
            }
            _ => {}
        }
    }
    if imports.is_empty() && !has_client {
        return Some(HashSet::new());
    }
    let references = References::read(cubin)?;
    let graph = read_graph(cubin, &references, &imports)?;
    let clients = if has_client { references.functions_using(RPC_CLIENT)? } else { Vec::new() };
    Some(graph.reaching(imports.into_iter().chain(clients)))
}

/// `None` unless it accounts for each of the `imports`.
fn read_graph<'a>(cubin: &Cubin<'a>, references: &References<'a>, imports: &[Name<'a>]) -> Option<CallGraph<Name<'a>>> {
    let name = |index: i32| cubin.symbol_by_index(SymbolIndex(index.try_into().ok()?)).ok()?.name_bytes().ok();
    // A prototype stands for the callee of each call through such a pointer. No symbol's name begins as it does.
    let strings = cubin.elf_symbol_table().strings();
    let prototype = |offset: i32| strings.get(offset.try_into().ok()?).ok().filter(|text| text.starts_with(b"#"));
    let (words, _) = cubin.section_by_name(".nv.callgraph")?.data().ok()?.as_chunks();
    let (mut graph, mut list) = (CallGraph::default(), 0);
    let (mut targets, mut taken_in_code, mut called) = (Vec::new(), HashSet::new(), HashSet::new());
    for pair in words.as_chunks::<2>().0 {
        let [first, second] = pair.map(i32::from_le_bytes);
        match list {
            _ if first == 0 => list = second,
            CALLS => {
                let (caller, callee) = (name(first)?, name(second)?);
                called.insert(callee);
                if !is_runtimes_own_check(caller, callee, references) {
                    graph.add(caller, callee);
                }
            }
            ADDRESS_IS_TAKEN => targets.push((prototype(second)?, name(first)?)),
            CALLS_THROUGH_POINTER => graph.add(name(first)?, prototype(second)?),
            TAKES_ADDRESS => {
                graph.add(name(first)?, name(second)?);
                taken_in_code.insert(name(second)?);
            }
            _ => return None,
        }
    }
    // The body of a parallel region runs only in the kernels whose code takes its address.
    let is_region = |target| taken_in_code.contains(target) && is_outlined(target);
    targets
        .into_iter()
        .filter(|&(_, target)| !is_region(target))
        .for_each(|(prototype, target)| graph.add(prototype, target));
    imports.iter().all(|import| called.contains(import)).then_some(graph)
}

/// By Clang's and Flang's names.
fn is_outlined(function: Name<'_>) -> bool {
    let name = String::from_utf8_lossy(function);
    name.contains("omp_outlined") || name.contains("$_omp_par")
}

/// Whether the call only reports a broken rule of the device runtime, which traps next.
fn is_runtimes_own_check(caller: Name<'_>, callee: Name<'_>, references: &References<'_>) -> bool {
    let is_runtimes = caller.starts_with(b"__kmpc_") || caller.starts_with(b"_ZN4ompx");
    // The optimiser may have inlined the program's code in an entry point, and its texts with it.
    let has_only_own_texts = || {
        let texts = references.texts.get(caller).map_or(&[][..], Vec::as_slice);
        texts.contains(&RUNTIME_TEXTS[1]) && texts.iter().all(|text| RUNTIME_TEXTS.contains(text))
    };
    match callee {
        b"__assert_fail_internal" => is_runtimes,
        PRINT => caller.starts_with(b"_ZN4ompx5state") || is_runtimes && has_only_own_texts(),
        _ => false,
    }
}

/// What the relocations say of the variables that functions use.
#[derive(Default)]
struct References<'a> {
    /// For each variable, the functions that use it. `None` stands for data that points at it.
    users: HashMap<Name<'a>, Vec<Option<Name<'a>>>>,
    /// For each function, the string literals that it uses.
    texts: HashMap<Name<'a>, Vec<&'a [u8]>>,
}

impl<'a> References<'a> {
    fn read(cubin: &Cubin<'a>) -> Option<Self> {
        let (endian, bytes, mut references) = (cubin.endian(), cubin.data(), Self::default());
        for header in cubin.elf_section_table().iter() {
            let plain = header.rel(endian, bytes).ok()?.into_iter().flat_map(|(list, _)| list);
            let with_addends = header.rela(endian, bytes).ok()?.into_iter().flat_map(|(list, _)| list);
            let symbols = plain.filter_map(|entry| entry.symbol(endian));
            let symbols = symbols.chain(with_addends.filter_map(|entry| entry.symbol(endian, false)));
            for symbol in symbols {
                references.add(cubin, header.info_link(endian), symbol)?;
            }
        }
        Some(references)
    }

    fn add(&mut self, cubin: &Cubin<'a>, user: SectionIndex, symbol: SymbolIndex) -> Option<()> {
        let (user, symbol) =
            (cubin.section_by_index(user).ok()?.name_bytes().ok()?, cubin.symbol_by_index(symbol).ok()?);
        if symbol.kind() == SymbolKind::Text || user.starts_with(b".debug_") || user.starts_with(b".nv_debug_") {
            return Some(());
        }
        // Each function has a section of its own.
        let (function, name) = (user.strip_prefix(b".text."), symbol.name_bytes().ok()?);
        self.users.entry(name).or_default().push(function);
        if let Some(function) = function.filter(|_| name.starts_with(b"_$_str")) {
            let home = cubin.section_by_index(symbol.section_index()?).ok()?;
            let text = home.data_range(symbol.address(), symbol.size()).ok().flatten();
            self.texts.entry(function).or_default().push(text.unwrap_or_default());
        }
        Some(())
    }

    /// `None` if others may reach the variable through a pointer.
    fn functions_using(&self, variable: Name<'_>) -> Option<Vec<Name<'a>>> {
        self.users.get(variable).into_iter().flatten().copied().collect()
    }
}
