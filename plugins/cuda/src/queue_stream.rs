//! A stream that one thread at a time works on and waits for. Its context must be current.

use crate::{driver::call, event::Event, status::Status, stream::Stream, waiting::Waiting};
use omptarget_sdk::{Direction, Result, Strided};
use once_cell::unsync::OnceCell;
use std::cell::Cell;

pub struct QueueStream {
    pub(crate) stream: Stream,
    waiting: Waiting,
    /// The event on which a long wait sleeps.
    alarm: OnceCell<Event>,
    /// Whether a pending kernel may print. The driver writes the output in a wait, and not in a query.
    pub(crate) has_output: Cell<bool>,
    /// Set between a query that found the stream done and the wait that follows it.
    is_known_done: Cell<bool>,
}

impl QueueStream {
    pub(crate) fn new(stream: Stream, waiting: Waiting) -> Self {
        Self { stream, waiting, alarm: OnceCell::new(), has_output: Cell::new(false), is_known_done: Cell::new(false) }
    }

    /// If it gives true, `wait` comes next. A failure counts as done, and that wait reports it.
    pub(crate) fn is_done(&self) -> bool {
        let answer = self.stream.query();
        self.is_known_done.set(answer.is_ok());
        !answer.is_err_and(|failure| failure.is(Status::CUDA_ERROR_NOT_READY))
    }

    #[cold]
    fn sleep(&self) -> Result<()> {
        let alarm = *self.alarm.get_or_try_init(|| Event::new(self.waiting))?;
        self.stream.mark(alarm)?;
        alarm.wait()
    }

    /// Leaves the driver's stream alive.
    pub(crate) fn end(self) -> Result<()> {
        self.alarm.into_inner().map_or(Ok(()), Event::destroy)
    }
}

impl omptarget_gpu::Stream for QueueStream {
    type Event = ();

    #[inline(always)]
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()> {
        // SAFETY: `Stream::copy` requires both sides to stay valid until the stream has passed the copy.
        unsafe { self.stream.copy(direction, copy) }
    }

    #[inline]
    fn wait(&self) -> Result<()> {
        let has_output = self.has_output.take();
        let is_done = self.is_known_done.take() || self.waiting.poll(|| self.stream.query())?;
        if is_done && !has_output {
            Ok(())
        } else if is_done || self.waiting == Waiting::Driver {
            // SAFETY: the stream is live.
            Ok(unsafe { call!(cuStreamSynchronize(self.stream.raw())) }?)
        } else {
            self.sleep()
        }
    }
}
