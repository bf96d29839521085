//! What a plugin supplies, so that [`crate::Queues`] can work on its GPU.

use omptarget_sdk::{Direction, MemoryKind, Result, Strided};
use std::ops::Range;

/// The way that a copy between the host and the GPU takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The GPU reaches the host's side.
    Direct,
    /// Through pinned buffers.
    Staged,
    /// The host reaches the GPU's side, and copies by itself.
    ByHost,
}

/// One GPU, as its driver offers it.
pub trait Driver {
    type Stream: Stream;

    /// The size of a pinned buffer for staged copies, and how many of them are kept unused.
    const BUFFER_BYTES: usize;
    const SPARE_BUFFERS: usize;
    /// The most device memory that is kept unused for launch environments.
    const SPARE_ENVIRONMENT_BYTES: usize;

    /// Comes before `new_stream`, `route` and a stream's methods, on the same thread. Fails if the GPU takes no work.
    fn enter(&self) -> Result<()>;

    fn new_stream(&self) -> Result<Self::Stream>;

    fn route(&self, host: Range<usize>, device: Range<usize>) -> Route;

    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize>;

    /// # Safety
    /// `block` came from `allocate`, and no pending work uses it.
    unsafe fn free(&self, block: usize) -> Result<()>;
}

/// A driver's queue, whose work happens in order.
pub trait Stream {
    /// Stands for a point in the stream.
    type Event;

    /// Enqueues a copy. Most have one row.
    ///
    /// # Safety
    /// The device reaches both sides, and they stay valid until the stream has passed the copy.
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()>;

    /// Moves the event, which it makes if there is none, to the present end of the stream.
    fn record(&self, event: &mut Option<Self::Event>) -> Result<()>;

    fn wait_for(&self, event: &Self::Event) -> Result<()>;

    /// Waits for all the stream's work.
    fn wait(&self) -> Result<()>;
}
