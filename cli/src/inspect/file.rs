//! Finds the offload descriptors in an executable or a library, without running it.
//!
//! No symbol or section marks them in every release, and symbols may be stripped, so they are known by their shape.

use anyhow::{Context, Result, ensure};
use object::{
    NativeEndian, Object, ObjectKind, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget,
    read::elf::ElfFile64,
};
use omptarget::abi::decode::image;
use std::{ffi::CStr, fs::File, ops::Range, path::Path};

const WORD: usize = size_of::<u64>();
const MAX_IMAGES: u64 = 4096;
/// Both a descriptor and an image are four words, of which the last two are the table of entries.
type Record = [u64; 4];

struct Segment {
    address: u64,
    bytes: Vec<u8>,
}

/// The file as the loader would lay it out at address 0.
pub struct Loaded {
    segments: Vec<Segment>,
}

pub struct Descriptor {
    pub images: Vec<Range<u64>>,
    pub entries: Range<u64>,
}

impl Loaded {
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let cache = ReadCache::new(File::open(path)?);
        let file = ElfFile64::<NativeEndian, _>::parse(&cache)
            .context("it is not a whole 64-bit ELF file of this byte order")?;
        ensure!(file.kind() != ObjectKind::Relocatable, "it is an object file, whose device code is not linked yet");
        let segments =
            file.segments().map(|segment| Ok(Segment { address: segment.address(), bytes: segment.data()?.into() }));
        let mut loaded = Self { segments: segments.collect::<Result<_>>().context("it is truncated")? };
        let symbols = file.dynamic_symbol_table();
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let base = match (relocation.target(), &symbols) {
                (RelocationTarget::Symbol(index), Some(symbols)) => symbols.symbol_by_index(index)?.address(),
                _ => 0,
            };
            // An entry for another library's variable must not look like one with no address.
            let value = base.wrapping_add_signed(relocation.addend()).max(1);
            if !relocation.has_implicit_addend() {
                loaded.set_word(address, value);
            }
        }
        Ok(loaded)
    }

    fn set_word(&mut self, address: u64, value: u64) {
        let place = self.segments.iter_mut().find_map(|segment| {
            segment.bytes.get_mut(address.checked_sub(segment.address)? as usize..)?.first_chunk_mut()
        });
        if let Some(place) = place {
            *place = value.to_ne_bytes();
        }
    }

    /// Up to the end of the address's segment.
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let rest = |segment: &'_ Segment| {
            Some(address.checked_sub(segment.address)? as usize).filter(|&at| at < segment.bytes.len())
        };
        self.segments.iter().find_map(|segment| Some(&segment.bytes[rest(segment)?..]))
    }

    pub fn bytes(&self, range: Range<u64>) -> Option<&[u8]> {
        match range.end.checked_sub(range.start)? {
            0 => Some(&[]),
            size => self.bytes_from(range.start)?.get(..size as usize),
        }
    }

    pub fn text(&self, address: u64) -> Option<&CStr> {
        CStr::from_bytes_until_nul(self.bytes_from(address)?).ok()
    }

    /// What starts at each word in the `distance` bytes before an address, nearest first.
    pub fn before(&self, address: u64, distance: u64) -> impl Iterator<Item = &[u8]> {
        let starts = (address.saturating_sub(distance)..address).rev().filter(|start| start % WORD as u64 == 0);
        starts.filter_map(|start| self.bytes_from(start))
    }

    fn descriptor(&self, [count, images, begin, end]: Record) -> Option<Descriptor> {
        let count = u64::from(u32::from_ne_bytes(*count.to_ne_bytes().first_chunk()?));
        if !(1..=MAX_IMAGES).contains(&count) || images == 0 || self.bytes(begin..end).is_none() {
            return None;
        }
        let list = self.bytes(images..images.checked_add(count * size_of::<Record>() as u64)?)?;
        let image = |bytes| {
            let [start, stop, own_begin, own_end] = record(bytes);
            let code = self.bytes(start..stop).filter(|_| (own_begin, own_end) == (begin, end) && start != 0)?;
            looks_like_an_image(code).then_some(start..stop)
        };
        Some(Descriptor {
            images: list.chunks_exact(size_of::<Record>()).map(image).collect::<Option<_>>()?,
            entries: begin..end,
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Descriptor> {
        let aligned = self
            .segments
            .iter()
            .filter_map(|segment| segment.bytes.get(segment.address.wrapping_neg() as usize % WORD..));
        let records = aligned.flat_map(|bytes| bytes.windows(size_of::<Record>()).step_by(WORD));
        records.filter_map(|bytes| self.descriptor(record(bytes)))
    }
}

fn record(bytes: &[u8]) -> Record {
    std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]))
}

fn looks_like_an_image(bytes: &[u8]) -> bool {
    const BITCODE: [u8; 4] = *b"BC\xc0\xde";
    [object::elf::ELFMAG, image::CONTAINER_MAGIC, BITCODE, image::SPIRV_MAGIC]
        .iter()
        .any(|magic| bytes.starts_with(magic))
}
