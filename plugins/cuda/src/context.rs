//! A GPU's primary context, which the CUDA libraries in the process share.

use crate::{
    card::Card,
    driver::{self, call, query},
    memory,
    queue_stream::QueueStream,
    status,
    stream::Stream,
    waiting::Waiting,
};
use cuda_driver_sys::{CUctx_flags, CUlimit};
use omptarget_gpu::{Driver, Settings, rpc};
use omptarget_sdk::{Error, MemoryKind, Result, ffi};
use std::{cell::Cell, ptr, time::Duration};

thread_local! {
    /// The context that this thread has made current for a queue. Null if the program may have run since.
    static KEPT: Cell<ffi::CUcontext> = const { Cell::new(ptr::null_mut()) };
}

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
    pub(crate) waiting: Waiting,
}

impl Context {
    /// It is never released, since the last release would destroy what exit handlers still use.
    pub(crate) fn retain(card: Card, settings: &Settings) -> Result<Self> {
        driver::refuse_if_forked()?;
        let waiting = match Settings::spin() {
            None => Waiting::Driver,
            Some(Duration::ZERO) if make_waits_sleep(card) => Waiting::Driver,
            Some(spin) => Waiting::SleepAfter(spin),
        };
        // SAFETY: the call takes only its result.
        let context = Self { handle: Handle(unsafe { query!(cuDevicePrimaryCtxRetain(_, card.handle)) }?), waiting };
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

    /// Makes the context current unless it is known to be. With `keeps`, that is known until `leave`.
    #[inline]
    fn make_current(&self, keeps: bool) -> Result<()> {
        KEPT.with(|kept| if kept.get() == self.handle.0 { Ok(()) } else { self.set_current(kept, keeps) })
    }

    #[inline(never)]
    fn set_current(&self, kept: &Cell<ffi::CUcontext>, keeps: bool) -> Result<()> {
        kept.set(ptr::null_mut());
        driver::refuse_if_forked()?;
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.handle.0)) }?;
        if keeps {
            kept.set(self.handle.0);
        }
        Ok(())
    }

    /// See [`status::release`].
    pub(crate) fn release(&self, give_back: impl FnOnce() -> Result<()>) -> Result<()> {
        status::release(|| self.enter().and_then(|()| give_back()))
    }
}

impl Driver for Context {
    type Stream = QueueStream;

    const SPARE_ENVIRONMENT_BYTES: usize = 64 << 20;

    /// The program may have chosen another context since it last ran.
    #[inline]
    fn enter(&self) -> Result<()> {
        self.make_current(false)
    }

    #[inline]
    fn stay(&self) -> Result<()> {
        self.make_current(true)
    }

    #[inline]
    fn leave(&self) {
        KEPT.set(ptr::null_mut());
    }

    fn new_stream(&self) -> Result<QueueStream> {
        Ok(QueueStream::new(Stream::new()?, self.waiting))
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

/// Gives whether the driver's own waits now sleep. A context that is in use keeps its owner's choice.
fn make_waits_sleep(card: Card) -> bool {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: the call takes only places for its results.
    let is_unused =
        unsafe { call!(cuDevicePrimaryCtxGetState(card.handle, &mut flags, &mut active)) }.is_ok() && active == 0;
    let flags = flags & !(CUctx_flags::CU_CTX_SCHED_MASK as u32) | CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
    // SAFETY: the call takes no pointer.
    is_unused && unsafe { call!(cuDevicePrimaryCtxSetFlags_v2(card.handle, flags)) }.is_ok()
}
