//! A device image's outer form: the container that some releases put round it, and whether an ELF file is whole.

use object::{
    Endianness, FileKind, Object, ObjectSection,
    elf::{FileHeader32, FileHeader64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};
pub use omptarget_support::container::MAGIC as CONTAINER_MAGIC;
use omptarget_support::container::{self, Container};

pub const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();
/// The machine of an image that is not ELF.
pub const NOT_ELF: u16 = 0;

#[derive(Debug, Clone, Copy)]
pub struct Image<'a> {
    /// What a plugin gets.
    pub bytes: &'a [u8],
    pub machine: u16,
    pub container: Option<Container<'a>>,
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
    let container = bytes.starts_with(&CONTAINER_MAGIC).then(|| container::open(bytes)).transpose()?;
    let bytes = match container {
        // Only the plugin can pass options on, so it gets the container too.
        Some(container) if container.options.iter().any(|options| !options.is_empty()) => container.bytes,
        Some(container) => container.image,
        None => bytes,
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
            NOT_ELF if self.bytes.starts_with(&SPIRV_MAGIC) => "SPIR-V".into(),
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

/// Whether a GPU image has destructors that its plugin runs on unloading, or a profile that it writes then.
/// A CPU image has none.
pub fn has_gpu_destructors(bytes: &[u8]) -> bool {
    const MARKS: [&[u8]; 3] = [b"__fini_array_object_", b"amdgcn.device.fini", b"__llvm_prf_nm"];
    let file = object::read::elf::ElfFile64::<Endianness>::parse(bytes).ok();
    let file = file.filter(|file| file.elf_header().e_machine(file.endian()).0 != omptarget_support::host::ELF_MACHINE);
    let names = file.and_then(|file| file.section_by_name(".strtab")?.data().ok()).unwrap_or_default();
    names.split(|&byte| byte == 0).any(|name| MARKS.iter().any(|mark| name.starts_with(mark)))
}

/// The release of the Clang that built an ELF file, if it says.
pub fn clang_release<'a>(bytes: impl object::ReadRef<'a>) -> Option<u32> {
    let file = object::read::elf::ElfFile64::<Endianness, _>::parse(bytes).ok()?;
    let comment = String::from_utf8_lossy(file.section_by_name(".comment")?.data().ok()?).into_owned();
    comment.split("clang version ").skip(1).filter_map(|rest| rest.split('.').next()?.parse().ok()).max()
}
