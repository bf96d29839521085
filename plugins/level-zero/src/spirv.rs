//! What the plugin needs to know of a SPIR-V module, and the repairs that Clang's modules need.

use omptarget_gpu::words::damaged;
use omptarget_sdk::{Error, Result};
use std::collections::{HashMap, HashSet};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

mod op {
    pub const NAME: u32 = 5;
    pub const ENTRY_POINT: u32 = 15;
    pub const CAPABILITY: u32 = 17;
    pub const TYPE_INT: u32 = 21;
    pub const TYPE_FLOAT: u32 = 22;
    pub const TYPE_POINTER: u32 = 32;
    pub const TYPE_FUNCTION: u32 = 33;
    pub const FUNCTION: u32 = 54;
    pub const VARIABLE: u32 = 59;
    pub const FUNCTION_END: u32 = 56;
    pub const DECORATE: u32 = 71;
    /// Capabilities, extensions, entry points and debugging text: all that must precede a decoration.
    pub const PREAMBLE: [u32; 14] = [2, 3, 4, NAME, 6, 7, 10, 11, 14, ENTRY_POINT, 16, CAPABILITY, 330, 331];
    /// Line numbers, parameters, labels and returns: all that an empty function holds.
    pub const IDLE: [u32; 6] = [8, 55, 248, 253, 255, 317];
}

const LINKAGE_CAPABILITY: u32 = 5;
const LINKAGE_DECORATION: u32 = 41;
const EXPORT: u32 = 0;
/// Storage classes.
const CONSTANT_MEMORY: u32 = 0;
const LOCAL_MEMORY: u32 = 4;
const GLOBAL_MEMORY: u32 = 5;

/// The list of constructors as the compiler has it, before its back end has made a kernel of it.
const RAW_CONSTRUCTORS: &[u8] = b"llvm.global_ctors";

/// Drivers have taken this version since before they said so.
const ALWAYS_TAKEN: (u8, u8) = (1, 4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    /// A pointer or a number of so many bytes.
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
    bytes.starts_with(&MAGIC.to_le_bytes())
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
            let (length, opcode) = (first as usize >> 16, first & 0xffff);
            let operands = words.get(at + 1..at + length);
            let operands = operands.ok_or_else(|| damaged(format_args!("its SPIR-V breaks off at word {at}")))?;
            match (opcode, operands) {
                (op::CAPABILITY, [LINKAGE_CAPABILITY]) => allows_linkage = true,
                (op::ENTRY_POINT, [_, function, name @ ..]) => _ = entry_points.insert(function, name),
                (op::NAME, [id, name @ ..]) => _ = names.insert(id, name),
                (op::DECORATE, [id, LINKAGE_DECORATION, name @ ..]) => _ = linkage_names.insert(id, name),
                (op::TYPE_INT | op::TYPE_FLOAT, [id, bits @ ..=64, ..]) => {
                    types.insert(id, Parameter::Value(*bits as usize / 8));
                }
                (op::TYPE_POINTER, [id, LOCAL_MEMORY, _]) => _ = types.insert(id, Parameter::SharedLocal),
                (op::TYPE_FUNCTION, [id, _, parameters @ ..]) => _ = signatures.insert(id, parameters),
                (op::VARIABLE, [_, id, GLOBAL_MEMORY | CONSTANT_MEMORY, ..]) => {
                    let linkage_name = linkage_names.get(id);
                    if let Some(name) = linkage_name.or(names.get(id)) {
                        variables.push(Variable { id: *id, name: decode(name), has_linkage: linkage_name.is_some() });
                    }
                }
                (op::FUNCTION, [_, id, _, signature]) => {
                    if let Some((name, parameters)) = entry_points.get(id).zip(signatures.get(signature)) {
                        let parameters = parameters.iter().map(|id| types.get(id).copied().unwrap_or(WORD));
                        open_kernel =
                            Some((decode(name), EntryPoint { parameters: parameters.collect(), is_empty: true }));
                    }
                }
                (op::FUNCTION_END, _) => kernels.extend(open_kernel.take()),
                _ => open_kernel.iter_mut().for_each(|(_, kernel)| kernel.is_empty &= op::IDLE.contains(&opcode)),
            }
            if !op::PREAMBLE.contains(&opcode) {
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

    /// The module for a driver that takes SPIR-V up to `version`, with the `wanted` variables exported.
    ///
    /// A driver gives the addresses of exported variables only, and the linker that Clang 22 runs drops every export.
    /// The linker may also label a module with a later version than its instructions need, on which Intel's compiler
    /// ends the process without a word.
    pub fn repaired(&self, version: (u8, u8), wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        let (major, minor) = version.max(ALWAYS_TAKEN);
        let mut words = self.words[..HEADER_WORDS].to_vec();
        words[1] = words[1].min(u32::from_be_bytes([0, major, minor, 0]));
        let exports = self.exports(wanted)?;
        if !exports.is_empty() && !self.allows_linkage {
            words.extend(instruction(op::CAPABILITY, &[LINKAGE_CAPABILITY]));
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
            let operands = [&[*id, LINKAGE_DECORATION], &encode(name)[..], &[EXPORT]].concat();
            if operands.len() >= u16::MAX.into() {
                return Err(damaged("a variable's name is too long for SPIR-V"));
            }
            decorations.extend(instruction(op::DECORATE, &operands));
        }
        Ok(decorations)
    }
}

fn instruction(opcode: u32, operands: &[u32]) -> Vec<u32> {
    [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat()
}

fn decode(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}

fn encode(text: &[u8]) -> Vec<u32> {
    let padded = [text, &[0; 4]].concat();
    padded.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(opcode: u32, before: &[u32], name: &str) -> Vec<u32> {
        instruction(opcode, &[before, &encode(name.as_bytes())].concat())
    }

    /// SPIR-V 1.6 with `kernel(int, global *, local *)`, and a variable for each name.
    fn module(names: &[&str]) -> Vec<u8> {
        let variables = || (10..).zip(names);
        let mut words = vec![MAGIC, 0x0001_0600, 0, 100, 0];
        words.extend(named(op::ENTRY_POINT, &[6, 1], "kernel"));
        words.extend(variables().flat_map(|(id, name)| named(op::NAME, &[id], name)));
        words.extend(instruction(op::TYPE_INT, &[2, 32, 0]));
        words.extend(instruction(op::TYPE_POINTER, &[3, GLOBAL_MEMORY, 2]));
        words.extend(instruction(op::TYPE_POINTER, &[4, LOCAL_MEMORY, 2]));
        words.extend(instruction(op::TYPE_FUNCTION, &[5, 6, 2, 3, 4]));
        words.extend(variables().flat_map(|(id, _)| instruction(op::VARIABLE, &[3, id, GLOBAL_MEMORY])));
        words.extend(instruction(op::FUNCTION, &[6, 1, 0, 5]));
        words.extend(instruction(op::FUNCTION_END, &[]));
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
