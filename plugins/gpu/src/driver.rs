//! What a plugin supplies, so that [`crate::Queues`] can work on its GPU.

use crate::{Route, rpc};
use omptarget_sdk::{Direction, Error, MemoryKind, Result, Strided};
use std::ops::Range;

/// One GPU, as its driver offers it.
pub trait Driver {
    type Stream: Stream;

    /// The most device memory that is kept unused for launch environments.
    const SPARE_ENVIRONMENT_BYTES: usize;

    /// Comes before `new_stream` and a stream's methods, on the same thread. Fails if the GPU takes no work.
    fn enter(&self) -> Result<()>;

    /// Like `enter`, but none of the program's code runs on this thread until `leave`. Until then, entering again need
    /// not call the driver.
    #[inline]
    fn stay(&self) -> Result<()> {
        self.enter()
    }

    #[inline]
    fn leave(&self) {}

    fn new_stream(&self) -> Result<Self::Stream>;

    /// Whether the host should copy to and from this range of the GPU's memory by itself.
    fn host_reaches(&self, _device: Range<usize>) -> bool {
        false
    }

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize>;

    /// With one, kernels' calls of the host are served. They then need to reach `MemoryKind::Host` at the host's
    /// addresses, and to see each other's writes to it while they run.
    fn kernel_allocator(&self) -> Option<rpc::Allocator> {
        None
    }

    /// # Safety
    /// `block` came from `allocate` or the kernels' allocator, and no pending work uses it.
    unsafe fn free(&self, block: usize) -> Result<()>;

    // SDK 0.1.0 had these three. See `released.rs`.

    #[doc(hidden)]
    const BUFFER_BYTES: usize = 1 << 20;
    #[doc(hidden)]
    const SPARE_BUFFERS: usize = 0;

    #[doc(hidden)]
    #[inline]
    fn route(&self, _host: Range<usize>, _device: Range<usize>) -> Route {
        Route::Direct
    }
}

/// A driver's queue, whose work happens in order.
pub trait Stream {
    /// `()`, unless the plugin was written for SDK 0.1.0 and implements `record` and `wait_for`.
    type Event;

    /// Enqueues a copy. Most have one row. With `TGT_DEVICE_PINNED_COPIES`, few have a pageable host side.
    ///
    /// # Safety
    /// Both sides stay valid until the stream has passed the copy.
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()>;

    /// Waits for all the stream's work.
    fn wait(&self) -> Result<()>;

    #[doc(hidden)]
    fn record(&self, _event: &mut Option<Self::Event>) -> Result<()> {
        Err(Error::new("the stream has no events"))
    }

    #[doc(hidden)]
    fn wait_for(&self, _event: &Self::Event) -> Result<()> {
        self.wait()
    }
}
