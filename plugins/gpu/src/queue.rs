//! A driver's stream, and what its pending work refers to.

use crate::{
    Driver, Stream,
    launch_environment::{LaunchEnvironment, Layout},
    pool::Pool,
    rpc,
};
use omptarget_sdk::{Direction, Error, Result, Strided};
use std::{ffi::c_void, sync::Arc};

pub struct Queue<D: Driver> {
    pub stream: D::Stream,
    environment: Option<LaunchEnvironment>,
    /// Downloads that the host does by itself, once the stream has passed.
    pub(crate) reads: Vec<Strided>,
    /// Set while the queue has kernels that may call the host.
    pub(crate) rpc: Option<Arc<rpc::Server>>,
    /// After a failed wait, the stream's work may still be running.
    failure: Option<Error>,
}

impl<D: Driver> Queue<D> {
    pub(crate) fn new(stream: D::Stream) -> Self {
        Self { stream, environment: None, reads: Vec::new(), rpc: None, failure: None }
    }

    /// Comes before any command, which might change what the host has yet to read.
    #[inline]
    pub(crate) fn complete_reads(&mut self, pool: &Pool<D>) -> Result<()> {
        if self.reads.is_empty() && self.failure.is_none() { Ok(()) } else { self.finish(pool) }
    }

    /// Enqueues what a kernel must find behind its hidden argument, and gives the argument.
    pub(crate) fn prepare_environment(&mut self, pool: &Pool<D>, layout: &Layout) -> Result<u64> {
        let bytes = layout.block_bytes();
        let suits = |held: &LaunchEnvironment| held.bytes >= bytes && held.uploaded == Some(layout.words(held.block));
        // A pending upload may still read the words that are about to change.
        if !self.environment.as_ref().is_none_or(suits) {
            self.finish(pool)?;
        }
        let environment = match &mut self.environment {
            Some(environment) => environment,
            none => none.insert(pool.acquire(bytes)?),
        };
        if !suits(environment) {
            let words = environment.uploaded.insert(layout.words(environment.block));
            let copy = Strided::contiguous(environment.block, words.as_ptr() as usize, size_of_val(words));
            // SAFETY: the block is larger than the words. They lie in this boxed queue, unchanged until `finish`.
            unsafe { self.stream.copy(Direction::ToDevice, &copy) }.inspect_err(|_| environment.uploaded = None)?;
        }
        Ok(environment.block as u64)
    }

    /// Waits for the stream, does the host's reads, and releases the environment. If it fails, so does every later call.
    #[inline]
    pub(crate) fn finish(&mut self, pool: &Pool<D>) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut waited = self.stream.wait();
        if let Some(server) = self.rpc.take() {
            waited = server.end(waited, &pool.driver);
        }
        waited.inspect_err(|failure| self.failure = Some(failure.clone()))?;
        // SAFETY: `Queues::copy` was promised both sides until now, and has seen that the host reaches them.
        self.reads.drain(..).for_each(|read| unsafe { copy_on_host(&read) });
        // SAFETY: the wait above was for each kernel that got the environment.
        self.environment.take().map_or(Ok(()), |environment| unsafe { pool.release(environment) })
    }
}

/// # Safety
/// The host reaches both sides, and they do not overlap.
pub unsafe fn copy_on_host(copy: &Strided) {
    for row in copy.each_row() {
        // A program's null pointer must fault, for the core to name it. Rust's own copy would panic in a debug build.
        // SAFETY: the row lies within both sides, which the contract above makes valid and disjoint.
        unsafe { libc::memcpy(row.to as *mut c_void, row.from as *const c_void, row.width) };
    }
}
