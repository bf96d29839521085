//! The plugin for NVIDIA GPUs. `docs/cuda.md` describes it.

mod card;
mod context;
mod device;
mod driver;
mod event;
mod interop;
mod kernel;
mod memory;
mod module;
mod queue_stream;
mod status;
mod stream;
mod turns;
mod waiting;

use card::Card;
use device::Cuda;
use omptarget_cuda_image::{ELF_MACHINE, Format};
use omptarget_sdk::{Error, Identity, Image, Plugin, Properties, Result, export_plugin};

struct Cards(Vec<Card>);

impl Cards {
    fn get(&self, index: usize) -> Result<Card> {
        driver::refuse_if_forked().map(|()| self.0[index])
    }
}

impl Plugin for Cards {
    type Device = Cuda;

    fn accepts(image: &Image<'_>) -> bool {
        Format::of(image.bytes).is_some()
    }

    fn discover() -> Result<Self> {
        driver::start()?;
        let cards = Card::all()?;
        if cards.is_empty() { Err(Error::new("NVIDIA's driver sees no GPU")) } else { Ok(Self(cards)) }
    }

    fn device_count(&self) -> usize {
        self.0.len()
    }

    fn properties(&self, index: usize) -> Result<Properties> {
        self.get(index)?.properties()
    }

    fn group_memory_bytes(&self, index: usize) -> u64 {
        self.get(index).and_then(Card::shared_bytes).unwrap_or(0).into()
    }

    fn uid(&self, index: usize) -> Result<String> {
        self.get(index)?.uid()
    }

    fn rank(&self, index: usize, image: &Image<'_>) -> Result<i32> {
        self.get(index)?.rank(image).map(|(_, rank)| rank)
    }

    fn open(&'static self, index: usize, identity: Identity) -> Result<Cuda> {
        Cuda::open(self.get(index)?, identity)
    }
}

// PTX is not ELF.
export_plugin!(Cards, machines: [ELF_MACHINE, 0], groups: [fill, events, interop, calls_host, synchronize_device]);
