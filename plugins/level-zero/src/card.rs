//! The state of a started GPU that its queues, modules and memory share.

use crate::{
    api::{self, *},
    hardware::{Hardware, SPARE_ENVIRONMENT_BYTES},
    memory::{BlockKind, Blocks},
    settings::Settings,
    stream::Stream,
};
use omptarget_gpu::{Driver, Gpu};
use omptarget_sdk::{Error, Identity, MemoryKind, Result};
use once_cell::sync::OnceCell;
use std::{ops::Range, time::Duration};

pub type Queues = omptarget_gpu::Queues<&'static Card>;
pub type Pending = omptarget_gpu::Pending<&'static Card>;

pub struct Card {
    pub hardware: &'static Hardware,
    pub settings: &'static Settings,
    pub context: ze_context_handle_t,
    pub gpu: Gpu,
    pub blocks: Blocks,
    /// How long a wait spins before it sleeps. `None` if it never sleeps.
    pub spin: Option<Duration>,
    /// The failure after which nothing is known of the device's pending work.
    lost: OnceCell<Failure>,
}

impl Card {
    pub fn open(hardware: &'static Hardware, settings: &'static Settings, identity: Identity) -> Result<Self> {
        Ok(Self {
            hardware,
            settings,
            gpu: Gpu {
                identity,
                limits: hardware.limits(),
                settings: omptarget_gpu::Settings::read_for(Some(identity.number))?,
            },
            context: hardware.driver.context()?,
            blocks: Blocks::default(),
            spin: omptarget_gpu::Settings::spin(),
            lost: OnceCell::new(),
        })
    }

    /// Call it before new work, which a lost device might never finish.
    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        api::refuse_if_forked()?;
        self.lost.get().map_or(Ok(()), |failure| Err(Error::new(format_args!("the device failed earlier: {failure}"))))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// Passes a status on, and notes whether it says that the device is lost.
    #[inline]
    pub fn check_status<T>(&self, status: Status<T>) -> Status<T> {
        status.inspect_err(|&failure| {
            if failure.is_device_loss() {
                self.lost.get_or_init(|| failure);
            }
        })
    }

    /// Passes on the status of a wait. Any failure marks the device as lost, since the work may still be running.
    #[inline]
    pub fn check_wait(&self, status: Status) -> Result<()> {
        Ok(status.inspect_err(|&failure| _ = self.lost.get_or_init(|| failure))?)
    }

    pub fn queue_description(ordinal: u32) -> ze_command_queue_desc_t {
        let mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
        tagged!(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, ordinal: ordinal, mode: mode)
    }
}

impl Driver for &'static Card {
    type Stream = Stream;

    const SPARE_ENVIRONMENT_BYTES: usize = SPARE_ENVIRONMENT_BYTES;

    #[inline]
    fn enter(&self) -> Result<()> {
        self.check_usable()
    }

    fn new_stream(&self) -> Result<Stream> {
        Stream::new(self)
    }

    #[inline]
    fn host_reaches(&self, device: Range<usize>) -> bool {
        // A module's globals are in no block, and the host cannot access them. On a discrete GPU, shared pages would
        // migrate.
        self.hardware.is_integrated
            && matches!(self.blocks.kind_of(device.start, device.len()), Some(BlockKind::Shared | BlockKind::Host))
    }

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.allocate_block(size, kind)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Driver::free` requires that no pending work uses the block.
        unsafe { self.free_block(block) }
    }
}
