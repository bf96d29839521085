//! A driver's stream, and what its pending work refers to.

use crate::{
    Driver, Stream,
    launch_environment::{LaunchEnvironment, Layout},
    pool::Pool,
    rpc,
};
use omptarget_sdk::{Direction, Error, Result, Strided};
use std::{ffi::c_void, sync::Arc};

/// A queue that needs more launch environments than this waits for its kernels, and starts afresh.
const MOST_ENVIRONMENTS: usize = 16;

pub struct Queue<D: Driver> {
    pub stream: D::Stream,
    /// Those that pending kernels use. None changes meanwhile, and `MOST_ENVIRONMENTS` keeps the list from moving.
    environments: Vec<LaunchEnvironment>,
    /// Downloads that the host does by itself, once the stream has passed.
    pub(crate) reads: Vec<Strided>,
    /// Set while the queue has kernels that may call the host.
    pub(crate) rpc: Option<Arc<rpc::Server>>,
    /// After a failed wait, the stream's work may still be running.
    failure: Option<Error>,
}

impl<D: Driver> Queue<D> {
    pub(crate) fn new(stream: D::Stream) -> Self {
        Self {
            stream,
            environments: Vec::with_capacity(MOST_ENVIRONMENTS),
            reads: Vec::new(),
            rpc: None,
            failure: None,
        }
    }

    /// Comes before any command, which might change what the host has yet to read.
    #[inline]
    pub(crate) fn complete_reads(&mut self, pool: &Pool<D>) -> Result<()> {
        if self.reads.is_empty() && self.failure.is_none() { Ok(()) } else { self.finish(pool) }
    }

    /// Enqueues what a kernel must find behind its hidden argument, and gives the argument.
    pub(crate) fn prepare_environment(&mut self, pool: &Pool<D>, layout: &Layout) -> Result<u64> {
        if let Some(held) = self.environments.iter().find(|held| held.suits(layout)) {
            return Ok(held.block as u64);
        }
        let held_bytes: usize = self.environments.iter().map(|held| held.bytes).sum();
        if self.environments.len() == MOST_ENVIRONMENTS || held_bytes > D::SPARE_ENVIRONMENT_BYTES {
            self.finish(pool)?;
        }
        let acquired = match pool.acquire(layout) {
            // Those of the pending kernels may be what fills the memory.
            Err(_) if !self.environments.is_empty() => self.finish(pool).and_then(|()| pool.acquire(layout)),
            acquired => acquired,
        };
        self.environments.push(acquired?);
        let environment = self.environments.last_mut().expect("just pushed");
        if !environment.suits(layout) {
            let words = environment.uploaded.insert(layout.words(environment.block));
            let copy = Strided::contiguous(environment.block, words.as_ptr() as usize, size_of_val(words));
            // SAFETY: the block is larger than the words. They stay in place and unchanged until `finish`.
            unsafe { self.stream.copy(Direction::ToDevice, &copy) }.inspect_err(|_| environment.uploaded = None)?;
        }
        Ok(environment.block as u64)
    }

    /// Waits for the stream, does the host's reads, and releases the environments. If it fails, so does every later call.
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
        if self.reads.is_empty() && self.environments.is_empty() {
            return Ok(());
        }
        // SAFETY: `Queues::copy` was promised both sides until now, and has seen that the host reaches them.
        self.reads.drain(..).for_each(|read| unsafe { copy_on_host(&read) });
        // SAFETY: the wait above was for each kernel that got one of the environments.
        self.environments.drain(..).try_for_each(|environment| unsafe { pool.release(environment) })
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
