//! The counters that `-fprofile-generate` and `-fprofile-instr-generate` put in an image. The program's own profiling
//! library writes them to a file, whose name is that of the host's profile behind the GPU's triple.

use crate::{Global, Module, words::damaged};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, elf, read::elf::ElfFile64};
use omptarget_sdk::{
    Direction, Error, Result,
    support::{message, objects},
};
use std::{
    ffi::{CStr, CString, c_char, c_int},
    mem,
};

const NAMES: &[u8] = b"__llvm_prf_nm";
/// From Clang 23 on, this table leads to records of another form, for a writer with other parameters.
const NEWER_TABLE: &[u8] = b"__llvm_profile_sections";
/// Those releases instrument no other GPU's code.
const TRIPLE: &CStr = c"amdgcn-amd-amdhsa";
const WRITER: &CStr = c"__llvm_write_custom_profile";
/// A function's record, and the word in it that holds the distance from the record to its counters.
const RECORD_WORDS: usize = 8;
const COUNTERS_WORD: usize = 2;
/// An image has no version of its own unless its counters were placed in LLVM's IR.
const FRONT_END_VERSION: u64 = 10;
const WORD: usize = size_of::<u64>();

/// The triple; the start and the end of the records, the counters and the names; and the version.
type Writer = unsafe extern "C" fn(
    *const c_char,
    *const u64,
    *const u64,
    *const u64,
    *const u64,
    *const u8,
    *const u8,
    *const u64,
) -> c_int;

#[derive(Debug)]
pub(crate) struct Profile {
    counters: Global,
    /// Each leads to its counters as if those lay just before the first record.
    records: Vec<u64>,
    names: Vec<u8>,
    /// With flags for the kind of instrumentation.
    version: u64,
}

impl Profile {
    /// `None` for an image without counters. If it has some that cannot be written, that is said at once.
    pub(crate) fn find(module: &impl Module, image: &[u8], symbols: &[&[u8]]) -> Option<Self> {
        if symbols.contains(&NEWER_TABLE) {
            warn(&Error::new("this runtime knows the form that Clang 21 and 22 emit, and the image has a newer one"));
            return None;
        }
        symbols.contains(&NAMES).then(|| Self::read(module, image))?.inspect_err(warn).ok()
    }

    fn read(module: &impl Module, image: &[u8]) -> Result<Self> {
        let file = ElfFile64::<Endianness>::parse(image).map_err(damaged)?;
        let section = |name| file.section_by_name(name).ok_or_else(|| damaged(format_args!("it lacks {name}")));
        let (counters, records) = (section("__llvm_prf_cnts")?, section("__llvm_prf_data")?);
        let mut words: Vec<u64> =
            records.data().map_err(damaged)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        if file.elf_header().e_machine.get(file.endian()) != elf::EM_AMDGPU || !words.len().is_multiple_of(RECORD_WORDS)
        {
            return Err(Error::new("its records have an unknown form"));
        }
        let shift = records.address().wrapping_sub(counters.address()).wrapping_sub(counters.size());
        for record in words.chunks_mut(RECORD_WORDS) {
            record[COUNTERS_WORD] = record[COUNTERS_WORD].wrapping_add(shift);
        }
        // The driver knows symbols, and no sections.
        let exported = file.dynamic_symbol_table().into_iter().flat_map(|table| table.symbols());
        let symbol = exported.into_iter().find(|symbol| symbol.section_index() == Some(counters.index()));
        let symbol = symbol.ok_or_else(|| damaged("it exports no counter"))?;
        let name = CString::new(symbol.name_bytes().map_err(damaged)?).map_err(Error::new)?;
        let global = module.global(&name)?.ok_or_else(|| damaged(format_args!("the driver finds no {name:?}")))?;
        let address = global.address.wrapping_sub(symbol.address().wrapping_sub(counters.address()) as usize);
        let version = module.value(c"__llvm_profile_raw_version")?.and_then(|bytes| bytes.try_into().ok());
        Ok(Self {
            counters: Global { address, size: counters.size() as usize / WORD * WORD },
            records: words,
            names: section("__llvm_prf_names")?.data().map_err(damaged)?.into(),
            version: version.map_or(FRONT_END_VERSION, u64::from_le_bytes),
        })
    }

    /// Comes after the image's last kernel.
    pub(crate) fn write(&self, module: &impl Module) {
        let _ = self.try_write(module).inspect_err(warn);
    }

    fn try_write(&self, module: &impl Module) -> Result<()> {
        let writer = objects::symbol(WRITER).ok_or_else(|| {
            Error::new(format_args!("the program does not export {WRITER:?}: link it with -fprofile-generate"))
        })?;
        // The writer takes the distance between the two from their addresses.
        let mut words = vec![0; self.counters.size / WORD];
        words.extend(&self.records);
        let Global { address, size } = self.counters;
        // SAFETY: the counters' section has that size, and `words` begins with as many bytes.
        unsafe { module.queues().copy_now(Direction::ToHost, words.as_mut_ptr() as usize, address, size) }?;
        let (counters, records) = words.split_at(size / WORD);
        let (counters, records, names) = (counters.as_ptr_range(), records.as_ptr_range(), self.names.as_ptr_range());
        // SAFETY: this is the function's type in the releases that emit such an image, and it only reads the ranges.
        let status = unsafe {
            let write = mem::transmute::<usize, Writer>(writer);
            let triple = TRIPLE.as_ptr();
            write(
                triple,
                records.start,
                records.end,
                counters.start,
                counters.end,
                names.start,
                names.end,
                &self.version,
            )
        };
        if status == 0 { Ok(()) } else { Err(Error::new("the profiling library cannot write its file")) }
    }
}

fn warn(cause: &Error) {
    message::warning(format_args!("the profile of the GPU's code is not written: {cause}"));
}
