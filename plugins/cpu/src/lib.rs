//! Devices that run kernels on the host's processor, each with its own memory and its own copy of every image.
//!
//! [`Cpus`] and [`Cpu`] are a complete plugin except for its C symbols, which `plugins/host` adds. Other plugins wrap
//! them.

mod bindings;
mod call;
mod copy;
mod device;
pub mod elf;
mod image_file;
mod indirect;
mod kernel;
mod libomp;
mod library;
mod memory;
mod module;
mod runtime;
#[cfg(test)]
mod tests;
mod threads;
mod tools;
mod variables;

pub use device::Cpu;
pub use image_file::is_image_path;
pub use kernel::Kernel;
pub use module::Module;
pub use omptarget_sdk::support::host::ELF_MACHINE;
pub use runtime::{Imports, Observer, RegionKind, RunMember, Synchronisation, set_observer};
pub use threads::without_helpers;

use omptarget_sdk::{
    Error, Identity, Image, Plugin, Properties, Result, ffi,
    support::{host::ARCHITECTURE, message, setting},
};

/// How many devices one plugin can open.
pub const MAX_DEVICES: usize = 64;
const DEFAULT_DEVICES: u64 = 4;
const COUNT_VARIABLE: &str = "LIBOMPTARGET_CPU_DEVICES";

pub struct Cpus {
    count: usize,
}

impl Plugin for Cpus {
    type Device = Cpu;

    fn accepts(image: &Image<'_>) -> bool {
        elf::is_native(image.bytes)
    }

    fn discover() -> Result<Self> {
        let asked = setting::number(COUNT_VARIABLE, 0..=MAX_DEVICES as u64).unwrap_or_else(|bad| {
            message::warning(format_args!("{bad}; using {DEFAULT_DEVICES}"));
            None
        });
        match asked.unwrap_or(DEFAULT_DEVICES) as usize {
            0 => Err(Error::new(format_args!("{COUNT_VARIABLE} is 0"))),
            count => Ok(Self { count }),
        }
    }

    fn device_count(&self) -> usize {
        self.count
    }

    fn properties(&self, _index: usize) -> Result<Properties> {
        let exact = if tools::has_memory_checker() { ffi::TGT_DEVICE_EXACT_BLOCKS } else { 0 };
        Ok(Properties {
            flags: ffi::TGT_DEVICE_CPU | ffi::TGT_DEVICE_SEES_HOST | ffi::TGT_DEVICE_PLAIN_MEMORY | exact,
            memory_bytes: memory::installed_bytes(),
            name: format!("{ARCHITECTURE} CPU"),
            vendor: device::VENDOR.to_string_lossy().into(),
            architecture: ARCHITECTURE.into(),
            ..Properties::default()
        })
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<Cpu> {
        Cpu::open(index, identity)
    }
}
