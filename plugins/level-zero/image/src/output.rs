//! Which kernels may print, by the calls in SPIR-V.

use crate::spirv::{LINKAGE_DECORATION, Spirv, decode};
use omptarget_gpu::CallGraph;
use spirv::{LinkageType, Op};
use std::collections::{HashMap, HashSet};

const OPENCL_INSTRUCTIONS: &[u8] = b"OpenCL.std";
const OPENCL_PRINTF: u32 = 184;
const IMPORT: u32 = LinkageType::Import as u32;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Function {
    /// A part's index, and an id in it.
    Local(usize, u32),
    /// What the parts link by.
    Linked(Vec<u8>),
    /// The callee of each call through a pointer.
    AnyTarget,
    Print,
}

/// The kernels of an image's parts that surely do not print or fail an assertion.
pub fn silent_kernels(parts: &[Spirv]) -> HashSet<Vec<u8>> {
    let (mut graph, mut kernels) = (CallGraph::default(), HashMap::new());
    for (index, part) in parts.iter().enumerate() {
        let local = |id: &u32| Function::Local(index, *id);
        let (mut opencl, mut current) = (None, Function::AnyTarget);
        for (opcode, operands) in part.instructions() {
            match (Op::from_u32(opcode).unwrap_or(Op::Nop), operands) {
                (Op::ExtInstImport, [id, name @ ..]) if decode(name) == OPENCL_INSTRUCTIONS => opencl = Some(id),
                (Op::EntryPoint, [_, id, name @ ..]) => _ = kernels.insert(decode(name), local(id)),
                (Op::Decorate, [id, LINKAGE_DECORATION, name @ .., IMPORT]) => {
                    let name = decode(name);
                    graph.add(
                        local(id),
                        if is_printing_builtin(&name) { Function::Print } else { Function::Linked(name) },
                    );
                }
                (Op::Decorate, [id, LINKAGE_DECORATION, name @ .., _]) => {
                    graph.add(Function::Linked(decode(name)), local(id))
                }
                (Op::ConstantFunctionPointerINTEL, [_, _, id]) => graph.add(Function::AnyTarget, local(id)),
                (Op::Function, [_, id, ..]) => current = local(id),
                (Op::FunctionCall, [_, _, callee, ..]) => graph.add(current.clone(), local(callee)),
                (Op::FunctionPointerCallINTEL, _) => graph.add(current.clone(), Function::AnyTarget),
                (Op::ExtInst, [_, _, set, OPENCL_PRINTF, ..]) if Some(set) == opencl => {
                    graph.add(current.clone(), Function::Print)
                }
                _ => {}
            }
        }
    }
    let printing = graph.reaching([Function::Print]);
    kernels.into_iter().filter(|(_, kernel)| !printing.contains(kernel)).map(|(name, _)| name).collect()
}

/// An import that no part defines links only if the driver has it built in. These are the ones that reach the host,
/// under their various mangled names.
fn is_printing_builtin(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    name.contains("printf") || name.contains("assert")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spirv::{instruction, tests::named};

    fn part(instructions: &[Vec<u32>]) -> Spirv {
        let words = [spirv::MAGIC_NUMBER, 0x0001_0400, 0, 100, 0].into_iter().chain(instructions.concat());
        Spirv::parse(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).unwrap()
    }

    fn linked(id: u32, name: &str, kind: LinkageType) -> Vec<u32> {
        instruction(Op::Decorate, &[&named(Op::Nop, &[id, LINKAGE_DECORATION], name)[1..], &[kind as u32]].concat())
    }

    fn function(id: u32, opcode: Op, operands: &[u32]) -> Vec<u32> {
        [instruction(Op::Function, &[0, id, 0, 0]), instruction(opcode, &[&[0, 0], operands].concat())].concat()
    }

    #[test]
    fn output_is_followed_through_calls_pointers_and_parts() {
        let names = ["direct", "linked", "pointer", "asserting", "sine", "recursive"];
        let mut program: Vec<_> = (1..).zip(names).map(|(id, name)| named(Op::EntryPoint, &[6, id], name)).collect();
        program.extend([
            named(Op::ExtInstImport, &[50], "OpenCL.std"),
            linked(10, "say", LinkageType::Import),
            linked(11, "__devicelib_assert_fail", LinkageType::Import),
            instruction(Op::ConstantFunctionPointerINTEL, &[0, 60, 10]),
            function(1, Op::ExtInst, &[50, OPENCL_PRINTF]),
            function(2, Op::FunctionCall, &[10]),
            function(3, Op::FunctionPointerCallINTEL, &[61]),
            function(4, Op::FunctionCall, &[11]),
            function(5, Op::ExtInst, &[50, 57]),
            function(6, Op::FunctionCall, &[6]),
        ]);
        let library = [
            named(Op::ExtInstImport, &[7], "OpenCL.std"),
            linked(5, "say", LinkageType::Export),
            function(5, Op::ExtInst, &[7, OPENCL_PRINTF]),
        ];
        let expected = HashSet::from([b"sine".to_vec(), b"recursive".to_vec()]);
        assert_eq!(silent_kernels(&[part(&program), part(&library)]), expected);
    }
}
