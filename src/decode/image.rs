//! A device image's outer form: the container that some releases put round it, and whether an ELF file is whole.

use object::{
    Endianness, FileKind, Object, ObjectSection,
    elf::{FileHeader32, FileHeader64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};
use omptarget_ffi::{__tgt_container_entry as ContainerEntry, __tgt_container_header as ContainerHeader};
use std::ptr;

pub const CONTAINER_MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];
/// The machine of an image that is not ELF.
pub const NOT_ELF: u16 = 0;

#[derive(Debug, Clone, Copy)]
pub struct Image<'a> {
    /// What a plugin gets.
    pub bytes: &'a [u8],
    pub machine: u16,
    pub container: Option<Container<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Container<'a> {
    /// Header and all.
    pub size: usize,
    pub triple: &'a [u8],
    pub architecture: &'a [u8],
}

/// # Safety
/// `T` is valid for any bytes.
unsafe fn record_at<T>(bytes: &[u8], offset: u64) -> Option<T> {
    // SAFETY: the slice has the size of a `T`.
    slice_at(bytes, offset, size_of::<T>() as u64).map(|record| unsafe { ptr::read_unaligned(record.as_ptr().cast()) })
}

fn slice_at(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

fn text_at(bytes: &[u8], offset: u64) -> Option<&[u8]> {
    const LONGEST: usize = 256;
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;
    rest[..rest.len().min(LONGEST)].split(|&byte| byte == 0).next()
}

fn open_container(bytes: &[u8]) -> Result<(&[u8], Container<'_>), String> {
    let truncated =
        || format!("the device image is truncated: its container describes more than its {} bytes", bytes.len());
    // SAFETY: the header is only integers.
    let header: ContainerHeader = unsafe { record_at(bytes, 0) }.ok_or_else(truncated)?;
    if header.version != 1 {
        return Err(format!(
            "the device image is in a container of version {}; this runtime knows version 1",
            header.version
        ));
    }
    let bytes = slice_at(bytes, 0, header.size).ok_or_else(truncated)?;
    // SAFETY: the entry is only integers.
    let entry: ContainerEntry = unsafe { record_at(bytes, header.entry_offset) }.ok_or_else(truncated)?;
    let strings = slice_at(bytes, entry.strings_offset, entry.string_count.saturating_mul(16)).ok_or_else(truncated)?;
    let value_of = |key: &[u8]| {
        let text = |offset: [u8; 8]| text_at(bytes, u64::from_ne_bytes(offset));
        let pair = strings.as_chunks::<8>().0.chunks_exact(2).find(|pair| text(pair[0]) == Some(key));
        pair.and_then(|pair| text(pair[1])).unwrap_or_default()
    };
    let container = Container { size: bytes.len(), triple: value_of(b"triple"), architecture: value_of(b"arch") };
    Ok((slice_at(bytes, entry.image_offset, entry.image_size).ok_or_else(truncated)?, container))
}

fn whole_elf_machine<H: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Result<u16, String> {
    let check = || -> object::Result<Option<u16>> {
        let header = H::parse(bytes)?;
        let endian = header.endian()?;
        for section in header.section_headers(endian, bytes)? {
            // A cubin's shared memory has a size and no bytes.
            if section.sh_type(endian) == object::elf::SHT_PROGBITS {
                section.data(endian, bytes)?;
            }
        }
        let is_whole = header.program_headers(endian, bytes)?.iter().all(|segment| segment.data(endian, bytes).is_ok());
        Ok(is_whole.then_some(header.e_machine(endian).0))
    };
    let damage = |cause: &dyn std::fmt::Display| {
        format!("the device image is truncated or damaged ({} bytes): {cause}", bytes.len())
    };
    check().map_err(|cause| damage(&cause))?.ok_or_else(|| damage(&"a segment lies past its end"))
}

pub fn parse(bytes: &[u8]) -> Result<Image<'_>, String> {
    let (bytes, container) = match bytes.starts_with(&CONTAINER_MAGIC) {
        true => open_container(bytes).map(|(inner, container)| (inner, Some(container)))?,
        false => (bytes, None),
    };
    let machine = match FileKind::parse(bytes) {
        Ok(FileKind::Elf32) => whole_elf_machine::<FileHeader32<Endianness>>(bytes)?,
        _ if object::elf::ELFMAG.iter().zip(bytes).all(|(magic, byte)| magic == byte) => {
            whole_elf_machine::<FileHeader64<Endianness>>(bytes)?
        }
        _ => NOT_ELF,
    };
    Ok(Image { bytes, machine, container })
}

impl Image<'_> {
    /// For a message about an image that nothing here runs.
    pub fn describe(&self) -> String {
        let form = match self.machine {
            NOT_ELF if self.bytes.starts_with(b"BC\xc0\xde") => {
                "LLVM bitcode, which this runtime does not compile".into()
            }
            NOT_ELF => "an unknown format".into(),
            machine => format!("ELF machine {machine}"),
        };
        match self.container {
            Some(Container { triple, architecture, .. }) => {
                format!("{} ({form})", String::from_utf8_lossy(&[triple, architecture].join(&b' ')).trim_end())
            }
            None => form,
        }
    }
}

/// Whether a GPU image has destructors that its plugin runs on unloading. CPU images are shared objects, and have none.
pub fn has_gpu_destructors(bytes: &[u8]) -> bool {
    const MARK: &[u8] = b"__fini_array_object_";
    let file = object::read::elf::ElfFile64::<Endianness>::parse(bytes).ok();
    let file = file.filter(|file| file.kind() == object::ObjectKind::Executable);
    let names = file.and_then(|file| file.section_by_name(".strtab")?.data().ok()).unwrap_or_default();
    names.split(|&byte| byte == 0).any(|name| name.starts_with(MARK))
}

/// The release of the Clang that built an ELF file, if it says.
pub fn clang_release<'a>(bytes: impl object::ReadRef<'a>) -> Option<u32> {
    let file = object::read::elf::ElfFile64::<Endianness, _>::parse(bytes).ok()?;
    let comment = String::from_utf8_lossy(file.section_by_name(".comment")?.data().ok()?).into_owned();
    comment.split("clang version ").skip(1).filter_map(|rest| rest.split('.').next()?.parse().ok()).max()
}
