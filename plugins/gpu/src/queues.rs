//! One GPU's queues, behind the plugin interface's copies, launches and waits.

use crate::{
    Driver, Geometry, Kernel, NO_LAUNCH_ENVIRONMENT, Queue, Route, Stream, launch_environment::Layout, pool::Pool,
    queue::copy_on_host, rpc,
};
use omptarget_sdk::{Direction, Launch, MemoryKind, Result, Strided, support::lock::Lock};
use std::{mem, sync::Arc};

/// A caller's queue, while it has work.
pub type Pending<D> = Option<Box<Queue<D>>>;

pub struct Queues<D: Driver> {
    pool: Pool<D>,
    rpc: Arc<rpc::Server>,
    /// The last to finish is the next to be used, so a program with one thread has one stream.
    #[allow(clippy::vec_box, reason = "the core holds a queue by its address")]
    idle: Lock<Vec<Box<Queue<D>>>>,
}

impl<D: Driver> Queues<D> {
    pub fn new(driver: D) -> Self {
        Self { pool: Pool::new(driver), rpc: Arc::default(), idle: Lock::default() }
    }

    #[inline]
    pub fn driver(&self) -> &D {
        &self.pool.driver
    }

    pub(crate) fn rpc(&self) -> &Arc<rpc::Server> {
        &self.rpc
    }

    /// As [`Driver::allocate`], but the queues' spare memory makes room if need be.
    pub fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.pool.allocate(size, kind)
    }

    /// The thread stays in the driver until the queue is flushed or synchronised.
    #[inline]
    fn take<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a mut Queue<D>> {
        self.driver().stay()?;
        match pending {
            Some(queue) => Ok(queue),
            None => Ok(pending.insert(self.idle_or_new()?)),
        }
    }

    #[inline(never)]
    fn idle_or_new(&self) -> Result<Box<Queue<D>>> {
        let idle = self.idle.lock().pop();
        let create = || self.driver().new_stream().map(|stream| Box::new(Queue::new(stream)));
        idle.map_or_else(create, Ok).inspect_err(|_| self.driver().leave())
    }

    /// The queue's stream, for a command that is to follow all its earlier work.
    #[inline]
    pub fn stream<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a D::Stream> {
        let queue = self.take(pending)?;
        queue.complete_reads(&self.pool)?;
        Ok(&queue.stream)
    }

    /// The same for a launch. This sets its hidden argument, and enqueues what the kernel must find behind it.
    #[inline]
    pub fn stream_for_launch<'a>(
        &self,
        kernel: &Kernel,
        geometry: &Geometry,
        launch: &mut Launch<'_>,
        pending: &'a mut Pending<D>,
    ) -> Result<&'a D::Stream> {
        let queue = self.take(pending)?;
        queue.complete_reads(&self.pool)?;
        if let Some(index) = launch.environment_index {
            launch.arguments[index] = match Layout::of(kernel, geometry, launch) {
                Some(layout) => queue.prepare_environment(&self.pool, &layout)?,
                None => NO_LAUNCH_ENVIRONMENT,
            };
        }
        if self.rpc.has_started() && queue.rpc.is_none() {
            self.rpc.begin()?;
            queue.rpc = Some(self.rpc.clone());
        }
        Ok(&queue.stream)
    }

    /// # Safety
    /// Both sides are valid until the queue has been synchronised.
    #[inline(always)]
    pub unsafe fn copy(&self, direction: Direction, copy: &Strided, pending: &mut Pending<D>) -> Result<()> {
        if copy.width == 0 || copy.rows == 0 {
            return Ok(());
        }
        let is_dense = copy.to_pitch == copy.width && copy.from_pitch == copy.width;
        let copy = &if is_dense { Strided::contiguous(copy.to, copy.from, copy.width * copy.rows) } else { *copy };
        let host_reaches =
            |start, pitch| self.driver().host_reaches(start..start + (copy.rows - 1) * pitch + copy.width);
        let is_by_host = match direction {
            // Behind pending work, the host would have to wait first.
            Direction::ToDevice => pending.is_none() && host_reaches(copy.to, copy.to_pitch),
            Direction::ToHost => host_reaches(copy.from, copy.from_pitch),
            Direction::WithinDevice => false,
        };
        if !is_by_host {
            let stream = self.stream(pending)?;
            // SAFETY: the contract above keeps both sides valid until the stream has passed the copy.
            return unsafe {
                match self.route(direction, copy) {
                    Route::Direct => stream.copy(direction, copy),
                    route => self.copy_indirectly(route, direction, copy, stream),
                }
            };
        }
        self.driver().enter()?;
        match pending {
            Some(queue) => queue.reads.push(*copy),
            // SAFETY: the driver says that the host reaches the GPU's side, and the queue has no earlier work.
            None => unsafe { copy_on_host(copy) },
        }
        Ok(())
    }

    #[inline]
    pub fn synchronize(&self, mut queue: Box<Queue<D>>) -> Result<()> {
        let finished = self.driver().enter().and_then(|()| queue.finish(&self.pool));
        self.driver().leave();
        if finished.is_ok() {
            self.idle.lock().push(queue);
        } else {
            // The device may still use its environment.
            mem::forget(queue);
        }
        finished
    }

    /// Runs `enqueue` on a queue of its own, and waits.
    pub fn at_once(&self, enqueue: impl FnOnce(&mut Pending<D>) -> Result<()>) -> Result<()> {
        let mut pending = None;
        let enqueued = enqueue(&mut pending);
        enqueued.and(pending.map_or(Ok(()), |queue| self.synchronize(queue)))
    }

    /// # Safety
    /// Both sides are valid.
    pub(crate) unsafe fn copy_now(&self, direction: Direction, to: usize, from: usize, size: usize) -> Result<()> {
        // SAFETY: both sides are valid during this call, and `at_once` waits before it returns.
        self.at_once(|pending| unsafe { self.copy(direction, &Strided::contiguous(to, from, size), pending) })
    }
}
