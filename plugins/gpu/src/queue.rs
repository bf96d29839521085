//! A driver's stream, and the host's share of its work.
//!
//! The host does its share at other times than the stream: it reads a staged upload at once, and writes a download
//! only after a wait. So a queue waits wherever that would change what a later copy sees.

use crate::{
    Driver, Route, Stream,
    copy::{copy_on_host, host_and_device, spans},
    launch_environment::{LaunchEnvironment, Layout},
    pool::Pool,
    staging::Staging,
};
use omptarget_sdk::{Direction, Error, Result, Strided};
use std::{iter, ops::Range};

/// The least range that covers some others.
#[derive(Default)]
struct Hull(Option<Range<usize>>);

impl Hull {
    #[inline]
    fn add(&mut self, new: Range<usize>) {
        self.0 = Some(self.0.take().map_or(new.clone(), |old| old.start.min(new.start)..old.end.max(new.end)));
    }

    #[inline]
    fn meets(&self, other: &Range<usize>) -> bool {
        self.0.as_ref().is_some_and(|hull| hull.start < other.end && other.start < hull.end)
    }
}

pub struct Queue<D: Driver> {
    pub stream: D::Stream,
    staging: Staging<D>,
    environment: Option<LaunchEnvironment>,
    /// Downloads that the host does by itself, once the stream has passed.
    reads: Vec<Strided>,
    /// Host memory that downloads have yet to write: the host's, and the stream's.
    host_writes: Hull,
    stream_writes: Hull,
    /// After a failed wait, nothing is known of the stream's work or of what it has borrowed.
    failure: Option<Error>,
}

impl<D: Driver> Queue<D> {
    pub(crate) fn new(stream: D::Stream) -> Self {
        Self {
            stream,
            staging: Staging::new(),
            environment: None,
            reads: Vec::new(),
            host_writes: Hull::default(),
            stream_writes: Hull::default(),
            failure: None,
        }
    }

    /// Comes before any command, which might change what the host has yet to read.
    #[inline]
    pub(crate) fn complete_reads(&mut self, pool: &Pool<D>) -> Result<()> {
        if self.reads.is_empty() && self.failure.is_none() { Ok(()) } else { self.finish(pool) }
    }

    /// Waits if the host has yet to write a download.
    #[inline]
    pub(crate) fn complete_downloads(&mut self, pool: &Pool<D>) -> Result<()> {
        if self.host_writes.0.is_some() { self.finish(pool) } else { Ok(()) }
    }

    /// Comes before the stream gets copies on the direct route.
    #[inline]
    pub(crate) fn admit_direct(
        &mut self,
        pool: &Pool<D>,
        direction: Direction,
        copies: impl Iterator<Item = Strided> + Clone,
    ) -> Result<()> {
        let host_sides = copies.filter_map(|copy| host_and_device(direction, &copy)).map(|(host, _)| host);
        if host_sides.clone().any(|host| self.host_writes.meets(&host)) {
            self.finish(pool)?;
        }
        if direction == Direction::ToHost {
            host_sides.for_each(|host| self.stream_writes.add(host));
        }
        Ok(())
    }

    /// # Safety
    /// The route suits both sides, and they stay valid until `finish` has returned.
    #[inline]
    pub(crate) unsafe fn copy(
        &mut self,
        pool: &Pool<D>,
        route: Route,
        direction: Direction,
        copy: &Strided,
    ) -> Result<()> {
        let (to, from) = spans(copy);
        if (route, direction) == (Route::ByHost, Direction::ToHost) {
            self.reads.push(*copy);
            self.host_writes.add(to);
            return Ok(());
        }
        self.complete_reads(pool)?;
        // SAFETY: the caller's duty. Each wait is for the earlier work that the copy must follow.
        unsafe {
            match (route, direction) {
                (Route::ByHost, _) => self.finish(pool).map(|()| copy_on_host(copy)),
                (Route::Staged, Direction::ToDevice) => {
                    if self.host_writes.meets(&from) || self.stream_writes.meets(&from) {
                        self.finish(pool)?;
                    }
                    self.staging.upload(pool, &self.stream, copy)
                }
                (Route::Staged, _) => {
                    self.host_writes.add(to);
                    self.staging.download(pool, &self.stream, copy)
                }
                (Route::Direct, _) => {
                    self.admit_direct(pool, direction, iter::once(*copy))?;
                    self.stream.copy(direction, copy)
                }
            }
        }
    }

    /// Enqueues what a kernel must find behind its hidden argument, and gives the argument.
    pub(crate) fn prepare_environment(&mut self, pool: &Pool<D>, layout: &Layout) -> Result<u64> {
        let bytes = layout.block_bytes();
        if self.environment.as_ref().is_some_and(|environment| environment.bytes < bytes) {
            self.finish(pool)?;
        }
        let environment = match &mut self.environment {
            Some(environment) => environment,
            none => none.insert(pool.lend_environment(bytes)?),
        };
        let words = layout.words(environment.block);
        if environment.uploaded.take() != Some(words) {
            let copy = Strided::contiguous(environment.block, words.as_ptr() as usize, size_of_val(&words));
            // SAFETY: the block is larger than the structure, and `upload` has read the words when it returns.
            unsafe { self.staging.upload(pool, &self.stream, &copy) }?;
        }
        environment.uploaded = Some(words);
        Ok(environment.block as u64)
    }

    /// Waits for the stream, does the host's share, and returns what was borrowed. If it fails, so does every later call.
    #[inline]
    pub(crate) fn finish(&mut self, pool: &Pool<D>) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.staging.finish(pool, &self.stream).inspect_err(|failure| self.failure = Some(failure.clone()))?;
        // SAFETY: `copy` was promised both sides until now, and that the host reaches them.
        self.reads.drain(..).for_each(|read| unsafe { copy_on_host(&read) });
        (self.host_writes, self.stream_writes) = Default::default();
        // SAFETY: the stream has passed each kernel that got the environment.
        self.environment.take().map_or(Ok(()), |environment| unsafe { pool.take_back_environment(environment) })
    }
}
