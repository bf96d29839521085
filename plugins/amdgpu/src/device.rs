//! The plugin interface's view of a GPU.

use crate::{
    agent::Agent,
    context::Context,
    fault,
    hsa::{self, HSA_AGENT_INFO_WORKGROUP_MAX_SIZE},
    interop::ForeignQueues,
    kernel::Kernel,
    memory::Memory,
    module::Module,
    variables::Variables,
};
use omptarget_gpu::{Driver, Gpu, Queue, Queues, Settings, process};
use omptarget_sdk::{Device, Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Result, Strided, ffi};
use std::sync::{Arc, atomic::Ordering};

pub(crate) type Pending = omptarget_gpu::Pending<&'static Context>;

pub struct AmdGpu {
    pub(crate) context: &'static Context,
    pub(crate) gpu: Gpu,
    pub(crate) max_threads: u32,
    pub(crate) queues: Queues<&'static Context>,
    pub(crate) foreign_queues: ForeignQueues,
    pub(crate) variables: Variables,
}

impl AmdGpu {
    pub(crate) fn open(agent: &'static Agent, all: &[Agent], identity: Identity) -> Result<Self> {
        hsa::refuse_if_forked()?;
        let gpu = Gpu { identity, limits: agent.limits()?, settings: Settings::read_for(Some(identity.number))? };
        let max_threads = agent.number(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE)?;
        let is_unified = identity.requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0;
        // Such a program still runs if its kernels keep to pinned and managed memory, as with LLVM.
        fault::LACKS_XNACK.fetch_or(is_unified && !agent.sees_host, Ordering::Relaxed);
        let context = &*Box::leak(Box::new(Context::new(agent, Memory::new(agent, all, is_unified))?));
        let (foreign_queues, variables) = Default::default();
        Ok(Self { context, gpu, max_threads, queues: Queues::new(context), foreign_queues, variables })
    }
}

impl Device for AmdGpu {
    type Module = Module;
    type Kernel = Arc<Kernel>;
    type Queue = Queue<&'static Context>;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        self.context.enter()?;
        Module::load(self, image)
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        module.variable(self, entry)
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Arc<Kernel>>> {
        Ok(module.kernel(entry.name))
    }

    fn unload(&self, module: Module) -> Result<()> {
        fault::release(|| module.unload(self))
    }

    fn allocate(&self, size: usize, _host: usize, kind: MemoryKind) -> Result<usize> {
        self.queues.allocate(size, kind)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Device::free` requires an unused block from `allocate`.
        unsafe { self.context.free(block) }
    }

    #[inline]
    unsafe fn copy(&self, way: Direction, to: usize, from: usize, size: usize, queue: &mut Pending) -> Result<()> {
        // SAFETY: `Device` requires both sides to be valid until the queue is synchronised.
        unsafe { self.copy_strided(way, &Strided::contiguous(to, from, size), queue) }
    }

    #[inline]
    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Pending) -> Result<()> {
        // SAFETY: `Device` requires both sides to be valid until the queue is synchronised.
        unsafe { self.queues.copy(direction, copy, queue) }
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Pending) -> Result<()> {
        // SAFETY: `Device` requires the range to be valid until the queue is synchronised.
        unsafe { self.queues.stream(queue)?.0.borrow_mut().fill(to, byte, size) }
    }

    #[inline]
    unsafe fn launch(&self, kernel: &Arc<Kernel>, launch: Launch<'_>, queue: &mut Pending) -> Result<()> {
        self.context.enter()?;
        // SAFETY: `Device::launch` requires the arguments that the kernel expects.
        unsafe { kernel.launch(self, launch, queue) }
    }

    #[inline]
    fn synchronize(&self, queue: Box<Self::Queue>) -> Result<()> {
        self.queues.synchronize(queue)
    }

    fn is_done(&self, queue: &mut Self::Queue) -> bool {
        self.context.enter().is_err() || queue.stream.is_done()
    }

    fn calls_host(&self, kernel: &Arc<Kernel>) -> bool {
        kernel.calls_host
    }

    /// HSA has no way to wait for a queue that another library has made. LLVM's runtime does not wait for one either.
    fn synchronize_device(&self) -> Result<()> {
        fault::release(|| self.context.wait_for_streams().and_then(|()| self.foreign_queues.wait()))
    }

    /// Either GPU's engine may get the copy.
    fn reaches(&self, peer: &Self) -> bool {
        let (own, other) = (self.context.agent, peer.context.agent);
        self.context.enter().is_ok() && own.can_reach(other) && other.can_reach(own)
    }

    unsafe fn copy_to_peer(&self, peer: &Self, to: usize, from: usize, size: usize, queue: &mut Pending) -> Result<()> {
        let stream = self.queues.stream(queue)?;
        if size == 0 {
            return Ok(());
        }
        let open = |own: &Context, address, other: &Context| {
            own.memory.share(address, size, other.agent)?;
            own.memory.place(address, size).ok_or_else(|| Error::new("the block has been freed"))
        };
        let (to, from) = (open(peer.context, to, self.context)?, open(self.context, from, peer.context)?);
        let copy = Strided::contiguous(to.address, from.address, size);
        // SAFETY: both GPUs now reach both sides, which `Device` requires to be valid until the queue is synchronised.
        unsafe { stream.0.borrow_mut().transfer(&copy, to.owner, from.owner) }
    }

    unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        self.context.enter()?;
        // SAFETY: the core keeps the range mapped until it unlocks it.
        unsafe { self.context.memory.lock(host, size) }
    }

    unsafe fn unlock(&self, host: usize) -> Result<()> {
        // SAFETY: the core unlocks a range only after the work on it.
        fault::release(|| unsafe { self.context.memory.unlock(host) })
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        let place = || self.context.enter().ok().and_then(|()| self.context.memory.place(address, size));
        self.context.agent.sees_host || place().is_some_and(|place| place.address == address)
    }

    fn is_pinned(&self, host: usize, size: usize) -> bool {
        self.context.enter().is_ok() && self.context.memory.place(host, size).is_some()
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        if process::is_forked() { Vec::new() } else { self.context.agent.details() }
    }
}
