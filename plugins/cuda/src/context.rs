//! A GPU's primary context, which the CUDA libraries in the process share.

use crate::{
    card::Card,
    driver::{self, call, query},
    memory, status,
    stream::Stream,
};
use cuda_driver_sys::{CUctx_flags, CUlimit};
use omptarget_gpu::{Driver, Settings, rpc};
use omptarget_sdk::{Error, MemoryKind, Result, ffi};

/// A driver's handle, which any thread may use.
#[derive(Debug)]
pub(crate) struct Handle<T>(pub(crate) *mut T);

// SAFETY: the driver is thread-safe, and only it looks behind the pointer.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: the driver is thread-safe, so threads may share the pointer.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Handle<T> {}

#[derive(Debug, Clone, Copy)]
pub struct Context {
    pub(crate) handle: Handle<ffi::CUctx_st>,
}

impl Context {
    /// It is never released, since the last release would destroy what exit handlers still use.
    pub(crate) fn retain(card: Card, settings: &Settings) -> Result<Self> {
        driver::refuse_if_forked()?;
        if Settings::waits_passively() {
            sleep_while_waiting(card);
        }
        // SAFETY: the call takes only its result.
        let context = Self { handle: Handle(unsafe { query!(cuDevicePrimaryCtxRetain(_, card.handle)) }?) };
        context.enter()?;
        for (name, limit, bytes) in [
            ("LIBOMPTARGET_STACK_SIZE", CUlimit::CU_LIMIT_STACK_SIZE, settings.stack_bytes),
            ("LIBOMPTARGET_HEAP_SIZE", CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE, settings.heap_bytes),
        ] {
            let Some(bytes) = bytes else { continue };
            // SAFETY: the call takes no pointer.
            unsafe { call!(cuCtxSetLimit(limit as u32, bytes as usize)) }
                .map_err(|failure| Error::new(format_args!("the GPU refuses {name}={bytes}: {failure}")))?;
        }
        Ok(context)
    }

    /// See [`status::release`].
    pub(crate) fn release(&self, give_back: impl FnOnce() -> Result<()>) -> Result<()> {
        status::release(|| self.enter().and_then(|()| give_back()))
    }
}

impl Driver for Context {
    type Stream = Stream;

    const SPARE_ENVIRONMENT_BYTES: usize = 64 << 20;

    /// Makes the context current. Each call into the plugin does so, as the program may have chosen another since.
    #[inline]
    fn enter(&self) -> Result<()> {
        driver::refuse_if_forked()?;
        // SAFETY: the context is retained.
        Ok(unsafe { call!(cuCtxSetCurrent(self.handle.0)) }?)
    }

    fn new_stream(&self) -> Result<Stream> {
        Stream::new()
    }

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.enter()?;
        memory::allocate(size, kind)
    }

    fn kernel_allocator(&self) -> Option<rpc::Allocator> {
        let context = *self;
        Some(Box::new(move |size| context.allocate(size, MemoryKind::Device)))
    }

    unsafe fn free(&self, block: usize) -> Result<()> {
        // SAFETY: `Driver::free` requires a block from `memory::allocate` that no pending work uses.
        self.release(|| unsafe { memory::free(block) })
    }
}

/// By default the driver spins, which has the lowest latency. A context that is in use keeps its owner's choice.
fn sleep_while_waiting(card: Card) {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: the calls take only places for their results.
    unsafe {
        if call!(cuDevicePrimaryCtxGetState(card.handle, &mut flags, &mut active)).is_ok() && active == 0 {
            let others = flags & !(CUctx_flags::CU_CTX_SCHED_MASK as u32);
            // A failure costs only CPU time.
            let _ = call!(cuDevicePrimaryCtxSetFlags_v2(
                card.handle,
                others | CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32
            ));
        }
    }
}
