//! Checks an image, and makes the copy of it that one device loads.

use object::{
    NativeEndian, elf,
    pod::{bytes_of, from_bytes},
    read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym},
};
use omptarget_sdk::{
    Error, Result,
    support::host::{ARCHITECTURE, ELF_MACHINE},
};
use std::{collections::BTreeMap, fmt::Display, ops::Range};

type Header = elf::FileHeader64<NativeEndian>;
const ENDIAN: NativeEndian = NativeEndian {};

/// Whether the bytes begin a shared object for this processor, word size and byte order.
pub fn is_native(bytes: &[u8]) -> bool {
    Header::parse(bytes).is_ok_and(|header| {
        header.endian().is_ok() && header.e_type(ENDIAN) == elf::ET_DYN && header.e_machine(ENDIAN).0 == ELF_MACHINE
    })
}

type Symbol = elf::Sym64<NativeEndian>;

fn damaged(cause: impl Display) -> Error {
    Error::new(format_args!("the image is truncated or damaged: {cause}"))
}

/// A symbol that the image expects from another library.
#[derive(Clone, Copy)]
pub struct Import<'a> {
    pub name: &'a [u8],
    /// Known only if the symbol has a version.
    pub library: Option<&'a [u8]>,
}

/// A word of the image's data that gets the address of an import, plus `addend`.
#[derive(Clone, Copy)]
pub struct Relocation {
    pub offset: usize,
    pub addend: usize,
}

pub struct Elf<'a> {
    bytes: &'a [u8],
    table_offset: usize,
    /// The dynamic symbol table, with each symbol's name.
    table: Vec<(&'a [u8], &'a Symbol)>,
    /// The image's own symbols. Their addresses count from wherever it gets loaded.
    pub symbols: BTreeMap<Box<[u8]>, Range<usize>>,
    pub imports: Vec<Import<'a>>,
    pub data_relocations: Vec<Relocation>,
    /// The libraries that it is linked against.
    pub needed: Vec<&'a [u8]>,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if !is_native(bytes) {
            return Err(Error::new(format_args!("the image is not a shared object for {ARCHITECTURE}")));
        }
        let (header, _) = from_bytes::<Header>(bytes).map_err(|()| damaged("it has no header"))?;
        let (mut segments, mut data_segments) = (Vec::new(), Vec::new());
        for segment in header.program_headers(ENDIAN, bytes).map_err(damaged)? {
            // The system's loader would map such a segment, and fault on touching it.
            segment.data(ENDIAN, bytes).map_err(|_| damaged("a segment lies beyond its end"))?;
            if segment.p_type(ENDIAN) == elf::PT_LOAD {
                let range = span(segment.p_vaddr(ENDIAN), segment.p_memsz(ENDIAN))?;
                data_segments.extend((segment.p_flags(ENDIAN) == elf::PF_R | elf::PF_W).then(|| range.clone()));
                segments.push(range);
            }
        }

        let sections = header.sections(ENDIAN, bytes).map_err(damaged)?;
        let symbols = sections.symbols(ENDIAN, bytes, elf::SHT_DYNSYM).map_err(damaged)?;
        let section = sections.section(symbols.section()).map_err(|_| damaged("it has no dynamic symbol table"))?;
        // The reader checks the place of a table only if it has entries.
        if symbols.is_empty() {
            return Err(damaged("its dynamic symbol table is empty"));
        }
        let (mut table, mut defined) = (Vec::with_capacity(symbols.len()), BTreeMap::new());
        let (versions, mut imports) =
            (sections.versions(ENDIAN, bytes).map_err(damaged)?.unwrap_or_default(), Vec::new());
        for (index, symbol) in symbols.enumerate() {
            let name = symbols.symbol_name(ENDIAN, symbol).map_err(damaged)?;
            table.push((name, symbol));
            if symbol.is_undefined(ENDIAN) {
                let version = versions.version(versions.version_index(ENDIAN, index).index()).map_err(damaged)?;
                imports.extend((!name.is_empty()).then(|| Import { name, library: version.and_then(|it| it.file()) }));
            } else if !symbol.is_absolute(ENDIAN) && symbol.st_type() != elf::STT_TLS {
                let range = span(symbol.st_value(ENDIAN), symbol.st_size(ENDIAN))?;
                if segments.iter().any(|segment| segment.start <= range.start && range.end <= segment.end) {
                    defined.insert(name.into(), range);
                }
            }
        }
        let mut data_relocations = Vec::new();
        for section in sections.iter() {
            let of_symbols = section.rela(ENDIAN, bytes).map_err(damaged)?.filter(|it| it.1 == symbols.section());
            for relocation in of_symbols.map_or(&[][..], |it| it.0) {
                let (offset, addend) = (relocation.r_offset(ENDIAN) as usize, relocation.r_addend(ENDIAN) as usize);
                let is_data =
                    |segment: &Range<usize>| segment.contains(&offset) && offset.is_multiple_of(size_of::<usize>());
                if let Some((name, symbol)) = table.get(relocation.r_sym(ENDIAN, false) as usize)
                    && !name.is_empty()
                    && symbol.is_undefined(ENDIAN)
                    && matches!(symbol.st_type(), elf::STT_NOTYPE | elf::STT_OBJECT)
                    && data_segments.iter().any(is_data)
                {
                    data_relocations.push(Relocation { offset, addend });
                }
            }
        }
        let dynamic = sections.dynamic_table(ENDIAN, bytes).map_err(damaged)?;
        let needed = dynamic.iter().filter(|entry| entry.tag == elf::DT_NEEDED).map(|entry| dynamic.string(entry));
        let needed = needed.collect::<object::Result<_>>().map_err(damaged)?;
        Ok(Self {
            bytes,
            table_offset: section.sh_offset(ENDIAN) as usize,
            table,
            symbols: defined,
            imports,
            data_relocations,
            needed,
        })
    }

    /// A copy that binds to its own definitions, even where the host program exports the same names, and to the
    /// address that `bind` gives for each import.
    pub fn private_copy(&self, bind: impl Fn(&[u8]) -> Option<usize>) -> Vec<u8> {
        let mut copy = self.bytes.to_vec();
        let records = copy[self.table_offset..].chunks_exact_mut(size_of::<Symbol>());
        for (record, &(name, symbol)) in records.zip(&self.table) {
            let mut symbol = *symbol;
            if !symbol.is_undefined(ENDIAN) {
                if symbol.st_visibility() == elf::STV_DEFAULT {
                    symbol.st_other = symbol.st_other.with_visibility(elf::STV_PROTECTED);
                }
            } else if let Some(address) = bind(name) {
                // The loader looks up no local symbol, whatever its version, and does not move an absolute one.
                symbol.set_st_info(elf::STB_LOCAL, elf::STT_FUNC);
                // On POWER these bits would make the loader skip the start of the function.
                symbol.st_other = elf::SymbolOther::default();
                symbol.st_shndx.set(ENDIAN, elf::SHN_ABS);
                symbol.st_value.set(ENDIAN, address as u64);
            }
            record.copy_from_slice(bytes_of(&symbol));
        }
        copy
    }
}

fn span(start: u64, size: u64) -> Result<Range<usize>> {
    let end = start.checked_add(size).ok_or_else(|| damaged("an address overflows"))?;
    Ok(start as usize..end as usize)
}
