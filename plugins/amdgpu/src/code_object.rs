//! An image for AMD GPUs: an ELF file whose MessagePack note describes its target and its kernels.

use crate::target_id::TargetId;
use object::{
    Endianness,
    elf::FileHeader64,
    read::elf::{FileHeader, ProgramHeader},
};
use omptarget_gpu::{bitcode, words::damaged};
use omptarget_sdk::{Error, Result};
use serde::{Deserialize, de::DeserializeOwned};
use std::ops::RangeInclusive;

pub(crate) const ELF_MACHINE: u16 = 224;
const VERSIONS: RangeInclusive<u32> = 4..=6;
const METADATA_NOTE: u32 = 32;

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Parameter {
    #[serde(rename = ".offset")]
    pub(crate) offset: u32,
    #[serde(rename = ".size")]
    pub(crate) size: u32,
    #[serde(rename = ".value_kind")]
    pub(crate) kind: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct KernelMetadata {
    #[serde(rename = ".name")]
    pub(crate) name: String,
    /// The symbol of its descriptor.
    #[serde(rename = ".symbol")]
    pub(crate) symbol: String,
    #[serde(rename = ".args", default)]
    pub(crate) parameters: Vec<Parameter>,
    #[serde(rename = ".kernarg_segment_size")]
    pub(crate) argument_bytes: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub(crate) shared_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub(crate) stack_bytes: u32,
    /// Recursion or an indirect call may need more than `stack_bytes`. ROCr 5.2 does not tell this.
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub(crate) has_dynamic_stack: bool,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub(crate) max_threads: u32,
    #[serde(rename = ".wavefront_size")]
    pub(crate) wavefront: u32,
}

fn header(image: &[u8]) -> Option<&FileHeader64<Endianness>> {
    let header = FileHeader64::<Endianness>::parse(image).ok()?;
    (header.e_machine(header.endian().ok()?).0 == ELF_MACHINE).then_some(header)
}

pub(crate) fn is_for_amd(image: &[u8]) -> bool {
    header(image).is_some() || bitcode::is_for(image, "amdgcn-amd-amdhsa")
}

/// The code object version, of an image that has a target.
pub(crate) fn version(image: &[u8]) -> u32 {
    header(image).map_or(0, |header| u32::from(header.e_ident.abi_version) + 2)
}

fn metadata<T: DeserializeOwned>(image: &[u8]) -> Result<T> {
    let header = header(image).ok_or_else(|| damaged("it is no code object"))?;
    let endian = header.endian().map_err(damaged)?;
    for segment in header.program_headers(endian, image).map_err(damaged)? {
        let Some(mut notes) = segment.notes(endian, image).map_err(damaged)? else { continue };
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == b"AMDGPU" && note.n_type(endian).0 == METADATA_NOTE {
                return rmp_serde::from_slice(note.desc()).map_err(damaged);
            }
        }
    }
    Err(damaged("it has no note that describes its kernels"))
}

/// What the image was built for. `gpu` is for the advice.
pub(crate) fn target(image: &[u8], gpu: &TargetId) -> Result<TargetId> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "amdhsa.target")]
        target: String,
    }
    if header(image).is_none() {
        return Err(bitcode::refusal(&gpu.processor));
    }
    if !VERSIONS.contains(&version(image)) {
        return Err(Error::new(format_args!(
            "the program has a code object of version {}, and this runtime reads {} to {}: build it with \
             -mcode-object-version=5",
            version(image),
            VERSIONS.start(),
            VERSIONS.end()
        )));
    }
    Ok(TargetId::parse(&metadata::<Metadata>(image)?.target))
}

pub(crate) fn kernels(image: &[u8]) -> Result<Vec<KernelMetadata>> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "amdhsa.kernels", default)]
        kernels: Vec<KernelMetadata>,
    }
    Ok(metadata::<Metadata>(image)?.kernels)
}
