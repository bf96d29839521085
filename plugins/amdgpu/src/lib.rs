//! The plugin for AMD GPUs. `docs/amd.md` describes it.

mod agent;
mod arguments;
mod code_object;
mod context;
mod copy;
mod device;
mod event;
mod fault;
mod host_calls;
mod hsa;
mod interop;
mod kernel;
mod memory;
mod module;
mod packet_queue;
mod references;
mod signal;
mod stream;
mod target_id;
mod variables;

use agent::Agent;
use device::AmdGpu;
use omptarget_sdk::{Error, Identity, Image, Plugin, Properties, Result, export_plugin};

struct Agents(Vec<Agent>);

impl Plugin for Agents {
    type Device = AmdGpu;

    fn accepts(image: &Image<'_>) -> bool {
        code_object::is_for_amd(image.bytes)
    }

    fn discover() -> Result<Self> {
        hsa::start()?;
        let agents = Agent::all()?;
        if agents.is_empty() {
            return Err(Error::new("ROCr sees no AMD GPU"));
        }
        fault::watch()?;
        Ok(Self(agents))
    }

    fn device_count(&self) -> usize {
        self.0.len()
    }

    fn properties(&self, index: usize) -> Result<Properties> {
        Ok(self.0[index].properties())
    }

    fn group_memory_bytes(&self, index: usize) -> u64 {
        self.0[index].shared_bytes.into()
    }

    /// As `rocminfo` spells it. The partitions of one GPU share that text, so each after the first gets a number.
    fn uid(&self, index: usize) -> Result<String> {
        let uuid = self.0[index].uuid.as_ref().ok_or_else(|| Error::new("the GPU has no UUID"))?;
        Ok(match self.0[..index].iter().filter(|earlier| earlier.uuid.as_ref() == Some(uuid)).count() {
            0 => uuid.clone(),
            partition => format!("{uuid}-{partition}"),
        })
    }

    fn rank(&self, index: usize, image: &Image<'_>) -> Result<i32> {
        self.0[index].rank(image.bytes)
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<AmdGpu> {
        AmdGpu::open(&self.0[index], &self.0, identity)
    }
}

// Bitcode is not ELF. It is taken only to be refused by name.
export_plugin!(Agents, machines: [code_object::ELF_MACHINE, 0], groups: [fill, events, interop, calls_host, synchronize_device]);
