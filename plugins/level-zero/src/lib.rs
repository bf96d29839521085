//! The plugin for Intel GPUs, over the system's Level Zero loader.
//!
//! | Concern | Modules, from the interface down to the driver |
//! |---|---|
//! | Devices | `device` and `interop`, `card`, `hardware`, `api` with `status` and `exit` |
//! | Code | `program`, the crate in `image/`, `compiler`, `cache` |
//! | Work | `kernel`, `stream`, `event`, `memory` |

mod api;
mod cache;
mod card;
mod compiler;
mod device;
mod event;
mod exit;
mod hardware;
mod interop;
mod kernel;
mod memory;
mod program;
mod settings;
mod status;
mod stream;

use crate::{card::Card, compiler::Compiler, device::Device, hardware::Hardware, settings::Settings};
use omptarget_gpu::words;
use omptarget_level_zero_image::{container, spirv};
use omptarget_sdk::{Error, Identity, Image, Plugin, Properties, Result};

struct LevelZero {
    gpus: Vec<Hardware>,
    /// A bad setting is reported when a device is used, so that it does not hide the devices.
    settings: Result<Settings>,
}

impl LevelZero {
    fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(Error::clone)
    }
}

impl Plugin for LevelZero {
    type Device = Device;

    fn accepts(image: &Image<'_>) -> bool {
        container::is_image(image.bytes)
    }

    fn discover() -> Result<Self> {
        Ok(Self { gpus: hardware::find()?, settings: Settings::read() })
    }

    fn device_count(&self) -> usize {
        self.gpus.len()
    }

    fn properties(&self, index: usize) -> Result<Properties> {
        Ok(self.gpus[index].properties())
    }

    fn group_memory_bytes(&self, index: usize) -> u64 {
        self.gpus[index].compute.maxSharedLocalMemory.into()
    }

    fn uid(&self, index: usize) -> Result<String> {
        let uuid = self.gpus[index].uuid;
        if self.gpus.iter().filter(|gpu| gpu.uuid == uuid).count() > 1 {
            return Err(Error::new("the driver gives several devices one UUID"));
        }
        Ok(words::uid("level_zero", uuid))
    }

    fn rank(&self, index: usize, image: &Image<'_>) -> Result<i32> {
        // `open` reports a bad setting, which must not pass for an unsuitable image.
        let Ok(settings) = self.settings() else { return Ok(1) };
        program::rank(&Compiler { hardware: &self.gpus[index], settings }, image)
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<Device> {
        Card::open(&self.gpus[index], self.settings()?, identity).map(Device::new)
    }
}

omptarget_sdk::export_plugin!(LevelZero, machines: [container::MACHINE, 0], groups: [fill, events, interop, calls_host, synchronize_device]);
