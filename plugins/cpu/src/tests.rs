//! Loads and runs `test-image.c`, which the system's C compiler builds.

use crate::{Cpu, Module, elf::Elf};
use object::{NativeEndian, elf, pod, read::elf::FileHeader};
use omptarget_sdk::{Device, Entry, Identity, Image, Launch, ffi};
use std::{
    env,
    ffi::CStr,
    fs,
    process::{self, Command},
    sync::{LazyLock, Mutex},
};

fn build(flags: &[&str]) -> Vec<u8> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    let output = env::temp_dir().join(format!("omptarget-cpu-test-{}.so", process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/test-image.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-lm", "-o"]).arg(&output).args(flags);
    assert!(compiler.status().unwrap().success());
    let bytes = fs::read(&output).unwrap();
    fs::remove_file(output).unwrap();
    bytes
}

static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| build(&["-O2"]));

/// Device `index` has the number `100 + index`.
fn load(index: usize, bytes: &[u8]) -> Module {
    let device = Cpu::open(index, Identity { number: 100 + index as i32, ..Identity::default() }).unwrap();
    device.load(&Image::from_bytes(bytes)).unwrap()
}

/// Every kernel of the image writes one word through its first argument.
fn run(module: &Module, name: &CStr, flags: u32, others: &[u64]) -> u64 {
    let mut result = u64::MAX;
    let arguments = &mut [&[&raw mut result as u64], others].concat();
    let launch = Launch { flags, arguments, ..Launch::default() };
    // SAFETY: each test passes what its kernel takes.
    unsafe { module.kernel(name).unwrap().launch(launch) }.unwrap();
    result
}

#[test]
fn each_device_has_its_own_number_and_variables() {
    let modules = [0, 1, 63].map(|index| load(index, &IMAGE));
    assert_eq!(modules.each_ref().map(|module| run(module, c"identity", 0, &[])), [100, 101, 163]);
    assert_eq!([0, 0, 1].map(|index| run(&modules[index], c"count", 0, &[])), [1, 2, 1]);
}

#[test]
fn an_image_binds_to_its_own_definitions_and_resolves_no_others() {
    let module = load(2, &IMAGE);
    assert_eq!(run(&module, c"read_a_name_that_libc_has", 0, &[]), 77);
    assert!(module.kernel(c"cos").is_none());
    let counter = |size| Entry { name: c"counter", host_address: 0, size, flags: 0 };
    assert!(module.variable(&counter(8)).unwrap().is_some());
    assert!(module.variable(&counter(9)).unwrap_err().to_string().contains("counter has 9 bytes on the host"));
}

#[test]
fn an_image_that_cannot_be_unloaded_never_comes_back() {
    let sticky = build(&["-Wl,-z,nodelete"]);
    for _ in 0..5 {
        assert_eq!(run(&load(3, &sticky), c"count", 0, &[]), 1);
    }
}

#[test]
fn any_number_of_arguments_arrives_in_order() {
    let module = load(4, &IMAGE);
    for count in (0..40).chain([255, 256, 1001, 5000]) {
        let values = (1..=count).map(|value| value << 33 | 5);
        let expected = values.clone().fold(0u64, |hash, value| hash.wrapping_mul(31).wrapping_add(value));
        let arguments: Vec<u64> = [count].into_iter().chain(values).collect();
        assert_eq!(run(&module, c"hash", 0, &arguments), expected, "{count} arguments");
        assert_eq!(run(&module, c"hash_array", ffi::TGT_LAUNCH_ARGUMENT_ARRAY, &arguments), expected);
        assert_eq!(run(&module, c"stack_misalignment", 0, &arguments), 0, "{count} arguments");
    }
}

#[test]
fn a_kernel_whose_compiler_cannot_be_told_is_refused_by_name() {
    let error = load(5, &build(&["-DLIKE_FLANG"])).check_convention(c"count").unwrap_err().to_string();
    assert!(error.contains("how the kernel count takes its arguments"), "{error}");
}

#[test]
fn a_missing_import_is_named() {
    let device = Cpu::open(6, Identity::default()).unwrap();
    let error = device.load(&Image::from_bytes(&build(&["-DMISSING_IMPORT"]))).err().unwrap().to_string();
    assert!(error.ends_with("undefined symbol: defined_nowhere"), "{error}");
}

#[test]
fn damaged_images_are_refused_or_parsed_without_a_panic() {
    for length in (0..IMAGE.len()).step_by(37) {
        assert!(Elf::parse(&IMAGE[..length]).is_err(), "cut to {length} bytes");
    }
    // The headers and tables lie at the file's two ends.
    let mut bytes = IMAGE.clone();
    for offset in (0..3000).chain(bytes.len() - 2000..bytes.len()) {
        bytes[offset] ^= 0xff;
        if let Ok(elf) = Elf::parse(&bytes) {
            assert_eq!(elf.private_copy(|_| Some(1)).len(), bytes.len());
        }
        bytes[offset] ^= 0xff;
    }
}

#[test]
fn an_empty_symbol_table_outside_the_file_is_refused() {
    let (mut bytes, endian) = (IMAGE.clone(), NativeEndian {});
    let header = *elf::FileHeader64::<NativeEndian>::parse(&*bytes).unwrap();
    let table = &mut bytes[header.e_shoff(endian) as usize..];
    let (sections, _) =
        pod::slice_from_bytes_mut::<elf::SectionHeader64<NativeEndian>>(table, header.e_shnum(endian).into()).unwrap();
    let symbols = sections.iter_mut().find(|section| section.sh_type.get(endian) == elf::SHT_DYNSYM).unwrap();
    symbols.sh_size.set(endian, 0);
    symbols.sh_offset.set(endian, 1 << 40);
    assert!(Elf::parse(&bytes).err().unwrap().to_string().contains("symbol table is empty"));
}
