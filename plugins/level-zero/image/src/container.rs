//! The forms in which a program carries code for an Intel GPU: Clang's two containers, plain SPIR-V, or a native
//! binary.

use crate::spirv;
use object::{
    LittleEndian, elf,
    read::elf::{FileHeader, SectionHeader},
};
use omptarget_gpu::words::damaged;
use omptarget_sdk::{Error, Result, support::container};
use std::{collections::BTreeMap, str};

type Header = elf::FileHeader64<LittleEndian>;

/// `EM_INTELGT`, which both the container and native binaries have.
pub const MACHINE: u16 = 205;
/// The ELF type of older drivers' native binaries, which name no machine.
const OLD_BINARY_TYPE: u16 = 0xff04;

const NOTE_OWNER: &[u8] = b"INTELONEOMPOFFLOAD";
const VERSION_NOTE: u32 = 1;
/// Holds a variant's number, format, compile options and link options, with NULs between them.
const VARIANT_NOTE: u32 = 3;
/// A variant's number follows, and then `_PART` if it has several.
const SECTION_PREFIX: &[u8] = b"__openmp_offload_spirv_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Spirv,
    Native,
}

/// One build of the program's device code.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant<'a> {
    pub format: Format,
    pub options: String,
    /// Modules that are linked together.
    pub parts: Vec<&'a [u8]>,
}

pub fn is_image(bytes: &[u8]) -> bool {
    let is_ours = |header: &Header| match header.e_machine(LittleEndian).0 {
        0 => header.e_type(LittleEndian).0 == OLD_BINARY_TYPE,
        machine => machine == MACHINE,
    };
    let bytes = unwrap_container(bytes).map_or(bytes, |(image, _)| image);
    spirv::is_module(bytes) || Header::parse(bytes).is_ok_and(is_ours)
}

/// The image in Clang 23's container, and its options. Anything else stays as it is.
fn unwrap_container(bytes: &[u8]) -> Result<(&[u8], String)> {
    if !bytes.starts_with(&container::MAGIC) {
        return Ok((bytes, String::new()));
    }
    let container = container::open(bytes).map_err(Error::new)?;
    Ok((container.image, for_driver(container.options)?))
}

/// The image's variants, of which there is at least one, in the order in which to try them.
pub fn variants(bytes: &[u8]) -> Result<Vec<Variant<'_>>> {
    let (bytes, options) = unwrap_container(bytes)?;
    let whole = |format| Ok(vec![Variant { format, options, parts: vec![bytes] }]);
    if spirv::is_module(bytes) {
        return whole(Format::Spirv);
    }
    let sections = Header::parse(bytes).and_then(|header| header.sections(LittleEndian, bytes)).map_err(damaged)?;
    let (mut variants, mut is_container) = (BTreeMap::new(), false);
    for section in sections.iter() {
        for note in section.notes(LittleEndian, bytes).map_err(damaged)?.into_iter().flatten() {
            let note = note.map_err(damaged)?;
            if note.name() == NOTE_OWNER {
                is_container = true;
                match note.n_type(LittleEndian).0 {
                    VERSION_NOTE => check_version(note.desc())?,
                    VARIANT_NOTE => variants.extend(parse_variant_note(note.desc())?),
                    _ => {}
                }
            }
        }
    }
    if !is_container {
        return whole(Format::Native);
    }
    for section in sections.iter() {
        let name = sections.section_name(LittleEndian, section).map_err(damaged)?;
        let Some(numbers) = name.strip_prefix(SECTION_PREFIX) else { continue };
        let index = number(numbers.split(|&byte| byte == b'_').next().unwrap_or_default())?;
        let code = section.data(LittleEndian, bytes).map_err(damaged)?;
        if let Some(variant) = variants.get_mut(&index).filter(|_| !code.is_empty()) {
            variant.parts.push(code);
        }
    }
    let complete: Vec<_> = variants.into_values().filter(|variant| !variant.parts.is_empty()).collect();
    if complete.is_empty() { Err(damaged("it holds neither SPIR-V nor a native binary")) } else { Ok(complete) }
}

fn check_version(version: &[u8]) -> Result<()> {
    if version.starts_with(b"1.") {
        return Ok(());
    }
    let version = version.escape_ascii();
    Err(Error::new(format_args!("the image's container has version {version}, and this runtime reads version 1")))
}

/// A variant without its parts, or `None` for a format that a later compiler added.
fn parse_variant_note<'a>(note: &[u8]) -> Result<Option<(u64, Variant<'a>)>> {
    let [index, format, compile, link, ..] = note.split(|&byte| byte == 0).collect::<Vec<_>>()[..] else {
        return Err(damaged("a note has too few fields"));
    };
    let format = match number(format)? {
        0 => Format::Native,
        1 => Format::Spirv,
        _ => return Ok(None),
    };
    Ok(Some((number(index)?, Variant { format, options: for_driver([compile, link])?, parts: Vec::new() })))
}

/// Intel's compilers leave a few of their own options for the runtime to translate.
fn for_driver(compile_and_link: [&[u8]; 2]) -> Result<String> {
    const EXACT: &str = "-ze-fp32-correctly-rounded-divide-sqrt";
    let options = String::from_utf8(compile_and_link.join(&b' ')).map_err(damaged)?;
    let exact = options.replace("-foffload-fp32-prec-div", EXACT).replace("-foffload-fp32-prec-sqrt", EXACT);
    Ok(exact.replace("-ftarget-compile-fast", "").trim().to_owned())
}

fn number(digits: &[u8]) -> Result<u64> {
    let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    number.ok_or_else(|| damaged(format_args!("\"{}\" stands where a number should", digits.escape_ascii())))
}
