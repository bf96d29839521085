//! A plugin for tests only: an accelerator that runs x86_64 images, as late and as strictly as the interface allows.
//!
//! `docs/test-suites.md` lists its settings.

mod calls;
mod device;
mod foreign;
mod memory;
mod probes;
mod queue;

use device::MockDevice;
use omptarget_cpu::{Cpus, ELF_MACHINE, MAX_DEVICES};
use omptarget_sdk::{Identity, Image, Plugin, Properties, Result, export_plugin, ffi, support::setting};
use std::fmt::Display;

export_plugin!(Mock, machines: [ELF_MACHINE], groups: [fill, events, interop, calls_host, synchronize_device]);

struct Mock {
    devices: usize,
    memory_bytes: u64,
    staging_bytes: u64,
    /// `TGT_DEVICE_` bits.
    flags: u32,
    peers: bool,
    /// It says that kernels can use any address, which is true, since they run in this process.
    reaches_host: bool,
}

impl Plugin for Mock {
    type Device = MockDevice;

    fn accepts(image: &Image<'_>) -> bool {
        Cpus::accepts(image)
    }

    fn discover() -> Result<Self> {
        calls::plan_from_environment()?;
        calls::enter_early("discover")?;
        let flag = |name, bits| setting::switch(name).map(|on| if on == Some(true) { bits } else { 0 });
        Ok(Self {
            devices: setting::number("MOCK_DEVICES", 0..=MAX_DEVICES as u64)?.unwrap_or(2) as usize,
            memory_bytes: setting::bytes("MOCK_MEMORY_BYTES")?.unwrap_or(1 << 30),
            staging_bytes: setting::bytes("MOCK_STAGING_BYTES")?.unwrap_or(0),
            flags: flag("MOCK_EXACT_BLOCKS", ffi::TGT_DEVICE_EXACT_BLOCKS)?
                | flag("MOCK_CPU", ffi::TGT_DEVICE_CPU)?
                | flag("MOCK_SEES_HOST", ffi::TGT_DEVICE_SEES_HOST)?
                | flag("MOCK_PINNED_COPIES", ffi::TGT_DEVICE_PINNED_COPIES)?
                | flag("MOCK_ZERO_COPY", ffi::TGT_DEVICE_ZERO_COPY | ffi::TGT_DEVICE_SEES_HOST)?,
            peers: setting::switch("MOCK_PEERS")?.unwrap_or(true),
            reaches_host: setting::switch("MOCK_REACHES_HOST")?.unwrap_or(true),
        })
    }

    fn device_count(&self) -> usize {
        self.devices
    }

    fn properties(&self, _index: usize) -> Result<Properties> {
        calls::enter_early("properties")?;
        Ok(Properties {
            flags: self.flags,
            memory_bytes: self.memory_bytes,
            staging_bytes: self.staging_bytes,
            name: "Mock accelerator".into(),
            vendor: "acme".into(),
            architecture: "toy".into(),
            ..Properties::default()
        })
    }

    fn uid(&self, index: usize) -> Result<String> {
        calls::enter_early("uid").map(|()| format!("card-{index}"))
    }

    fn rank(&self, _index: usize, _image: &Image<'_>) -> Result<i32> {
        calls::enter_early("rank").map(|()| 1)
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<MockDevice> {
        calls::enter("open")?;
        MockDevice::new(self, index, identity)
    }
}

/// Ends the process. An error could pass for an injected one, or be recovered from.
fn broken_contract(how: impl Display) -> ! {
    eprintln!("mock: the caller broke the interface's contract: {how}");
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(70) }
}
