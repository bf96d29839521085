//! What the streams of one GPU share: its memory and its packet queues.

use crate::{agent::Agent, fault, hsa, memory::Memory, packet_queue::PacketQueue, stream::Stream};
use omptarget_gpu::{Driver, rpc};
use omptarget_sdk::{MemoryKind, Result, support::setting};
use once_cell::sync::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering};

/// As in LLVM. A GPU has few slots for the queues of all processes, and each queue holds its own stacks.
const DEFAULT_PACKET_QUEUES: u64 = 4;

pub struct Context {
    pub(crate) agent: &'static Agent,
    pub(crate) memory: Memory,
    /// Each is made for its first kernel.
    packet_queues: Box<[OnceCell<PacketQueue>]>,
    streams: AtomicUsize,
}

impl Context {
    pub(crate) fn new(agent: &'static Agent, memory: Memory) -> Result<Self> {
        let count = setting::number("LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES", 1..=64)?.unwrap_or(DEFAULT_PACKET_QUEUES);
        Ok(Self { agent, memory, packet_queues: (0..count).map(|_| OnceCell::new()).collect(), streams: 0.into() })
    }

    #[inline]
    pub(crate) fn packet_queue(&self, index: usize) -> Result<&PacketQueue> {
        Ok(self.packet_queues[index].get_or_try_init(|| PacketQueue::new(self.agent.handle))?)
    }
}

impl Driver for &'static Context {
    type Stream = Stream;

    const SPARE_ENVIRONMENT_BYTES: usize = 64 << 20;

    #[inline]
    fn enter(&self) -> Result<()> {
        hsa::refuse_if_forked()?;
        fault::check()
    }

    fn new_stream(&self) -> Result<Stream> {
        Ok(Stream::new(self, self.streams.fetch_add(1, Ordering::Relaxed) % self.packet_queues.len()))
    }

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.enter()?;
        self.memory.allocate(size, kind)
    }

    /// ROCr allocates without waiting for the GPU.
    fn kernel_allocator(&self) -> Option<rpc::Allocator> {
        let context = *self;
        Some(Box::new(move |size| context.allocate(size, MemoryKind::Device)))
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Driver::free` requires an unused block from `allocate`.
        fault::release(|| unsafe { self.memory.free(block) })
    }
}
