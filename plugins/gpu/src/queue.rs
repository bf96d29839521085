//! A driver's stream with the buffers that belong to it. A plugin keeps idle queues, so the buffers are made once.

use crate::{Geometry, Kernel, launch_environment::LaunchEnvironment, staging::Staging};
use omptarget_sdk::{Direction, Launch, MemoryKind, Result, Strided};

/// A driver's queue, whose work happens in order.
pub trait Stream {
    /// Stands for a point in the stream.
    type Event;

    /// Device memory, or pinned host memory.
    fn allocate(&self, size: usize, kind: MemoryKind) -> Result<usize>;

    /// # Safety
    /// `block` came from `allocate`, and no pending work uses it.
    unsafe fn free(&self, block: usize) -> Result<()>;

    /// Enqueues a copy. Most have one row.
    ///
    /// # Safety
    /// The device reaches both sides, and they stay valid until the stream has passed the copy.
    unsafe fn copy(&self, direction: Direction, copy: &Strided) -> Result<()>;

    /// Moves the event, which it makes if there is none, to the present end of the stream. It is not pending.
    fn record(&self, event: &mut Option<Self::Event>) -> Result<()>;

    fn wait_for(&self, event: &Self::Event) -> Result<()>;

    /// Waits for all the stream's work.
    fn wait(&self) -> Result<()>;
}

/// A copy of one row.
#[inline]
pub fn contiguous(to: usize, from: usize, size: usize) -> Strided {
    Strided { to, from, width: size, rows: 1, to_pitch: size, from_pitch: size }
}

pub struct Queue<S: Stream> {
    pub stream: S,
    staging: Staging<S::Event>,
    environment: LaunchEnvironment,
}

impl<S: Stream> Queue<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, staging: Staging::new(), environment: LaunchEnvironment::default() }
    }

    /// Copies within the device, or from or to pinned memory.
    ///
    /// # Safety
    /// As for [`Stream::copy`].
    #[inline]
    pub unsafe fn copy(&mut self, direction: Direction, copy: &Strided) -> Result<()> {
        if direction == Direction::ToDevice {
            self.complete_downloads()?;
        }
        // SAFETY: the same contract.
        unsafe { self.stream.copy(direction, copy) }
    }

    /// Copies from or to any host memory, through pinned buffers. The host fills or empties one buffer while the device
    /// works on another, and rows are packed, so that a buffer takes one call to the driver.
    ///
    /// # Safety
    /// Both sides stay valid until `finish` has returned.
    pub unsafe fn copy_pageable(&mut self, direction: Direction, copy: &Strided) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            match direction {
                Direction::ToDevice => self.staging.upload(&self.stream, copy),
                Direction::ToHost => self.staging.download(&self.stream, copy),
                Direction::WithinDevice => self.stream.copy(direction, copy),
            }
        }
    }

    /// Waits if a download has yet to reach pageable memory. Call it before work that reads host memory.
    #[inline]
    pub fn complete_downloads(&mut self) -> Result<()> {
        self.staging.complete_downloads(&self.stream)
    }

    /// Sets the launch's hidden argument, and enqueues what the kernel must find behind it.
    #[inline]
    pub fn prepare_launch(&mut self, kernel: &Kernel, geometry: &Geometry, launch: &mut Launch<'_>) -> Result<()> {
        if let Some(index) = launch.environment_index {
            launch.arguments[index] =
                self.environment.prepare(&self.stream, &mut self.staging, kernel, geometry, launch)?;
        }
        Ok(())
    }

    /// Waits for the stream and completes the downloads. The queue is idle afterwards, also on failure.
    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        self.staging.finish(&self.stream).inspect_err(|_| self.environment.distrust())
    }
}
