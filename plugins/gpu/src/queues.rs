//! One GPU's queues, behind the plugin interface's copies, launches and waits.

use crate::{
    Driver, Geometry, Kernel, NO_LAUNCH_ENVIRONMENT, Queue, Route,
    copy::{copy_on_host, host_and_device},
    launch_environment::Layout,
    pool::Pool,
};
use omptarget_sdk::{Direction, Launch, MemoryKind, Result, Strided, support::lock::Lock};
use std::mem;

/// A caller's queue, while it has work.
pub type Pending<D> = Option<Box<Queue<D>>>;

pub struct Queues<D: Driver> {
    pool: Pool<D>,
    /// The last to finish is the next to be used, so a program with one thread has one stream.
    #[allow(clippy::vec_box, reason = "the core holds a queue by its address")]
    idle: Lock<Vec<Box<Queue<D>>>>,
}

impl<D: Driver> Queues<D> {
    pub fn new(driver: D) -> Self {
        Self { pool: Pool::new(driver), idle: Lock::default() }
    }

    #[inline]
    pub fn driver(&self) -> &D {
        &self.pool.driver
    }

    /// As [`Driver::allocate`], but the queues' spare memory makes room if need be.
    pub fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize> {
        self.pool.allocate(size, kind)
    }

    #[inline]
    fn take<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a mut Queue<D>> {
        if let Some(queue) = pending {
            return Ok(queue);
        }
        let idle = self.idle.lock().pop();
        let create = || self.driver().new_stream().map(|stream| Box::new(Queue::new(stream)));
        Ok(pending.insert(idle.map_or_else(create, Ok)?))
    }

    #[inline]
    fn ready<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a mut Queue<D>> {
        self.driver().enter()?;
        let queue = self.take(pending)?;
        queue.complete_reads(&self.pool)?;
        Ok(queue)
    }

    /// The queue's stream, for a command that touches no host memory.
    #[inline]
    pub fn stream<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a D::Stream> {
        Ok(&self.ready(pending)?.stream)
    }

    /// The same for an event. Whoever waits for it expects earlier downloads to have arrived.
    pub fn stream_for_event<'a>(&self, pending: &'a mut Pending<D>) -> Result<&'a D::Stream> {
        let queue = self.ready(pending)?;
        queue.complete_downloads(&self.pool)?;
        Ok(&queue.stream)
    }

    /// The same for copies that go to the driver in one call, or `None` unless each takes the direct route.
    pub fn stream_for_batch<'a>(
        &self,
        direction: Direction,
        copies: impl Iterator<Item = Strided> + Clone,
        pending: &'a mut Pending<D>,
    ) -> Result<Option<&'a D::Stream>> {
        let queue = self.ready(pending)?;
        if !copies.clone().all(|copy| copy.width > 0 && self.route(direction, &copy) == Route::Direct) {
            return Ok(None);
        }
        queue.admit_direct(&self.pool, direction, copies)?;
        Ok(Some(&queue.stream))
    }

    /// The same for a launch. This sets its hidden argument, and enqueues what the kernel must find behind it. The
    /// caller has entered the driver.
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
        Ok(&queue.stream)
    }

    #[inline]
    fn route(&self, direction: Direction, copy: &Strided) -> Route {
        host_and_device(direction, copy).map_or(Route::Direct, |(host, device)| self.driver().route(host, device))
    }

    /// # Safety
    /// Both sides are valid until the queue has been synchronised.
    #[inline]
    pub unsafe fn copy(&self, direction: Direction, copy: &Strided, pending: &mut Pending<D>) -> Result<()> {
        self.driver().enter()?;
        if copy.width == 0 || copy.rows == 0 {
            return Ok(());
        }
        let is_dense = copy.to_pitch == copy.width && copy.from_pitch == copy.width;
        let copy = &if is_dense { Strided::contiguous(copy.to, copy.from, copy.width * copy.rows) } else { *copy };
        // SAFETY: the same contract, and the driver has chosen the route for these sides.
        unsafe {
            match self.route(direction, copy) {
                Route::ByHost if pending.is_none() => copy_on_host(copy),
                route => self.take(pending)?.copy(&self.pool, route, direction, copy)?,
            }
        }
        Ok(())
    }

    #[inline]
    pub fn synchronize(&self, mut queue: Box<Queue<D>>) -> Result<()> {
        let finished = self.driver().enter().and_then(|()| queue.finish(&self.pool));
        if finished.is_ok() {
            self.idle.lock().push(queue);
        } else {
            // The device may still use its events and buffers.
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
        // SAFETY: they stay so until the wait has ended.
        self.at_once(|pending| unsafe { self.copy(direction, &Strided::contiguous(to, from, size), pending) })
    }
}
