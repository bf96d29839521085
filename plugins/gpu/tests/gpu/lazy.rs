//! A driver whose GPU is the host, and runs a copy only when something waits for it.

use omptarget_gpu::{Driver, Gpu, Kernel, Limits, Route, Settings, Stream, rpc};
use omptarget_sdk::{Direction, Error, Identity, Launch, MemoryKind, Result, Strided, ffi};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    ptr,
    rc::Rc,
};

#[derive(Default)]
pub struct Lazy {
    pub capacity: usize,
    /// For the next copy.
    pub is_by_host: Cell<bool>,
    /// As a plugin for SDK 0.1.0 would choose it.
    pub route: Cell<Option<Route>>,
    pub fails_to_wait: Rc<Cell<bool>>,
    pub allocations: Cell<usize>,
    blocks: RefCell<Vec<(MemoryKind, Vec<u8>)>>,
}

impl Lazy {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn held(&self, kind: MemoryKind) -> usize {
        self.blocks.borrow().iter().filter(|(own, _)| *own == kind).map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Driver for Lazy {
    type Stream = LazyStream;

    const SPARE_ENVIRONMENT_BYTES: usize = 64 << 10;
    const BUFFER_BYTES: usize = 1000;

    fn enter(&self) -> Result<()> {
        Ok(())
    }

    fn new_stream(&self) -> Result<LazyStream> {
        Ok(LazyStream { fails_to_wait: self.fails_to_wait.clone(), ..LazyStream::default() })
    }

    fn host_reaches(&self, _: Range<usize>) -> bool {
        self.is_by_host.get()
    }

    fn route(&self, _: Range<usize>, _: Range<usize>) -> Route {
        self.route.take().unwrap_or(Route::Direct)
    }

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        if self.held(MemoryKind::Host) + self.held(MemoryKind::Device) + size > self.capacity {
            return Err(Error::new("out of memory"));
        }
        let mut block = vec![0; size];
        let address = block.as_mut_ptr() as usize;
        self.blocks.borrow_mut().push((kind, block));
        self.allocations.set(self.allocations.get() + 1);
        Ok(address)
    }

    fn kernel_allocator(&self) -> Option<rpc::Allocator> {
        Some(Box::new(|_| Err(Error::new("out of memory"))))
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        let mut blocks = self.blocks.borrow_mut();
        let index = blocks.iter().position(|(_, bytes)| bytes.as_ptr() as usize == block);
        blocks.remove(index.expect("a live block"));
        Ok(())
    }
}

#[derive(Default)]
pub struct LazyStream {
    copies: RefCell<Vec<Strided>>,
    fails_to_wait: Rc<Cell<bool>>,
}

impl Stream for LazyStream {
    type Event = ();

    unsafe fn copy(&self, _: Direction, copy: &Strided) -> Result<()> {
        self.copies.borrow_mut().push(*copy);
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        if self.fails_to_wait.take() {
            return Err(Error::new("the wait failed"));
        }
        // SAFETY: `copy` was promised both sides until now.
        self.copies.take().iter().for_each(|copy| unsafe { copy_at_once(copy) });
        Ok(())
    }
}

/// # Safety
/// Both sides are valid.
pub unsafe fn copy_at_once(copy: &Strided) {
    // SAFETY: each row lies within both sides, which the contract above makes valid.
    copy.each_row().for_each(|row| unsafe { ptr::copy(row.from as *const u8, row.to as *mut u8, row.width) });
}

pub fn gpu(settings: Settings) -> Gpu {
    let limits =
        Limits { warp: 32, default_threads: 128, default_teams: 3200, max_teams: [1 << 20; 3], parallelism: 64 };
    Gpu { identity: Identity::default(), limits, settings }
}

/// A kernel with an environment of this size, mode and reduction item.
pub fn kernel(environment_bytes: usize, mode: u8, item_bytes: u8) -> Result<Kernel> {
    let mut environment = vec![0; environment_bytes];
    (environment[2], environment[20]) = (mode, item_bytes);
    Kernel::describe(c"k", |name| Ok((name == c"k_kernel_environment").then(|| environment.clone())))
}

/// A loop without clauses, whose only argument is the hidden one.
pub fn launch(hidden: &mut u64, trips: u64) -> Launch<'_> {
    let arguments = std::slice::from_mut(hidden);
    Launch { flags: ffi::TGT_LAUNCH_TEAMS, arguments, environment_index: Some(0), trips, ..Launch::default() }
}
