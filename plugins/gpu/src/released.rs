//! What plugins that were written for SDK 0.1.0 still call. They route each copy themselves, where newer ones leave
//! staging to the core.

use crate::{Driver, Pending, Queues, Stream, copy_on_host};
use omptarget_sdk::{Direction, MemoryKind, Result, Strided};

/// The way that a copy between the host and the GPU takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The GPU reaches the host's side.
    Direct,
    /// Through a pinned buffer.
    Staged,
    /// The host reaches the GPU's side, and copies by itself.
    ByHost,
}

#[doc(hidden)]
impl<D: Driver> Queues<D> {
    pub fn stream_for_event<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a D::Stream> {
        self.stream(pending)
    }

    /// `None` unless each copy takes the direct route.
    pub fn stream_for_batch<'a>(
        &self,
        direction: Direction,
        mut copies: impl Iterator<Item = Strided> + Clone,
        pending: &'a mut Pending<D>,
    ) -> Result<Option<&'a D::Stream>> {
        let stream = self.stream(pending)?;
        Ok(copies.all(|copy| copy.width > 0 && self.route(direction, &copy) == Route::Direct).then_some(stream))
    }

    #[inline]
    pub(crate) fn route(&self, direction: Direction, copy: &Strided) -> Route {
        let span = |start: usize, pitch: usize| start..start + (copy.rows - 1) * pitch + copy.width;
        let (to, from) = (span(copy.to, copy.to_pitch), span(copy.from, copy.from_pitch));
        match direction {
            Direction::ToDevice => self.driver().route(from, to),
            Direction::ToHost => self.driver().route(to, from),
            Direction::WithinDevice => Route::Direct,
        }
    }

    /// Waits for the stream, and copies by the host or a piece at a time.
    ///
    /// # Safety
    /// Both sides are valid, and the driver has chosen the route for them.
    #[cold]
    pub(crate) unsafe fn copy_indirectly(
        &self,
        route: Route,
        direction: Direction,
        copy: &Strided,
        stream: &D::Stream,
    ) -> Result<()> {
        stream.wait()?;
        if route == Route::ByHost {
            // SAFETY: the host reaches both sides, and the stream has no work.
            unsafe { copy_on_host(copy) };
            return Ok(());
        }
        let buffer = self.allocate(D::BUFFER_BYTES.min(copy.width), MemoryKind::Host)?;
        for (row, offset) in
            copy.each_row().flat_map(|row| (0..row.width).step_by(D::BUFFER_BYTES).map(move |at| (row, at)))
        {
            let size = D::BUFFER_BYTES.min(row.width - offset);
            let (fill, empty) = (
                Strided::contiguous(buffer, row.from + offset, size),
                Strided::contiguous(row.to + offset, buffer, size),
            );
            // SAFETY: both the host and the GPU reach the buffer, and each waits for the other. After a failure the
            // buffer is never freed.
            unsafe {
                if direction == Direction::ToDevice {
                    copy_on_host(&fill);
                    stream.copy(direction, &empty).and_then(|()| stream.wait())?;
                } else {
                    stream.copy(direction, &fill).and_then(|()| stream.wait())?;
                    copy_on_host(&empty);
                }
            }
        }
        // SAFETY: the buffer came from `allocate`, and the stream has passed its copies.
        unsafe { self.driver().free(buffer) }
    }
}
