//! Reads the kernels and variables of a SPIR-V module, and repairs the modules that Clang makes.

pub use crate::output::silent_kernels;
use omptarget_gpu::words::damaged;
use omptarget_sdk::{Error, Result};
use spirv::{Capability, Decoration, LinkageType, MAGIC_NUMBER, Op, StorageClass};
use std::collections::{HashMap, HashSet};

const HEADER_WORDS: usize = 5;

const LINKAGE_CAPABILITY: u32 = Capability::Linkage as u32;
pub(crate) const LINKAGE_DECORATION: u32 = Decoration::LinkageAttributes as u32;
const CONSTANT_MEMORY: u32 = StorageClass::UniformConstant as u32;
const LOCAL_MEMORY: u32 = StorageClass::Workgroup as u32;
const GLOBAL_MEMORY: u32 = StorageClass::CrossWorkgroup as u32;

fn must_precede_decorations(opcode: Op) -> bool {
    use Op::*;
    matches!(
        opcode,
        Capability | Extension | ExtInstImport | MemoryModel | EntryPoint | ExecutionMode | ExecutionModeId
    ) || matches!(opcode, String | Source | SourceContinued | SourceExtension | Name | MemberName | ModuleProcessed)
}

/// Whether a function with an empty body may hold it.
fn does_no_work(opcode: Op) -> bool {
    matches!(opcode, Op::Line | Op::NoLine | Op::FunctionParameter | Op::Label | Op::Return | Op::Unreachable)
}

/// LLVM's list of constructors, which remains if the back end has not turned it into a kernel.
const RAW_CONSTRUCTORS: &[u8] = b"llvm.global_ctors";

/// Drivers accept this version even if they report a lower one.
const ALWAYS_ACCEPTED: (u8, u8) = (1, 4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    /// A pointer or a number, with its size in bytes.
    Value(usize),
    /// Takes no argument: the launch allocates shared local memory for it.
    SharedLocal,
}

pub const WORD: Parameter = Parameter::Value(size_of::<u64>());

pub struct EntryPoint {
    pub parameters: Vec<Parameter>,
    pub is_empty: bool,
}

pub struct Variable {
    id: u32,
    pub name: Vec<u8>,
    has_linkage: bool,
}

pub struct Spirv {
    words: Vec<u32>,
    /// The index of the word before which decorations can go.
    preamble_end: usize,
    allows_linkage: bool,
    /// The named variables in device memory, in the module's order.
    pub variables: Vec<Variable>,
    pub kernels: HashMap<Vec<u8>, EntryPoint>,
    /// The source has constructors to run, even if the optimiser has dropped their code.
    pub has_raw_constructors: bool,
}

pub fn is_module(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC_NUMBER.to_le_bytes())
}

impl Spirv {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (words, rest) = bytes.as_chunks();
        if !is_module(bytes) || words.len() <= HEADER_WORDS || !rest.is_empty() {
            return Err(damaged("its SPIR-V is cut short or has no header"));
        }
        let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
        let (mut names, mut linkage_names, mut entry_points) = (HashMap::new(), HashMap::new(), HashMap::new());
        let (mut types, mut signatures) = (HashMap::new(), HashMap::new());
        let (mut variables, mut kernels, mut open_kernel) = (Vec::new(), HashMap::new(), None);
        let (mut at, mut preamble_end, mut allows_linkage) = (HEADER_WORDS, None, false);
        while let Some(&first) = words.get(at) {
            // No rule below names `Nop`, so it can stand for the opcodes of later versions.
            let (length, opcode) = (first as usize >> 16, Op::from_u32(first & 0xffff).unwrap_or(Op::Nop));
            let operands = words.get(at + 1..at + length);
            let operands = operands.ok_or_else(|| damaged(format_args!("its SPIR-V breaks off at word {at}")))?;
            match (opcode, operands) {
                (Op::Capability, [LINKAGE_CAPABILITY]) => allows_linkage = true,
                (Op::EntryPoint, [_, function, name @ ..]) => _ = entry_points.insert(function, name),
                (Op::Name, [id, name @ ..]) => _ = names.insert(id, name),
                (Op::Decorate, [id, LINKAGE_DECORATION, name @ ..]) => _ = linkage_names.insert(id, name),
                (Op::TypeInt | Op::TypeFloat, [id, bits @ ..=64, ..]) => {
                    types.insert(id, Parameter::Value(*bits as usize / 8));
                }
                (Op::TypePointer, [id, LOCAL_MEMORY, _]) => _ = types.insert(id, Parameter::SharedLocal),
                (Op::TypeFunction, [id, _, parameters @ ..]) => _ = signatures.insert(id, parameters),
                (Op::Variable, [_, id, GLOBAL_MEMORY | CONSTANT_MEMORY, ..]) => {
                    let linkage_name = linkage_names.get(id);
                    if let Some(name) = linkage_name.or(names.get(id)) {
                        variables.push(Variable { id: *id, name: decode(name), has_linkage: linkage_name.is_some() });
                    }
                }
                (Op::Function, [_, id, _, signature]) => {
                    if let Some((name, parameters)) = entry_points.get(id).zip(signatures.get(signature)) {
                        let parameters = parameters.iter().map(|id| types.get(id).copied().unwrap_or(WORD));
                        open_kernel =
                            Some((decode(name), EntryPoint { parameters: parameters.collect(), is_empty: true }));
                    }
                }
                (Op::FunctionEnd, _) => kernels.extend(open_kernel.take()),
                _ => open_kernel.iter_mut().for_each(|(_, kernel)| kernel.is_empty &= does_no_work(opcode)),
            }
            if !must_precede_decorations(opcode) {
                preamble_end.get_or_insert(at);
            }
            at += length;
        }
        let raw_constructors = encode(RAW_CONSTRUCTORS);
        let has_raw_constructors = names.values().any(|&name| name == raw_constructors);
        Ok(Self {
            preamble_end: preamble_end.unwrap_or(at),
            words,
            allows_linkage,
            variables,
            kernels,
            has_raw_constructors,
        })
    }

    /// Each opcode and its operands. `parse` has checked their lengths.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = (u32, &[u32])> {
        let mut rest = &self.words[HEADER_WORDS..];
        std::iter::from_fn(move || {
            let (first, operands) = rest.split_off(..*rest.first()? as usize >> 16)?.split_first()?;
            Some((first & 0xffff, operands))
        })
    }

    /// The module for a driver that takes SPIR-V up to `version`, with the `wanted` variables exported.
    ///
    /// A driver gives the addresses of exported variables only, and the linker that Clang 22 runs drops every export.
    /// The linker may also label a module with a later version than its instructions need, on which Intel's compiler
    /// ends the process without a message.
    pub fn repaired(&self, version: (u8, u8), wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        let (major, minor) = version.max(ALWAYS_ACCEPTED);
        let mut words = self.words[..HEADER_WORDS].to_vec();
        words[1] = words[1].min(u32::from_be_bytes([0, major, minor, 0]));
        let exports = self.exports(wanted)?;
        if !exports.is_empty() && !self.allows_linkage {
            words.extend(instruction(Op::Capability, &[LINKAGE_CAPABILITY]));
        }
        words.extend(&self.words[HEADER_WORDS..self.preamble_end]);
        words.extend(exports);
        words.extend(&self.words[self.preamble_end..]);
        Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    fn exports(&self, wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<u32>> {
        let linked: HashSet<_> = self.variables.iter().filter(|v| v.has_linkage).map(|v| &v.name).collect();
        let (mut exported, mut decorations) = (HashSet::new(), Vec::new());
        for Variable { id, name, .. } in self.variables.iter().filter(|v| wanted(&v.name) && !linked.contains(&v.name))
        {
            if !exported.insert(name) {
                return Err(Error::new(format_args!(
                    "the image has two variables named {}, and its linker did not record which is the program's: \
                     rename one, or define it in one source file",
                    name.escape_ascii()
                )));
            }
            let operands = [&[*id, LINKAGE_DECORATION], &encode(name)[..], &[LinkageType::Export as u32]].concat();
            if operands.len() >= u16::MAX.into() {
                return Err(damaged("a variable's name is too long for SPIR-V"));
            }
            decorations.extend(instruction(Op::Decorate, &operands));
        }
        Ok(decorations)
    }
}

pub(crate) fn instruction(opcode: Op, operands: &[u32]) -> Vec<u32> {
    [&[(operands.len() as u32 + 1) << 16 | opcode as u32], operands].concat()
}

pub(crate) fn decode(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}

fn encode(text: &[u8]) -> Vec<u32> {
    let padded = [text, &[0; 4]].concat();
    padded.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn named(opcode: Op, before: &[u32], name: &str) -> Vec<u32> {
        instruction(opcode, &[before, &encode(name.as_bytes())].concat())
    }

    /// SPIR-V 1.6 with `kernel(int, global *, local *)`, and a variable for each name.
    fn module(names: &[&str]) -> Vec<u8> {
        let variables = || (10..).zip(names);
        let mut words = vec![MAGIC_NUMBER, 0x0001_0600, 0, 100, 0];
        words.extend(named(Op::EntryPoint, &[6, 1], "kernel"));
        words.extend(variables().flat_map(|(id, name)| named(Op::Name, &[id], name)));
        words.extend(instruction(Op::TypeInt, &[2, 32, 0]));
        words.extend(instruction(Op::TypePointer, &[3, GLOBAL_MEMORY, 2]));
        words.extend(instruction(Op::TypePointer, &[4, LOCAL_MEMORY, 2]));
        words.extend(instruction(Op::TypeFunction, &[5, 6, 2, 3, 4]));
        words.extend(variables().flat_map(|(id, _)| instruction(Op::Variable, &[3, id, GLOBAL_MEMORY])));
        words.extend(instruction(Op::Function, &[6, 1, 0, 5]));
        words.extend(instruction(Op::FunctionEnd, &[]));
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn parameters_come_from_the_kernels_type() {
        let kernels = Spirv::parse(&module(&[])).unwrap().kernels;
        assert_eq!(kernels[&b"kernel"[..]].parameters, [Parameter::Value(4), WORD, Parameter::SharedLocal]);
    }

    #[test]
    fn only_wanted_variables_are_exported_and_only_once() {
        let wanted = |name: &[u8]| name != b"own";
        let once = Spirv::parse(&module(&["four", "own", "x", "own"])).unwrap().repaired((1, 6), wanted).unwrap();
        let repaired = Spirv::parse(&once).unwrap();
        assert!(repaired.allows_linkage);
        assert_eq!(repaired.variables.iter().map(|v| v.has_linkage).collect::<Vec<_>>(), [true, false, true, false]);
        assert_eq!(repaired.variables[0].name, b"four");
        assert_eq!(repaired.repaired((1, 6), wanted).unwrap(), once);
    }

    #[test]
    fn two_wanted_variables_of_one_name_are_refused() {
        let error = Spirv::parse(&module(&["x", "x"])).unwrap().repaired((1, 6), |_| true).unwrap_err();
        assert!(error.to_string().contains("two variables named x"));
    }

    #[test]
    fn the_version_falls_to_the_drivers_but_not_below_1_4() {
        let spirv = Spirv::parse(&module(&[])).unwrap();
        let minor = |taken| spirv.repaired((1, taken), |_| false).unwrap()[5];
        assert_eq!([2, 4, 5, 6, 7].map(minor), [4, 4, 5, 6, 6]);
    }

    #[test]
    fn a_damaged_module_is_refused_or_stays_readable_after_repair() {
        let (whole, mut random) = (module(&["a", "long name"]), fastrand::Rng::with_seed(1));
        assert!(Spirv::parse(&whole[..whole.len() - 8]).is_err());
        for _ in 0..5000 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            if let Ok(repaired) = Spirv::parse(&bytes).and_then(|spirv| spirv.repaired((1, 2), |_| true)) {
                assert!(Spirv::parse(&repaired).is_ok());
            }
        }
    }
}
