//! What each plugin does with an image before a loader or a driver sees it.

use crate::{mutation::Parser, registration::shared_object};
use omptarget_cpu::elf::Elf;
use omptarget_cuda_image as cuda;
use omptarget_gpu::Symbols;
use omptarget_level_zero_image::{
    container::{self, Format},
    spirv::Spirv,
};

pub const CPU: Parser = Parser { name: "cpu", seeds: || vec![shared_object("")], check: check_cpu };
pub const CUDA: Parser = Parser { name: "cuda", seeds: cuda_images, check: check_cuda };
pub const LEVEL_ZERO: Parser = Parser { name: "level-zero", seeds: level_zero_images, check: check_level_zero };

fn check_cpu(bytes: &[u8]) -> bool {
    let Ok(elf) = Elf::parse(bytes) else { return false };
    assert_eq!(elf.private_copy(|name| name.starts_with(b"omp_").then_some(0x1000)).len(), bytes.len());
    true
}

fn for_machine(machine: u16, mut elf: Vec<u8>) -> Vec<u8> {
    elf[18..20].copy_from_slice(&machine.to_le_bytes());
    elf
}

fn cuda_images() -> Vec<Vec<u8>> {
    let mut cubin = for_machine(cuda::ELF_MACHINE, shared_object(""));
    cubin[48] = 90;
    vec![cubin, b"// PTX\n.version 8.5\n.target sm_90a, debug\n\0".into(), b"BC\xc0\xde nvptx64-nvidia-cuda".into()]
}

fn check_cuda(bytes: &[u8]) -> bool {
    let Some(format) = cuda::Format::of(bytes) else { return false };
    if let Ok(rank) = format.rank(cuda::Architecture::plain(90), String::new) {
        assert!(rank > 0);
    }
    cuda::HostCalls::of_cubin(bytes);
    if let Ok(symbols) = Symbols::parse(bytes) {
        assert!(symbols.names().iter().all(|name| symbols.value(name).is_none_or(|value| value.len() <= bytes.len())));
    }
    true
}

fn level_zero_images() -> Vec<Vec<u8>> {
    let name = |text: &[u8; 4]| u32::from_le_bytes(*text);
    // Each is an opcode and its operands: a kernel `k(int, global *)`, and variables `v` and `w`, of which `w` is exported.
    let instructions: [&[u32]; 12] = [
        &[17, 6],
        &[15, 6, 1, name(b"k\0\0\0")],
        &[5, 10, name(b"v\0\0\0")],
        &[71, 11, 41, name(b"w\0\0\0"), 0],
        &[21, 2, 32, 0],
        &[32, 3, 5, 2],
        &[33, 5, 6, 2, 3],
        &[59, 3, 10, 5],
        &[59, 3, 11, 5],
        &[54, 6, 1, 0, 5],
        &[253],
        &[56],
    ];
    let mut words = vec![0x0723_0203, 0x0001_0600, 0, 100, 0];
    for instruction in instructions {
        words.push((instruction.len() as u32) << 16 | instruction[0]);
        words.extend(&instruction[1..]);
    }
    let listed = words.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let sections = format!(
        r#"__asm__(".pushsection .note.offload,\"\",%note; .balign 4;"
                   ".long 19, 4, 1; .ascii \"INTELONEOMPOFFLOAD\\0\\0\", \"1.0\\0\";"
                   ".long 19, 8, 3; .ascii \"INTELONEOMPOFFLOAD\\0\\0\"; .asciz \"0\", \"1\", \"-g\", \"\";"
                   ".section __openmp_offload_spirv_0; .long {listed}; .popsection");"#
    );
    let in_container = for_machine(container::MACHINE, shared_object(&sections));
    assert_eq!(container::variants(&in_container).unwrap()[0].format, Format::Spirv);
    vec![in_container, words.into_iter().flat_map(u32::to_le_bytes).collect()]
}

fn check_level_zero(bytes: &[u8]) -> bool {
    let Some(Ok(variants)) = container::is_image(bytes).then(|| container::variants(bytes)) else { return false };
    assert!(!variants.is_empty());
    variants.iter().filter(|variant| variant.format == Format::Spirv).flat_map(|variant| &variant.parts).all(|part| {
        let repaired = Spirv::parse(part).and_then(|module| module.repaired((1, 2), |_| true));
        repaired.inspect(|repaired| assert!(Spirv::parse(repaired).is_ok(), "a repair breaks the module")).is_ok()
    })
}
