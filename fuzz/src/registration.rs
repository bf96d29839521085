//! The parsers that a program's bytes reach when it registers, with valid inputs for each.

use crate::mutation::Parser;
use omptarget::abi::decode::{self, entries, image};
use omptarget_ffi as ffi;
use std::{
    env,
    ffi::CStr,
    fs,
    io::Write,
    process::{self, Command, Stdio},
    slice,
    sync::{LazyLock, Mutex},
};

pub const IMAGE: Parser = Parser { name: "image", seeds: images, check: check_image };
pub const ENTRIES: Parser = Parser { name: "entries", seeds: entry_tables, check: check_entries };
pub const DESCRIPTOR: Parser = Parser { name: "descriptor", seeds: descriptors, check: check_descriptor };

/// A small shared object from the system's C compiler, with `more` at the end of its source.
pub fn shared_object(more: &str) -> Vec<u8> {
    const SOURCE: &str = r#"
        #include <math.h>
        __asm__(".ident \"clang version 22.1.0\"");
        int omp_get_device_num(void);
        double total, scale = 2;
        void kernel(double *x, int n) { while (n--) total += sin(x[n]) * scale + omp_get_device_num(); }
    "#;
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    let path = env::temp_dir().join(format!("omptarget-seed-{}.so", process::id()));
    let flags = ["-O1", "-shared", "-fPIC", "-nostartfiles", "-Wl,-z,noseparate-code,-z,norelro", "-xc", "-", "-lm"];
    let mut compiler = Command::new("cc").args(flags).arg("-o").arg(&path).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all([SOURCE, more].concat().as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    bytes
}

fn words<const N: usize>(values: [usize; N]) -> Vec<u8> {
    values.into_iter().flat_map(usize::to_ne_bytes).collect()
}

/// Two 32-bit fields as one word.
fn halves(first: u32, second: u32) -> usize {
    usize::from_ne_bytes([first.to_ne_bytes(), second.to_ne_bytes()].concat().try_into().unwrap())
}

fn in_container(version: u32, image: &[u8]) -> Vec<u8> {
    const TEXT: &[u8; 40] = b"triple\0\0nvptx64-nvidia\0\0arch\0\0\0\0sm_90\0\0\0";
    let (entry, pairs, text, start) = (32, 72, 120, 120 + TEXT.len());
    let magic_and_version = halves(u32::from_ne_bytes(image::CONTAINER_MAGIC), version);
    let header = words([magic_and_version, start + image.len(), entry, if version == 1 { pairs - entry } else { 1 }]);
    let entry = words([0, pairs, 2, start, image.len()]);
    let strings = match version {
        1 => words([text, text + 8, text + 24, text + 32, 0, 0]),
        _ => words([text, text + 8, 14, text + 24, text + 32, 5]),
    };
    [&header, &entry, &strings, &TEXT[..], image].concat()
}

fn images() -> Vec<Vec<u8>> {
    let elf = shared_object("");
    assert_eq!(image::clang_release(elf.as_slice()), Some(22));
    let mut elf32 = vec![0; 64];
    elf32[..7].copy_from_slice(b"\x7fELF\x01\x01\x01");
    let spirv = in_container(2, &image::SPIRV_MAGIC);
    assert_eq!(image::parse(&spirv).unwrap().describe(), "nvptx64-nvidia sm_90 (SPIR-V)");
    vec![in_container(1, &elf), in_container(1, b"BC\xc0\xde...."), spirv, elf, elf32]
}

fn check_image(bytes: &[u8]) -> bool {
    image::clang_release(bytes);
    let Ok(image) = image::parse(bytes) else { return false };
    let (outer, inner) = (bytes.as_ptr_range(), image.bytes.as_ptr_range());
    assert!(outer.start <= inner.start && inner.end <= outer.end);
    assert!(image.container.is_none_or(|container| container.bytes.len() <= bytes.len()));
    assert!((1..4096).contains(&image.describe().len()));
    image::clang_release(image.bytes);
    true
}

/// Descriptors hold addresses, so each is copied to this one. Nothing else is mapped anywhere near it.
const ARENA: usize = 0x10_0000_0000;
const ARENA_BYTES: usize = 64 << 10;
const NAMES: &[u8; 32] = b"kernel\0\0x_decl_tgt_ref_ptr\0\0\0\0\0\0";
/// After the descriptor and its two images.
const NAMES_AT: usize = ARENA + 96;

/// A `requires` entry, a kernel and a reference, in the older layout and in the newer.
fn entry_tables() -> Vec<Vec<u8>> {
    let all = [
        (0, NAMES_AT + 6, 0, ffi::TGT_ENTRY_REQUIRES, 8),
        (ARENA, NAMES_AT, 0, 0, 0),
        (ARENA + 8, NAMES_AT + 8, 8, ffi::TGT_ENTRY_LINK, 0),
    ];
    let older = all.map(|(address, name, size, flags, data)| words([address, name, size, halves(flags, data)]));
    let newer = all.map(|(address, name, size, flags, data)| {
        words([0, halves(0x1_0001, flags), address, name, size, data as usize, 0])
    });
    vec![older.concat(), newer.concat()]
}

fn check_entries(bytes: &[u8]) -> bool {
    let Ok(entries) = entries::parse(bytes) else { return false };
    assert!(entries.list.len() + entries.requires.len() <= bytes.len() / size_of::<entries::Entry>());
    assert!(entries.list.iter().all(|entry| (entry.addr as usize).checked_add(entry.size as usize).is_some()));
    true
}

fn descriptors() -> Vec<Vec<u8>> {
    let (first, second) = (in_container(1, b"BC\xc0\xde...."), images().pop().unwrap());
    let with_table = |table: Vec<u8>| {
        let (begin, end) = (NAMES_AT + NAMES.len(), NAMES_AT + NAMES.len() + table.len());
        let between = end + first.len();
        let descriptor = words([halves(2, 0), ARENA + 32, begin, end]);
        let images = words([end, between, begin, end, between, between + second.len(), begin, end]);
        [&descriptor, &images, &NAMES[..], &table, &first, &second].concat()
    };
    entry_tables().into_iter().map(with_table).collect()
}

fn check_descriptor(bytes: &[u8]) -> bool {
    static MEMORY: LazyLock<Mutex<&mut [u8]>> = LazyLock::new(|| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: the mapping replaces nothing, is never removed, and has no other user.
        unsafe {
            let start = libc::mmap(ARENA as *mut _, ARENA_BYTES, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            assert_eq!(start as usize, ARENA);
            Mutex::new(slice::from_raw_parts_mut(start.cast(), ARENA_BYTES))
        }
    });
    let mut memory = MEMORY.lock().unwrap();
    let length = bytes.len().min(ARENA_BYTES);
    // Not zeros, so that a name without an end runs off the arena.
    memory.fill(b'?');
    memory[..length].copy_from_slice(&bytes[..length]);
    // SAFETY: the lock keeps the arena as it is.
    let binary = unsafe { decode::binary(memory.as_ptr().cast()) };
    // As when a library is closed: what was decoded must not depend on it.
    memory.fill(0xff);
    assert_eq!(binary.entries.len(), binary.symbols.len());
    for (entry, symbol) in binary.entries.iter().zip(&binary.symbols) {
        // SAFETY: a decoded entry's name is a C string.
        assert_eq!(unsafe { CStr::from_ptr(entry.name) }, &*symbol.text);
    }
    for image in &binary.images {
        assert!(!(ARENA..ARENA + ARENA_BYTES).contains(&(binary.plugin_image(image).start as usize)));
    }
    binary.damage.is_empty()
}
