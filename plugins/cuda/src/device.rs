//! The plugin interface's view of a GPU.

use crate::{
    card::Card,
    context::Context,
    driver::{self, call, query},
    kernel::Kernel,
    memory,
    module::Module,
    status::{LACKS_PAGEABLE_ACCESS, Status},
};
use omptarget_gpu::{Driver, Gpu, Queue, Queues, Settings, process};
use omptarget_sdk::{
    Device, Direction, Entry, Identity, Image, Launch, MemoryKind, Result, Strided, ffi, support::lock::Lock,
};
use std::{collections::HashMap, sync::atomic::Ordering};

pub(crate) type Pending = omptarget_gpu::Pending<Context>;

/// With fewer copies, a batch saves less than it takes to describe.
const WORTH_BATCHING: usize = 4;

pub struct Cuda {
    pub(crate) card: Card,
    pub(crate) context: Context,
    pub(crate) gpu: Gpu,
    pub(crate) queues: Queues<Context>,
    sees_host: bool,
    /// Whether peer access is on, for the devices that have been tried.
    peers: Lock<HashMap<ffi::CUdevice, bool>>,
}

impl Cuda {
    pub(crate) fn open(card: Card, identity: Identity) -> Result<Self> {
        let settings = Settings::read_for(Some(identity.number))?;
        let context = Context::retain(card, &settings)?;
        let sees_host = card.sees_host();
        // Such a program still runs if its kernels keep to managed memory, as with LLVM.
        if identity.requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0 && !sees_host {
            LACKS_PAGEABLE_ACCESS.store(true, Ordering::Relaxed);
        }
        let gpu = Gpu { identity, limits: card.limits()?, settings };
        Ok(Self { card, context, gpu, queues: Queues::new(context), sees_host, peers: Lock::default() })
    }

    fn enable_peer(&self, peer: &Self) -> Result<bool> {
        // SAFETY: the calls take only their result and a retained context.
        unsafe {
            let can: i32 = query!(cuDeviceCanAccessPeer(_, self.card.handle, peer.card.handle))?;
            let enabled = || match call!(cuCtxEnablePeerAccess(peer.context.handle.0, 0)) {
                Ok(()) => true,
                Err(failure) => failure.is(Status::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED),
            };
            Ok(can != 0 && enabled())
        }
    }
}

impl Device for Cuda {
    type Module = Module;
    type Kernel = Kernel;
    type Queue = Queue<Context>;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        self.context.enter()?;
        Module::load(self, image)
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        self.context.enter()?;
        module.variable(self, entry)
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        Ok(module.kernel(entry.name))
    }

    fn unload(&self, module: Module) -> Result<()> {
        self.context.release(|| module.unload(self))
    }

    fn allocate(&self, size: usize, _host: usize, kind: MemoryKind) -> Result<usize> {
        self.queues.allocate(size, kind)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Device::free` requires a block from `allocate` that no pending work uses.
        unsafe { self.context.free(block) }
    }

    #[inline(always)]
    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Pending,
    ) -> Result<()> {
        // SAFETY: `Device` requires both ranges to stay valid until the queue is synchronised.
        unsafe { self.queues.copy(direction, &Strided::contiguous(to, from, size), queue) }
    }

    #[inline]
    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Pending) -> Result<()> {
        // SAFETY: `Device` requires each row to stay valid until the queue is synchronised.
        unsafe { self.queues.copy(direction, copy, queue) }
    }

    unsafe fn copy_batch(&self, direction: Direction, copies: &[ffi::__tgt_copy], queue: &mut Pending) -> Result<()> {
        let mut rows =
            copies.iter().map(|copy| Strided::contiguous(copy.to as usize, copy.from as usize, copy.size as usize));
        if copies.len() >= WORTH_BATCHING
            && driver::functions().is_some_and(|has| has.cuMemcpyBatchAsync_v2.is_some())
            && copies.iter().all(|copy| copy.size > 0)
            // SAFETY: `Device` requires each range to stay valid until the queue is synchronised.
            && unsafe { self.queues.stream(queue)?.stream.copy_all(copies) }?
        {
            return Ok(());
        }
        // SAFETY: `Device` requires each range to stay valid until the queue is synchronised.
        rows.try_for_each(|row| unsafe { self.queues.copy(direction, &row, queue) })
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Pending) -> Result<()> {
        let stream = self.queues.stream(queue)?.stream;
        // SAFETY: `Device` requires the range to stay valid until the queue is synchronised.
        Ok(unsafe { call!(cuMemsetD8Async(to as u64, byte, size, stream.raw())) }?)
    }

    #[inline]
    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, queue: &mut Pending) -> Result<()> {
        // SAFETY: `Device::launch` requires the arguments that the kernel expects.
        unsafe { kernel.launch(self, launch, queue) }
    }

    #[inline]
    fn synchronize(&self, queue: Box<Self::Queue>) -> Result<()> {
        self.queues.synchronize(queue)
    }

    fn is_done(&self, queue: &mut Self::Queue) -> bool {
        // A queue that is done goes straight to `synchronize`.
        let is_done = self.context.stay().is_err() || queue.stream.is_done();
        if !is_done {
            self.context.leave();
        }
        is_done
    }

    #[inline]
    fn flush(&self, _queue: &mut Self::Queue) {
        self.context.leave();
    }

    fn calls_host(&self, kernel: &Kernel) -> bool {
        kernel.calls_host
    }

    fn synchronize_device(&self) -> Result<()> {
        // SAFETY: the call takes nothing.
        self.context.release(|| Ok(unsafe { call!(cuCtxSynchronize()) }?))
    }

    fn reaches(&self, peer: &Self) -> bool {
        self.context.enter().is_ok()
            && *self.peers.lock().entry(peer.card.handle).or_insert_with(|| self.enable_peer(peer).unwrap_or(false))
    }

    unsafe fn copy_to_peer(&self, peer: &Self, to: usize, from: usize, size: usize, queue: &mut Pending) -> Result<()> {
        let stream = self.queues.stream(queue)?.stream.raw();
        let (source, target) = (self.context.handle.0, peer.context.handle.0);
        // SAFETY: `Device` requires both ranges to stay valid until the queue is synchronised.
        Ok(unsafe { call!(cuMemcpyPeerAsync(to as u64, target, from as u64, source, size, stream)) }?)
    }

    unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        self.context.enter()?;
        // SAFETY: the core keeps a locked range mapped until it unlocks it.
        unsafe { memory::lock(host, size) }
    }

    unsafe fn unlock(&self, host: usize) -> Result<()> {
        // SAFETY: the core unlocks a range only when no pending work uses it.
        self.context.release(|| unsafe { memory::unlock(host) })
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        self.sees_host || (self.context.enter().is_ok() && memory::is_accessible(address, size))
    }

    fn is_pinned(&self, host: usize, size: usize) -> bool {
        self.context.enter().is_ok() && memory::is_pinned(host, size)
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        if process::is_forked() { Vec::new() } else { self.card.details() }
    }
}
