//! `omptarget inspect`: a binary's images and kernels, and the devices here that can run it.

mod file;
mod print;

use crate::{
    devices::{self, Device},
    output::Format,
};
use anyhow::{Context, Result, anyhow};
use file::{Descriptor, Loaded};
use omptarget::{
    abi::decode::{entries, image},
    device::{self, Binary, discovery::Discovery, registry},
};
use omptarget_ffi as ffi;
use omptarget_profile_file::kernel_name;
use serde::Serialize;
use std::{ops::Range, path::Path};

#[derive(Serialize)]
struct Image {
    triple: Option<String>,
    architecture: Option<String>,
    format: String,
    bytes: usize,
    clang: Option<u32>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    function: Option<String>,
    line: Option<u32>,
}

#[derive(Serialize)]
struct Variable {
    name: String,
    bytes: u64,
}

#[derive(Serialize)]
struct Runner {
    #[serde(flatten)]
    device: Device,
    /// A place in `images`.
    image: usize,
}

#[derive(Default, Serialize)]
struct Report {
    file: String,
    images: Vec<Image>,
    kernels: Vec<Kernel>,
    variables: Vec<Variable>,
    requires: Vec<&'static str>,
    devices: Vec<Runner>,
    /// Why no device, or no further one, can run it.
    obstacles: Vec<String>,
}

const CLAUSES: [(u32, &str); 4] = [
    (ffi::TGT_REQUIRES_REVERSE_OFFLOAD, "reverse_offload"),
    (ffi::TGT_REQUIRES_UNIFIED_ADDRESS, "unified_address"),
    (ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY, "unified_shared_memory"),
    (ffi::TGT_REQUIRES_DYNAMIC_ALLOCATORS, "dynamic_allocators"),
];

impl Kernel {
    fn named(name: String) -> Self {
        let (function, line) = kernel_name::origin(&name).map(|(function, line)| (function.into(), line)).unzip();
        Self { name, function, line }
    }
}

/// Clang 18 and later register an image that lies inside a container, whose header comes just before it.
fn describe(loaded: &Loaded, place: &Range<u64>, found: &image::Image<'_>) -> Image {
    const LONGEST_HEADER: u64 = 4096;
    let containers =
        loaded.before(place.start, LONGEST_HEADER).filter(|bytes| bytes.starts_with(&image::CONTAINER_MAGIC));
    let outer = containers
        .filter_map(|bytes| image::parse(bytes).ok())
        .find(|outer| outer.bytes.as_ptr() == found.bytes.as_ptr());
    let container = found.container.or(outer.and_then(|outer| outer.container));
    let text = |bytes: &[u8]| (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes).into_owned());
    let format = match object::File::parse(found.bytes).map(|file| object::Object::architecture(&file)) {
        _ if u32::from(found.machine) == u32::from(object::elf::EM_CUDA.0) => "ELF for CUDA".into(),
        _ if u32::from(found.machine) == u32::from(object::elf::EM_AMDGPU.0) => "ELF for AMDGPU".into(),
        Ok(architecture) if architecture != object::Architecture::Unknown => format!("ELF for {architecture:?}"),
        _ => image::Image { container: None, ..*found }.describe(),
    };
    Image {
        triple: container.and_then(|container| text(container.triple)),
        architecture: container.and_then(|container| text(container.architecture)),
        format,
        bytes: found.bytes.len(),
        clang: image::clang_release(found.bytes),
    }
}

impl Report {
    fn add_entries(&mut self, loaded: &Loaded, table: Range<u64>) -> Result<()> {
        let entries = entries::parse(loaded.bytes(table).unwrap_or_default()).map_err(|damage| anyhow!(damage))?;
        let requires = entries.requires.iter().fold(0, |all, bits| all | bits);
        registry::require(requires | registry::requires());
        self.requires.extend(CLAUSES.into_iter().filter(|clause| requires & clause.0 != 0).map(|clause| clause.1));
        for entry in entries.list {
            let name =
                loaded.text(entry.name as u64).context("an offload entry has no name")?.to_string_lossy().into_owned();
            match entry.size {
                0 => self.kernels.push(Kernel::named(name)),
                bytes => self.variables.push(Variable { name, bytes }),
            }
        }
        Ok(())
    }

    fn add(&mut self, loaded: &Loaded, descriptor: Descriptor) -> Result<()> {
        self.add_entries(loaded, descriptor.entries)?;
        let (mut binary, first) = (Binary::default(), self.images.len());
        for place in &descriptor.images {
            match image::parse(loaded.bytes(place.clone()).unwrap_or_default()) {
                Ok(found) => {
                    self.images.push(describe(loaded, place, &found));
                    let (bytes, description) = (found.bytes.to_vec().into(), found.describe());
                    binary.images.push(device::Image {
                        bytes,
                        machine: found.machine,
                        description,
                        conventions: Default::default(),
                    });
                }
                Err(damage) => binary.damage.push(damage),
            }
        }
        let found = Discovery::of(&binary);
        self.obstacles.extend(found.obstacles);
        let runner =
            |info: &_| Some(Runner { device: Device::from(info), image: first + info.best_image(&binary).ok()? });
        self.devices.extend(found.devices.iter().filter_map(runner));
        Ok(())
    }

    fn of(path: &Path) -> Result<Self> {
        let loaded = Loaded::read(path)?;
        let mut report = Self { file: path.display().to_string(), ..Self::default() };
        loaded.descriptors().try_for_each(|descriptor| report.add(&loaded, descriptor))?;
        if report.images.is_empty() && report.obstacles.is_empty() {
            let reason =
                "it has no device code: build it with -fopenmp-targets or --offload-arch, or inspect its libraries";
            report.obstacles.push(reason.into());
        }
        Ok(report)
    }
}

pub fn main(path: &Path, format: Format) -> Result<()> {
    devices::find_plugins()?;
    format.print(&Report::of(path).with_context(|| format!("cannot inspect {}", path.display()))?, print::report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_tells_its_function_and_line() {
        for (name, function, line) in [
            ("__omp_offloading_fe00_5383_main_l14", Some("main"), Some(14)),
            ("__omp_offloading_1_2__QMheat_lPstep_l7_3", Some("_QMheat_lPstep"), Some(7)),
            ("__omp_offloading_1_2_f", None, None),
            ("__omp_offloading__fe00_51_table_l4_ctor", Some("table"), Some(4)),
            ("saxpy_l3", None, None),
        ] {
            let kernel = Kernel::named(name.into());
            assert_eq!((kernel.function.as_deref(), kernel.line), (function, line), "{name}");
        }
    }
}
