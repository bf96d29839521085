//! The plugin interface's view of a GPU.

use crate::{
    api::*,
    card::{Card, Pending, Queues},
    event::Signals,
    kernel::Kernel,
    memory::BlockKind,
    program::Program,
    stream::Engine,
};
use omptarget_gpu::{Module as _, Queue, StartedImage};
use omptarget_sdk::{Direction, Entry, Error, Image, Launch, MemoryKind, Result, Strided};
use once_cell::sync::OnceCell;
use std::{
    ffi::CString,
    sync::{Arc, Mutex},
};

pub struct Device {
    pub card: &'static Card,
    pub queues: &'static Queues,
    pub signals: Signals,
    /// The queues of the live interop objects.
    pub foreign_queues: Mutex<Vec<ze_command_queue_handle_t>>,
}

impl Device {
    /// A device is never shut down, so its parts last as long as the process.
    pub fn new(card: Card) -> Self {
        let card = &*Box::leak(Box::new(card));
        Self {
            card,
            queues: Box::leak(Box::new(Queues::new(card))),
            signals: Signals::default(),
            foreign_queues: Mutex::default(),
        }
    }

    pub fn shares_context(&self, other: &Card) -> bool {
        self.card.context.0 == other.context.0
    }
}

pub struct LoadedImage {
    program: Arc<Program>,
    started: StartedImage,
}

/// A kernel is created at its first launch, because that needs a copy from the device, and a program runs few of its
/// kernels.
pub struct LazyKernel {
    kernel: OnceCell<Kernel>,
    program: Arc<Program>,
    name: CString,
}

impl omptarget_sdk::Device for Device {
    type Module = LoadedImage;
    type Kernel = LazyKernel;
    type Queue = Queue<&'static Card>;

    fn load(&self, image: &Image<'_>) -> Result<LoadedImage> {
        self.card.check_usable()?;
        let program = Program::build(self.queues, image)?;
        let started = self.card.gpu.start_image(&program, image, &program.variable_names())?;
        Ok(LoadedImage { program: Arc::new(program), started })
    }

    fn variable(&self, image: &LoadedImage, entry: &Entry<'_>) -> Result<Option<usize>> {
        image.program.variable(entry)
    }

    fn kernel(&self, image: &LoadedImage, entry: &Entry<'_>) -> Result<Option<LazyKernel>> {
        let lazy = |_| LazyKernel { kernel: OnceCell::new(), program: image.program.clone(), name: entry.name.into() };
        Ok(image.program.module_of(entry.name).map(lazy))
    }

    fn unload(&self, image: LoadedImage) -> Result<()> {
        if self.card.check_usable().is_ok() { image.started.stop(&*image.program) } else { Ok(()) }
    }

    fn allocate(&self, size: usize, _host: usize, kind: MemoryKind) -> Result<usize> {
        self.queues.allocate(size, kind)
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Device::free` requires that no pending work uses the block.
        unsafe { self.card.free_block(block) }
    }

    #[inline]
    unsafe fn copy(
        &self,
        direction: Direction,
        to: usize,
        from: usize,
        size: usize,
        queue: &mut Pending,
    ) -> Result<()> {
        // SAFETY: the trait requires both sides to stay valid until the queue is synchronized.
        unsafe { self.queues.copy(direction, &Strided::contiguous(to, from, size), queue) }
    }

    unsafe fn copy_strided(&self, direction: Direction, copy: &Strided, queue: &mut Pending) -> Result<()> {
        // SAFETY: the trait requires both sides to stay valid until the queue is synchronized.
        unsafe { self.queues.copy(direction, copy, queue) }
    }

    unsafe fn fill(&self, to: usize, byte: u8, size: usize, queue: &mut Pending) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: `Device::fill` requires device memory that stays valid until the queue is synchronized.
        unsafe { self.queues.stream(queue)?.fill(to, byte, size) }
    }

    #[inline]
    unsafe fn launch(&self, lazy: &LazyKernel, launch: Launch<'_>, queue: &mut Pending) -> Result<()> {
        let kernel = lazy.kernel.get_or_try_init(|| Kernel::create(&lazy.program, &lazy.name))?;
        // SAFETY: `Device::launch` requires the kernel's own arguments, and the core unloads no image with pending
        // work.
        unsafe { kernel.launch(launch, self.queues, queue) }
    }

    #[inline]
    fn synchronize(&self, queue: Box<Self::Queue>) -> Result<()> {
        self.queues.synchronize(queue)
    }

    fn is_done(&self, queue: &mut Self::Queue) -> bool {
        queue.stream.is_done()
    }

    fn calls_host(&self, lazy: &LazyKernel) -> bool {
        lazy.program.may_print(&lazy.name)
    }

    /// Another library can reach this context's memory only through an interop object. Level Zero has no wait for the
    /// queues that it makes by itself.
    fn synchronize_device(&self) -> Result<()> {
        if !releases_objects() || self.card.is_lost() {
            return Ok(());
        }
        self.foreign_queues.lock().unwrap().iter().try_for_each(|&queue| self.wait_for_foreign(queue))
    }

    fn reaches(&self, peer: &Self) -> bool {
        let (own, other) = (self.card.hardware, peer.card.hardware);
        // SAFETY: both handles are of one driver.
        let ask = || output(|answer| unsafe { ze!(zeDeviceCanAccessPeer(own.handle, other.handle, answer)) });
        // An integrated GPU's blocks are shared with the host alone.
        let is_possible = self.shares_context(peer.card) && !own.is_integrated && !other.is_integrated;
        is_possible && self.card.check_usable().is_ok() && ask().is_ok_and(|answer| answer != 0)
    }

    unsafe fn copy_to_peer(&self, peer: &Self, to: usize, from: usize, size: usize, queue: &mut Pending) -> Result<()> {
        peer.card.check_usable()?;
        if size == 0 {
            return Ok(());
        }
        // Neither shared memory nor a module's globals are open to other devices.
        if !matches!(peer.card.blocks.kind_of(to, size), Some(BlockKind::Device | BlockKind::Host))
            || !self.reaches(peer)
        {
            return Err(Error::new("the device does not reach that memory of its peer"));
        }
        // SAFETY: the trait requires both sides to stay valid, and the check above shows that the device reaches the
        // peer's.
        unsafe { self.queues.stream(queue)?.copy_row(Engine::Copy, to, from, size) }
    }

    unsafe fn lock(&self, host: usize, size: usize) -> Result<usize> {
        // SAFETY: `Device::lock` requires host memory that stays mapped until `unlock`.
        unsafe { self.card.lock(host, size) }.map(|()| host)
    }

    unsafe fn unlock(&self, host: usize) -> Result<()> {
        // SAFETY: `Device::unlock` requires that no pending work uses the range.
        unsafe { self.card.unlock(host) }
    }

    fn is_accessible(&self, address: usize, size: usize) -> bool {
        // The driver translates the address of locked memory only where it is an argument.
        self.card.hardware.sees_host_memory
            || self.card.blocks.kind_of(address, size).is_some_and(|block_kind| block_kind != BlockKind::Locked)
    }

    fn is_pinned(&self, host: usize, size: usize) -> bool {
        matches!(self.card.blocks.kind_of(host, size), Some(BlockKind::Host | BlockKind::Locked))
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        self.card.hardware.details()
    }
}
