//! A started GPU, and its pool of streams.

use crate::{
    card::Card,
    context::Context,
    driver::{self, call, query},
    kernel::Kernel,
    memory,
    module::Module,
    status::{NO_PAGEABLE_ACCESS, Status, release},
    stream::Stream,
};
use omptarget_gpu::{Gpu, Settings, contiguous};
use omptarget_sdk::{
    Device, Direction, Entry, Error, Identity, Image, Launch, MemoryKind, Result, Strided, ffi, support::lock::Lock,
};
use std::collections::HashMap;

pub type Queue = omptarget_gpu::Queue<Stream>;

/// With fewer copies, a batch saves less than it takes to describe.
const WORTH_BATCHING: usize = 4;

pub struct Cuda {
    pub(crate) card: Card,
    pub(crate) context: Context,
    pub(crate) gpu: Gpu,
    sees_host: bool,
    /// The last to finish is the next to be used, so a program with one thread has one stream.
    #[allow(clippy::vec_box, reason = "the core holds a queue by its address")]
    idle: Lock<Vec<Box<Queue>>>,
    /// Whether peer access is on, for the devices that have been tried.
    peers: Lock<HashMap<ffi::CUdevice, bool>>,
}

impl Cuda {
    pub(crate) fn open(card: Card, identity: Identity) -> Result<Self> {
        let settings = Settings::read()?;
        let context = Context::retain(card, &settings)?;
        let sees_host = card.sees_host();
        // Such a program still runs if its kernels keep to managed memory, as with LLVM.
        if identity.requires & ffi::TGT_REQUIRES_UNIFIED_SHARED_MEMORY != 0 && !sees_host {
            NO_PAGEABLE_ACCESS.note();
        }
        let gpu = Gpu { identity, limits: card.limits()?, settings };
        Ok(Self { card, context, gpu, sees_host, idle: Lock::default(), peers: Lock::default() })
    }

    /// Enters the context, and gives the caller's queue a stream if it has none.
    #[inline]
    pub(crate) fn busy<'a>(&self, queue: &'a mut Option<Box<Queue>>) -> Result<&'a mut Queue> {
        self.context.enter()?;
        match queue {
            Some(queue) => Ok(queue),
            None => {
                let idle = self.idle.lock().pop();
                Ok(queue.insert(idle.map_or_else(|| Stream::new().map(|stream| Box::new(Queue::new(stream))), Ok)?))
            }
        }
    }

    /// Enqueues some work and waits for it.
    pub(crate) fn at_once(&self, enqueue: impl FnOnce(&mut Queue) -> Result<()>) -> Result<()> {
        let mut queue = None;
        let enqueued = self.busy(&mut queue).and_then(enqueue);
        enqueued.and(queue.map_or(Ok(()), |queue| self.synchronize(queue)))
    }

    pub(crate) fn release(&self, give_back: impl FnOnce() -> Result<()>) -> Result<()> {
        release(|| self.context.enter().and_then(|()| give_back()))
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

/// Whether the GPU reaches the host's side of a copy, if it has one.
#[inline]
fn is_direct(direction: Direction, copy: &Strided) -> bool {
    let extent = |pitch: usize| (copy.rows - 1) * pitch + copy.width;
    match direction {
        Direction::ToDevice => memory::is_direct(copy.from, extent(copy.from_pitch)),
        Direction::ToHost => memory::is_direct(copy.to, extent(copy.to_pitch)),
        Direction::WithinDevice => true,
    }
}

impl Device for Cuda {
    type Module = Module;
    type Kernel = Kernel;
    type Queue = Queue;

    fn load(&self, image: &Image<'_>) -> Result<Module> {
        self.context.enter()?;
        Module::load(self, image)
    }

    fn variable(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<usize>> {
        self.context.enter()?;
        let Some(global) = module.variable(self, entry.name)? else { return Ok(None) };
        // The size of a vtable entry is the table's, and its symbol only points there.
        if global.size < entry.size && entry.flags & ffi::TGT_ENTRY_VTABLE == 0 {
            return Err(Error::new(format_args!(
                "the variable {:?} has {} bytes on the host and only {} on the GPU",
                entry.name, entry.size, global.size
            )));
        }
        Ok(Some(global.address))
    }

    fn kernel(&self, module: &Module, entry: &Entry<'_>) -> Result<Option<Kernel>> {
        Ok(module.kernel(entry.name))
    }

    fn unload(&self, module: Module) -> Result<()> {
        self.release(|| module.unload(self))
    }

    fn allocate(&self, size: usize, _host: usize, kind: MemoryKind) -> Result<usize> {
        self.context.enter()?;
        memory::allocate(size, kind)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: the same contract.
        self.release(|| unsafe { memory::free(block) })
    }

    #[inline]
    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Option<Box<Queue>>,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.copy_strided(direction, &contiguous(to, from, size), queue) }
    }

    #[inline]
    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Option<Box<Queue>>) -> Result<()> {
        if copy.width == 0 || copy.rows == 0 {
            return Ok(());
        }
        let queue = self.busy(queue)?;
        // SAFETY: the same contract.
        unsafe {
            if is_direct(direction, copy) { queue.copy(direction, copy) } else { queue.copy_pageable(direction, copy) }
        }
    }

    unsafe fn copy_batch(
        &self,
        direction: Direction,
        copies: &[ffi::__tgt_copy],
        queue: &mut Option<Box<Queue>>,
    ) -> Result<()> {
        let plain = |copy: &ffi::__tgt_copy| contiguous(copy.to as usize, copy.from as usize, copy.size as usize);
        if copies.len() >= WORTH_BATCHING && driver::functions().is_some_and(|has| has.cuMemcpyBatchAsync_v2.is_some())
        {
            let queue = self.busy(queue)?;
            if copies.iter().all(|copy| copy.size > 0 && is_direct(direction, &plain(copy))) {
                if direction == Direction::ToDevice {
                    queue.complete_downloads()?;
                }
                // SAFETY: the same contract, and the GPU reaches every range.
                if unsafe { queue.stream.copy_all(copies) }? {
                    return Ok(());
                }
            }
        }
        // SAFETY: the same contract.
        copies.iter().try_for_each(|copy| unsafe { self.copy_strided(direction, &plain(copy), queue) })
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Option<Box<Queue>>) -> Result<()> {
        let stream = self.busy(queue)?.stream;
        // SAFETY: the same contract.
        Ok(unsafe { call!(cuMemsetD8Async(to as u64, byte, size, stream.raw())) }?)
    }

    #[inline]
    unsafe fn launch(&self, kernel: &Kernel, launch: Launch<'_>, queue: &mut Option<Box<Queue>>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { kernel.launch(self, launch, self.busy(queue)?) }
    }

    #[inline]
    fn synchronize(&self, mut queue: Box<Queue>) -> Result<()> {
        self.context.enter()?;
        let finished = queue.finish();
        self.idle.lock().push(queue);
        finished
    }

    fn is_done(&self, queue: &mut Queue) -> bool {
        self.context.enter().is_err() || queue.stream.is_done()
    }

    fn reaches(&self, peer: &Self) -> bool {
        self.context.enter().is_ok()
            && *self.peers.lock().entry(peer.card.handle).or_insert_with(|| self.enable_peer(peer).unwrap_or(false))
    }

    unsafe fn copy_to_peer(
        &self,
        peer: &Self,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Option<Box<Queue>>,
    ) -> Result<()> {
        let stream = self.busy(queue)?.stream.raw();
        let (source, target) = (self.context.handle.0, peer.context.handle.0);
        // SAFETY: the same contract.
        Ok(unsafe { call!(cuMemcpyPeerAsync(to as u64, target, from as u64, source, size, stream)) }?)
    }

    unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        self.context.enter()?;
        // SAFETY: the same contract.
        unsafe { memory::lock(host, size) }
    }

    unsafe fn unlock(&self, host: usize) -> Result<()> {
        // SAFETY: the same contract.
        self.release(|| unsafe { memory::unlock(host) })
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        self.sees_host || (self.context.enter().is_ok() && memory::is_accessible(address, size))
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        if driver::is_forked() { Vec::new() } else { self.card.details() }
    }
}
