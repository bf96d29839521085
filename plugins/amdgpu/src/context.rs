//! What the streams of one GPU share: its memory and its packet queues.

use crate::{
    agent::Agent,
    fault, hsa,
    memory::Memory,
    packet_queue::PacketQueue,
    signal::Signal,
    stream::{LastCopy, Stream},
};
use omptarget_gpu::{Driver, rpc};
use omptarget_sdk::{
    MemoryKind, Result,
    support::{lock::Lock, setting},
};
use once_cell::sync::OnceCell;

/// As in LLVM. A GPU has few slots for the queues of all processes, and each queue holds its own stacks.
const DEFAULT_PACKET_QUEUES: u64 = 4;

pub struct Context {
    pub(crate) agent: &'static Agent,
    pub(crate) memory: Memory,
    /// Each is made for its first kernel.
    packet_queues: Box<[OnceCell<PacketQueue>]>,
    /// One for each stream.
    last_copies: Lock<Vec<LastCopy>>,
}

impl Context {
    pub(crate) fn new(agent: &'static Agent, memory: Memory) -> Result<Self> {
        let count = setting::number("LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES", 1..=64)?.unwrap_or(DEFAULT_PACKET_QUEUES);
        Ok(Self {
            agent,
            memory,
            packet_queues: (0..count).map(|_| OnceCell::new()).collect(),
            last_copies: Lock::default(),
        })
    }

    #[inline]
    pub(crate) fn packet_queue(&self, index: usize) -> Result<&PacketQueue> {
        Ok(self.packet_queues[index].get_or_try_init(|| PacketQueue::new(self.agent.handle))?)
    }

    /// Waits for the work that any stream has by now.
    pub(crate) fn wait_for_streams(&self) -> Result<()> {
        if !fault::PendingWork::exists() {
            return Ok(());
        }
        let _pending = fault::PendingWork::new();
        let copies: Vec<_> = self.last_copies.lock().iter().filter_map(|copy| copy.lock().upgrade()).collect();
        let marks = self.packet_queues.iter().filter_map(OnceCell::get).map(PacketQueue::mark);
        let marks = marks.collect::<Result<Vec<_>>>()?;
        marks.iter().chain(copies.iter().map(|copy| &**copy)).try_for_each(Signal::wait)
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
        let (mut last_copies, last_copy) = (self.last_copies.lock(), &*Box::leak(Box::default()));
        let stream = Stream::new(self, last_copies.len() % self.packet_queues.len(), last_copy);
        last_copies.push(last_copy);
        Ok(stream)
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
